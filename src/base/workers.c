// The caller of a loop opens a gate, takes items like any helper, then closes the gate and waits for those inside. It
// never waits for a helper to arrive, so a loop ends even if no thread could start, or in a forked child.
#include "base/workers.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/numbers.h"

// Some tens of microseconds: longer than the pause between two steps of a model, far shorter than a time slice.
enum { SPINS = 2000 };

// The gate's value is this flag plus the number of helpers inside.
static constexpr unsigned GATE_OPEN = 1U << 30U;

// A number that threads can sleep on.
typedef struct {
    atomic_uint value, sleepers;
} Signal;

typedef struct {
    Workers *team;
    pthread_t thread;
    int number;
} Helper;

struct Workers {
    int count;
    Helper *helpers;
    int started;
    pid_t process; // that started the helpers, or 0
    atomic_bool busy, stopping;
    Signal round, gate;

    void (*task)(void *context, size_t item, int worker);
    void *context;
    size_t items;
    atomic_size_t next;
};

static void relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static void await_change(Signal *signal, unsigned from) {
    for (int i = 0; i < SPINS && signal->value == from; i++) relax();
    while (signal->value == from) {
        signal->sleepers++;
        syscall(SYS_futex, &signal->value, FUTEX_WAIT_PRIVATE, from, nullptr);
        signal->sleepers--;
    }
}

static void announce(Signal *signal) {
    if (signal->sleepers) syscall(SYS_futex, &signal->value, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static void take_items(Workers *team, int worker) {
    for (size_t item = team->next++; item < team->items; item = team->next++) team->task(team->context, item, worker);
}

static bool enter(Workers *team) {
    unsigned gate = team->gate.value;
    while (gate & GATE_OPEN)
        if (atomic_compare_exchange_weak(&team->gate.value, &gate, gate + 1)) return true;
    return false;
}

static void *help(void *argument) {
    const Helper *helper = argument;
    Workers *team = helper->team;
    for (unsigned round = team->round.value; !team->stopping; round = team->round.value) {
        if (enter(team)) {
            take_items(team, helper->number);
            if (--team->gate.value == 0) announce(&team->gate);
        }
        await_change(&team->round, round);
    }
    return nullptr;
}

// Helpers block every signal, so that the program's handlers run on its own threads.
static void start_helpers(Workers *team) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    team->process = getpid();
    for (; team->started < team->count - 1; team->started++) {
        Helper *helper = &team->helpers[team->started];
        *helper = (Helper){.team = team, .number = team->started + 1};
        if (pthread_create(&helper->thread, nullptr, help, helper) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

static void stop_helpers(void *resource) {
    Workers *team = resource;
    if (team->process != getpid()) return;
    team->stopping = true;
    team->round.value++;
    announce(&team->round);
    for (int i = 0; i < team->started; i++) pthread_join(team->helpers[i].thread, nullptr);
}

static int usable_cores(void) {
    cpu_set_t cores;
    // The call fails only where the kernel has more cores than the set can hold.
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : MAX_WORKERS;
}

Status workers_create(Pool *pool, int count, Workers **workers) {
    if (count < 0) return FAIL(STOKER_INVALID, "the number of threads is %d; it must be 0 or more", count);
    Workers *team = NEW(pool, Workers);
    team->count = (int)min64(count ? count : usable_cores(), MAX_WORKERS);
    team->helpers = NEW_ARRAY(pool, Helper, (size_t)team->count - 1);
    pool_defer(pool, stop_helpers, team);
    *workers = team;
    return STOKER_OK;
}

int workers_count(const Workers *workers) { return workers ? workers->count : 1; }

void workers_run(Workers *workers, size_t items, void (*task)(void *context, size_t item, int worker), void *context) {
    if (items < 2 || workers_count(workers) == 1 || atomic_exchange(&workers->busy, true)) {
        for (size_t item = 0; item < items; item++) task(context, item, 0);
        return;
    }
    if (!workers->process) start_helpers(workers);
    workers->task = task;
    workers->context = context;
    workers->items = items;
    workers->next = 0;
    workers->gate.value = GATE_OPEN;
    workers->round.value++;
    announce(&workers->round);

    take_items(workers, 0);
    for (unsigned inside = workers->gate.value -= GATE_OPEN; inside; inside = workers->gate.value)
        await_change(&workers->gate, inside);
    workers->busy = false;
}
