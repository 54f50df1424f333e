// A reduction that the threads of a block share. Thread number (group * SHARERS + share) * NEIGHBOURS + neighbour works
// with the others of its group and neighbour. Both counts are powers of two.
#pragma once

#include "cuda/kernels/values.cuh"

// Every thread of the block calls this, and gets the results of its group and neighbour in place of its N `values`.
template <class How, int N, int SHARERS, int NEIGHBOURS, class T> OP_FUNCTION void reduce_across_threads(T *values) {
    static_assert(NEIGHBOURS <= WARP);
    constexpr int GROUP_THREADS = SHARERS * NEIGHBOURS;
#pragma unroll
    for (int distance = NEIGHBOURS; distance < GROUP_THREADS && distance < WARP; distance *= 2)
#pragma unroll
        for (int i = 0; i < N; i++) values[i] = How::of(values[i], __shfl_xor_sync(~0u, values[i], distance));
    if constexpr (GROUP_THREADS > WARP) {
        constexpr int WARPS = GROUP_THREADS / WARP, ROW = THREADS / WARP * NEIGHBOURS;
        T *partial = (T *)shared_memory();
        const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
        if (lane < NEIGHBOURS) {
#pragma unroll
            for (int i = 0; i < N; i++) partial[i * ROW + warp * NEIGHBOURS + lane] = values[i];
        }
        __syncthreads();
        // Each warp finishes by itself: its lanes share out the group's partial results, as far as those go.
        constexpr int COUNT = WARPS * NEIGHBOURS;
        const T *ours = partial + warp / WARPS * COUNT + lane % COUNT;
#pragma unroll
        for (int i = 0; i < N; i++) {
            values[i] = ours[i * ROW];
#pragma unroll
            for (int at = WARP; at < COUNT; at += WARP) values[i] = How::of(values[i], ours[i * ROW + at]);
#pragma unroll
            for (int distance = NEIGHBOURS; distance < COUNT && distance < WARP; distance *= 2)
                values[i] = How::of(values[i], __shfl_xor_sync(~0u, values[i], distance));
        }
        __syncthreads();
    }
}
