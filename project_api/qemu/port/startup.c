/* Cortex-M reset and fault handling. */
#include <string.h>

#include "layout.h"
#include "runner.h"

#define CCR (*(volatile uint32_t *)0xE000ED14u)
#define CFSR (*(volatile uint32_t *)0xE000ED28u)
#define MMFAR (*(volatile uint32_t *)0xE000ED34u)
#define BFAR (*(volatile uint32_t *)0xE000ED38u)
#define CPACR (*(volatile uint32_t *)0xE000ED88u)

#define CCR_LOW_OVERHEAD_LOOPS (1u << 19)
#define CFSR_MMFAR_VALID (1u << 7)
#define CFSR_BFAR_VALID (1u << 15)
#define CPACR_FPU_AND_MVE (0xFu << 20)

enum { FRAME_PC = 6 };

int main(void);

/* Apart from reset_handler(), so that no FPU or vector instruction runs before it may. */
__attribute__((noinline)) static void start(void) {
    memcpy(layout_data_start, layout_data_load,
           (uintptr_t)layout_data_end - (uintptr_t)layout_data_start);
    memset(layout_bss_start, 0, (uintptr_t)layout_bss_end - (uintptr_t)layout_bss_start);
    for (int i = 0; layout_constructors_start + i < layout_constructors_end; i++) {
        layout_constructors_start[i]();
    }
    main();
}

void reset_handler(void) {
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    CPACR |= CPACR_FPU_AND_MVE;
#endif
#if defined(__ARM_FEATURE_MVE)
    CCR |= CCR_LOW_OVERHEAD_LOOPS;
#endif
    __asm__ volatile("dsb\nisb" ::: "memory");
    start();
}

__attribute__((used)) static void report_fault(const uint32_t *frame) {
    if (frame < layout_stack_limit) {
        runner_fail(RUNNER_STACK_OVERFLOW, (uintptr_t)layout_stack_size, 0, 0);
    }
    const uint32_t status = CFSR;
    const uint32_t data = status & CFSR_BFAR_VALID ? BFAR : status & CFSR_MMFAR_VALID ? MMFAR : 0;
    runner_fail(RUNNER_PROCESSOR_FAULT, status, frame[FRAME_PC], data);
}

/* Nothing returns from a fault, so the handler takes the top of the stack: the rest may be full.
 * It first drops any deferred saving of FPU registers (FPCCR), which would go to the old stack. */
__attribute__((naked)) static void fault_handler(void) {
    __asm__("ldr r0, =0xE000EF34\n"
            "movs r1, #0\n"
            "str r1, [r0]\n"
            "mov r0, sp\n"
            "ldr r1, =layout_stack_top\n"
            "mov sp, r1\n"
            "bl report_fault\n"
            ".ltorg");
}

__attribute__((used, section(".vectors"))) static const struct {
    uint32_t *stack;
    void (*handlers[7])(void);
} vectors = {
    layout_stack_top,
    {reset_handler, fault_handler, fault_handler, fault_handler, fault_handler, fault_handler,
     fault_handler},
};
