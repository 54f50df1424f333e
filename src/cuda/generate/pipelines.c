// The tilings of kernels/pipeline.cuh. As in tiles.c, their costs only have to bring a good one among the first few.
#include <math.h>

#include "cuda/generate/patches.h"

enum {
    BRINGERS = 4 * WARP,
    MULTIPLYING_WARPS = 8,
    MAX_SUM_TILES = 32,
    MAX_CHUNK_STEPS = 64, // which are all in the kernel's text
    MOST_SLOTS = 8,
    BARRIER_BYTES = ((4 * MOST_SLOTS) + 2) * 8,
    STAGE_BYTES = 16 << 10, // a stage grows to a row of taps if that is no more
};

// Clock cycles, and bytes a cycle for one multiprocessor.
static const double START = 1500, MEMORY_LATENCY = 900, COPY = 14, HANDOVER = 24, L2_RATE = 44, STORE_RATE = 24;

static int64_t step_bytes(const Tiling *t) { return tiling_columns(t) * 2 * GRANULE_BYTES; }

static int64_t tiles_of(const Tiling *t) {
    return t->problem->groups * t->problem->images * tile_count(t->problem, t->tile) * t->column_blocks;
}

static double estimate(const Tiling *t) {
    const Problem *p = t->problem;
    const double steps = (double)tiling_steps(t), rows = MMA_ROWS * t->row_tiles * t->row_warps;
    const double groups = t->row_warps / 4.0; // of four warps, each on its own scheduler
    const double multiplying = steps * fmax(groups * t->row_tiles * fmax(4 * t->column_tiles, 24), 64);
    const double stages = t->ring ? steps / t->stage_steps : 0;
    const double patches = (double)(copies(t, BRINGERS) * t->chunks);
    const double weights = t->ring ? steps * (double)step_bytes(t) : 0;
    const double bringing = fmax(patches * COPY, ((patches * BRINGERS * GRANULE_BYTES) + weights) / L2_RATE);
    // A slot is busy from the start of its copy until its last product has ended.
    const double waiting = fmax(((MEMORY_LATENCY * t->chunks) + bringing + multiplying) / t->chunks_ahead,
                                t->ring ? ((MEMORY_LATENCY * stages) + bringing + (1.5 * multiplying)) / t->ring : 0);
    const double summing =
        fmax(fmax(multiplying, bringing), waiting) + (0.1 * (bringing + waiting)) + (HANDOVER * (t->chunks + stages));
    const double finishing = fmax(groups * 4 * t->row_tiles * t->column_tiles * (p->output_operations + 3) * 1.5,
                                  rows * (double)tiling_columns(t) * 2 * (1 + p->output_loads) / STORE_RATE);
    const double each = ceil((double)tiles_of(t) * p->busy / (double)t->blocks);
    const double interval = t->teams > 1 ? fmax(summing, (summing + finishing) / 2) : summing + finishing;
    return START + summing + finishing + ((each - 1) * interval);
}

// Gives the patches what the weights leave of shared memory, and adds the tiling if they get two slots.
static void consider(Pool *pool, const Target *target, Tiling t, Tilings *tilings) {
    const int64_t weights = (t.ring ? (int64_t)t.ring * t.stage_steps : tiling_steps(&t)) * step_bytes(&t);
    const int64_t room = ((int64_t)target->shared_bytes - BARRIER_BYTES - weights) / 128 * 128;
    t.chunks_ahead = (int)min64(room / patch_bytes(&t), MOST_SLOTS);
    if (t.chunks_ahead < 2) return;
    t.weights_offset = round_up(t.chunks_ahead * patch_bytes(&t), 128);
    t.shared_bytes = t.weights_offset + weights + BARRIER_BYTES;
    t.cost = estimate(&t);
    PUSH(pool, *tilings, t);
}

// The best depth of the weights' ring, and then all of them at once, which needs a block to keep its columns.
static void place_weights(Pool *pool, const Target *target, Tiling t, Tilings *tilings) {
    const Problem *p = t.problem;
    const bool by_rows = p->taps[1] * t.tap_steps * step_bytes(&t) <= STAGE_BYTES;
    t.stage_steps = t.tap_steps * (by_rows ? (int)p->taps[1] : 1);
    t.blocks = min64(tiles_of(&t), target->multiprocessors);
    Tilings depths = {};
    for (t.ring = MOST_SLOTS; t.ring >= 2; t.ring--) consider(pool, target, t, &depths);
    if (depths.count) PUSH(pool, *tilings, tilings_take(&depths));
    t.ring = 0;
    t.blocks = t.blocks / t.column_blocks * t.column_blocks;
    if (p->groups == 1 && t.blocks && tiles_of(&t) > t.blocks) consider(pool, target, t, tilings);
}

static void divide_channels(Pool *pool, const Target *target, Tiling t, Tilings *tilings) {
    const int64_t steps = channel_steps(t.problem), options[] = {steps < 8 ? steps : 8, 4, 2};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        t.tap_steps = (int)options[i];
        t.chunks = (int)ceil_div(steps, t.tap_steps);
        if ((i && t.chunks == 1) || 8 * (int64_t)t.chunks * t.tap_steps > 9 * steps) continue;
        if (tiling_chunk_steps(&t) > MAX_CHUNK_STEPS || copies(&t, BRINGERS) > MAX_COPIES) continue;
        pitch_patch(&t);
        place_weights(pool, target, t, tilings);
    }
}

static void divide_columns(Pool *pool, const Target *target, Tiling t, Tilings *tilings) {
    static const int widths[] = {2, 4, 6, 8, 10, 12, 16, 24, 32}; // those of kernels/ptx_hopper.cuh
    const int64_t needed = round_up(ceil_div(t.problem->columns, MMA_COLUMNS), 2);
    for (size_t i = 0; i < COUNT_OF(widths) && t.row_tiles * widths[i] <= MAX_SUM_TILES; i++) {
        t.column_tiles = widths[i];
        t.column_blocks = ceil_div(needed, t.column_tiles);
        if (6 * t.column_blocks * t.column_tiles <= 7 * needed && tiles_of(&t) <= INT32_MAX)
            divide_channels(pool, target, t, tilings);
    }
}

void pipelines_add(Pool *pool, const Target *target, const Problem *p, Tilings *tilings) {
    if (!target->wgmma || p->span != ANY_SPAN) return;
    if (!p->packed_weights || !p->copied_input || p->exact || p->corrected) return;
    if (p->step.variables[OUT_COLUMN]->limit || p->step.product.b_variables[B_CHANNEL]->limit) return;
    for (int teams = 1; teams <= 2; teams++)
        for (int row_tiles = 1; row_tiles <= 4; row_tiles *= 2) {
            Tiling t = {p,
                        .row_tiles = row_tiles,
                        .row_warps = MULTIPLYING_WARPS / teams,
                        .column_warps = 1,
                        .channel_warps = 1,
                        .tap_warps = 1,
                        .teams = teams,
                        .threads = BRINGERS + (MULTIPLYING_WARPS * WARP),
                        .resident_blocks = 1};
            if (shape_tile(&t, BRINGERS)) divide_columns(pool, target, t, tilings);
        }
}
