/* A QEMU plugin that adds up the cost of the instructions that the guest executes.
 *
 * Arguments, each as NAME=VALUE:
 *   costs    the path of the table of api_server/costs.py
 *   counts   `instructions`, `cycles` as the table has them, or cycles through the core's `pipes`
 *   sample   whenever the guest reaches this address...
 *   fd       ...the total is written to this descriptor, as a little-endian u64
 *   cold     the flash's caches are emptied at this address
 * and the fields of `struct flash`, if it has wait states.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "flash.h"
#include "instruction.h"
#include "pipes.h"

/* The entry points used, declared here because distributions do not ship QEMU's header. */
struct qemu_plugin_tb;
struct qemu_plugin_insn;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id,
                                           void (*)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *, void (*)(unsigned, void *),
                                          int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_plugin_insn *,
                                      void (*)(unsigned, uint32_t, uint64_t, void *), int flags,
                                      int directions, void *data);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *, size_t index);
unsigned qemu_plugin_mem_size_shift(uint32_t access);
enum { READS_AND_WRITES = 3 };

int qemu_plugin_version = PLUGIN_VERSION;

/* A point in a block: so many cycles after its first instruction has ended, if nothing waits.
 * What that first one costs depends on how it was reached. */
struct moment {
    uint32_t instruction, cycles;
};

/* Straight-line code, as QEMU translates it. It is charged when the next one begins. */
struct block {
    uint64_t address, end;
    struct span code; /* empty if it is free */
    uint64_t rest;    /* the cost of all but the first instruction */
    /* Where it enters each row of the flash. */
    struct fetch {
        struct moment at;
        uint32_t address;
    } *fetches, *fetches_end;
    /* Its cycles through the pipes, by the block that follows. */
    struct edge {
        const struct block *next;
        int64_t cycles;
        struct edge *other;
    } *edges;
};

static struct instruction *table;
static size_t table_size;
static enum { INSTRUCTIONS, CYCLES, PIPES } counts;
static struct flash flash;
static uint64_t sample_address, cold_address;
static int sample_fd;

static struct block outside, *running = &outside;
static uint64_t total;                 /* up to the start of `running`, and its stalls so far */
static uint32_t first_cost;            /* of its first instruction, this time */
static const struct fetch *next_fetch; /* the first that it has yet to make */
static const struct moment *last_load; /* its latest instruction to read the flash... */
static uint32_t earlier_loads;         /* ...and how often that has done so */

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) abort();
    return memory;
}

static uint64_t time_of(struct moment at) {
    return total + (at.instruction ? first_cost + at.cycles : 0);
}

/* Fetches matter only in their order with loads from the flash, so they wait for the next one. */
static void fetch_up_to(uint32_t instruction) {
    for (; next_fetch != running->fetches_end; next_fetch++) {
        if (next_fetch->at.instruction > instruction) break;
        total += flash_fetch(next_fetch->address, time_of(next_fetch->at));
    }
}

static void on_load(unsigned cpu, uint32_t access, uint64_t address, void *data) {
    const struct moment *at = data;
    (void)cpu;
    if (address - flash.origin >= flash.length) return;
    fetch_up_to(at->instruction);
    earlier_loads = at == last_load ? earlier_loads + 1 : 0; /* each takes a cycle */
    last_load = at;
    const uint32_t size = 1u << qemu_plugin_mem_size_shift(access);
    total += flash_load((uint32_t)address, size, time_of(*at) + earlier_loads);
}

static uint64_t cost_before(const struct block *next, bool jumps) {
    if (counts == INSTRUCTIONS) return running->code.count;
    if (counts == CYCLES) return first_cost + running->rest + (jumps ? REFILL : 0);
    struct edge **edge = &running->edges;
    while (*edge && (*edge)->next != next) edge = &(*edge)->other;
    if (!*edge) {
        *edge = allocate(1, sizeof **edge);
        **edge = (struct edge){next, pipes_cycles(running->code, jumps, next->code), NULL};
    }
    return (uint64_t)(*edge)->cycles;
}

static void on_execute(unsigned cpu, void *data) {
    struct block *block = data;
    bool jumps = true;
    (void)cpu;
    if (running->code.count) {
        const struct instruction *last = running->code.first + running->code.count - 1;
        jumps = last->always_jumps || running->end != block->address;
        fetch_up_to(UINT32_MAX);
        total += cost_before(block, jumps);
    }
    running = block;
    next_fetch = block->fetches;
    last_load = NULL;
    if (block->code.count) {
        first_cost = jumps ? block->code.first->after_jump : block->code.first->in_sequence;
    }
    if (block->address == cold_address) flash_empty_caches();
    if (block->address == sample_address) {
        uint8_t bytes[sizeof total];
        for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)(total >> 8 * i);
        if (write(sample_fd, bytes, sizeof bytes) != sizeof bytes) abort();
    }
}

static int compare(const void *key, const void *entry) {
    const uint64_t wanted = *(const uint64_t *)key;
    const uint64_t address = ((const struct instruction *)entry)->address;
    return (wanted > address) - (wanted < address);
}

/* Code that the disassembly lacks, such as what a program writes to RAM, takes a cycle each. */
static struct span find(uint64_t address, size_t count) {
    const struct instruction *found = bsearch(&address, table, table_size, sizeof *table, compare);
    if (found && found + count <= table + table_size) {
        return (struct span){found, found->is_free ? 0 : count};
    }
    struct instruction *unlisted = allocate(count, sizeof *unlisted);
    for (size_t i = 0; i < count; i++) {
        unlisted[i] = (struct instruction){.after_jump = 1, .in_sequence = 1, .always_jumps = 1};
    }
    return (struct span){unlisted, count};
}

/* Notes the rows that an instruction enters, and has QEMU report what it loads. */
static void watch(struct block *block, struct qemu_plugin_tb *tb, struct moment at) {
    const struct instruction *each = block->code.first + at.instruction;
    for (uint32_t address = each->address; address < each->address + each->size; address += 2) {
        const bool enters = address == block->address || address % flash.row_bytes == 0;
        if (enters && address - flash.origin < flash.length) {
            *block->fetches_end++ = (struct fetch){at, address};
        }
    }
    if (!each->may_read_flash) return;
    struct moment *kept = allocate(1, sizeof *kept);
    *kept = at;
    qemu_plugin_register_vcpu_mem_cb(qemu_plugin_tb_get_insn(tb, at.instruction), on_load, 0,
                                     READS_AND_WRITES, kept);
}

static void on_translate(uint64_t id, struct qemu_plugin_tb *tb) {
    struct block *block = allocate(1, sizeof *block);
    (void)id;
    block->address = block->end = qemu_plugin_tb_vaddr(tb);
    block->code = find(block->address, qemu_plugin_tb_n_insns(tb));
    block->fetches = block->fetches_end = allocate(block->code.count + 1, sizeof *block->fetches);
    for (uint32_t i = 0; i < block->code.count; i++) {
        if (flash.wait_states) watch(block, tb, (struct moment){i, (uint32_t)block->rest});
        block->end += block->code.first[i].size;
        if (i) block->rest += block->code.first[i].in_sequence;
    }
    qemu_plugin_register_vcpu_tb_exec_cb(tb, on_execute, 0, block);
}

static bool load_table(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return false;
    fseek(file, 0, SEEK_END);
    table_size = (size_t)ftell(file) / sizeof *table;
    rewind(file);
    table = calloc(table_size, sizeof *table);
    const bool loaded = table && fread(table, sizeof *table, table_size, file) == table_size;
    fclose(file);
    return loaded;
}

/* Empty if it is not among `arguments`, which end with NULL. */
static const char *text(char **arguments, const char *name) {
    const size_t length = strlen(name);
    for (; *arguments; arguments++) {
        if (!strncmp(*arguments, name, length) && (*arguments)[length] == '=') {
            return *arguments + length + 1;
        }
    }
    return "";
}

static uint32_t number(char **arguments, const char *name) {
    return (uint32_t)strtoul(text(arguments, name), NULL, 0);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    char **arguments = allocate((size_t)argc + 1, sizeof *arguments);
    (void)info;
    memcpy(arguments, argv, (size_t)argc * sizeof *argv);
    const char *counted = text(arguments, "counts");
    counts = !strcmp(counted, "pipes") ? PIPES : !strcmp(counted, "cycles") ? CYCLES : INSTRUCTIONS;
    sample_address = number(arguments, "sample");
    sample_fd = (int)number(arguments, "fd");
    cold_address = number(arguments, "cold");
    flash = (struct flash){
        number(arguments, "origin"),           number(arguments, "length"),
        number(arguments, "wait_states"),      number(arguments, "row_bytes"),
        number(arguments, "line_bytes"),       number(arguments, "code_cache_bytes"),
        number(arguments, "data_cache_bytes"), number(arguments, "prefetch"),
    };
    if (!load_table(text(arguments, "costs"))) return 1;
    if (flash.wait_states && !flash_start(&flash)) return 1;
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    return 0;
}
