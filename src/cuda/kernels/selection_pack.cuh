// Packs the rows that NMS kept into ONNX's triples. Each block takes a range of rows, after counting those before it.
#pragma once

#include "cuda/kernels/ptx.cuh"
#include "ops/selection.h"

extern "C" __global__ void __launch_bounds__(THREADS)
    run(const int *kept, const int *counts, long long *triples, long long *total, int *) {
    __shared__ unsigned long long earlier;
    const long long first = ROWS * blockIdx.x / gridDim.x, end = ROWS * (blockIdx.x + 1) / gridDim.x;
    if (threadIdx.x == 0) earlier = 0;
    start_dependents();
    wait_for_inputs();
    __syncthreads();

    unsigned long long share = 0;
    for (long long row = threadIdx.x; row < first; row += THREADS) share += counts[row];
    if (share) atomicAdd(&earlier, share);
    __syncthreads();

    long long place = earlier;
    for (long long row = first; row < end; row++) {
        const int count = counts[row];
        for (int i = threadIdx.x; i < count; i += THREADS)
            write_triple(triples + 3 * (place + i), row, ROWS_PER_IMAGE, kept[row * MOST + i]);
        place += count;
    }
    if (end == ROWS && threadIdx.x == 0) *total = place;
}
