#include <string.h>

void *memmove(void *to, const void *from, size_t size) {
    for (size_t done = 0; done < size; done++) {
        const size_t i = to < from ? done : size - 1 - done;
        ((char *)to)[i] = ((const char *)from)[i];
    }
    return to;
}

void *memcpy(void *to, const void *from, size_t size) { return memmove(to, from, size); }

void *memset(void *to, int byte, size_t size) {
    while (size) ((char *)to)[--size] = (char)byte;
    return to;
}

int memcmp(const void *a, const void *b, size_t size) {
    const unsigned char *left = a, *right = b;
    for (; size; size--, left++, right++) {
        if (*left != *right) return *left - *right;
    }
    return 0;
}

size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}
