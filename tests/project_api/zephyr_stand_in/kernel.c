/* Start-up, SysTick, the CMSDK UART and faults. QEMU starts with zeroed RAM. */
#include <string.h>
#include <zephyr/drivers/uart.h>
#include <zephyr/fatal.h>
#include <zephyr/kernel.h>

#define WORD(address) (*(volatile uint32_t *)(address))
#define UART_DATA WORD(UART_BASE)
#define UART_STATE WORD(UART_BASE + 4)
#define UART_CONTROL WORD(UART_BASE + 8)
#define UART_DIVIDER WORD(UART_BASE + 16)
#define SYSTICK_CONTROL WORD(0xE000E010u)
#define SYSTICK_LOAD WORD(0xE000E014u)
#define SYSTICK_VALUE WORD(0xE000E018u)
#define CFSR WORD(0xE000ED28u)
#define CPACR WORD(0xE000ED88u)
#define PERIOD (1u << 24)

int main(void);
extern char data_start[], data_end[], data_image[];

const struct device chosen_zephyr_console = {true};

/* A small overflow of the thread's stack lands in the unused end of the handlers'. */
__attribute__((section(".noinit"), aligned(8))) static struct {
    char handlers[2048], slack[1024], thread[CONFIG_MAIN_STACK_SIZE];
} stacks;
static struct k_thread thread = {{(uintptr_t)stacks.thread, sizeof stacks.thread}};
static struct k_timer *running_timer;
static uint32_t counted = -4 * PERIOD; /* wraps soon after start-up */

struct k_thread *k_current_get(void) { return &thread; }

unsigned int irq_lock(void) {
    unsigned int key;
    __asm__ volatile("mrs %0, primask\ncpsid i" : "=r"(key)::"memory");
    return key;
}

void irq_unlock(unsigned int key) { __asm__ volatile("msr primask, %0" ::"r"(key) : "memory"); }

uint32_t k_cycle_get_32(void) {
    const unsigned int key = irq_lock();
    uint32_t value = SYSTICK_VALUE;
    if (SYSTICK_CONTROL >> 16 & 1) {
        counted += PERIOD;
        value = SYSTICK_VALUE;
    }
    const uint32_t now = counted + (-value & (PERIOD - 1));
    irq_unlock(key);
    return now;
}

void k_timer_start(struct k_timer *timer, k_timeout_t duration, k_timeout_t period) {
    running_timer = timer;
}

static void tick(void) {
    k_cycle_get_32();
    if (running_timer) running_timer->expiry(running_timer);
}

int uart_poll_in(const struct device *device, unsigned char *byte) {
    if (!(UART_STATE & 2)) return -1;
    *byte = UART_DATA;
    return 0;
}

void uart_poll_out(const struct device *device, unsigned char byte) {
    while (UART_STATE & 1) {
    }
    UART_DATA = byte;
}

static void fault(void) {
    const struct arch_esf *frame;
    __asm__ volatile("mrs %0, psp" : "=r"(frame));
    const uint32_t status = CFSR;
    CFSR = status;
    k_sys_fatal_error_handler(status >> 9 & 1 ? K_ERR_ARM_BUS_PRECISE_DATA_BUS : K_ERR_CPU_EXCEPTION,
                              frame);
}

static void reset(void) {
    CPACR |= 0xFu << 20;
    __asm__ volatile("dsb\nisb" ::: "memory");
    memcpy(data_start, data_image, data_end - data_start);
    UART_DIVIDER = 217;
    UART_CONTROL = 3;
    SYSTICK_LOAD = PERIOD - 1;
    SYSTICK_CONTROL = 7;
    __asm__ volatile("msr psp, %0\nmsr control, %1\nisb\nblx %2" ::"r"(&stacks + 1), "r"(2), "r"(main));
}

__attribute__((used, section(".vectors"))) static const struct {
    void *stack;
    void (*handlers[15])(void);
} vectors = {stacks.slack, {reset, fault, fault, [14] = tick}};
