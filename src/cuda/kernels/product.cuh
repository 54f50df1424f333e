// A convolution or matrix product on tensor cores. generate/product.c defines the capitalised sizes and the functions
// that read the operands and write the result.
//
// A block makes one tile, as tile.cuh lays it out. Warps divide the tile's rows, its columns, and the sum itself, by
// channels and by rows of taps. Weights come as mma's fragments.
//
// At small batches a layer takes a few microseconds, so all that needs no input happens before wait_for_inputs(), while
// the layer before still runs: the addresses, the biases, and as many weights as fit.
#pragma once

constexpr int BRINGERS = THREADS;

#include "cuda/kernels/tile.cuh"

constexpr int PATCHES = CHUNKS_AHEAD < CHUNKS ? CHUNKS_AHEAD + 1 : CHUNKS;
constexpr int PIECE_TILES = COLUMN_TILES % 2 ? 1 : 2, PIECES = COLUMN_TILES / PIECE_TILES;

using Piece = Stored<float, 2 * PIECE_TILES>; // the bits of a thread's weights for one step and one or two tiles

OP_FUNCTION char *patch_of(int chunk) { return shared_memory() + chunk % PATCHES * PATCH_BYTES; }

// The weights. A warp keeps the next RING steps in registers, or else the block keeps them all in shared memory.
// They are stored by piece, tap and step of the channels, whichever warp uses them, so that tilings can share them.
struct Weights {
    static constexpr int TAP_PITCH = CHUNKS * CHANNEL_WARPS * TAP_STEPS, PIECE_PITCH = TAPS_Y * TAPS_X * TAP_PITCH;
    static constexpr int STEP_BYTES = WARP * sizeof(Piece);
    static constexpr int BLOCK_BYTES = COLUMN_WARPS * PIECES * PIECE_PITCH * STEP_BYTES;
    Piece ring[RING][PIECES];
    const char *ours;

    static METHOD int first_step(const Worker &p) {
        return (unsigned)p.slice / CHANNEL_WARPS * WARP_TAPS_Y * TAPS_X * TAP_PITCH +
               (unsigned)p.slice % CHANNEL_WARPS * TAP_STEPS;
    }

    // `step` counts from the chunk's first, and may pass its last.
    METHOD void load(Memory &m, const Worker &p, int chunk, unsigned step, Piece (&pieces)[PIECES]) const {
        const int offset =
            chunk * CHANNEL_WARPS * TAP_STEPS + int(step / CHUNK_STEPS * CHANNEL_WARPS * TAP_STEPS +
                                                    step % CHUNK_STEPS / TAP_STEPS * TAP_PITCH + step % TAP_STEPS);
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
#if WEIGHTS_ARE_PACKED
            pieces[i].load((const float *)(ours + (i * PIECE_PITCH + offset) * STEP_BYTES), true, 0);
#else
            const int strip = (p.group * COLUMN_BLOCKS + p.column_block) * COLUMN_WARPS + p.column_warp;
            const auto computed = compute_weights(m, strip * PIECES + i, first_step(p) + offset, p.lane);
#pragma unroll
            for (int word = 0; word < Piece::WORDS; word++) pieces[i].words[word] = computed.words[word];
#endif
        }
    }

    METHOD void start(Memory &m, const Worker &p) {
#if WEIGHTS_ARE_PACKED
        const char *block =
            (const char *)packed_weights(m) + (size_t)(p.group * COLUMN_BLOCKS + p.column_block) * BLOCK_BYTES;
        ours = (WEIGHTS_ARE_SHARED ? shared_memory() + WEIGHTS_OFFSET : block) +
               (p.column_warp * PIECES * PIECE_PITCH + first_step(p)) * STEP_BYTES + p.lane * sizeof(Piece);
        if (WEIGHTS_ARE_SHARED) {
            for (int at = threadIdx.x * GRANULE; at < BLOCK_BYTES; at += THREADS * GRANULE)
                copy_async(shared_memory() + WEIGHTS_OFFSET + at, block + at, true);
            return;
        }
#endif
#pragma unroll
        for (int step = 0; step < RING; step++) load(m, p, 0, step, ring[step]);
#if WEIGHTS_ARE_PACKED
        if (RING < STEPS && !(p.x | p.y | p.image))
            for (int at = threadIdx.x * 128; at < BLOCK_BYTES; at += THREADS * 128) prefetch_to_l2(block + at);
#endif
    }

    // `slot` is the number of the warp's step modulo RING, in a form that is known at compile time.
    METHOD void take(Memory &m, const Worker &p, int chunk, int step, int slot, Piece (&pieces)[PIECES]) {
        if (WEIGHTS_ARE_SHARED) return load(m, p, chunk, step, pieces);
#pragma unroll
        for (int i = 0; i < PIECES; i++) pieces[i] = ring[slot][i];
        if (chunk * CHUNK_STEPS + step + RING < STEPS) load(m, p, chunk, step + RING, ring[slot]);
    }
};

// The sum

OP_FUNCTION void multiply(Sums &sums, const Fragments &a, const Piece (&pieces)[PIECES]) {
    unsigned b[COLUMN_TILES][2];
#pragma unroll
    for (int i = 0; i < 2 * COLUMN_TILES; i++) b[i / 2][i % 2] = pieces[i / Piece::WORDS].words[i % Piece::WORDS];
    multiply_tiles<IS_CORRECTED>(sums, a, b);
}

OP_FUNCTION void sum_chunks(Memory &m, const Worker &p, const unsigned (&rows)[ROW_TILES], Inputs &inputs,
                            Weights &weights, Sums &sums) {
    constexpr int UNROLLED_STEPS = STEPS_ARE_UNROLLED ? CHUNK_STEPS : 1;
#pragma unroll 1
    for (int first = 0; first < p.chunks; first += UNROLLED_CHUNKS)
#pragma unroll
        for (int i = 0; i < UNROLLED_CHUNKS; i++) {
            const int chunk = first + i;
            if (CHUNKS % UNROLLED_CHUNKS && chunk >= CHUNKS) break;
            wait_for_copies<CHUNKS_AHEAD - 1>();
            __syncthreads();
            if (chunk + CHUNKS_AHEAD < CHUNKS) inputs.bring(m, p, chunk + CHUNKS_AHEAD, patch_of(chunk + CHUNKS_AHEAD));
            commit_copies();
#pragma unroll UNROLLED_STEPS
            for (int step = 0; step < CHUNK_STEPS; step++) {
                Fragments a;
                load_step(patch_of(chunk), rows, step, a);
                Piece b[PIECES];
                weights.take(m, p, chunk, step, (i * CHUNK_STEPS + step) % RING, b);
                multiply(sums, a, b);
            }
        }
}

// Slices add up their units through shared memory, and take turns at finishing them.

constexpr int PART_LANES = LANES < 4 ? LANES : 4, PARTS = LANES / PART_LANES, PART_BYTES = WARP * PART_LANES * 4;

// Where a thread's partial sums of a unit start in shared memory.
OP_FUNCTION unsigned partial_sum(const Worker &p, int slice, int unit) {
    return ((slice * TILE_WARPS + p.tile_warp) * UNITS + unit) * PARTS * PART_BYTES + p.lane * (PART_BYTES / WARP);
}

OP_FUNCTION void share_sums(const Worker &p, const Sums &sums) {
    __syncthreads(); // they take the patches' place
#pragma unroll
    for (int unit = 0; unit < UNITS; unit++) {
        float values[LANES];
        take_unit(sums, unit, values);
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            Stored<float, PART_LANES> stored;
#pragma unroll
            for (int i = 0; i < PART_LANES; i++) stored.words[i] = __float_as_uint(values[part * PART_LANES + i]);
            stored.store((float *)(shared_memory() + partial_sum(p, p.slice, 0) + (unit * PARTS + part) * PART_BYTES));
        }
    }
    __syncthreads();
}

OP_FUNCTION void add_slices(const Worker &p, int own, float (&values)[LANES]) {
    const char *from = shared_memory() + partial_sum(p, 0, p.slice) + own * SLICES * PARTS * PART_BYTES;
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++)
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            Stored<float, PART_LANES> stored;
            stored.load((const float *)(from + ((slice * TILE_WARPS * UNITS * PARTS) + part) * PART_BYTES), true, 0);
#pragma unroll
            for (int i = 0; i < PART_LANES; i++) {
                float &value = values[part * PART_LANES + i];
                value = slice ? value + stored[i] : stored[i];
            }
        }
}

OP_FUNCTION void compute(Memory &m) {
    const Worker p(work_of(m), blockIdx.x, threadIdx.x / WARP % (THREADS / WARP));
    start_dependents();
    Weights weights;
    if (WEIGHTS_ARE_PACKED) weights.start(m, p);
    unsigned rows[ROW_TILES];
    locate_rows(p, rows);
    Inputs inputs;
    inputs.prepare(m, p);
    if (SLICES > 1) compute_now(partial_sum(p, p.slice, 0)), compute_now(partial_sum(p, 0, p.slice));
    Output outputs[OWN_UNITS];
#pragma unroll
    for (int own = 0; own < OWN_UNITS && OUTPUT_IS_EARLY; own++) prepare_output(m, p, own, outputs[own]);
#if HAS_TAIL
    Tail tail;
    tail.prepare(m);
#endif

    wait_for_inputs();
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS_AHEAD; chunk++) {
        inputs.bring(m, p, chunk, patch_of(chunk));
        commit_copies();
    }
    if (!WEIGHTS_ARE_PACKED) weights.start(m, p);
#pragma unroll
    for (int own = 0; own < OWN_UNITS && OUTPUT_IS_EARLY; own++) outputs[own].fetch(m);

    Sums sums = {};
    sum_chunks(m, p, rows, inputs, weights, sums);
    if (SUM_VARIES) wait_for_copies<0>(); // of the chunks that were brought ahead and not needed

    if (SLICES > 1) share_sums(p, sums);
    constexpr int BATCH = 4;
#pragma unroll
    for (int own = 0; own < OWN_UNITS; own++) {
#pragma unroll
        for (int next = own; next < own + BATCH && next < OWN_UNITS && own % BATCH == 0 && !OUTPUT_IS_EARLY; next++) {
            prepare_output(m, p, next, outputs[next]);
            outputs[next].fetch(m);
        }
        const int unit = own * SLICES + p.slice;
        if ((own + 1) * SLICES > UNITS && unit >= UNITS) break;
        float values[LANES];
        if (SLICES > 1)
            add_slices(p, own, values);
        else
            take_unit(sums, own, values);
        outputs[own].finish(m, values);
    }
#if HAS_TAIL
    tail.run(m);
#endif
}
