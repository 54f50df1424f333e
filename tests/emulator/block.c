// Runs a launch on the host: one block after another, each thread a fiber.
//
// A thread runs until it must wait, and a warp until it meets a barrier, in orders that change from block to block. So
// a missing barrier gives a wrong result every time, where a GPU might hide it. Nothing here can wait by spinning.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "emulator.h"
#include "fiber.h"

enum {
    STACK_BYTES = 128 << 10,
    MAX_COPIES = 256,
    MAX_ERRANDS = 4096,
    MAX_SHARED_BYTES = 228 << 10,
    SHARED_ALIGNMENT = 128
};

typedef struct {
    void *to;
    char bytes[16];
    unsigned group;
} Copy;

typedef struct {
    Fiber fiber;
    char *stack;
    bool has_inputs;
    unsigned mask; // these two while it waits for its warp
    WarpInstruction *instruction;
    void *operands;
    bool (*ready)(const void *what, unsigned number); // with `operands` and `mask`, while it waits for a condition
    unsigned groups, copies_started, copies_landed;
} Thread;

// Sets of lanes. One that is live and waits for nothing can run.
typedef struct {
    unsigned live, at_instruction, at_barrier, at_inputs, at_condition;
} Warp;

Position machine_position;

static const Launch *launch;
static Thread threads[MAX_THREADS];
static Copy copies[MAX_THREADS][MAX_COPIES]; // a ring for each thread
static Warp warps[MAX_THREADS / WARP_LANES];
static Errand errands[MAX_ERRANDS]; // a ring
static unsigned errands_started, errands_run;
static Fiber scheduler;
static char *shared_end;
static bool inputs_open;
static int barrier_line, barrier_votes, last_votes;
static const char *failure;

static Thread *self(void) { return &threads[machine_position.thread.x]; }
static Warp *own_warp(void) { return &warps[machine_position.thread.x / WARP_LANES]; }
static unsigned own_lane(void) { return 1U << (machine_position.thread.x % WARP_LANES); }

static void wait_among(unsigned *lanes) {
    *lanes |= own_lane();
    fiber_switch(&self()->fiber, scheduler);
}

// What kernels call

static Fiber launcher;

void machine_fail(const char *reason) {
    failure = reason;
    fiber_switch(&(Fiber){}, launcher);
    __builtin_unreachable();
}

void machine_meet(unsigned mask, WarpInstruction *instruction, void *operands) {
    if (!(mask & own_lane())) machine_fail("a lane is not in its own mask");
    Thread *thread = self();
    thread->mask = mask;
    thread->instruction = instruction;
    thread->operands = operands;
    wait_among(&own_warp()->at_instruction);
}

int machine_barrier(int line, bool vote) {
    if (barrier_line && barrier_line != line) machine_fail("not all live threads reach the same barrier");
    barrier_line = line;
    barrier_votes += vote;
    wait_among(&own_warp()->at_barrier);
    return last_votes;
}

void machine_wait_for_inputs(void) {
    self()->has_inputs = true;
    if (!inputs_open) wait_among(&own_warp()->at_inputs);
}

static bool lies_within(const char *at, size_t bytes, const char *start, const char *end) {
    return at >= start && at + bytes <= end;
}

void machine_check_shared(const void *address, unsigned bytes) {
    const Kernel *kernel = launch->function->kernel;
    if ((uintptr_t)address % bytes) machine_fail("a misaligned address in shared memory");
    if (!lies_within(address, bytes, machine_position.shared, machine_position.shared + launch->shared_bytes) &&
        !lies_within(address, bytes, kernel->static_shared, kernel->static_shared_end))
        machine_fail("an address is not in the block's shared memory");
}

void machine_copy_async(void *to, const void *bytes) {
    Thread *thread = self();
    if (thread->copies_started - thread->copies_landed == MAX_COPIES) machine_fail("too many copies are in flight");
    Copy *copy = &copies[machine_position.thread.x][thread->copies_started++ % MAX_COPIES];
    *copy = (Copy){.to = to, .group = thread->groups};
    memcpy(copy->bytes, bytes, sizeof copy->bytes);
    poison(to, sizeof copy->bytes);
}

void machine_commit_copies(void) { self()->groups++; }

static void land_copy(Thread *thread) {
    const Copy *copy = &copies[thread - threads][thread->copies_landed++ % MAX_COPIES];
    memcpy(copy->to, copy->bytes, sizeof copy->bytes);
}

void machine_wait_for_copies(int pending_groups) {
    Thread *thread = self();
    const Copy *own = copies[machine_position.thread.x];
    while (thread->copies_landed < thread->copies_started &&
           own[thread->copies_landed % MAX_COPIES].group + (unsigned)pending_groups < thread->groups)
        land_copy(thread);
}

Errand machine_copies_so_far(void) { return (Errand){.to = self(), .number = self()->copies_started}; }

void machine_land_copies(const Errand *so_far) {
    for (Thread *thread = so_far->to; thread->copies_landed < so_far->number;) land_copy(thread);
}

void machine_wait_until(bool ready(const void *, unsigned), const void *what, unsigned number) {
    Thread *thread = self();
    thread->ready = ready;
    thread->operands = (void *)what;
    thread->mask = number;
    do wait_among(&own_warp()->at_condition);
    while (!ready(what, number));
}

void machine_start_errand(Errand errand) {
    if (errands_started - errands_run == MAX_ERRANDS) machine_fail("too many errands are in flight");
    errands[errands_started++ % MAX_ERRANDS] = errand;
}

void machine_poison(void *memory, unsigned bytes) { poison(memory, bytes); }

// The scheduler

static bool waits; // the kernel calls wait_for_inputs() by itself

static void run_thread(void) {
    if (!waits) machine_wait_for_inputs();
    launch->function->kernel->call(launch->arguments);
    if (!self()->has_inputs) machine_fail("a thread ends without wait_for_inputs()");
    own_warp()->live &= ~own_lane();
    fiber_switch(&self()->fiber, scheduler);
}

// Executes one instruction that all its live lanes have reached, if there is one.
static bool execute_instruction(Warp *warp, const Thread *lanes) {
    for (unsigned waiting = warp->at_instruction; waiting; waiting &= waiting - 1) {
        const Thread *first = &lanes[__builtin_ctz(waiting)];
        const unsigned members = first->mask & warp->live;
        if (members & ~warp->at_instruction) continue;
        void *operands[WARP_LANES];
        bool agreed = true;
        for (int i = 0; i < WARP_LANES; i++) {
            const bool member = members >> i & 1;
            operands[i] = member ? lanes[i].operands : nullptr;
            agreed &= !member || (lanes[i].mask == first->mask && lanes[i].instruction == first->instruction);
        }
        if (!agreed) continue;
        first->instruction(operands);
        warp->at_instruction &= ~members;
        return true;
    }
    return false;
}

static void run_warp(unsigned index) {
    Warp *warp = &warps[index];
    const unsigned first = index * WARP_LANES;
    do {
        const unsigned ready =
            warp->live & ~(warp->at_instruction | warp->at_barrier | warp->at_inputs | warp->at_condition);
        const unsigned order = random_below(WARP_LANES);
        for (unsigned i = 0; i < WARP_LANES; i++) {
            if (!(ready >> (i ^ order) & 1)) continue;
            machine_position.thread.x = first + (i ^ order);
            fiber_switch(&scheduler, self()->fiber);
        }
    } while (execute_instruction(warp, &threads[first]));
}

// The i-th of `count` things, when they are taken from one place on, forwards or backwards. `order` < 2 * `count`.
static unsigned in_order(unsigned i, unsigned count, unsigned order) {
    const unsigned place = (i + (order / 2)) % count;
    return order % 2 ? count - 1 - place : place;
}

static bool wake_those_ready(void) {
    bool woken = false;
    for (unsigned i = 0; i < launch->threads; i++) {
        unsigned *waiting = &warps[i / WARP_LANES].at_condition;
        if (!(*waiting >> i % WARP_LANES & 1) || !threads[i].ready(threads[i].operands, threads[i].mask)) continue;
        *waiting &= ~(1U << i % WARP_LANES);
        woken = true;
    }
    return woken;
}

// Runs the oldest errands, as long as they are for one barrier.
static void run_errands(void) {
    if (errands_run == errands_started) machine_fail("threads wait for a phase that nothing will end");
    const void *barrier = errands[errands_run % MAX_ERRANDS].barrier;
    while (errands_run != errands_started && errands[errands_run % MAX_ERRANDS].barrier == barrier) {
        const Errand *errand = &errands[errands_run++ % MAX_ERRANDS];
        errand->run(errand);
    }
}

// Lets the threads go on, once none can run. False when all have ended.
static bool release_threads(unsigned warp_count) {
    Warp any = {};
    for (const Warp *warp = warps; warp < warps + warp_count; warp++) {
        any.live |= warp->live;
        any.at_instruction |= warp->at_instruction;
        any.at_inputs |= warp->at_inputs;
        any.at_condition |= warp->at_condition;
    }
    if (any.at_inputs) {
        memory_reach(REACH_ALL);
        inputs_open = true;
        for (unsigned i = 0; i < warp_count; i++) warps[i].at_inputs = 0;
        return true;
    }
    if (any.at_condition) {
        while (!wake_those_ready()) run_errands();
        return true;
    }
    if (any.at_instruction) machine_fail("not all lanes of a mask reach the same warp-wide instruction");
    last_votes = barrier_votes;
    barrier_line = barrier_votes = 0;
    for (unsigned i = 0; i < warp_count; i++) warps[i].at_barrier = 0;
    return any.live;
}

static void run_block(void) {
    const Kernel *kernel = launch->function->kernel;
    const size_t shared_room = (size_t)(shared_end - machine_position.shared);
    poison(kernel->static_shared, static_shared_bytes(kernel));
    poison(machine_position.shared, shared_room);
    memset(warps, 0, sizeof warps);
    errands_started = errands_run = 0;
    barrier_line = barrier_votes = 0;
    for (unsigned i = 0; i < launch->threads; i++) {
        // Stacks that end at the same offset in their pages would all compete for the same few cache lines.
        char *top = threads[i].stack + STACK_BYTES - ((size_t)i % WARP_LANES * 128);
        threads[i] = (Thread){.fiber = fiber_create(top, run_thread), .stack = threads[i].stack};
        warps[i / WARP_LANES].live |= 1U << (i % WARP_LANES);
    }

    const unsigned warp_count = (launch->threads + WARP_LANES - 1) / WARP_LANES;
    do {
        const unsigned order = random_below(2 * warp_count);
        for (unsigned i = 0; i < warp_count; i++) run_warp(in_order(i, warp_count, order));
    } while (release_threads(warp_count));

    if (errands_run != errands_started) machine_fail("a block ends while copies for its barriers are in flight");
    if (!is_poisoned(machine_position.shared + launch->shared_bytes, shared_room - launch->shared_bytes))
        machine_fail("a store past the end of shared memory");
}

// The scheduler is a fiber too, so that a failure anywhere can abandon it.
static void run_grid(void) {
    const unsigned order = random_below(2 * launch->blocks);
    for (unsigned i = 0; i < launch->blocks; i++) {
        machine_position.block.x = in_order(i, launch->blocks, order);
        run_block();
    }
    fiber_switch(&scheduler, launcher);
}

// Faults

static pthread_t launching_thread;
static struct sigaction host_on_segv, host_on_trap;

static void restore_handlers(void) {
    sigaction(SIGSEGV, &host_on_segv, nullptr);
    sigaction(SIGILL, &host_on_trap, nullptr);
}

static void on_fault(int signal) {
    if (!pthread_equal(pthread_self(), launching_thread)) {
        restore_handlers(); // not a kernel's fault: it happens again, for the host to handle
        return;
    }
    if (signal == SIGILL) machine_fail("a misaligned access");
    if (inputs_open) machine_fail("an access outside device memory, or past the end of shared memory");
    machine_fail("before wait_for_inputs(): a store, a load of what is no constant, or an access out of bounds");
}

static bool map_stacks(unsigned count) {
    for (unsigned i = 0; i < count; i++) {
        if (!threads[i].stack) threads[i].stack = pages_map(STACK_BYTES);
        if (!threads[i].stack) return false;
    }
    return true;
}

static CUresult stay_failed(const char *) { return CUDA_ERROR_LAUNCH_FAILED; }

CUresult launch_run(const Launch *wanted) {
    static char *scheduler_stack;
    static char *shared_pages;
    if (!scheduler_stack) scheduler_stack = pages_map(STACK_BYTES);
    if (!shared_pages) shared_pages = pages_map(MAX_SHARED_BYTES);
    if (!scheduler_stack || !shared_pages || !map_stacks(wanted->threads)) return CUDA_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < wanted->function->kernel->argument_count; i++)
        if (wanted->arguments[i] && !memory_is_mapped(wanted->arguments[i]))
            return refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "argument %d is not device or pinned memory, in:\n%s", i,
                          wanted->function->source);

    launch = wanted;
    waits = waits_by_itself(launch->function);
    shared_end = shared_pages + MAX_SHARED_BYTES;
    machine_position = (Position){.block_size = {launch->threads, 1, 1},
                                  .grid_size = {launch->blocks, 1, 1},
                                  .shared = shared_end - whole(launch->shared_bytes, SHARED_ALIGNMENT)};
    failure = nullptr;
    inputs_open = false;
    memory_reach(REACH_CONSTANTS);

    const struct sigaction handler = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
    launching_thread = pthread_self();
    sigaction(SIGSEGV, &handler, &host_on_segv);
    sigaction(SIGILL, &handler, &host_on_trap);
    fiber_switch(&launcher, fiber_create(scheduler_stack + STACK_BYTES, run_grid));
    restore_handlers();

    if (!failure) return CUDA_SUCCESS;
    if (getenv("STOKER_EMULATE_STICKY")) emulator_mishap = stay_failed;
    return refuse(CUDA_ERROR_LAUNCH_FAILED, "%s; in block %u of %u, near thread %u of %u, of:\n%s", failure,
                  machine_position.block.x, launch->blocks, machine_position.thread.x, launch->threads,
                  launch->function->source);
}
