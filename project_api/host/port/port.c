/* The firmware as a POSIX process, with its standard input and output as the link. */
#define _XOPEN_SOURCE 700

#include "port.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "runner.h"

static int link_output;

struct port_facts port_describe(void) { return (struct port_facts){.unit = PORT_NANOSECONDS}; }

size_t port_read(uint8_t *data, size_t capacity) {
    const ssize_t size = read(STDIN_FILENO, data, capacity);
    if (size <= 0) _exit(0);
    return (size_t)size;
}

void port_write(const uint8_t *data, size_t size) {
    while (size) {
        const ssize_t written = write(link_output, data, size);
        if (written <= 0) _exit(0);
        data += written;
        size -= (size_t)written;
    }
}

uint64_t port_ticks(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* Stack use on the host says nothing about a microcontroller's. */
void port_stack_mark(void) {}
uint32_t port_stack_used(void) { return 0; }

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    const uintptr_t address = (uintptr_t)info->si_addr;
    const bool is_data = number == SIGSEGV || number == SIGBUS;
    runner_fail(RUNNER_SIGNAL, (uint32_t)number, is_data ? 0 : address, is_data ? address : 0);
}

static void catch_faults(void) {
    static char spare_stack[1 << 17]; /* the fault may be that the usual one is full */
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    struct sigaction action = {.sa_flags = SA_SIGINFO | SA_ONSTACK};
    action.sa_sigaction = on_signal;
    sigemptyset(&action.sa_mask);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        sigaction(signals[i], &action, NULL);
    }
}

int main(void) {
    /* Keep a debugging printf() in the model off the link. */
    link_output = dup(STDOUT_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    catch_faults();
    runner_serve();
}
