/* A flash with wait states, behind a cache for code and one for data. docs/running.md has the rules.
 * Each call is given the cycle at which the core asks, and returns the cycles that it waits. */
#ifndef FLASH_H
#define FLASH_H

#include <stdbool.h>
#include <stdint.h>

/* Where it is, and the fields of `FlashTiming` in tvm_rnn/targets/flash.py. */
struct flash {
    uint32_t origin, length;
    uint32_t wait_states, row_bytes, line_bytes, code_cache_bytes, data_cache_bytes, prefetch;
};

bool flash_start(const struct flash *flash);
void flash_empty_caches(void);
uint64_t flash_fetch(uint32_t address, uint64_t now);
uint64_t flash_load(uint32_t address, uint32_t size, uint64_t now);

#endif
