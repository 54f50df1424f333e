// A product's tile of positions by columns, as product.cuh and pipeline.cuh both make it.
//
// The block's first BRINGERS threads copy the patch of the input that the tile covers to shared memory once, a chunk of
// the channels at a time, and every tap reads that patch at an offset.
#pragma once

#include "cuda/kernels/multiply.cuh"

constexpr int SLICES = CHANNEL_WARPS * TAP_WARPS, TILE_WARPS = ROW_WARPS * COLUMN_WARPS;
constexpr int CHUNK_GRANULES = 2 * CHANNEL_WARPS * TAP_STEPS;
constexpr int WARP_TAPS_Y = TAPS_Y / TAP_WARPS;
constexpr int CHUNK_STEPS = WARP_TAPS_Y * TAPS_X * TAP_STEPS, STEPS = CHUNKS * CHUNK_STEPS; // of one warp
constexpr int PATCH_BYTES = PATCH_Y * ROW_PITCH * GRANULE;
constexpr int VECTORS = 2 * COLUMN_TILES / LANES, UNITS = 2 * ROW_TILES * VECTORS;
constexpr int OWN_UNITS = (UNITS + SLICES - 1) / SLICES;

using Sums = Accumulator[ROW_TILES][COLUMN_TILES][4];
using Fragments = unsigned[ROW_TILES][4];

// Which part of the product a thread has, in the tile of that number and that one of the tile's warps.
struct Worker {
    int group, image, y, x, column_block; // of the tile
    int chunks;                           // beyond these the operands are zero
    int lane, tile_warp, row_warp, column_warp, slice;

    METHOD Worker(const Work &work, unsigned number, unsigned warp) : chunks(work.chunks) {
        const unsigned tile = IS_REPEATED ? 0 : number / work.column_blocks;
        column_block = number % work.column_blocks;
        x = tile % work.tiles_x * TILE_X;
        y = tile / work.tiles_x % work.tiles_y * TILE_Y;
        image = tile / work.tiles_x / work.tiles_y % work.images;
        group = GROUPS > 1 ? tile / work.tiles_x / work.tiles_y / work.images : 0;
        lane = threadIdx.x % WARP;
        tile_warp = warp % TILE_WARPS;
        column_warp = warp % COLUMN_WARPS;
        row_warp = warp / COLUMN_WARPS % ROW_WARPS;
        slice = warp / TILE_WARPS;
    }
};

// The input

// Columns of the patch are sorted by their phase of the stride, so that a tap reads neighbours.
OP_FUNCTION unsigned patch_offset(unsigned y, unsigned x) {
    constexpr unsigned PHASE_X = (PATCH_X + STRIDE_X - 1) / STRIDE_X;
    return (y * ROW_PITCH + (x % STRIDE_X * PHASE_X + x / STRIDE_X) * PIXEL_PITCH) * GRANULE;
}

constexpr int PATCH_GRANULES = PATCH_Y * PATCH_X * CHUNK_GRANULES;
constexpr int COPIES = (PATCH_GRANULES + BRINGERS - 1) / BRINGERS;

// One of the granules that this thread brings.
struct Copy {
    bool exists;
    int y, x, granule;
    unsigned offset;

    METHOD Copy(const Worker &p, int number, int chunk) {
        unsigned item = number * BRINGERS + threadIdx.x;
        exists = (number + 1) * BRINGERS <= PATCH_GRANULES || item < PATCH_GRANULES;
        if (!exists) item = 0;
        const unsigned pixel = item / CHUNK_GRANULES, part = item % CHUNK_GRANULES;
        const unsigned row = PATCH_Y > 1 ? pixel / PATCH_X : 0, column = pixel - row * PATCH_X;
        y = p.y * STRIDE_Y + row;
        x = p.x * STRIDE_X + column;
        granule = chunk * CHUNK_GRANULES + part;
        offset = patch_offset(row, column) + part * GRANULE;
    }
};

#if INPUT_IS_COPIED
struct Inputs {
    METHOD void prepare(Memory &m, const Worker &p) {
#pragma unroll
        for (int i = 0; i < COPIES && i < 12; i++) {
            const Copy copy(p, i, 0);
            const Element *from;
            compute_now(locate_input(m, p.group, p.image, copy.y, copy.x, copy.granule, from));
            compute_now(from);
            compute_now(copy.offset);
        }
    }

    METHOD void bring(Memory &m, const Worker &p, int chunk, char *patch) {
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            const Copy copy(p, i, chunk);
            const Element *from;
            const bool wanted = locate_input(m, p.group, p.image, copy.y, copy.x, copy.granule, from);
            if (copy.exists) copy_async(patch + copy.offset, from, wanted);
        }
    }
};
#else
// Granules go in batches, all loads before the stores, which the compiler must assume to overlap them.
struct Inputs {
    static constexpr int BATCH = COPIES < INPUT_BATCH ? COPIES : INPUT_BATCH;
    Input inputs[BATCH];

    METHOD void prepare(Memory &m, const Worker &p, int chunk = 0, int first = 0) {
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const Copy copy(p, first + i, chunk);
            inputs[i].prepare(m, p.group, p.image, copy.y, copy.x, copy.granule);
            compute_now(copy.offset);
        }
    }

    METHOD void bring(Memory &m, const Worker &p, int chunk, char *patch) {
        constexpr int UNROLLED = COPIES <= 2 * BATCH ? 2 : 1;
#pragma unroll UNROLLED
        for (int first = 0; first < COPIES; first += BATCH) {
            if (chunk || first) prepare(m, p, chunk, first);
#pragma unroll
            for (int i = 0; i < BATCH; i++) inputs[i].fetch(m);
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const Copy copy(p, first + i, chunk);
                const auto granule = inputs[i].finish(m);
                if (copy.exists) granule.store((Element *)(patch + copy.offset));
            }
        }
    }
};
#endif

// Where in a patch this lane points ldmatrix, for each of its row tiles at the warp's first step.
OP_FUNCTION void locate_rows(const Worker &p, unsigned (&rows)[ROW_TILES]) {
#pragma unroll
    for (int i = 0; i < ROW_TILES; i++) {
        const unsigned row = min((p.row_warp * ROW_TILES + i) * 16 + p.lane % 16, TILE_Y * TILE_X - 1);
        const unsigned tap_y = (unsigned)p.slice / CHANNEL_WARPS * WARP_TAPS_Y;
        const unsigned granule = (unsigned)p.slice % CHANNEL_WARPS * 2 * TAP_STEPS + p.lane / 16;
        rows[i] =
            patch_offset(row / TILE_X * STRIDE_Y + tap_y * DILATION_Y, row % TILE_X * STRIDE_X) + granule * GRANULE;
        compute_now(rows[i]);
    }
}

// The warp's input for one of a chunk's steps.
OP_FUNCTION void load_step(const char *patch, const unsigned (&rows)[ROW_TILES], int step, Fragments &a) {
    const int tap = step / TAP_STEPS;
    const char *from =
        patch + step % TAP_STEPS * 2 * GRANULE + patch_offset(tap / TAPS_X * DILATION_Y, tap % TAPS_X * DILATION_X);
#pragma unroll
    for (int tile = 0; tile < ROW_TILES; tile++) load_matrices(a[tile], from + rows[tile]);
}

// The output. The weights' columns are ordered so that a thread's sums form units of LANES consecutive columns of one
// row.

OP_FUNCTION void take_unit(const Sums &sums, int unit, float (&values)[LANES]) {
#pragma unroll
    for (int i = 0; i < LANES; i++)
        values[i] = sums[unit / VECTORS / 2][unit % VECTORS * LANES / 2 + i / 2][unit / VECTORS % 2 * 2 + i % 2];
}

OP_FUNCTION void prepare_output(Memory &m, const Worker &p, int own, Output &output) {
    const unsigned unit = own * SLICES + p.slice;
    const unsigned row = p.row_warp * ROW_TILES * 16 + unit / VECTORS * 8 + p.lane / 4;
    const bool wanted = ((own + 1) * SLICES <= UNITS || unit < UNITS) &&
                        (TILE_Y * TILE_X == ROW_WARPS * ROW_TILES * 16 || row < TILE_Y * TILE_X);
    const unsigned kept = wanted ? row : 0, y = TILE_Y > 1 ? kept / TILE_X : 0;
    const int vector = ((p.column_block * COLUMN_WARPS + p.column_warp) * VECTORS + unit % VECTORS) * 4 + p.lane % 4;
    output.prepare(m, p.group, p.image, p.y + y, p.x + kept - y * TILE_X, vector, wanted);
}
