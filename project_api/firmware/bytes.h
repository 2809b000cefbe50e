/* Little-endian integers at any alignment. */
#ifndef BYTES_H
#define BYTES_H

#include <stdint.h>

static inline uint32_t bytes_get(const uint8_t *from, unsigned size) {
    uint32_t value = 0;
    while (size--) value = value << 8 | from[size];
    return value;
}

/* Returns the end of what it wrote. */
static inline uint8_t *bytes_put(uint8_t *to, uint64_t value, unsigned size) {
    for (; size--; value >>= 8) *to++ = (uint8_t)value;
    return to;
}

#endif
