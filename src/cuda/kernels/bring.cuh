// Brings a piece of an input from pinned host memory, in whole vectors. The graph follows a kernel sooner than it
// follows the copy engine.
#pragma once

#include "cuda/kernels/ptx.cuh"

extern "C" __global__ void run(uint4 *to, const uint4 *from, const uint4 *last) {
    wait_for_inputs();
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (from + i <= last) to[i] = from[i];
}
