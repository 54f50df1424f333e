// A convolution or matrix product on Hopper's wgmma, for large batches. Its sizes and functions are defined as for
// product.cuh, and its tiles are those of tile.cuh.
//
// A block stays on its multiprocessor and makes every gridDim.x-th tile. Its first four warps only bring operands, into
// one ring of patches and one of weights. The other eight multiply, as one team or as two that take tiles in turn, so
// that one finishes its results while the other has the tensor cores.
//
// The input reaches wgmma through registers, so a patch serves every tap, and may be any expression that can be copied.
// The weights are packed as shared memory wants them, so the copy engine needs no tensor map.
#pragma once

constexpr int BRINGERS = 4 * WARP;

#include "cuda/kernels/ptx_hopper.cuh"
#include "cuda/kernels/tile.cuh"

// Together they are the 168 a thread that the block starts with.
constexpr int BRINGER_REGISTERS = 72, MULTIPLIER_REGISTERS = 216;
constexpr int STEP_BYTES = COLUMN_TILES * 8 * 2 * GRANULE, CHUNK_STAGES = CHUNK_STEPS / STAGE_STEPS;
constexpr int STAGE_BYTES = (WEIGHTS_ARE_SHARED ? STEPS : STAGE_STEPS) * STEP_BYTES;
// The steps that a warp leaves running while it loads the next. Each has its own registers for the input, which must be
// the same ones in every chunk.
constexpr int RUNNING = STAGE_STEPS % 4 ? 1 : 2, INPUT_SETS = 2 * RUNNING;
static_assert(CHUNKS == 1 || CHUNK_STEPS % INPUT_SETS == 0);

OP_FUNCTION void arrive_as_warp(Barrier &barrier, bool wanted = true) {
    __syncwarp();
    barrier.arrive(wanted && threadIdx.x % WARP == 0);
}

// Item number n of all that a block brings goes through slot n % SLOTS.
template <int SLOTS, int BYTES, int OFFSET> struct Ring {
    Barrier filled[SLOTS], emptied[SLOTS];

    METHOD void start(int bringers) {
        for (int i = 0; i < SLOTS; i++) filled[i].start(bringers), emptied[i].start(ROW_WARPS);
    }
    static METHOD char *slot(unsigned n) { return shared_memory() + OFFSET + n % SLOTS * BYTES; }
    // The caller fills the slot, and arrives at what this returns.
    METHOD Barrier &claim(unsigned n) {
        emptied[n % SLOTS].wait(n / SLOTS - 1);
        return filled[n % SLOTS];
    }
    METHOD const char *take(unsigned n) {
        filled[n % SLOTS].wait(n / SLOTS);
        return slot(n);
    }
    METHOD void release(unsigned n, bool wanted = true) { arrive_as_warp(emptied[n % SLOTS], wanted); }
};

struct Barriers {
    Ring<CHUNKS_AHEAD, PATCH_BYTES, 0> patches;
    Ring<RING, STAGE_BYTES, WEIGHTS_OFFSET> weights; // if they are shared, one stage that is filled once
    // A barrier tells apart only two phases, so a team must not wait for its items before the other has had its own.
    Barrier turns[2];
};

constexpr int BARRIERS_OFFSET = WEIGHTS_OFFSET + RING * STAGE_BYTES;
static_assert(BARRIERS_OFFSET + sizeof(Barriers) <= SHARED_BYTES);

OP_FUNCTION unsigned tile_count(const Work &work) {
    return GROUPS * work.images * work.tiles_y * work.tiles_x * work.column_blocks;
}

// Bringing

OP_FUNCTION void bring_weights(Memory &m, const Worker &p, Barriers &barriers, unsigned stage, unsigned n) {
    const char *block =
        (const char *)packed_weights(m) + (size_t)(p.group * COLUMN_BLOCKS + p.column_block) * STEPS * STEP_BYTES;
    barriers.weights.claim(n).arrive_with_copy(barriers.weights.slot(n), block + (size_t)stage * STAGE_BYTES,
                                               STAGE_BYTES);
}

OP_FUNCTION void bring_tiles(Memory &m, const Work &work, Barriers &barriers) {
    // Then the grid is a multiple of the column blocks, and all of a block's tiles have the same columns.
    if (WEIGHTS_ARE_SHARED && threadIdx.x == 0 && blockIdx.x < tile_count(work))
        bring_weights(m, Worker(work, blockIdx.x, 0), barriers, 0, 0);
    wait_for_inputs();
    unsigned n = 0;
#pragma unroll 1
    for (unsigned tile = blockIdx.x; tile < tile_count(work); tile += gridDim.x) {
        const Worker p(work, tile, 0);
#pragma unroll 1
        for (int chunk = 0; chunk < CHUNKS; chunk++, n++) {
            Barrier &filled = barriers.patches.claim(n);
            Inputs().bring(m, p, chunk, barriers.patches.slot(n));
            filled.arrive_after_copies();
            if (!WEIGHTS_ARE_SHARED && threadIdx.x == 0)
#pragma unroll 1
                for (int i = 0; i < CHUNK_STAGES; i++)
                    bring_weights(m, p, barriers, chunk * CHUNK_STAGES + i, n * CHUNK_STAGES + i);
            __syncwarp();
        }
    }
    commit_copies();
    wait_for_copies<0>();
}

// Multiplying

OP_FUNCTION void hold_all(Sums &sums) {
#pragma unroll
    for (int i = 0; i < 4 * ROW_TILES * COLUMN_TILES; i++)
        hold(sums[i / 4 / COLUMN_TILES][i / 4 % COLUMN_TILES][i % 4]);
}

// `n` is the block's count of chunks. A stage is released when the steps that are left running all belong to the next.
OP_FUNCTION void sum_chunk(Barriers &barriers, const unsigned (&rows)[ROW_TILES], int chunk, unsigned n,
                           Fragments (&inputs)[INPUT_SETS], Sums &sums) {
    const char *patch = barriers.patches.take(n);
    const char *weights = barriers.weights.slot(0) + chunk * CHUNK_STEPS * STEP_BYTES;
#pragma unroll
    for (int step = 0; step < CHUNK_STEPS; step++, weights += STEP_BYTES) {
        const unsigned stage = n * CHUNK_STAGES + step / STAGE_STEPS;
        if (!WEIGHTS_ARE_SHARED && step % STAGE_STEPS == 0) weights = barriers.weights.take(stage);
        Fragments &a = inputs[step % INPUT_SETS];
        load_step(patch, rows, step, a);
#pragma unroll
        for (int i = 0; i < 4 * ROW_TILES; i++) {
            if (sizeof(Element) == 4) a[i / 4][i % 4] = round_to_tf32(a[i / 4][i % 4]);
            hold(a[i / 4][i % 4]);
        }
        begin_products();
#pragma unroll
        for (int tile = 0; tile < ROW_TILES; tile++) start_product<Element>(sums[tile], a[tile], weights);
        commit_products();
        wait_for_products<RUNNING>();
        if (!WEIGHTS_ARE_SHARED && step % STAGE_STEPS == RUNNING - 1)
            barriers.weights.release(stage - 1, chunk || step >= STAGE_STEPS);
    }
    barriers.patches.release(n);
}

// What the results need from memory is fetched OUTPUTS_AHEAD units before it is used.
OP_FUNCTION void fetch_output(Memory &m, const Worker &p, int unit, Output (&outputs)[UNITS]) {
    if (unit >= UNITS) return;
    prepare_output(m, p, unit, outputs[unit]);
    outputs[unit].fetch(m);
}

OP_FUNCTION void make_tiles(Memory &m, const Work &work, Barriers &barriers, unsigned warp) {
    const unsigned team = warp / ROW_WARPS;
    wait_for_inputs();
#pragma unroll 1
    for (unsigned own = team; blockIdx.x + own * gridDim.x < tile_count(work); own += TEAMS) {
        const Worker p(work, blockIdx.x + own * gridDim.x, warp % ROW_WARPS);
        unsigned rows[ROW_TILES];
        locate_rows(p, rows);
        if (WEIGHTS_ARE_SHARED) barriers.weights.take(0);
        if (TEAMS > 1) barriers.turns[team].wait((own + 1) / 2 - 1);
        Sums sums = {};
        Fragments inputs[INPUT_SETS];
        hold_all(sums);
#pragma unroll 1
        for (int chunk = 0; chunk < CHUNKS; chunk++)
            sum_chunk(barriers, rows, chunk, own * CHUNKS + chunk, inputs, sums);
        if (TEAMS > 1) arrive_as_warp(barriers.turns[1 - team]);
        wait_for_products<0>();
        hold_all(sums);
        if (!WEIGHTS_ARE_SHARED) barriers.weights.release((own + 1) * CHUNKS * CHUNK_STAGES - 1);

        Output outputs[UNITS];
#pragma unroll
        for (int unit = 0; unit < OUTPUTS_AHEAD; unit++) fetch_output(m, p, unit, outputs);
#pragma unroll
        for (int unit = 0; unit < UNITS; unit++) {
            float values[LANES];
            take_unit(sums, unit, values);
            outputs[unit].finish(m, values);
            fetch_output(m, p, unit + OUTPUTS_AHEAD, outputs);
        }
    }
}

OP_FUNCTION void compute(Memory &m) {
    const Work work = work_of(m);
    Barriers &barriers = *(Barriers *)(shared_memory() + BARRIERS_OFFSET);
    start_dependents();
    if (threadIdx.x == 0) {
        barriers.patches.start(BRINGERS);
        barriers.weights.start(1);
        for (Barrier &turn : barriers.turns) turn.start(ROW_WARPS);
        publish_barriers();
    }
    __syncthreads();
    const unsigned warp = __shfl_sync(~0u, threadIdx.x / WARP, 0); // which shows the compiler that lanes agree
    if (warp < BRINGERS / WARP) {
        lower_registers<BRINGER_REGISTERS>();
        bring_tiles(m, work, barriers);
    } else {
        raise_registers<MULTIPLIER_REGISTERS>();
        make_tiles(m, work, barriers, warp - BRINGERS / WARP);
    }
}
