/* A row of the table that api_server/costs.py writes. `Timing` there explains its fields. */
#ifndef INSTRUCTION_H
#define INSTRUCTION_H

#include <stddef.h>
#include <stdint.h>

/* Refilling the pipeline after a taken branch, which takes 1 to 3 cycles on silicon. */
enum { REFILL = 2 };

struct instruction {
    uint32_t address;
    uint8_t size, is_free, always_jumps, may_read_flash;
    uint8_t after_jump, in_sequence;
    uint8_t pipe, busy, latency, pairs, ends_loop, padding;
    uint64_t needs, needs_late, needs_early, results;
};

/* Neighbours in the table, which run one after another. */
struct span {
    const struct instruction *first;
    size_t count;
};

#endif
