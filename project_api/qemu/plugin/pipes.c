#include "pipes.h"

enum { PIPES = 4, REGISTERS = 64 };
/* How long before its start an instruction needs an operand that is late, or early. */
enum { LATE = -1, EARLY = 4 };

struct core {
    int64_t clock;
    int64_t pipe_free[PIPES]; /* the first, the scalar ALU, is never busy */
    int64_t ready[REGISTERS];
    uint64_t written;
    const struct instruction *alone; /* of 16 bits, and started unpaired a cycle ago */
};

static int64_t later(int64_t a, int64_t b) { return a > b ? a : b; }

static void issue(struct core *core, const struct instruction *each, bool jumps) {
    if (each->ends_loop) { /* only the first trip pays for LE, so it is charged as the loop ends */
        core->clock += jumps ? 0 : 1 + REFILL;
        core->alone = NULL;
        return;
    }
    const bool paired = core->alone && each->size == 2 && (each->pairs || core->alone->pairs);
    int64_t start = later(core->clock - paired, core->pipe_free[each->pipe]);
    for (uint64_t left = each->needs & core->written; left; left &= left - 1) {
        const int n = __builtin_ctzll(left);
        const int lead = each->needs_early >> n & 1 ? EARLY : each->needs_late >> n & 1 ? LATE : 0;
        start = later(start, core->ready[n] + lead);
    }
    if (each->pipe) core->pipe_free[each->pipe] = start + each->busy;
    for (uint64_t left = each->results; left; left &= left - 1) {
        core->ready[__builtin_ctzll(left)] = start + each->latency;
    }
    core->written |= each->results;
    const bool leads = each->size == 2 && each->in_sequence == 1 && start >= core->clock && !jumps;
    core->alone = leads ? each : NULL;
    core->clock = start + each->in_sequence + (jumps ? REFILL : 0);
}

static void run(struct core *core, struct span code, bool jumps) {
    for (size_t i = 0; i < code.count; i++) issue(core, code.first + i, jumps && i + 1 == code.count);
}

int64_t pipes_cycles(struct span code, bool jumps, struct span next) {
    struct core both = {0}, only_next = {0};
    run(&both, code, jumps);
    run(&both, next, false);
    run(&only_next, next, false);
    return both.clock - only_next.clock;
}
