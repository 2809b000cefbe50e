/* The stai API on the stateful model "network", called as X-CUBE-AI applications call it. */
#include <string.h>

#include "check.h"
#include "network.h"
#include "network_data.h"
#include "samples.h"

STAI_NETWORK_CONTEXT_DECLARE(first, STAI_NETWORK_CONTEXT_SIZE)
STAI_NETWORK_CONTEXT_DECLARE(second, STAI_NETWORK_CONTEXT_SIZE)
STAI_ALIGNED(4) static uint8_t activations[STAI_NETWORK_ACTIVATION_1_SIZE_BYTES];
STAI_ALIGNED(8) static uint8_t own_state[STAI_NETWORK_STATES_SIZE_BYTES];
static const stai_ptr arenas[] = {activations}, states[] = {own_state};
static const stai_ptr weights[] = {(stai_ptr)g_network_weights_array};

/* With TVM_RNN_STAI_ONLY, the application may have this name. */
int ai_run(stai_network *context, int step) {
    stai_ptr in[STAI_NETWORK_IN_NUM], out[STAI_NETWORK_OUT_NUM];
    stai_size count;
    CHECK(stai_network_get_inputs(context, in, &count) == STAI_SUCCESS && count == 1);
    CHECK(stai_network_get_outputs(context, out, &count) == STAI_SUCCESS && count == 1);
    memcpy(in[0], inputs[step], STAI_NETWORK_IN_1_SIZE_BYTES);
    CHECK(stai_network_run(context, STAI_MODE_SYNC) == STAI_SUCCESS);
    return !memcmp(out[0], expected[step], STAI_NETWORK_OUT_1_SIZE_BYTES);
}

static void start(stai_network *context) {
    CHECK(stai_network_init(context) == STAI_SUCCESS);
    CHECK(!stai_network_set_activations(context, arenas, STAI_NETWORK_ACTIVATIONS_NUM));
    CHECK(!stai_network_set_weights(context, weights, STAI_NETWORK_WEIGHTS_NUM));
}

int main(void) {
    static uint8_t x[STAI_NETWORK_IN_1_SIZE_BYTES], y[STAI_NETWORK_OUT_1_SIZE_BYTES];
    const stai_ptr xs[] = {x}, ys[] = {y};
    stai_ptr state;
    stai_size count;
    CHECK(stai_runtime_init() == STAI_SUCCESS);
    CHECK(stai_network_run(first, STAI_MODE_SYNC) == STAI_ERROR_NETWORK_INVALID_CONTEXT_HANDLE);
    CHECK(stai_network_init(first + 1) == STAI_ERROR_NETWORK_INVALID_CONTEXT_ALIGNMENT);

    start(first);
    start(second);
    CHECK(!stai_network_set_inputs(second, xs, 1) && !stai_network_set_outputs(second, ys, 1));
    CHECK(!stai_network_set_states(second, states, STAI_NETWORK_STATES_NUM));
    CHECK(ai_run(first, 0) && ai_run(first, 1) && ai_run(second, 0));
    CHECK(!memcmp(y, expected[0], sizeof y));
    CHECK(!stai_network_get_states(first, &state, &count) && count == 1);
    memcpy(own_state, state, sizeof own_state);
    CHECK(ai_run(first, 2) && ai_run(second, 2) && !ai_run(second, 0));
    memset(own_state, 0, sizeof own_state);
    CHECK(ai_run(second, 0));
    memset(own_state, 1, sizeof own_state);
    CHECK(stai_network_run(second, STAI_MODE_SYNC) == STAI_ERROR_NETWORK_INVALID_STATES_PTR);

    stai_network_info info;
    const int32_t shape[] = STAI_NETWORK_IN_1_SHAPE;
    CHECK(!stai_network_get_info(first, &info) && info.n_inputs == 1 && info.n_states == 1);
    CHECK(info.inputs[0].shape.size == 3 && !memcmp(info.inputs[0].shape.data, shape, sizeof shape));
    CHECK(STAI_NETWORK_IN_1_HEIGHT == shape[1] && STAI_NETWORK_IN_1_CHANNEL == shape[2]);
    CHECK(info.inputs[0].format == 0x00840440 && STAI_FORMAT_FLOAT32 == 0x00821040);
    CHECK(STAI_NETWORK_IN_1_SCALE == INPUT_SCALE && info.inputs[0].scale.data[0] == INPUT_SCALE);
    CHECK(STAI_NETWORK_IN_1_ZERO_POINT == INPUT_ZERO_POINT && info.n_macc > 0);

    /* The first error stays, and stops the model from running on the wrong buffers. */
    CHECK(stai_network_set_inputs(first, xs, 2) == STAI_ERROR_NETWORK_INVALID_IN_NUM);
    CHECK(stai_network_run(first, STAI_MODE_SYNC) == STAI_ERROR_NETWORK_INVALID_IN_NUM);
    CHECK(strstr(stai_get_return_code_name(stai_network_get_error(first)), "INVALID_IN_NUM"));
    CHECK(stai_network_init(first) == STAI_SUCCESS);
    CHECK(stai_network_run(first, STAI_MODE_SYNC) == STAI_ERROR_NETWORK_INVALID_ACTIVATIONS_PTR);
    start(first);
    CHECK(stai_network_set_weights(first, xs, 1) == STAI_ERROR_NETWORK_INVALID_WEIGHTS_PTR);
    start(first);
    CHECK(!stai_network_deinit(first) && stai_network_get_error(first) && !stai_runtime_deinit());
    puts("passed");
    return 0;
}
