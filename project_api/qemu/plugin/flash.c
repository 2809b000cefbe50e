#include "flash.h"

#include <stdlib.h>

#define NOWHERE UINT32_MAX

/* Fully associative. A line holds one row or several, each read when it is first needed. */
struct cache {
    uint32_t count;
    struct line {
        uint64_t last_use;
        uint32_t tag;
    } *lines;
    /* By tag, so that a hit takes no search. `rows` has a bit for each that is held. */
    struct place {
        uint32_t line, rows;
    } *places;
};

static struct flash flash;
static unsigned row_shift, tag_shift;
static struct cache code_cache, data_cache;
static uint64_t uses;
static uint32_t code_row = NOWHERE; /* the one being run */
static uint64_t flash_free;         /* when it can start another read */
static struct {
    uint32_t row;
    bool pending;  /* its read has not begun */
    uint64_t time; /* when it was asked for if pending, and otherwise when it arrives */
} ahead = {.row = NOWHERE};

static uint64_t later(uint64_t a, uint64_t b) { return a > b ? a : b; }
static uint32_t row_of(uint32_t address) { return (address - flash.origin) >> row_shift; }
static uint32_t bit_of(uint32_t row) { return 1u << (row & ((1u << tag_shift) - 1)); }

static bool holds(const struct cache *cache, uint32_t row) {
    return cache->places[row >> tag_shift].rows & bit_of(row);
}

static void evict(struct cache *cache, struct line *line) {
    if (line->last_use) cache->places[line->tag].rows = 0;
    line->last_use = 0;
}

/* Puts the row in the cache, and says whether it was there already. */
static bool touch(struct cache *cache, uint32_t row) {
    if (!cache->count) return false;
    struct place *place = &cache->places[row >> tag_shift];
    const bool hit = holds(cache, row);
    if (!place->rows) {
        struct line *oldest = cache->lines;
        for (struct line *line = oldest + 1; line < cache->lines + cache->count; line++) {
            if (line->last_use < oldest->last_use) oldest = line;
        }
        evict(cache, oldest);
        oldest->tag = row >> tag_shift;
        place->line = (uint32_t)(oldest - cache->lines);
    }
    place->rows |= bit_of(row);
    cache->lines[place->line].last_use = ++uses;
    return hit;
}

/* When a read that is asked for at `time` lets the core go on. */
static uint64_t read_row(uint64_t time) {
    flash_free = later(time, flash_free) + flash.wait_states + 1;
    return flash_free - 1;
}

/* A prefetch keeps the flash if it could begin before `time`. Otherwise it gives way. */
static void start_prefetch(uint64_t time) {
    if (!ahead.pending || later(ahead.time, flash_free) >= time) return;
    ahead.time = read_row(ahead.time);
    ahead.pending = false;
}

uint64_t flash_fetch(uint32_t address, uint64_t now) {
    const uint32_t row = row_of(address);
    if (row == code_row) return 0;
    code_row = row;
    start_prefetch(now);
    uint64_t ready = now;
    if (!touch(&code_cache, row)) {
        ready = later(now, row == ahead.row && !ahead.pending ? ahead.time : read_row(now));
    }
    if (row == ahead.row) ahead.row = NOWHERE, ahead.pending = false;
    if (flash.prefetch && ahead.row != row + 1 && !holds(&code_cache, row + 1)) {
        ahead.row = row + 1, ahead.pending = true, ahead.time = ready;
    }
    return ready - now;
}

uint64_t flash_load(uint32_t address, uint32_t size, uint64_t now) {
    uint64_t ready = now;
    for (uint32_t row = row_of(address); row <= row_of(address + size - 1); row++) {
        if (touch(&data_cache, row)) continue;
        start_prefetch(ready);
        ready = read_row(ready);
    }
    return ready - now;
}

void flash_empty_caches(void) {
    for (uint32_t i = 0; i < code_cache.count; i++) evict(&code_cache, code_cache.lines + i);
    for (uint32_t i = 0; i < data_cache.count; i++) evict(&data_cache, data_cache.lines + i);
    code_row = ahead.row = NOWHERE;
    ahead.pending = false;
    flash_free = 0;
}

static bool start_cache(struct cache *cache, uint32_t bytes) {
    cache->count = bytes / flash.line_bytes;
    cache->lines = calloc(cache->count + 1, sizeof *cache->lines);
    /* A prefetch, or a load that is not aligned, may pass the end. */
    cache->places = calloc(flash.length / flash.line_bytes + 3, sizeof *cache->places);
    return cache->lines && cache->places;
}

bool flash_start(const struct flash *given) {
    flash = *given;
    if (!flash.row_bytes || flash.line_bytes < flash.row_bytes) return false;
    row_shift = (unsigned)__builtin_ctz(flash.row_bytes);
    tag_shift = (unsigned)__builtin_ctz(flash.line_bytes) - row_shift;
    return start_cache(&code_cache, flash.code_cache_bytes) &&
           start_cache(&data_cache, flash.data_cache_bytes);
}
