// TopK. A block deals a row into groups and sorts the best element of each. At least MOST elements are as good as the
// MOST-th of those, and usually few more, so only they are then collected and sorted.
#pragma once

#include "cuda/kernels/selection.cuh"

constexpr int GROUPS = 2 * MOST > THREADS ? 2 * MOST : THREADS;

static __device__ __forceinline__ Entry find_bound(const Element *row, int length, Space space) {
    Entry *leaders = space.room_for(GROUPS);
    for (int group = threadIdx.x; group < GROUPS; group += THREADS) {
        Entry best = Entry::of(row[group], group);
#pragma unroll 8
        for (int i = group + GROUPS; i < length; i += GROUPS) {
            const Entry entry = Entry::of(row[i], i);
            if (entry < best) best = entry;
        }
        leaders[group] = best;
    }
    __syncthreads();
    return sort_entries(leaders, GROUPS)[MOST - 1];
}

extern "C" __global__ void __launch_bounds__(THREADS)
    run(const Element *rows, const int *counted, Element *values, long long *indices, char *scratch, int *) {
    __shared__ Entry shared[2 * SHARED_ROOM];
    const Space space = {shared, (Entry *)(scratch + blockIdx.x * selection_slot_bytes(LENGTH, false, WIDE))};
    start_dependents();
    wait_for_inputs();
    const int length = LENGTH_VARIES ? max(0, min(*counted, LENGTH)) : LENGTH;
    const bool bound_helps = length >= 2 * GROUPS;

    for (long long r = blockIdx.x; r < ROWS; r += gridDim.x) {
        const Element *row = rows + r * LENGTH;
        const Entry bound = bound_helps ? find_bound(row, length, space) : Entry{};
        const auto within_bound = [=](Element x, int i) { return !bound_helps || !(bound < Entry::of(x, i)); };
        const Entry *best = sort_passing(row, length, within_bound, space).entries;
        for (int i = threadIdx.x; i < min(MOST, length); i += THREADS) {
            values[r * MOST + i] = row[best[i].index()];
            indices[r * MOST + i] = best[i].index();
        }
        __syncthreads();
    }
}
