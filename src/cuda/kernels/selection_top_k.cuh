// TopK. A block deals a row into groups and sorts the best element of each. At least MOST elements are as good as the
// MOST-th of those, and usually few more, so only they are then collected and sorted.
#pragma once

#include "cuda/kernels/selection.cuh"

constexpr int GROUPS = 2 * MOST > THREADS ? 2 * MOST : THREADS;
constexpr bool BOUND_HELPS = LENGTH >= 2 * GROUPS;

static __device__ __forceinline__ Entry find_bound(const Element *row, Space space) {
    Entry *leaders = space.room_for(GROUPS);
    for (int group = threadIdx.x; group < GROUPS; group += THREADS) {
        Entry best = Entry::of(row[group], group);
#pragma unroll 8
        for (int i = group + GROUPS; i < LENGTH; i += GROUPS) {
            const Entry entry = Entry::of(row[i], i);
            if (entry < best) best = entry;
        }
        leaders[group] = best;
    }
    __syncthreads();
    return sort_entries(leaders, GROUPS)[MOST - 1];
}

extern "C" __global__ void __launch_bounds__(THREADS)
    run(const Element *rows, Element *values, long long *indices, char *scratch, int *) {
    __shared__ Entry shared[2 * SHARED_ROOM];
    const Space space = {shared, (Entry *)(scratch + blockIdx.x * selection_slot_bytes(LENGTH, false, WIDE))};
    start_dependents();
    wait_for_inputs();

    for (long long r = blockIdx.x; r < ROWS; r += gridDim.x) {
        const Element *row = rows + r * LENGTH;
        const Entry bound = BOUND_HELPS ? find_bound(row, space) : Entry{};
        const auto within_bound = [bound](Element x, int i) { return !BOUND_HELPS || !(bound < Entry::of(x, i)); };
        const Entry *best = sort_passing(row, within_bound, space).entries;
        for (int i = threadIdx.x; i < MOST; i += THREADS) {
            values[r * MOST + i] = row[best[i].index()];
            indices[r * MOST + i] = best[i].index();
        }
        __syncthreads();
    }
}
