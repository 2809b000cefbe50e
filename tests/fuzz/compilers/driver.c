/* Runs a model once for each block of the file `feed`, and writes the blocks to the file `results`,
 * followed by the model's flash, RAM and stack. A block holds every input and output of one call. */
#include <stdint.h>

#include "cortex_m/layout.h"
#include "port.h"
#include "runner.h"

enum { SYS_OPEN = 1, SYS_WRITEC = 3, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT_EXTENDED = 0x20 };
enum { OPEN_READ = 1, OPEN_WRITE = 5, APPLICATION_EXIT = 0x20026 };
enum { MAX_PORTS = 256, MAX_BLOCK_BYTES = 1 << 20 };

/* The model's structs of pointers are passed as arrays, so that one object serves every model. */
int32_t tvmgen_default_run(void **inputs, void **outputs);
void tvmgen_default_reset(void);

static uint32_t semihost(uint32_t operation, uintptr_t first, uintptr_t second, uintptr_t third) {
    const uintptr_t arguments[] = {first, second, third};
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static _Noreturn void stop(const char *error) {
    for (const char *c = error; *c; c++) semihost(SYS_WRITEC, *c, 0, 0);
    for (;;) semihost(SYS_EXIT_EXTENDED, APPLICATION_EXIT, *error != 0, 0);
}

void runner_fail(enum runner_fault fault, uint32_t code, uintptr_t instruction, uintptr_t data) {
    (void)fault, (void)code, (void)instruction, (void)data;
    stop("error: the processor faulted");
}

int main(void) {
    static struct { uint32_t block_bytes, inputs, ports, offsets[MAX_PORTS]; } header;
    static _Alignas(16) uint8_t block[MAX_BLOCK_BYTES];
    static void *ports[MAX_PORTS];
    const uint32_t feed = semihost(SYS_OPEN, (uintptr_t)"feed", OPEN_READ, 4);
    const uint32_t results = semihost(SYS_OPEN, (uintptr_t)"results", OPEN_WRITE, 7);
    semihost(SYS_READ, feed, (uintptr_t)&header, 3 * sizeof(uint32_t));
    semihost(SYS_READ, feed, (uintptr_t)header.offsets, header.ports * sizeof(uint32_t));
    for (uint32_t i = 0; i < header.ports; i++) ports[i] = &block[header.offsets[i]];

    tvmgen_default_reset();
    port_stack_mark();
    while (semihost(SYS_READ, feed, (uintptr_t)block, header.block_bytes) == 0) {
        if (tvmgen_default_run(ports, &ports[header.inputs])) stop("error: the run failed");
        semihost(SYS_WRITE, results, (uintptr_t)block, header.block_bytes);
    }
    const uint32_t sizes[] = {layout_model_flash(), layout_model_ram(), port_stack_used()};
    semihost(SYS_WRITE, results, (uintptr_t)sizes, sizeof sizes);
    stop("");
}

/* What instrumented code calls. Each hook spoils the registers that a call may spoil. */
#pragma GCC diagnostic ignored "-Wbuiltin-declaration-mismatch"
#define HOOK(name) \
    void name(void) { __asm__ volatile("mov r0, sp; mov r1, sp; mov r2, sp; mov r3, sp"); }

HOOK(__cyg_profile_func_enter)
HOOK(__cyg_profile_func_exit)
HOOK(__gcov_init)
HOOK(__gcov_exit)
HOOK(__gcov_merge_add)
HOOK(llvm_gcov_init)
HOOK(llvm_gcda_start_file)
HOOK(llvm_gcda_emit_function)
HOOK(llvm_gcda_emit_arcs)
HOOK(llvm_gcda_summary_info)
HOOK(llvm_gcda_end_file)

const uintptr_t __stack_chk_guard = 0x5EC0DE00;
void __stack_chk_fail(void) { stop("error: the stack was overwritten"); }
