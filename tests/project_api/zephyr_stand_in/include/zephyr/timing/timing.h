#pragma once
#include <zephyr/kernel.h>

typedef uint64_t timing_t;
static inline void timing_init(void) {}
static inline void timing_start(void) {}
static inline timing_t timing_counter_get(void) { return k_cycle_get_32(); }
static inline uint64_t timing_freq_get(void) { return COUNTER_HZ; }
static inline uint64_t timing_cycles_get(volatile timing_t *start, volatile timing_t *end) {
    return *end - *start;
}
