#pragma once
#include <stdint.h>

enum {
    K_ERR_CPU_EXCEPTION,
    K_ERR_STACK_CHK_FAIL,
    K_ERR_ARM_MEM_DATA_ACCESS,
    K_ERR_ARM_MEM_INSTRUCTION_ACCESS,
    K_ERR_ARM_BUS_PRECISE_DATA_BUS,
    K_ERR_ARM_BUS_IMPRECISE_DATA_BUS,
    K_ERR_ARM_BUS_INSTRUCTION_BUS,
    K_ERR_ARM_USAGE_DIV_0,
    K_ERR_ARM_USAGE_UNALIGNED_ACCESS,
    K_ERR_ARM_USAGE_STACK_OVERFLOW,
    K_ERR_ARM_USAGE_NO_COPROCESSOR,
    K_ERR_ARM_USAGE_ILLEGAL_EPSR,
    K_ERR_ARM_USAGE_UNDEFINED_INSTRUCTION,
};

struct arch_esf {
    struct {
        uint32_t r0, r1, r2, r3, ip, lr, pc, xpsr;
    } basic;
};

void k_sys_fatal_error_handler(unsigned int reason, const struct arch_esf *frame);
