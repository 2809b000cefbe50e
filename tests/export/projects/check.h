/* For a PC. The first check that fails ends the program with its text. */
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                          \
    do {                                                          \
        if (!(condition)) {                                       \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
            exit(1);                                              \
        }                                                         \
    } while (0)
