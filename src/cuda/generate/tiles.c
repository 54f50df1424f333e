// The model only has to bring a good tiling among the first few, which the tuner then times. Its figures are Hopper's.
#include "cuda/generate/tiles.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "base/timing.h"
#include "cuda/generate/patches.h"

enum {
    MAX_WARPS = 16,
    MAX_SUM_TILES = 32,
    MAX_UNROLLED_PRODUCTS = 600, // mma instructions in a kernel's text
    REGISTERS = 65536,           // of a multiprocessor
    MAX_THREAD_REGISTERS = 248,
    MAX_THREADS = 2048,
    TAIL_REGISTERS = 40,
    SHORTLIST = 160, // of a search's tilings. Fresh memory for all of them would take longer than finding them.
};

// Clock cycles, and bytes a cycle.
static const double L2_LATENCY = 500, L2_RATE = 2800, MULTIPROCESSOR_RATE = 48, SHARED_RATE = 128;
static const double MMA_INTERVAL = 6.4, MMA_LATENCY = 33, BARRIER = 60, CROWDING = 500;
// A tiling that costs this many times the best is not kept.
static const double HOPELESS = 1.8;

typedef struct {
    Pool *pool;
    const Target *target;
    Tilings *found;
    double best, worst;
} Search;

static int own_units(const Tiling *t) {
    return (int)ceil_div(4 * t->row_tiles * t->column_tiles / tiling_lanes(t), tiling_slices(t));
}
static int64_t partial_sum_bytes(const Tiling *t) {
    return tiling_slices(t) > 1 ? (int64_t)t->threads * t->row_tiles * t->column_tiles * 16 : 0;
}
static int64_t weight_bytes(const Tiling *t) {
    return (int64_t)t->column_warps * tiling_slices(t) * tiling_steps(t) * t->column_tiles * 256;
}

static int registers_but_ring(const Tiling *t) {
    const Problem *p = t->problem;
    const int output = (own_units(t) * (3 + (p->output_loads * tiling_lanes(t) / 2))) + (2 * t->column_tiles);
    const int input = p->input_loads ? 24 : 3 * (int)min64(copies(t, t->threads), 12);
    return 20 + (4 * t->row_tiles * t->column_tiles) + (5 * t->row_tiles) + (t->early_output ? output : 8) + input +
           (p->span == ANY_SPAN ? 0 : TAIL_REGISTERS) + (p->exact ? 2 * (t->row_tiles + t->column_tiles) : 0);
}

static double estimate(const Target *target, const Tiling *t, int registers) {
    const Problem *p = t->problem;
    const double warps = (double)t->threads / WARP;
    const double steps = (double)tiling_steps(t);
    const double blocks = ceil((double)t->blocks * p->busy);
    const double each = ceil(blocks / target->multiprocessors); // blocks on the busiest multiprocessor
    const double share = fmax(fmax((double)(t->shared_bytes + 1024) / (double)(target->shared_bytes + 1024),
                                   (double)registers * t->threads / REGISTERS),
                              (double)t->threads / MAX_THREADS);
    const double together = fmax(1, fmin(each, floor(1 / share)));
    const double waves = each / together;
    const double rate = fmin(MULTIPROCESSOR_RATE, L2_RATE * each / blocks);
    const double issue = ceil(together * warps / 4); // the warps that share a scheduler

    const double granules = (double)t->patch[0] * t->patch[1] * (double)(chunk_granules(t) * t->chunks);
    const double prefetched = (t->ring ? fmin(1, t->ring / steps) : 1) * p->packed_weights / waves;
    const double weights = (double)weight_bytes(t) * (t->ring ? sqrt(t->row_warps) : 1);
    const double moving = together * ((granules * GRANULE_BYTES) + (weights * (1 - (0.75 * prefetched)))) / rate;
    const double per_granule =
        p->input_loads ? (6.0 * p->input_loads) + (p->input_operations * 16.0 / p->element_bytes) : 3;
    const double bringing = (double)copies(t, t->threads) * t->chunks * per_granule * fmax(issue, 2);

    const double products = t->row_tiles * t->column_tiles;
    const double multiplying = p->exact ? (32 * products) + (64.0 * (t->row_tiles + t->column_tiles))
                                        : MMA_INTERVAL * products *
                                              (p->corrected            ? 4
                                               : p->element_bytes <= 2 ? 1
                                                                       : 1.5);
    const bool streams = t->ring < steps;
    const double reading = together * warps * ((4.0 * t->row_tiles) + (streams ? 2.0 * t->column_tiles : 0));
    double step = fmax(fmax(issue * multiplying, reading), MMA_LATENCY) + (0.25 * reading);
    if (t->ring && streams) step = fmax(step, L2_LATENCY / t->ring);
    if (!p->packed_weights) step += issue * 12 * t->column_tiles;
    const double summing = steps * step;

    const double overlap = t->chunks > 1 || together > 1 ? 0.6 : 1;
    const double loop = fmax(moving + bringing, summing) + (overlap * fmin(moving + bringing, summing));
    const double waits = ceil((double)t->chunks / (p->input_loads ? 1 : t->chunks_ahead));
    const double sharing =
        tiling_slices(t) > 1 ? (3 * BARRIER) + (together * 2 * (double)partial_sum_bytes(t) / SHARED_RATE) : 0;
    const double stores = 1 + (6.0 / tiling_lanes(t));
    const double finishing = (own_units(t) * tiling_lanes(t) * (p->output_operations + stores) * fmax(issue, 2)) +
                             (t->early_output ? 0 : L2_LATENCY * ceil(own_units(t) / 4.0));
    // A kernel that takes more than half of a multiprocessor keeps its neighbours from starting early.
    const double crowding = (together * share > 0.5 ? CROWDING : 0) + (8 * each * warps);
    return (waves * (loop + (waits * L2_LATENCY) + (t->chunks * BARRIER) + sharing + finishing)) + crowding;
}

// Keeps the cheapest SHORTLIST in their order, and returns what a later one must beat.
static double shorten(Tilings *tilings) {
    double costs[2 * SHORTLIST];
    if (tilings->count <= SHORTLIST) return INFINITY;
    for (size_t i = 0; i < tilings->count; i++) costs[i] = tilings->at[i].cost;
    sort_times(tilings->count, costs);
    size_t kept = 0, ties = SHORTLIST;
    const double worst = costs[SHORTLIST - 1];
    while (costs[SHORTLIST - ties] < worst) ties--;
    FOR_EACH (t, *tilings) {
        const bool tied = t->cost == worst && ties;
        if (tied || t->cost < worst) tilings->at[kept++] = *t;
        ties -= tied;
    }
    tilings->count = kept;
    return worst;
}

static void consider(Search *search, Tiling t, int registers) {
    if (t.shared_bytes > (int64_t)search->target->shared_bytes) return;
    t.cost = estimate(search->target, &t, registers);
    search->best = fmin(search->best, t.cost);
    Tilings *found = search->found;
    if (t.problem->span == ANY_SPAN && found->count == 2 * (size_t)SHORTLIST) search->worst = shorten(found);
    if (t.problem->span != ANY_SPAN || t.cost < fmin(HOPELESS * search->best, search->worst))
        PUSH(search->pool, *found, t);
}

// The longest ring of at most `most` steps whose slots are known at compile time, in a loop that is not too long.
static void fit_ring(Tiling *t, int64_t most) {
    const int64_t steps = tiling_chunk_steps(t);
    const int64_t unrolled = max64(1, MAX_UNROLLED_PRODUCTS / (steps * t->row_tiles * t->column_tiles));
    const bool whole = t->unrolled && t->chunks <= min64(unrolled, t->problem->input_loads ? 2 : 8);
    t->unrolled_chunks = whole ? t->chunks : (int)max64(1, min64(min64(most / steps, unrolled), 4));
    t->ring = t->unrolled ? (int)min64(most, t->unrolled_chunks * steps) : 1;
    while (!whole && t->unrolled_chunks * steps % t->ring) t->ring--;
    if (!t->unrolled) t->unrolled_chunks = 1;
}

static void place_weights(Search *search, Tiling t) {
    const int64_t each = (int64_t)ceil((double)t.blocks * t.problem->busy / search->target->multiprocessors);
    const int step_registers = 2 * t.column_tiles;
    int last_budget = 0;
    // First with room for as many blocks of the next kernel, then with less.
    for (int64_t resident = min64(2 * each, 4); resident >= 1; resident /= 2) {
        const int budget = (int)min64(REGISTERS / (resident * t.threads) / 8 * 8, MAX_THREAD_REGISTERS);
        if (budget == last_budget || resident * t.threads > MAX_THREADS / 2) continue;
        last_budget = budget;
        t.resident_blocks = (int)resident;
        t.early_output = own_units(&t) <= 8;
        if (registers_but_ring(&t) + (2 * step_registers) > budget) t.early_output = false;
        const int base = registers_but_ring(&t);
        if (base + step_registers > budget) continue;
        fit_ring(&t, t.problem->packed_weights ? (budget - base) / step_registers : 1);
        consider(search, t, base + (t.ring * step_registers));
        if (t.ring == tiling_steps(&t) && t.row_warps == 1 && t.early_output) return;
        if (!t.problem->packed_weights) continue;
        Tiling shared = t;
        shared.ring = 0;
        shared.shared_bytes += weight_bytes(&t);
        consider(search, shared, base + step_registers);
    }
}

static bool lay_out_patch(Tiling *t) {
    if (copies(t, t->threads) > MAX_COPIES) return false;
    pitch_patch(t);
    const int64_t patches = t->chunks_ahead < t->chunks ? t->chunks_ahead + 1 : t->chunks;
    const int64_t bytes = max64(patches * patch_bytes(t), partial_sum_bytes(t));
    t->shared_bytes = t->weights_offset = round_up(bytes, 128);
    return true;
}

static void divide_channels(Search *search, Tiling t) {
    const Problem *p = t.problem;
    const int64_t steps = ceil_div(channel_steps(p), t.channel_warps);
    // All of the channels at once or in a few parts, and else a stream of short chunks.
    const int64_t options[] = {steps, ceil_div(steps, 2), ceil_div(steps, 4), 4, 2, 1};
    int64_t last = INT64_MAX;
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if (options[i] >= last || options[i] > 64) continue;
        t.tap_steps = (int)(last = options[i]);
        t.chunks = (int)ceil_div(steps, t.tap_steps);
        t.unrolled = !p->exact && tiling_chunk_steps(&t) * t.row_tiles * t.column_tiles <= MAX_UNROLLED_PRODUCTS;
        t.chunks_ahead = t.chunks <= 4 ? t.chunks : 3;
        if (p->input_loads && t.chunks > 2) t.chunks_ahead = 1;
        if (!lay_out_patch(&t)) continue;
        if (t.shared_bytes > (int64_t)search->target->shared_bytes / 2 && t.chunks > 2) {
            t.chunks_ahead = t.chunks > 4 && t.chunks_ahead > 1 ? 2 : 1;
            lay_out_patch(&t);
        }
        place_weights(search, t);
    }
}

static void divide_sum(Search *search, Tiling t) {
    static const int options[] = {1, 2, 3, 4, 5, 6, 8, 12, 16};
    const Problem *p = t.problem;
    const int64_t steps = channel_steps(p);
    for (int by_taps = 0; by_taps <= (p->taps[0] > 1 && p->taps[0] <= 4); by_taps++) {
        t.tap_warps = by_taps ? (int)p->taps[0] : 1;
        for (size_t i = 0; i < COUNT_OF(options); i++) {
            t.channel_warps = options[i];
            t.threads = WARP * t.row_warps * t.column_warps * tiling_slices(&t);
            if (t.threads > WARP * MAX_WARPS) break;
            if (8 * round_up(steps, t.channel_warps) <= 9 * steps) divide_channels(search, t);
        }
    }
}

static void divide_columns(Search *search, Tiling t) {
    static const int tiles[] = {1, 2, 3, 4, 5, 6, 8}, warps[] = {1, 2, 3, 4, 5, 8};
    const Problem *p = t.problem;
    const int64_t needed = ceil_div(p->columns, MMA_COLUMNS);
    for (size_t i = 0; i < COUNT_OF(tiles) && t.row_tiles * tiles[i] <= MAX_SUM_TILES; i++)
        for (size_t j = 0; j < COUNT_OF(warps) && t.row_warps * warps[j] <= MAX_WARPS; j++) {
            t.column_tiles = tiles[i];
            t.column_warps = warps[j];
            t.column_blocks = ceil_div(needed, (int64_t)tiles[i] * warps[j]);
            const double blocks = (double)t.column_blocks * (double)(p->groups * p->images * tile_count(p, t.tile));
            if (6 * t.column_blocks * tiles[i] * warps[j] > 7 * needed || blocks > INT32_MAX) continue;
            if (p->span == EVERYTHING ? t.column_blocks > 1
                                      : p->span == ALL_POSITIONS && p->columns % tiling_columns(&t))
                continue;
            if (tiles[i] % 2 && p->in_pairs) continue;
            if (tiles[i] % 2 && warps[j] % 2 == 0 && t.row_tiles * tiles[i] < 3) continue; // a pair is better
            t.blocks = (int64_t)blocks;
            divide_sum(search, t);
        }
}

static void search_tilings(Pool *pool, const Target *target, const Problem *problem, Tilings *tilings) {
    static const int tiles[] = {1, 2, 3, 4, 5, 7}, warps[] = {1, 2, 4, 8, 7, 13};
    Search search = {pool, target, tilings, INFINITY, INFINITY};
    for (size_t i = 0; i < COUNT_OF(tiles); i++)
        for (size_t j = 0; j < COUNT_OF(warps); j++) {
            Tiling t = {problem, .row_tiles = tiles[i], .row_warps = warps[j]};
            if (warps[j] % 2 && warps[j] > 1 && problem->span == ANY_SPAN) continue; // only to cover a whole image
            if (!shape_tile(&t, WARP * MAX_WARPS)) continue;
            if (problem->span == ANY_SPAN || tile_count(problem, t.tile) == 1) divide_columns(&search, t);
        }
    if (problem->span == ANY_SPAN) shorten(tilings);
}

typedef struct Searched {
    Problem problem;
    Tilings tilings;
    const struct Searched *earlier;
} Searched;

// A search reads nothing before `span`. Padding that differs would only repeat one.
static bool same_search(const Problem *a, const Problem *b) {
    const size_t start = offsetof(Problem, span);
    return memcmp((const char *)a + start, (const char *)b + start, sizeof *a - start) == 0;
}

static Tilings search_once(Pool *pool, const Target *target, const Problem *problem) {
    const Searches searches = target->searches;
    for (const Searched *old = searches.latest ? *searches.latest : nullptr; old; old = old->earlier)
        if (same_search(&old->problem, problem)) return old->tilings;
    Tilings found = {};
    search_tilings(pool, target, problem, &found);
    if (!searches.latest) return found;

    Searched *kept = NEW(searches.pool, Searched);
    memcpy(&kept->problem, problem, sizeof *problem);
    kept->tilings = (Tilings){pool_copy(searches.pool, found.at, found.count, sizeof(Tiling)), found.count};
    while (!atomic_compare_exchange_weak(searches.latest, &kept->earlier, kept)) continue;
    return found;
}

void tilings_add(Pool *pool, const Target *target, const Problem *problem, Tilings *tilings) {
    const Tilings found = search_once(pool, target, problem);
    const size_t count = tilings->count + found.count;
    Tilings all = {NEW_ARRAY(pool, Tiling, count), 0, count};
    FOR_EACH (t, *tilings) all.at[all.count++] = *t;
    FOR_EACH (t, found) {
        all.at[all.count] = *t;
        all.at[all.count++].problem = problem;
    }
    *tilings = all;
}

Tiling tilings_take(Tilings *tilings) {
    Tiling *best = tilings->at;
    FOR_EACH (t, *tilings)
        if (t->cost < best->cost) best = t;
    const Tiling taken = *best;
    *best = tilings->at[--tilings->count];
    FOR_EACH (t, *tilings) {
        const bool same_block =
            t->problem == taken.problem && t->blocks == taken.blocks && t->column_blocks == taken.column_blocks;
        const bool same_warps =
            t->row_tiles == taken.row_tiles && t->column_tiles == taken.column_tiles && t->threads == taken.threads;
        const bool same_weights = !t->ring == !taken.ring;
        if (same_block) t->cost *= same_warps ? same_weights ? 1.2 : 1.06 : 1.04;
    }
    return taken;
}
