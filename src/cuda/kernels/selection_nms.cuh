// Greedy NMS. A block sorts a row's candidates and then decides a tile of 32 at a time, one for each lane: its warps
// share out the tests of the tile against the survivors so far and against itself, and the first warp then settles
// the tile. Survivors move to the front of the same arrays.
#pragma once

#include "cuda/kernels/selection.cuh"

constexpr int WARPS = THREADS / WARP;
constexpr unsigned ALL_LANES = ~0u;

struct Candidate {
    Box box;
    int category;
};

struct Candidates {
    Box *boxes;
    int *classes;

    __device__ Candidate get(int i) const { return {boxes[i], BY_CLASS ? classes[i] : 0}; }
    __device__ void set(int i, Candidate candidate) const {
        boxes[i] = candidate.box;
        if (BY_CLASS) classes[i] = candidate.category;
    }
};

static __device__ __forceinline__ bool conflict(Candidate a, Candidate b, float threshold) {
    return a.category == b.category && boxes_overlap(a.box, b.box, IouRule(IOU_RULE), threshold);
}

// The lanes that survive, of those that are `open`. `rivals` are the earlier lanes that conflict with this one. Each
// round settles at least one more lane, and most tiles need one or two.
static __device__ __forceinline__ unsigned settle_tile(bool open, unsigned rivals) {
    unsigned guess = __ballot_sync(ALL_LANES, open);
    for (;;) {
        const unsigned next = __ballot_sync(ALL_LANES, open && !(rivals & guess));
        if (next == guess) return guess;
        guess = next;
    }
}

// Writes the survivors' indices to `kept` and returns their number. It starts with a barrier.
static __device__ __forceinline__ int suppress(Sorted sorted, Candidates candidates, float threshold, int limit,
                                               int *kept) {
    __shared__ unsigned rivals[WARP];
    __shared__ bool beaten[WARP]; // by a survivor of an earlier tile
    __shared__ unsigned survivors;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    if (warp == 0) beaten[lane] = false;
    __syncthreads();

    int count = 0;
    for (int tile = 0; tile < sorted.count && count < limit; tile += WARP) {
        const int width = min(WARP, sorted.count - tile);
        const Candidate own = candidates.get(tile + min(lane, width - 1));
        bool lost = false;
#pragma unroll 4
        for (int i = warp; i < count; i += WARPS) lost |= conflict(candidates.get(i), own, threshold);
        if (lost) beaten[lane] = true;
        for (int i = warp; i < width; i += WARPS) {
            const unsigned earlier =
                __ballot_sync(ALL_LANES, lane < i && conflict(own, candidates.get(tile + i), threshold));
            if (lane == 0) rivals[i] = earlier;
        }
        __syncthreads();

        if (warp == 0) {
            const unsigned lanes = settle_tile(lane < width && !beaten[lane], rivals[lane]);
            const int place = count + __popc(lanes & ((1u << lane) - 1));
            if ((lanes >> lane & 1) && place < limit) {
                candidates.set(place, own);
                kept[place] = sorted.entries[tile + lane].index();
            }
            beaten[lane] = false;
            if (lane == 0) survivors = lanes;
        }
        __syncthreads();
        count += __popc(survivors);
    }
    return min(count, limit);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    run(const float *scores, const float4 *boxes, const int *classes, const float *score_threshold,
        const float *iou_threshold, const long long *given_limit, int *all_kept, int *counts, char *scratch, int *) {
    __shared__ Entry shared_entries[2 * SHARED_ROOM];
    __shared__ Box shared_boxes[SHARED_ROOM];
    __shared__ int shared_classes[SHARED_ROOM];
    Entry *spilt_entries = (Entry *)(scratch + blockIdx.x * selection_slot_bytes(LENGTH, true, false));
    Box *spilt_boxes = (Box *)(spilt_entries + 2 * LENGTH);
    start_dependents();
    wait_for_inputs();
    const float least = *score_threshold, overlap = *iou_threshold;
    const int limit = kept_limit(*given_limit, MOST);

    for (long long row = blockIdx.x; row < ROWS; row += gridDim.x) {
        const auto high_enough = [least](float score, int) { return !THRESHOLDED || score > least; };
        const Sorted sorted = sort_passing(scores + row * LENGTH, LENGTH, high_enough, {shared_entries, spilt_entries});
        int *kept = all_kept + row * MOST;
        int count = min(sorted.count, limit);

        if (threshold_suppresses(overlap)) {
            const Candidates candidates = sorted.count <= SHARED_ROOM
                                              ? Candidates{shared_boxes, shared_classes}
                                              : Candidates{spilt_boxes, (int *)(spilt_boxes + LENGTH)};
            for (int i = threadIdx.x; i < sorted.count; i += THREADS) {
                const int index = sorted.entries[i].index();
                const float4 box = boxes[row / ROWS_PER_IMAGE * LENGTH + index];
                const int category = BY_CLASS ? classes[row * LENGTH + index] : 0;
                candidates.set(i, {box_from(box.x, box.y, box.z, box.w, CENTRED), category});
            }
            count = suppress(sorted, candidates, overlap, limit, kept);
        } else {
            for (int i = threadIdx.x; i < count; i += THREADS) kept[i] = sorted.entries[i].index();
        }

        if (threadIdx.x == 0) counts[row] = count;
        if (!PACKED)
            for (int i = count + threadIdx.x; i < MOST; i += THREADS) kept[i] = 0;
    }
}
