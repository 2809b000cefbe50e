/* A core whose instructions start in order, when their pipe is free and their operands ready. */
#ifndef PIPES_H
#define PIPES_H

#include <stdbool.h>

#include "instruction.h"

/* The cycles of `code` from an idle core, and those by which it delays `next`. */
int64_t pipes_cycles(struct span code, bool jumps, struct span next);

#endif
