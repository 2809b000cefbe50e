#include <string.h>

#include "network.h"

void *memcpy(void *to, const void *from, size_t size) {
    while (size--) ((volatile char *)to)[size] = ((const char *)from)[size];
    return to;
}

void *memset(void *to, int value, size_t size) {
    while (size--) ((volatile char *)to)[size] = (char)value;
    return to;
}

int main(void) {
    ai_handle handle;
    return ai_create(&network_network, NULL, &handle) || ai_run(handle);
}
