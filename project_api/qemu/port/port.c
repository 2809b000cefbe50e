/* The link and the clock under QEMU. Both use semihosting, so no machine needs a driver. */
#include "port.h"

#include "cortex_m/layout.h"
#include "runner.h"

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_GET_CMDLINE = 0x15, SYS_EXIT = 0x18 };
enum { OPEN_READ = 1, OPEN_WRITE = 5, APPLICATION_EXIT = 0x20026 };

static uint32_t link_input, link_output, clock_input;

static inline uint32_t semihost(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static uint32_t open_file(const char *name, uint32_t length, uint32_t mode) {
    const uint32_t arguments[] = {(uintptr_t)name, mode, length};
    return semihost(SYS_OPEN, arguments);
}

/* Returns how many bytes moved. None means that the server has gone, so QEMU stops. */
static inline size_t transfer(uint32_t operation, uint32_t file, uintptr_t data, size_t size) {
    const uint32_t arguments[] = {file, data, size};
    const uint32_t left = semihost(operation, arguments);
    while (left >= size) semihost(SYS_EXIT, (const void *)APPLICATION_EXIT);
    return size - left;
}

struct port_facts port_describe(void) {
    return (struct port_facts){
        .unit = PORT_UNIT,
        .emulated = true,
        .clock_hz = PORT_CLOCK_HZ,
        .model_flash = layout_model_flash(),
        .model_ram = layout_model_ram(),
    };
}

size_t port_read(uint8_t *data, size_t capacity) {
    return transfer(SYS_READ, link_input, (uintptr_t)data, capacity);
}

void port_write(const uint8_t *data, size_t size) {
    for (size_t done = 0; done < size;) {
        done += transfer(SYS_WRITE, link_output, (uintptr_t)(data + done), size - done);
    }
}

/* Whenever this runs, the plugin writes its total to the pipe behind `clock_input`. */
__attribute__((noipa)) void port_sample_clock(void) {}

uint64_t port_ticks(void) {
    static uint64_t ticks;
    port_sample_clock();
    transfer(SYS_READ, clock_input, (uintptr_t)&ticks, sizeof ticks);
    return ticks;
}

int main(void) {
    static char clock_path[32]; /* the server passes it as the command line */
    uint32_t command_line[] = {(uintptr_t)clock_path, sizeof clock_path};
    semihost(SYS_GET_CMDLINE, command_line);
    clock_input = open_file(clock_path, command_line[1], OPEN_READ);
    link_input = open_file(":tt", 3, OPEN_READ);
    link_output = open_file(":tt", 3, OPEN_WRITE);
    runner_serve();
}
