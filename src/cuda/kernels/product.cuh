// A convolution or matrix product on tensor cores. generate/product.c defines the capitalised sizes and the functions
// that read the operands and write the result.
//
// A block makes a tile of positions by columns. It copies the patch of the input that the tile covers to shared memory
// once, a chunk of the channels at a time, and every tap reads that patch at an offset. Warps divide the tile's rows,
// its columns, and the sum itself, by channels and by rows of taps. Weights come as mma's fragments.
//
// At small batches a layer takes a few microseconds, so all that needs no input happens before wait_for_inputs(), while
// the layer before still runs: the addresses, the biases, and as many weights as fit.
#pragma once

#include "cuda/kernels/multiply.cuh"

constexpr int SLICES = CHANNEL_WARPS * TAP_WARPS, TILE_WARPS = ROW_WARPS * COLUMN_WARPS;
constexpr int CHUNK_GRANULES = 2 * CHANNEL_WARPS * TAP_STEPS;
constexpr int WARP_TAPS_Y = TAPS_Y / TAP_WARPS;
constexpr int CHUNK_STEPS = WARP_TAPS_Y * TAPS_X * TAP_STEPS, STEPS = CHUNKS * CHUNK_STEPS; // of one warp
constexpr int PATCH_BYTES = PATCH_Y * ROW_PITCH * GRANULE;
constexpr int PATCHES = CHUNKS_AHEAD < CHUNKS ? CHUNKS_AHEAD + 1 : CHUNKS;
constexpr int PIECE_TILES = COLUMN_TILES % 2 ? 1 : 2, PIECES = COLUMN_TILES / PIECE_TILES;
constexpr int VECTORS = 2 * COLUMN_TILES / LANES, UNITS = 2 * ROW_TILES * VECTORS;
constexpr int OWN_UNITS = (UNITS + SLICES - 1) / SLICES;

using Piece = Stored<float, 2 * PIECE_TILES>; // the bits of a thread's weights for one step and one or two tiles

// Which part of the product a thread has.
struct Worker {
    int group, image, y, x, column_block; // of the block
    int chunks;                           // beyond these the operands are zero
    int lane, tile_warp, row_warp, column_warp, slice;

    METHOD Worker(const Work &work) : chunks(work.chunks) {
        const unsigned tile = IS_REPEATED ? 0 : blockIdx.x / work.column_blocks,
                       warp = threadIdx.x / WARP % (THREADS / WARP);
        column_block = blockIdx.x % work.column_blocks;
        x = tile % work.tiles_x * TILE_X;
        y = tile / work.tiles_x % work.tiles_y * TILE_Y;
        image = tile / work.tiles_x / work.tiles_y % work.images;
        group = HAS_GROUPS ? tile / work.tiles_x / work.tiles_y / work.images : 0;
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
constexpr int COPIES = (PATCH_GRANULES + THREADS - 1) / THREADS;

// One of the granules that this thread brings.
struct Copy {
    bool exists;
    int y, x, granule;
    unsigned offset;

    METHOD Copy(const Worker &p, int number, int chunk) {
        unsigned item = number * THREADS + threadIdx.x;
        exists = (number + 1) * THREADS <= PATCH_GRANULES || item < PATCH_GRANULES;
        if (!exists) item = 0;
        const unsigned pixel = item / CHUNK_GRANULES, part = item % CHUNK_GRANULES;
        const unsigned row = PATCH_Y > 1 ? pixel / PATCH_X : 0, column = pixel - row * PATCH_X;
        y = p.y * STRIDE_Y + row;
        x = p.x * STRIDE_X + column;
        granule = chunk * CHUNK_GRANULES + part;
        offset = patch_offset(row, column) + part * GRANULE;
    }
};

OP_FUNCTION char *patch_of(int chunk) { return shared_memory() + chunk % PATCHES * PATCH_BYTES; }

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

    METHOD void bring(Memory &m, const Worker &p, int chunk) {
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            const Copy copy(p, i, chunk);
            const Element *from;
            const bool wanted = locate_input(m, p.group, p.image, copy.y, copy.x, copy.granule, from);
            if (copy.exists) copy_async(patch_of(chunk) + copy.offset, from, wanted);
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

    METHOD void bring(Memory &m, const Worker &p, int chunk) {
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
                if (copy.exists) granule.store((Element *)(patch_of(chunk) + copy.offset));
            }
        }
    }
};
#endif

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

using Sums = Accumulator[ROW_TILES][COLUMN_TILES][4];

using Fragments = unsigned[ROW_TILES][4];

OP_FUNCTION void multiply(Sums &sums, const Fragments &a, const Piece (&pieces)[PIECES]) {
    unsigned b[COLUMN_TILES][2];
#pragma unroll
    for (int i = 0; i < 2 * COLUMN_TILES; i++) b[i / 2][i % 2] = pieces[i / Piece::WORDS].words[i % Piece::WORDS];
    multiply_tiles<IS_CORRECTED>(sums, a, b);
}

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
            if (chunk + CHUNKS_AHEAD < CHUNKS) inputs.bring(m, p, chunk + CHUNKS_AHEAD);
            commit_copies();
#pragma unroll UNROLLED_STEPS
            for (int step = 0; step < CHUNK_STEPS; step++) {
                const int tap = step / TAP_STEPS;
                const char *from = patch_of(chunk) + step % TAP_STEPS * 2 * GRANULE +
                                   patch_offset(tap / TAPS_X * DILATION_Y, tap % TAPS_X * DILATION_X);
                Fragments a;
#pragma unroll
                for (int tile = 0; tile < ROW_TILES; tile++) load_matrices(a[tile], from + rows[tile]);
                Piece b[PIECES];
                weights.take(m, p, chunk, step, (i * CHUNK_STEPS + step) % RING, b);
                multiply(sums, a, b);
            }
        }
}

// The output. The weights' columns are ordered so that a thread's sums form units of LANES consecutive columns of one
// row. Slices add up their units through shared memory, and take turns at finishing them.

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
    const Worker p(work_of(m));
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
        inputs.bring(m, p, chunk);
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
