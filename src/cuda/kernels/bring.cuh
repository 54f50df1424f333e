// Brings a piece of an input from pinned host memory, in whole vectors. The graph follows a kernel sooner than it
// follows the copy engine. With HALVED, float16 in the host's memory becomes float32.
#pragma once

#include "cuda/kernels/ptx.cuh"

static __device__ __forceinline__ uint4 widened(unsigned first, unsigned second) {
    return {__float_as_uint(low_half(first)), __float_as_uint(high_half(first)), __float_as_uint(low_half(second)),
            __float_as_uint(high_half(second))};
}

extern "C" __global__ void run(uint4 *to, const uint4 *from, const uint4 *last) {
    wait_for_inputs();
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (from + i > last) return;
    const uint4 vector = from[i];
    if (HALVED)
        to[2 * i] = widened(vector.x, vector.y), to[2 * i + 1] = widened(vector.z, vector.w);
    else
        to[i] = vector;
}
