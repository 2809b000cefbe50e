/* A QEMU plugin that adds up the cost of the instructions that the guest executes.
 *
 * Arguments, in this order:
 *   costs=PATH  the table of api_server/costs.py
 *   sample=N    whenever the guest reaches this address...
 *   fd=N        ...the total is written to this descriptor, as a little-endian u64
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The entry points used, declared here because distributions do not ship QEMU's header. */
struct qemu_plugin_tb;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id,
                                           void (*)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *, void (*)(unsigned, void *),
                                          int flags, void *data);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);

int qemu_plugin_version = PLUGIN_VERSION;

struct instruction {
    uint32_t address;
    uint8_t size;
    uint8_t after_jump, in_sequence; /* its cost, by how it was reached */
    uint8_t jump;                    /* what it costs besides, if it jumps */
    uint8_t always_jumps;
    uint8_t padding[3];
};

/* Straight-line code, as QEMU translates it. */
struct block {
    uint64_t address;
    uint64_t rest; /* the cost of all but the first instruction */
    const struct instruction *first, *last;
};

static const struct instruction unlisted = {.after_jump = 1, .in_sequence = 1, .always_jumps = 1};
static struct instruction *table;
static size_t table_size;
static uint64_t sample_address, total;
static int sample_fd;
static const struct instruction *previous = &unlisted;

static void on_execute(unsigned cpu, void *data) {
    const struct block *block = data;
    (void)cpu;
    if (previous->always_jumps || previous->address + previous->size != block->address) {
        total += previous->jump + block->first->after_jump + block->rest;
    } else {
        total += block->first->in_sequence + block->rest;
    }
    previous = block->last;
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

static const struct instruction *find(uint64_t address) {
    const struct instruction *found = bsearch(&address, table, table_size, sizeof *table, compare);
    return found ? found : &unlisted;
}

static void on_translate(uint64_t id, struct qemu_plugin_tb *tb) {
    struct block *block = calloc(1, sizeof *block);
    (void)id;
    if (!block) abort();
    block->address = qemu_plugin_tb_vaddr(tb);
    block->first = block->last = find(block->address);
    for (size_t i = 1; i < qemu_plugin_tb_n_insns(tb); i++) {
        if (block->last != &unlisted) block->last = find(block->last->address + block->last->size);
        block->rest += block->last->in_sequence;
    }
    qemu_plugin_register_vcpu_tb_exec_cb(tb, on_execute, 0, block);
}

static int load_table(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return 0;
    fseek(file, 0, SEEK_END);
    table_size = (size_t)ftell(file) / sizeof *table;
    rewind(file);
    table = calloc(table_size, sizeof *table);
    const int loaded = table && fread(table, sizeof *table, table_size, file) == table_size;
    fclose(file);
    return loaded;
}

static const char *value(const char *argument) { return argument + strcspn(argument, "=") + 1; }

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    (void)info;
    if (argc != 3 || !load_table(value(argv[0]))) return 1;
    sample_address = strtoull(value(argv[1]), NULL, 0);
    sample_fd = atoi(value(argv[2]));
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    return 0;
}
