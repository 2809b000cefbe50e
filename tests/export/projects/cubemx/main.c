/* Firmware for an emulated STM32F405, which exits with 0 if the model gives the expected outputs. */
#include <string.h>

#include "network.h"
#include "samples.h"
#include "tvmgen_network.h"

extern uint8_t _sidata[], _sdata[], _edata[], _sbss[], _ebss[], _sfast[], _efast[], _estack[];

static int is_right(void) {
    ai_handle handle;
    int8_t result[sizeof expected[0]];
    if (ai_create(ai_model_iterator_value(ai_model_iterator_begin()), NULL, &handle)) return 0;
    for (unsigned step = 0; step < sizeof inputs / sizeof inputs[0]; step++) {
        struct tvmgen_network_inputs in = {(void *)inputs[step]};
        struct tvmgen_network_outputs out = {result};
        memcpy(ai_get_input(handle, 0)->dltensor.data, inputs[step], sizeof inputs[0]);
        if (ai_run(handle) || tvmgen_network_run(&in, &out)) return 0;
        if (memcmp(ai_get_output(handle, 0)->dltensor.data, expected[step], sizeof result)) return 0;
        if (memcmp(result, expected[step], sizeof result)) return 0;
    }
    return 1;
}

static void stop(int has_passed) {
    register uint32_t call __asm__("r0") = 0x18; /* semihosting's exit */
    register uint32_t reason __asm__("r1") = has_passed ? 0x20026 : 0x20023;
    __asm__ volatile("bkpt 0xab" : : "r"(call), "r"(reason));
}

static void on_fault(void) {
    stop(0);
}

void Reset_Handler(void) {
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20; /* the FPU */
    memcpy(_sdata, _sidata, _edata - _sdata);
    memset(_sbss, 0, _ebss - _sbss);
    memset(_sfast, 0xa5, _efast - _sfast); /* as RAM may be at power-on */
    stop(is_right());
}

__attribute__((section(".isr_vector"))) const void *const vectors[] = {
    _estack, Reset_Handler, on_fault, on_fault};
