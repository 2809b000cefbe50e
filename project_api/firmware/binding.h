/* The model as the firmware core sees it. The server writes binding.c for each project. */
#ifndef BINDING_H
#define BINDING_H

#include <stdbool.h>
#include <stdint.h>

#define BINDING_HASH_SIZE 8

struct binding_tensor {
    uint8_t *data;
    uint32_t size;
};

struct binding_layer {
    uint64_t ticks;
    uint32_t entries;
};

struct binding {
    uint8_t hash[BINDING_HASH_SIZE];
    uint32_t input_count, tensor_count;
    const struct binding_tensor *tensors; /* the inputs, then the outputs */
    uint32_t layer_count;                 /* 0 in a build without layer hooks */
    struct binding_layer *layers;
};

extern const struct binding binding;

int32_t binding_run(void);
void binding_reset(void);

#endif
