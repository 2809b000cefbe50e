#include "runner.h"

#include <string.h>

#include "binding.h"
#include "bytes.h"
#include "link.h"
#include "port.h"

/* Raise it with any change to a payload. Framing, and the first byte of the answer to HELLO,
 * never change, so that any host can tell the version of any firmware. */
#define PROTOCOL_VERSION 1

enum request { HELLO = 1, RESET, WRITE, RUN, READ, LAYER };
enum answer { DONE = 0x80, REFUSED, FAULT };
enum { PLACE_SIZE = 6 }; /* tensor (u16) and offset (u32), which lead WRITE and READ */

static uint8_t payload[LINK_MAX_PAYLOAD];
static struct link_frame answer = {.payload = payload};
static uint64_t layer_start;

void runner_layer_begin(void) { layer_start = port_ticks(); }

void runner_layer_end(int32_t layer) {
    const uint64_t now = port_ticks();
    if ((uint32_t)layer >= binding.layer_count) return;
    binding.layers[layer].ticks += now - layer_start;
    binding.layers[layer].entries++;
}

/* Each handler writes its answer at `out` and returns the end of it, or NULL to refuse. */

static uint8_t *hello(uint8_t *out) {
    const struct port_facts facts = port_describe();
    out = bytes_put(out, PROTOCOL_VERSION, 1);
    memcpy(out, binding.hash, BINDING_HASH_SIZE);
    out = bytes_put(out + BINDING_HASH_SIZE, LINK_MAX_PAYLOAD, 2);
    out = bytes_put(out, facts.unit, 1);
    out = bytes_put(out, facts.emulated, 1);
    out = bytes_put(out, facts.model_flash, 4);
    return bytes_put(out, facts.model_ram, 4);
}

static uint8_t *reset(uint8_t *out) {
    binding_reset();
    for (uint32_t i = 0; i < binding.layer_count; i++) {
        binding.layers[i] = (struct binding_layer){0, 0};
    }
    return out;
}

/* The `size` bytes at `place`, if they lie inside one of the first `tensors` tensors. */
static uint8_t *locate(const uint8_t *place, uint32_t size, uint32_t tensors) {
    const uint32_t index = bytes_get(place, 2), offset = bytes_get(place + 2, 4);
    if (index >= tensors) return NULL;
    const struct binding_tensor *tensor = &binding.tensors[index];
    return offset <= tensor->size && size <= tensor->size - offset ? tensor->data + offset : NULL;
}

static uint8_t *write_tensor(const struct link_frame *request, uint8_t *out) {
    if (request->size < PLACE_SIZE) return NULL;
    const uint32_t size = request->size - PLACE_SIZE;
    uint8_t *data = locate(request->payload, size, binding.input_count);
    if (!data) return NULL;
    memcpy(data, request->payload + PLACE_SIZE, size);
    return out;
}

static uint8_t *read_tensor(const struct link_frame *request, uint8_t *out) {
    if (request->size != PLACE_SIZE + 2) return NULL;
    const uint32_t size = bytes_get(request->payload + PLACE_SIZE, 2);
    const uint8_t *data = locate(request->payload, size, binding.tensor_count);
    if (!data || size > LINK_MAX_PAYLOAD) return NULL;
    memcpy(out, data, size);
    return out + size;
}

static uint8_t *run(uint8_t *out) {
    port_stack_mark();
    const uint64_t start = port_ticks();
    const int32_t status = binding_run();
    const uint64_t ticks = port_ticks() - start;
    const uint32_t stack = port_stack_used();
    out = bytes_put(out, (uint32_t)status, 4);
    out = bytes_put(out, ticks, 8);
    return bytes_put(out, stack, 4);
}

static uint8_t *report_layer(const struct link_frame *request, uint8_t *out) {
    if (request->size != 4) return NULL;
    const uint32_t index = bytes_get(request->payload, 4);
    if (index >= binding.layer_count) return NULL;
    out = bytes_put(out, binding.layers[index].ticks, 8);
    return bytes_put(out, binding.layers[index].entries, 4);
}

static uint8_t *handle(const struct link_frame *request, uint8_t *out) {
    switch (request->kind) {
    case HELLO: return hello(out);
    case RESET: return reset(out);
    case WRITE: return write_tensor(request, out);
    case RUN: return run(out);
    case READ: return read_tensor(request, out);
    case LAYER: return report_layer(request, out);
    default: return NULL;
    }
}

void runner_serve(void) {
    for (bool answered = false;; answered = true) {
        const struct link_frame request = link_receive();
        /* A repeated number means that the answer was lost: send it again, and run nothing.
         * HELLO is exempt because a new host starts counting afresh. */
        if (!answered || request.sequence != answer.sequence || request.kind == HELLO) {
            answer.sequence = request.sequence;
            const uint8_t *end = handle(&request, payload);
            answer.kind = end ? DONE : REFUSED;
            answer.size = end ? (uint16_t)(end - payload) : 0;
        }
        link_send(&answer);
    }
}

void runner_fail(enum runner_fault fault, uint32_t code, uintptr_t instruction, uintptr_t data) {
    uint8_t *out = bytes_put(payload, fault, 1);
    out = bytes_put(out, code, 4);
    out = bytes_put(out, instruction, 8);
    out = bytes_put(out, data, 8);
    struct link_frame report = {answer.sequence, FAULT, (uint16_t)(out - payload), payload};
    for (;;) {
        link_send(&report);
        report.sequence = link_receive().sequence;
    }
}
