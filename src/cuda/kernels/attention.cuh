// Attention, with no scores in memory. generate/attention.c defines the capitalised sizes and the functions that read
// the operands, finish the scores and write the result.
//
// A block has a tile of the queries and goes through the keys a chunk at a time. Warps divide the queries and each
// chunk's keys. Each keeps a softmax of its own keys, about the greatest score that it has seen, and they are merged at
// the end.
#pragma once

#include "cuda/kernels/multiply.cuh"

constexpr int ROWS = 16 * ROW_WARPS, WARP_KEYS = 8 * KEY_TILES, KEYS = KEY_WARPS * WARP_KEYS;
constexpr int COLUMNS = 8 * COLUMN_TILES, VALUE_GRANULES = COLUMNS * sizeof(Element) / GRANULE;
// An odd number of granules puts the eight rows of an ldmatrix in different banks.
constexpr int KEY_PITCH = (2 * DEPTH_STEPS + 1) * GRANULE, VALUE_PITCH = (VALUE_GRANULES + 1) * GRANULE;
// A warp's row of sums, with its greatest score and its total after them.
constexpr int PARTIAL_PITCH = COLUMNS + 8;

struct Worker {
    int group, row, column_block; // of the block
    int lane, row_warp, key_warp;

    METHOD Worker(const Work &work) {
        column_block = blockIdx.x % COLUMN_BLOCKS;
        row = blockIdx.x / COLUMN_BLOCKS % work.row_blocks * ROWS;
        group = blockIdx.x / COLUMN_BLOCKS / work.row_blocks;
        lane = threadIdx.x % WARP;
        row_warp = threadIdx.x / WARP % ROW_WARPS;
        key_warp = threadIdx.x / WARP / ROW_WARPS % KEY_WARPS;
    }
};

// The operands

OP_FUNCTION char *keys_of(int chunk) {
    return shared_memory() + ROWS * KEY_PITCH + chunk % STAGES * KEYS * (KEY_PITCH + VALUE_PITCH);
}

OP_FUNCTION char *values_of(int chunk) { return keys_of(chunk) + KEYS * KEY_PITCH; }

template <int LINES, int GRANULES, auto BRING>
OP_FUNCTION void bring_lines(Memory &m, const Worker &p, int line, int granule, char *to) {
#pragma unroll
    for (unsigned first = 0; first < LINES * GRANULES; first += THREADS) {
        const unsigned item = first + threadIdx.x % THREADS, own = item / GRANULES, part = item % GRANULES;
        if (first + THREADS <= LINES * GRANULES || own < LINES)
            BRING(m, p.group, line + own, granule + part, to + (own * (GRANULES + 1) + part) * GRANULE);
    }
}

// The keys are a group of copies of their own, since the scores need not wait for the values.
OP_FUNCTION void bring_chunk(Memory &m, const Worker &p, int chunk) {
    bring_lines<KEYS, 2 * DEPTH_STEPS, bring_key>(m, p, chunk * KEYS, 0, keys_of(chunk));
    commit_copies();
    bring_lines<KEYS, VALUE_GRANULES, bring_value>(m, p, chunk * KEYS, p.column_block * VALUE_GRANULES,
                                                   values_of(chunk));
    commit_copies();
}

// The scores

using Scores = float[1][KEY_TILES][4];

struct Finishers {
    Score each[KEY_TILES][2];

    METHOD void prepare(Memory &m, const Worker &p, int chunk) {
        const int row = p.row + 16 * p.row_warp + p.lane / 4, pair = (chunk * KEYS + p.key_warp * WARP_KEYS) / 2;
#pragma unroll
        for (int i = 0; i < 2 * KEY_TILES; i++)
            each[i / 2][i % 2].prepare(m, p.group, row + i % 2 * 8, pair + i / 2 * 4 + p.lane % 4);
    }

    METHOD void fetch(Memory &m) {
#pragma unroll
        for (int i = 0; i < 2 * KEY_TILES; i++) each[i / 2][i % 2].fetch(m);
    }

    METHOD void finish(Memory &m, Scores &scores) {
#pragma unroll
        for (int i = 0; i < 2 * KEY_TILES; i++) each[i / 2][i % 2].finish(m, scores[0][i / 2] + i % 2 * 2);
    }
};

OP_FUNCTION void multiply_keys(const Worker &p, int chunk, Scores &scores) {
    const char *query = shared_memory() + (16 * p.row_warp + p.lane % 16) * KEY_PITCH + p.lane / 16 * GRANULE;
    const char *key =
        keys_of(chunk) + (p.key_warp * WARP_KEYS + p.lane / 16 * 8 + p.lane % 8) * KEY_PITCH + p.lane / 8 % 2 * GRANULE;
    constexpr int UNROLLED = IS_EXACT ? 1 : 8;
#pragma unroll UNROLLED
    for (int step = 0; step < DEPTH_STEPS; step++) {
        unsigned a[1][4], b[KEY_TILES][2];
        load_matrices(a[0], query + step * 2 * GRANULE);
#pragma unroll
        for (int tile = 0; tile < KEY_TILES; tile += 2) {
            unsigned two[4];
            load_matrices(two, key + tile * 8 * KEY_PITCH + step * 2 * GRANULE);
#pragma unroll
            for (int i = 0; i < 4; i++) b[tile + i / 2][i % 2] = two[i];
        }
        multiply_tiles<IS_CORRECTED>(scores, a, b);
    }
}

// The softmax

OP_FUNCTION float minus_infinity() { return __uint_as_float(0xff800000); }

// What scores are measured from. While all are masked, any finite number makes their weights 0.
OP_FUNCTION float origin_for(float greatest) { return greatest == minus_infinity() ? 0 : greatest; }

template <class How> OP_FUNCTION float across_quad(float x) {
    x = How::of(x, __shfl_xor_sync(~0u, x, 1));
    return How::of(x, __shfl_xor_sync(~0u, x, 2));
}

// A warp's results so far, for a thread's two rows. A total is that of the thread's own keys.
struct Running {
    float greatest[2] = {minus_infinity(), minus_infinity()}, total[2] = {};
    float sums[1][COLUMN_TILES][4] = {};

    // Turns scores into weights.
    METHOD void weigh(Scores &scores) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float highest = greatest[half];
#pragma unroll
            for (int i = 0; i < 2 * KEY_TILES; i++) highest = max_or_nan(highest, scores[0][i / 2][2 * half + i % 2]);
            highest = across_quad<Greatest>(highest);
            const float origin = origin_for(highest), shrink = real_exp(greatest[half] - origin);
            greatest[half] = highest;
            total[half] *= shrink;
#pragma unroll
            for (int i = 0; i < 2 * COLUMN_TILES && STAGES > 1; i++) sums[0][i / 2][2 * half + i % 2] *= shrink;
#pragma unroll
            for (int i = 0; i < 2 * KEY_TILES; i++) {
                float &score = scores[0][i / 2][2 * half + i % 2];
                total[half] += score = real_exp(op_SUB(score, origin));
            }
        }
    }

#if IS_HALF
    METHOD void add_values(const Worker &p, int chunk, const Scores &weights) {
        const char *value =
            values_of(chunk) + (p.key_warp * WARP_KEYS + p.lane % 16) * VALUE_PITCH + p.lane / 16 * GRANULE;
#pragma unroll
        for (int tile = 0; tile < KEY_TILES; tile += 2) {
            unsigned a[1][4], b[COLUMN_TILES][2];
#pragma unroll
            for (int i = 0; i < 4; i++)
                a[0][i] = pack_halves(weights[0][tile + i / 2][i % 2 * 2], weights[0][tile + i / 2][i % 2 * 2 + 1]);
#pragma unroll
            for (int column = 0; column < COLUMN_TILES; column += 2) {
                unsigned two[4];
                load_transposed(two, value + tile * 8 * VALUE_PITCH + column * GRANULE);
#pragma unroll
                for (int i = 0; i < 4; i++) b[column + i / 2][i % 2] = two[i];
            }
            multiply_tiles<false>(sums, a, b);
        }
    }
#else
    // A thread has the weights of two neighbouring keys, so those take the two places in the sum that mma gives it.
    METHOD void add_values(const Worker &p, int chunk, const Scores &weights) {
        const char *value = values_of(chunk) + (p.key_warp * WARP_KEYS + p.lane % 4 * 2) * VALUE_PITCH;
#pragma unroll
        for (int tile = 0; tile < KEY_TILES; tile++) {
            unsigned a[1][4], b[COLUMN_TILES][2];
#pragma unroll
            for (int i = 0; i < 4; i++) a[0][i] = __float_as_uint(weights[0][tile][i % 2 * 2 + i / 2]);
#pragma unroll
            for (int i = 0; i < 2 * COLUMN_TILES; i++)
                b[i / 2][i % 2] =
                    ((const unsigned *)(value + (tile * 8 + i % 2) * VALUE_PITCH))[i / 2 * 8 + p.lane / 4];
            multiply_tiles<false>(sums, a, b);
        }
    }
#endif
};

// The output. A unit is LANES consecutive columns of one row, and threads take turns at them.

constexpr int VECTORS = COLUMNS / LANES, UNITS = ROWS * VECTORS, OWN_UNITS = (UNITS + THREADS - 1) / THREADS;

OP_FUNCTION float *partial_of(int key_warp, int row) {
    return (float *)shared_memory() + (key_warp * ROWS + row) * PARTIAL_PITCH;
}

OP_FUNCTION void share_sums(const Worker &p, const Running &running) {
    wait_for_copies<0>();
    __syncthreads(); // they take the operands' place
#pragma unroll
    for (int half = 0; half < 2; half++) {
        float *to = partial_of(p.key_warp, 16 * p.row_warp + 8 * half + p.lane / 4);
        const float total = across_quad<Sum>(running.total[half]);
        if (p.lane % 4 == 0) Stored<float, 2>::of({running.greatest[half], total}).store(to + COLUMNS);
#pragma unroll
        for (int tile = 0; tile < COLUMN_TILES; tile++) {
            const float *pair = running.sums[0][tile] + 2 * half;
            Stored<float, 2>::of({pair[0], pair[1]}).store(to + 8 * tile + p.lane % 4 * 2);
        }
    }
    __syncthreads();
}

OP_FUNCTION void prepare_output(Memory &m, const Worker &p, int own, Output &output) {
    const unsigned unit = own * THREADS + threadIdx.x % THREADS;
    const bool wanted = UNITS % THREADS == 0 || unit < UNITS;
    output.prepare(m, p.group, 0, 0, p.row + (wanted ? unit / VECTORS : 0), p.column_block * VECTORS + unit % VECTORS,
                   wanted);
}

OP_FUNCTION void merge_warps(unsigned unit, bool has_keys, float (&values)[LANES]) {
    Stored<float, 2> rows[KEY_WARPS];
    float greatest = minus_infinity(), total = 0;
#pragma unroll
    for (int warp = 0; warp < KEY_WARPS; warp++) {
        rows[warp].load(partial_of(warp, unit / VECTORS) + COLUMNS, true, 0);
        greatest = max_or_nan(greatest, rows[warp][0]);
    }
#pragma unroll
    for (int warp = 0; warp < KEY_WARPS; warp++) {
        const float shrink = real_exp(rows[warp][0] - origin_for(greatest));
        Stored<float, LANES> sums;
        sums.load(partial_of(warp, unit / VECTORS) + unit % VECTORS * LANES, true, 0);
        total += shrink * rows[warp][1];
#pragma unroll
        for (int i = 0; i < LANES; i++) values[i] = (warp ? values[i] : 0) + shrink * sums[i];
    }
    const bool is_zero = !has_keys || (ZEROES_NAN && !(total > 0));
#pragma unroll
    for (int i = 0; i < LANES; i++) values[i] = is_zero ? 0 : values[i] * real_reciprocal(total);
}

OP_FUNCTION void compute(Memory &m) {
    const Work work = work_of(m);
    const Worker p(work);
    start_dependents();
    Finishers finishers;
    finishers.prepare(m, p, 0);
    Output output;
    if (OWN_UNITS == 1) prepare_output(m, p, 0, output);

    wait_for_inputs();
    bring_lines<ROWS, 2 * DEPTH_STEPS, bring_query>(m, p, p.row, 0, shared_memory());
    bring_chunk(m, p, 0);
    Running running;
#pragma unroll 1
    for (unsigned chunk = 0; chunk < work.chunks; chunk++) {
        if (chunk) finishers.prepare(m, p, chunk);
        finishers.fetch(m);
        wait_for_copies<1>();
        __syncthreads();
        const bool more = STAGES > 1 && chunk + 1 < work.chunks;
        if (more) bring_chunk(m, p, chunk + 1);
        Scores scores = {};
        multiply_keys(p, chunk, scores);
        finishers.finish(m, scores);
        running.weigh(scores);
        more ? wait_for_copies<2>() : wait_for_copies<0>();
        __syncthreads();
        running.add_values(p, chunk, scores);
    }

    share_sums(p, running);
#pragma unroll
    for (int own = 0; own < OWN_UNITS; own++) {
        const unsigned unit = own * THREADS + threadIdx.x;
        if (UNITS % THREADS && unit >= UNITS) break;
        if (OWN_UNITS > 1) prepare_output(m, p, own, output);
        output.fetch(m);
        float values[LANES];
        merge_warps(unit, work.chunks, values);
        output.finish(m, values);
    }
}
