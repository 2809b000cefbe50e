/* The ai_* API on the stateful model "network", beside the model "other". */
#include <string.h>

#include "check.h"
#include "network.h"
#include "network_data.h"
#include "other.h"
#include "samples.h"

static int gives(ai_handle handle, int step) {
    memcpy(ai_get_input(handle, 0)->dltensor.data, inputs[step], sizeof inputs[0]);
    CHECK(ai_run(handle) == AI_STATUS_OK);
    return !memcmp(ai_get_output(handle, 0)->dltensor.data, expected[step], sizeof expected[0]);
}

static int says(ai_handle handle, const char *text) {
    return strstr(ai_get_error(handle), text) != NULL;
}

static void instances_keep_their_own_state(void) {
    /* At an odd address and of the exact size, for the sanitisers. */
    uint8_t *block = malloc(_NETWORK_ACTIVATION_BYTES_ + 1), saved[TVMGEN_NETWORK_STATE_BYTES];
    ai_handle first, second, third;
    CHECK(ai_create(&network_network, NULL, &first) == AI_STATUS_OK);
    CHECK(ai_create(&network_network, NULL, &third) && says(third, "built-in arena"));
    CHECK(ai_create(&network_network, block + 1, &second) == AI_STATUS_OK);
    CHECK(ai_create(&network_network, block + 1, &third) && says(third, "--instances"));
    CHECK(ai_run(third) && !ai_get_input(third, 0) && ai_destroy(third) == AI_STATUS_OK);
    CHECK(ai_get_activations(first) == network_activations);
    CHECK(ai_get_activations(second) == block + 1);

    CHECK(gives(first, 0) && gives(second, 0) && gives(first, 1));
    CHECK(ai_get_state_size(first) == sizeof saved);
    CHECK(ai_save_state(first, saved, sizeof saved - 1) && says(first, "too small"));
    CHECK(ai_save_state(first, saved, sizeof saved) == AI_STATUS_OK);
    memset(network_activations, 0x5a, sizeof network_activations);
    CHECK(gives(first, 2) && gives(second, 1) && gives(second, 2));
    CHECK(!gives(second, 2)); /* the state does matter */
    CHECK(ai_restore_state(second, saved, sizeof saved) == AI_STATUS_OK && gives(second, 2));
    CHECK(ai_reset_state(first) == AI_STATUS_OK && gives(first, 0));

    CHECK(ai_destroy(second) == AI_STATUS_OK && ai_run(second) && says(second, "destroyed"));
    CHECK(ai_create(&network_network, block + 1, &third) == AI_STATUS_OK && gives(third, 0));
    CHECK(!ai_destroy(first) && !ai_destroy(third));
    free(block);
}

static void models_describe_themselves(void) {
    ai_model_iterator it = ai_model_iterator_begin();
    CHECK(ai_model_iterator_value(it) == &network_network);
    it = ai_model_iterator_next(it);
    CHECK(ai_model_iterator_value(it) == &other_network);
    CHECK(ai_model_iterator_next(it) == ai_model_iterator_end());

    ai_handle handle;
    CHECK(ai_create(&network_network, NULL, &handle) == AI_STATUS_OK);
    CHECK(!strcmp(ai_get_error(handle), "") && !strcmp(ai_get_name(handle), "network"));
    CHECK(!strcmp(ai_get_revision(handle), "v1") && !strcmp(ai_get_api_version(handle), "1.0.0.0"));
    CHECK(strlen(ai_get_datetime(handle)) == 19 && ai_get_datetime(handle)[2] == '/');
    CHECK(ai_get_tool_version(handle)[0] && ai_get_node_size(handle) == TVMGEN_NETWORK_NUM_LAYERS);
    CHECK(ai_get_input_size(handle) == 1 && ai_get_output_size(handle) == 1);
    CHECK(ai_get_activations_size(handle) == _NETWORK_ACTIVATION_BYTES_);
    uint8_t *weights = malloc(ai_get_params_size(handle));
    memcpy(weights, ai_get_params(handle), ai_get_params_size(handle));
    CHECK(ai_network_create(weights, NULL) == AI_STATUS_ERROR);
    free(weights);

    ai_tensor *input = ai_get_input(handle, 0);
    CHECK(input == AI_MODEL_inputs(&network_network)[0]);
    CHECK(get_tensor_size(input) == sizeof inputs[0] && input->dltensor.dtype.code == kDLInt);
    CHECK(ai_get_quantization(input)->dim == -1);
    CHECK(!ai_get_quantization(AI_MODEL_inputs(&other_network)[0]));
    CHECK(!ai_get_input(handle, 1) && says(handle, "input index"));
    CHECK(!ai_get_output(handle, -1) && says(handle, "output index"));
    ai_destroy(handle);
}

static void bad_buffers_are_refused(void) {
    ai_handle handle;
    CHECK(ai_create(&other_network, NULL, &handle) && says(handle, "no built-in arena"));
    static uint8_t arena[_OTHER_ACTIVATION_BYTES_];
    CHECK(ai_create(&other_network, arena, &handle) == AI_STATUS_OK);
    DLTensor *state_in = get_dltensor(ai_get_input(handle, 1));
    void *const own = state_in->data;
    state_in->data = NULL;
    CHECK(ai_run(handle) && says(handle, "null"));
    state_in->data = (uint8_t *)own + 1;
    CHECK(ai_run(handle) && says(handle, "aligned"));
    state_in->data = ai_get_output(handle, 1)->dltensor.data; /* the output that feeds it */
    CHECK(ai_run(handle) == AI_STATUS_OK);
    state_in->data = ai_get_output(handle, 0)->dltensor.data;
    CHECK(ai_run(handle) && says(handle, "overlaps"));
    state_in->data = own;
    CHECK(ai_run(handle) == AI_STATUS_OK);
}

static void a_null_handle_gives_nothing(void) {
    ai_handle none = AI_HANDLE_NULL;
    CHECK(ai_run(none) == AI_STATUS_ERROR && ai_destroy(none) == AI_STATUS_ERROR);
    CHECK(says(none, "null") && !ai_get_input(none, 0) && !ai_get_output(none, 0));
    CHECK(!ai_get_input_size(none) && !ai_get_output_size(none) && !ai_get_name(none));
    CHECK(!ai_get_params(none) && !ai_get_activations(none) && !ai_get_quantization(NULL));
    CHECK(ai_save_state(none, NULL, 0) && ai_restore_state(none, NULL, 0) && ai_reset_state(none));
    CHECK(ai_create(&network_network, NULL, NULL) && ai_create(NULL, NULL, &none) && none);
}

static void the_first_instance_needs_no_handle(void) {
    ai_model_info *model = &network_network;
    int8_t result[sizeof expected[0]];
    ai_tensor input = *model->inputs[0], output = *model->outputs[0];
    ai_tensor *in[] = {&input}, *out[] = {&output};
    input.dltensor.data = (void *)inputs[0];
    output.dltensor.data = result;
    CHECK(model->ai_run(in, out) == AI_STATUS_ERROR);
    CHECK(model->ai_create(model->ai_get_params(), model->activations) == AI_STATUS_OK);
    CHECK(model->ai_run(in, out) == AI_STATUS_OK && !memcmp(result, expected[0], sizeof result));
    CHECK(model->ai_destroy() == AI_STATUS_OK);
}

int main(void) {
    instances_keep_their_own_state();
    models_describe_themselves();
    bad_buffers_are_refused();
    a_null_handle_gives_nothing();
    the_first_instance_needs_no_handle();
    puts("passed");
    return 0;
}
