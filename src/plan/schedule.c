// The order of a plan's steps, and what each waits for. A step waits for the writers of what it reads, and for the
// users of buffers whose memory it takes over; the arena is placed so that the second kind adds as little as it can.
#include <stdlib.h>

#include "plan/arena.h"
#include "plan/plan.h"

// Finding what may run at the same time takes quadratic time and memory, so longer plans run as a chain.
enum { MAX_PARALLEL_STEPS = 2048, WORD_BITS = 64 };

typedef VECTOR(size_t) Indices;

// An arena buffer, with the steps that write or read it.
typedef struct {
    Buffer *buffer;
    Indices users;
} Tenant;

// The steps in one order. Tenants and leases correspond, in the order of their writers.
typedef struct {
    Pool *pool;
    Step **steps;
    size_t count;
    Indices *needs; // for each step, earlier ones that must have finished
    VECTOR(Tenant *) tenants;
    Arena arena;
    size_t live_bytes;
    uint64_t *ancestors; // for each step, a bit for each step that it waits for, directly or not
    size_t words;
    size_t *before, *behind; // for each step, the longest chains of steps that it waits for and that wait for it
    size_t longest;          // of all chains
} Schedule;

static void find_users(Schedule *schedule) {
    Pool *pool = schedule->pool;
    Table written = {pool};
    for (size_t i = 0; i < schedule->count; i++) {
        FOR_EACH (buffer, schedule->steps[i]->reads) {
            Tenant *tenant = table_get(&written, *buffer);
            if (!tenant) continue;
            PUSH(pool, schedule->needs[i], tenant->users.at[0]);
            PUSH(pool, tenant->users, i);
        }
        FOR_EACH (buffer, schedule->steps[i]->writes) {
            Tenant *tenant = NEW(pool, Tenant);
            tenant->buffer = *buffer;
            PUSH(pool, tenant->users, i);
            table_set(&written, *buffer, tenant);
            if ((*buffer)->role == BUFFER_ARENA) PUSH(pool, schedule->tenants, tenant);
        }
    }
}

static Schedule schedule_of(Pool *pool, Step **steps, size_t count) {
    Schedule schedule = {pool, steps, count, .needs = NEW_ARRAY(pool, Indices, count)};
    find_users(&schedule);
    schedule.arena = (Arena){NEW_ARRAY(pool, Lease, schedule.tenants.count), schedule.tenants.count, count};
    for (size_t i = 0; i < schedule.tenants.count; i++) {
        const Tenant *tenant = schedule.tenants.at[i];
        schedule.arena.leases[i] = (Lease){
            .bytes = (size_t)round_up((int64_t)buffer_bytes(tenant->buffer), ARENA_ALIGNMENT),
            .first = tenant->users.at[0],
            .last = tenant->users.at[tenant->users.count - 1],
        };
    }
    schedule.live_bytes = arena_live_bytes(pool, &schedule.arena);
    return schedule;
}

// The same steps by their earliest start. Branches are then alive together in the order too, and so share no memory.
static Schedule by_depth(const Schedule *given) {
    Pool *pool = given->pool;
    size_t *depths = NEW_ARRAY(pool, size_t, given->count);
    Steps *levels = NEW_ARRAY(pool, Steps, given->count);
    for (size_t i = 0; i < given->count; i++) {
        FOR_EACH (need, given->needs[i]) {
            if (depths[*need] >= depths[i]) depths[i] = depths[*need] + 1;
        }
        PUSH(pool, levels[depths[i]], given->steps[i]);
    }
    Steps steps = {};
    for (size_t depth = 0; depth < given->count; depth++) {
        FOR_EACH (step, levels[depth]) PUSH(pool, steps, *step);
    }
    return schedule_of(pool, steps.at, steps.count);
}

static bool waits_for(const Schedule *schedule, size_t step, size_t earlier) {
    return (schedule->ancestors[(step * schedule->words) + (earlier / WORD_BITS)] >> (earlier % WORD_BITS)) & 1U;
}

static int latest_first(const void *a, const void *b) {
    const size_t *x = a;
    const size_t *y = b;
    return (*x < *y) - (*x > *y);
}

// Finds the ancestors, and drops each need that follows from the others.
static void reduce_needs(Schedule *schedule) {
    const size_t words = schedule->words = (schedule->count / WORD_BITS) + 1;
    schedule->ancestors = NEW_ARRAY(schedule->pool, uint64_t, schedule->count *words);
    for (size_t i = 0; i < schedule->count; i++) {
        Indices *needs = &schedule->needs[i];
        uint64_t *ancestors = &schedule->ancestors[i * words];
        if (needs->count) qsort(needs->at, needs->count, sizeof *needs->at, latest_first);
        size_t kept = 0;
        for (size_t j = 0; j < needs->count; j++) {
            const size_t need = needs->at[j];
            if (waits_for(schedule, i, need)) continue;
            for (size_t word = 0; word < words; word++) ancestors[word] |= schedule->ancestors[(need * words) + word];
            ancestors[need / WORD_BITS] |= UINT64_C(1) << (need % WORD_BITS);
            needs->at[kept++] = need;
        }
        needs->count = kept;
    }
}

static void measure_chains(Schedule *schedule) {
    size_t *before = schedule->before = NEW_ARRAY(schedule->pool, size_t, schedule->count);
    size_t *behind = schedule->behind = NEW_ARRAY(schedule->pool, size_t, schedule->count);
    for (size_t i = 0; i < schedule->count; i++) {
        FOR_EACH (need, schedule->needs[i])
            if (before[*need] >= before[i]) before[i] = before[*need] + 1;
        if (before[i] >= schedule->longest) schedule->longest = before[i] + 1;
    }
    for (size_t i = schedule->count; i-- > 0;)
        FOR_EACH (need, schedule->needs[i])
            if (behind[i] >= behind[*need]) behind[*need] = behind[i] + 1;
}

static size_t slack_of_sharing(const void *context, size_t earlier, size_t later) {
    const Schedule *schedule = context;
    const size_t writer = schedule->arena.leases[later].first;
    size_t least = SIZE_MAX;
    FOR_EACH (user, schedule->tenants.at[earlier]->users) {
        if (waits_for(schedule, writer, *user)) continue;
        const size_t chain = schedule->before[*user] + 2 + schedule->behind[writer];
        const size_t slack = chain < schedule->longest ? schedule->longest - chain : 0;
        if (slack < least) least = slack;
    }
    return least;
}

static void wait_for_shared_memory(Schedule *schedule) {
    const Lease *leases = schedule->arena.leases;
    size_t *added_to = NEW_ARRAY(schedule->pool, size_t, schedule->count); // step 0 takes over nothing
    for (size_t later = 0; later < schedule->arena.count; later++) {
        const size_t writer = leases[later].first;
        for (size_t earlier = 0; earlier < later; earlier++) {
            const size_t from = (size_t)max64((int64_t)leases[earlier].offset, (int64_t)leases[later].offset);
            if (from >= leases[earlier].offset + leases[earlier].bytes) continue;
            if (from >= leases[later].offset + leases[later].bytes) continue;
            FOR_EACH (user, schedule->tenants.at[earlier]->users) {
                if (added_to[*user] == writer || waits_for(schedule, writer, *user)) continue;
                added_to[*user] = writer;
                PUSH(schedule->pool, schedule->needs[writer], *user);
            }
        }
    }
}

static size_t place_in_parallel(Schedule *schedule) {
    const Schedule deep = by_depth(schedule);
    if (deep.live_bytes <= schedule->live_bytes + (schedule->live_bytes / 2)) *schedule = deep;
    reduce_needs(schedule);
    measure_chains(schedule);
    schedule->arena.slack = slack_of_sharing;
    schedule->arena.context = schedule;
    const size_t bytes = arena_place(schedule->pool, &schedule->arena);
    wait_for_shared_memory(schedule);
    reduce_needs(schedule);
    return bytes;
}

static size_t place_in_chain(Schedule *schedule) {
    for (size_t i = 1; i < schedule->count; i++) {
        schedule->needs[i].count = 0;
        PUSH(schedule->pool, schedule->needs[i], i - 1);
    }
    return arena_place(schedule->pool, &schedule->arena);
}

void plan_schedule(Plan *plan) {
    Pool *scratch = pool_child(plan->pool);
    Schedule schedule = schedule_of(scratch, plan->steps.at, plan->steps.count);
    const bool parallel = plan->options.gpu && schedule.count <= MAX_PARALLEL_STEPS;
    plan->arena_bytes = parallel ? place_in_parallel(&schedule) : place_in_chain(&schedule);
    plan->live_bytes = schedule.live_bytes;

    for (size_t i = 0; i < schedule.arena.count; i++)
        schedule.tenants.at[i]->buffer->offset = schedule.arena.leases[i].offset;
    for (size_t i = 0; i < schedule.count; i++) {
        Step *step = plan->steps.at[i] = schedule.steps[i];
        step->after.count = 0;
        FOR_EACH (need, schedule.needs[i]) PUSH(plan->pool, step->after, *need);
    }
    pool_destroy(scratch);
}
