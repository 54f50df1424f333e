// What the JPEG kernels share. docs/decoding.md says how they fit together.
#pragma once

#include "cuda/kernels/jpeg_wave.cuh"
#include "cuda/kernels/ptx.cuh"

typedef unsigned long long Sum;

// The job of this thread block, and which of the job's blocks it is.
struct Share {
    JpegJob &job;
    unsigned part;
};

OP_FUNCTION Share share_of(const JpegWave *wave, int grid) {
    const unsigned *firsts = wave->firsts[grid];
    const unsigned job = jpeg_rank(firsts + 1, wave->count - 1, blockIdx.x);
    return {wave->jobs[job], blockIdx.x - firsts[job]};
}

// A scan that does not end well is empty, so none of its blocks passes.
OP_FUNCTION JpegScan scan_of(const JpegJob &job) {
    const unsigned end = job.ending % 2 ? job.ending / 2 * 8 : 0;
    return {job.words, job.starts, end, job.frame.intervals, job.frame.second_pair, jpeg_period(&job.frame)};
}

// Every thread calls this. It needs a barrier after it.
template <int THREADS, class T, int N> OP_FUNCTION void copy_to_shared(T (&to)[N], const T *from) {
    constexpr int VECTORS = sizeof to / sizeof(uint4);
#pragma unroll
    for (int i = 0; i < VECTORS; i += THREADS)
        if (i + threadIdx.x < VECTORS) ((uint4 *)to)[i + threadIdx.x] = ((const uint4 *)from)[i + threadIdx.x];
}

struct Sums {
    Sum before, all; // of the threads before this one, and of the whole block
};

// Every thread calls this.
template <int THREADS> OP_FUNCTION Sums sum_across_threads(Sum own) {
    __shared__ Sum of_warp[THREADS / 32];
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    Sum running = own;
#pragma unroll
    for (unsigned distance = 1; distance < 32; distance *= 2) {
        const Sum earlier = __shfl_up_sync(~0u, running, distance);
        if (lane >= distance) running += earlier;
    }
    if (lane == 31) of_warp[warp] = running;
    __syncthreads();
    Sums sums = {running - own, 0};
#pragma unroll
    for (unsigned i = 0; i < THREADS / 32; i++) {
        if (i < warp) sums.before += of_warp[i];
        sums.all += of_warp[i];
    }
    __syncthreads();
    return sums;
}

// Every thread calls this.
template <int THREADS> OP_FUNCTION Sum sum_of_range(const Sum *numbers, unsigned first, unsigned end) {
    Sum own = 0;
    for (unsigned i = first + threadIdx.x; i < end; i += THREADS) own += numbers[i];
    return sum_across_threads<THREADS>(own).all;
}
