// The ways to divide a product between blocks and warps, and a model of what each costs. kernels/tile.cuh and
// product.cuh say what the terms mean.
#pragma once

#include "cuda/generate/operands.h"

// What one block must have of the result. In a bundle that is all positions of some columns, or everything.
typedef enum { ANY_SPAN, ALL_POSITIONS, EVERYTHING } Span;

// A form of a product, and what the choice depends on.
typedef struct {
    Step step;
    const char *form;
    Span span;
    int64_t groups, images, output[2], columns, channels, taps[2], stride[2], dilation[2];
    double busy; // the part of the blocks that usually has work, which is less than 1 where sizes vary
    int element_bytes;
    bool exact;           // float32 with no tensor cores
    bool corrected;       // TF32, with two more products for what its rounding loses
    bool in_pairs;        // column tiles, whatever their number, so that all tilings pack the weights alike
    bool packed_weights;  // they are constant
    bool copied_input;    // it is in memory as the product wants it
    int input_loads;      // else, for a granule
    int input_operations; // likewise, for each of its elements
    int output_operations, output_loads;
} Problem;

typedef struct {
    const Problem *problem;
    int tile[2], patch[2];
    int row_tiles, row_warps, column_tiles, column_warps, channel_warps, tap_warps;
    int tap_steps, chunks, chunks_ahead, unrolled_chunks;
    int ring; // 0 if the weights are in shared memory
    // Not 0 for kernels/pipeline.cuh. There `ring` counts stages of so many steps, and `chunks_ahead` all patches.
    int teams, stage_steps;
    int pixel_pitch, row_pitch;
    bool unrolled, early_output;
    int threads, resident_blocks;
    size_t tail; // the caller's
    int64_t column_blocks, blocks, weights_offset, shared_bytes;
    double cost; // in clock cycles
} Tiling;

typedef VECTOR(Tiling) Tilings;

// The consecutive columns that a thread finishes at once.
static inline int tiling_lanes(const Tiling *t) {
    return t->column_tiles % 2 ? 2 : t->column_tiles % 4 || (t->problem->in_pairs && !t->teams) ? 4 : 8;
}
static inline int64_t tiling_columns(const Tiling *t) {
    return (int64_t)t->column_warps * t->column_tiles * MMA_COLUMNS;
}
static inline int tiling_slices(const Tiling *t) { return t->channel_warps * t->tap_warps; }
static inline int64_t tiling_chunk_steps(const Tiling *t) {
    return t->problem->taps[0] / t->tap_warps * t->problem->taps[1] * t->tap_steps;
}

static inline int64_t tiling_steps(const Tiling *t) { return t->chunks * tiling_chunk_steps(t); } // of one warp

// Adds the promising tilings of a problem, if it has any that fit the target.
void tilings_add(Pool *pool, const Target *target, const Problem *problem, Tilings *tilings);
// The same for kernels/pipeline.cuh, if the target and the problem suit it.
void pipelines_add(Pool *pool, const Target *target, const Problem *problem, Tilings *tilings);
// Removes and returns the one to try next: the cheapest, with a handicap for each that is like one taken before.
Tiling tilings_take(Tilings *tilings);
