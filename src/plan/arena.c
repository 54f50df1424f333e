// Leases are placed one at a time, each in a gap that those before it leave throughout its lifetime. The order decides
// the quality: the largest go first, and those that end above the limit move forward for the next attempt.
#include "plan/arena.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/step.h"

// Attempts stop when they have placed this many leases in all, though never before MIN_ATTEMPTS.
enum { SEARCH_BUDGET = 200000, MIN_ATTEMPTS = 12, MAX_ATTEMPTS = 2000 };
// The first attempts try to add no harmful waits, until they have looked at this many pairs of leases.
enum { CAREFUL_ATTEMPTS = 48, CAREFUL_BUDGET = 1000000 };

// The slacks that a placement asks of the waits that it adds, from the boldest wish to none.
static const size_t WISHES[] = {SIZE_MAX, 12, 8, 6, 4, 3, 2, 1, 0};
enum { NO_WISH = COUNT_OF(WISHES) - 1 };

typedef struct {
    size_t from, to;
} Range;

typedef VECTOR(Range) Ranges;

// A node of a segment tree over the steps. Its ranges are sorted and merged, so they stay few however many leases
// there are.
typedef struct {
    Ranges throughout; // taken during all of the node's steps
    Ranges sometime;   // taken by the leases that are recorded at the node or below it
} Period;

typedef struct {
    double priority;
    size_t lease;
} Turn;

typedef struct {
    Pool *pool;
    const Arena *arena;
    size_t limit;
    size_t wish;    // the first of WISHES to try
    double harm;    // of the waits that were added
    bool both_ends; // fill from the limit downwards too
    Turn *turns;
    size_t *offsets;
    Period *periods;
    Ranges taken;
} Attempt;

size_t arena_live_bytes(Pool *pool, const Arena *arena) {
    size_t *born = NEW_ARRAY(pool, size_t, arena->steps);
    size_t *dead = NEW_ARRAY(pool, size_t, arena->steps);
    for (const Lease *lease = arena->leases; lease < arena->leases + arena->count; lease++) {
        born[lease->first] += lease->bytes;
        dead[lease->last] += lease->bytes;
    }
    size_t alive = 0;
    size_t peak = 0;
    for (size_t step = 0; step < arena->steps; step++) {
        alive += born[step];
        if (alive > peak) peak = alive;
        alive -= dead[step];
    }
    return peak;
}

static void merge_range(Pool *pool, Ranges *set, Range range) {
    size_t end = set->count;
    while (end && set->at[end - 1].from > range.to) end--;
    size_t begin = end;
    while (begin && set->at[begin - 1].to >= range.from) begin--;
    if (begin < end && set->at[begin].from < range.from) range.from = set->at[begin].from;
    if (begin < end && set->at[end - 1].to > range.to) range.to = set->at[end - 1].to;

    const size_t above = set->count - end;
    if (begin == end) PUSH(pool, *set, range);
    memmove(set->at + begin + 1, set->at + end, above * sizeof range);
    set->at[begin] = range;
    set->count = begin + 1 + above;
}

// In these two, `node` stands for the steps `span`.
static void record(Attempt *attempt, size_t node, Range span, const Lease *lease, Range memory) {
    if (span.to <= lease->first || span.from > lease->last) return;
    merge_range(attempt->pool, &attempt->periods[node].sometime, memory);
    if (lease->first <= span.from && span.to <= lease->last + 1) {
        merge_range(attempt->pool, &attempt->periods[node].throughout, memory);
        return;
    }
    const size_t middle = (span.from + span.to) / 2;
    record(attempt, 2 * node, (Range){span.from, middle}, lease, memory);
    record(attempt, (2 * node) + 1, (Range){middle, span.to}, lease, memory);
}

static void find_taken(Attempt *attempt, size_t node, Range span, const Lease *lease) {
    if (span.to <= lease->first || span.from > lease->last) return;
    const bool whole = lease->first <= span.from && span.to <= lease->last + 1;
    Ranges ranges = whole ? attempt->periods[node].sometime : attempt->periods[node].throughout;
    FOR_EACH (range, ranges) PUSH(attempt->pool, attempt->taken, *range);
    if (whole) return;
    const size_t middle = (span.from + span.to) / 2;
    find_taken(attempt, 2 * node, (Range){span.from, middle}, lease);
    find_taken(attempt, (2 * node) + 1, (Range){middle, span.to}, lease);
}

// The slack of the wait that sharing memory between the leases of two turns would add.
static size_t slack_between(const Attempt *attempt, size_t turn, size_t other_turn) {
    const Arena *arena = attempt->arena;
    const size_t own = attempt->turns[turn].lease, other = attempt->turns[other_turn].lease;
    const size_t earlier = arena->leases[other].first < arena->leases[own].first ? other : own;
    const size_t later = earlier == own ? other : own;
    if (arena->leases[later].first <= arena->leases[earlier].last) return SIZE_MAX;
    return arena->slack(arena->context, earlier, later);
}

static Range memory_of(const Attempt *attempt, size_t turn) {
    const size_t lease = attempt->turns[turn].lease;
    return (Range){attempt->offsets[lease], attempt->offsets[lease] + attempt->arena->leases[lease].bytes};
}

// Counts as taken the memory of earlier turns whose sharing would add a wait with less slack than `wanted`.
static void find_delaying(Attempt *attempt, size_t turn, size_t wanted) {
    for (size_t i = 0; i < turn; i++)
        if (slack_between(attempt, turn, i) < wanted) PUSH(attempt->pool, attempt->taken, memory_of(attempt, i));
}

// How bad the tightest wait is that the turn's memory adds.
static double harm_of(const Attempt *attempt, size_t turn) {
    const Range own = memory_of(attempt, turn);
    double harm = 0;
    for (size_t i = 0; i < turn; i++) {
        const Range other = memory_of(attempt, i);
        const size_t slack = other.from < own.to && own.from < other.to ? slack_between(attempt, turn, i) : SIZE_MAX;
        if (slack != SIZE_MAX) harm = fmax(harm, pow(1 + (double)slack, -2));
    }
    return harm;
}

static int by_address(const void *a, const void *b) {
    const Range *x = a;
    const Range *y = b;
    return (x->from > y->from) - (x->from < y->from);
}

// The lowest free offset, which may pass the limit; with `both_ends`, the top of the arena if the bottom is taken.
static size_t find_gap(Attempt *attempt, size_t bytes) {
    Ranges *taken = &attempt->taken;
    if (taken->count) qsort(taken->at, taken->count, sizeof *taken->at, by_address);
    size_t lowest = 0;
    size_t top = 0;
    FOR_EACH (range, *taken) {
        if (range->to > top) top = range->to;
        if (range->from < lowest + bytes) lowest = top;
    }
    return attempt->both_ends && lowest && top + bytes <= attempt->limit ? attempt->limit - bytes : lowest;
}

static size_t choose_offset(Attempt *attempt, size_t turn) {
    const Lease *lease = &attempt->arena->leases[attempt->turns[turn].lease];
    for (size_t wish = attempt->wish;; wish++) {
        attempt->taken.count = 0;
        find_taken(attempt, 1, (Range){0, attempt->arena->steps}, lease);
        if (wish < NO_WISH) find_delaying(attempt, turn, WISHES[wish]);
        const size_t offset = find_gap(attempt, lease->bytes);
        if (wish < NO_WISH && offset + lease->bytes > attempt->limit) continue;
        // One that got less than was asked for goes earlier in the next attempt.
        if (wish > attempt->wish && wish + 3 >= NO_WISH) attempt->turns[turn].priority *= 2;
        return offset;
    }
}

static int by_priority(const void *a, const void *b) {
    const Turn *x = a;
    const Turn *y = b;
    if (x->priority != y->priority) return x->priority > y->priority ? -1 : 1;
    return (x->lease > y->lease) - (x->lease < y->lease);
}

// Returns the arena's size, and raises the priority of the leases that end above the limit.
static size_t place_all(Attempt *attempt, unsigned *seed) {
    const Arena *arena = attempt->arena;
    for (size_t node = 0; node < 4 * arena->steps; node++)
        attempt->periods[node].throughout.count = attempt->periods[node].sometime.count = 0;
    qsort(attempt->turns, arena->count, sizeof *attempt->turns, by_priority);

    size_t size = 0;
    for (size_t turn = 0; turn < arena->count; turn++) {
        const size_t index = attempt->turns[turn].lease;
        const Lease *lease = &arena->leases[index];
        if (!lease->bytes) continue;
        const size_t offset = attempt->offsets[index] = choose_offset(attempt, turn);
        const size_t end = offset + lease->bytes;
        if (attempt->wish < NO_WISH) attempt->harm += harm_of(attempt, turn);
        record(attempt, 1, (Range){0, arena->steps}, lease, (Range){offset, end});
        if (end > size) size = end;
        // The factor varies so that leases that push each other out do not take turns for ever.
        if (end > attempt->limit) attempt->turns[turn].priority *= 1 + ((double)rand_r(seed) / RAND_MAX);
    }
    return size;
}

size_t arena_place(Pool *pool, const Arena *arena) {
    const size_t live = arena_live_bytes(pool, arena);
    Attempt attempt = {
        .pool = pool,
        .arena = arena,
        .limit = live + (live / 4 / ARENA_ALIGNMENT * ARENA_ALIGNMENT),
        .offsets = NEW_ARRAY(pool, size_t, arena->count),
        .periods = NEW_ARRAY(pool, Period, 4 * arena->steps),
    };
    Turn *by_size = NEW_ARRAY(pool, Turn, arena->count);
    Turn *by_time = NEW_ARRAY(pool, Turn, arena->count);
    for (size_t i = 0; i < arena->count; i++) {
        by_size[i] = (Turn){(double)arena->leases[i].bytes, i};
        by_time[i] = (Turn){(double)(arena->steps - arena->leases[i].first), i};
    }

    const size_t careful = arena->slack ? CAREFUL_ATTEMPTS : 0;
    size_t best = SIZE_MAX;
    double least_harm = INFINITY;
    unsigned seed = 1;
    for (size_t i = 0; i < MAX_ATTEMPTS; i++) {
        const bool spent = i * arena->count > SEARCH_BUDGET;
        const bool tired = i >= careful || i * arena->count * arena->count > CAREFUL_BUDGET;
        if (best <= attempt.limit ? tired || least_harm == 0 : spent && i >= careful + MIN_ATTEMPTS) break;
        attempt.wish = tired ? NO_WISH : i % (NO_WISH - 2);
        attempt.harm = 0;
        // One attempt goes in the order of time, from both ends in turn: that always fits a chain, however long.
        attempt.both_ends = i == careful + 1;
        attempt.turns = attempt.both_ends ? by_time : by_size;
        const size_t size = place_all(&attempt, &seed);
        if (best <= attempt.limit ? size > attempt.limit || attempt.harm >= least_harm : size >= best) continue;
        best = size;
        least_harm = attempt.harm;
        for (size_t j = 0; j < arena->count; j++) arena->leases[j].offset = attempt.offsets[j];
    }
    return best;
}
