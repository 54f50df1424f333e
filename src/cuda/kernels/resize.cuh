// The two kernels that put a batch of pictures on a model's canvas of WIDTH x HEIGHT. With TAPS, a thread writes the
// taps of one column or row of a picture. Otherwise it writes one pixel. A block stays within one picture.
#pragma once

#include "cuda/kernels/ptx.cuh"
#include "ops/resize.h"

extern "C" __global__ void __launch_bounds__(THREADS) run(const Sampling *samplings, int *table, int *canvas) {
    constexpr unsigned POINTS = TAPS ? WIDTH + HEIGHT : WIDTH * HEIGHT, BLOCKS = (POINTS + THREADS - 1) / THREADS;
    wait_for_inputs();
    const unsigned picture = blockIdx.x / BLOCKS, point = blockIdx.x % BLOCKS * THREADS + threadIdx.x;
    const Sampling *sampling = samplings + picture;
    if (point >= POINTS) return;
    if (!TAPS)
        canvas[(size_t)picture * POINTS + point] =
            canvas_pixel(Filter(FILTER), sampling, point % WIDTH, point / WIDTH, table, nullptr);
    else
        write_taps(Filter(FILTER), point < WIDTH ? sampling->x : sampling->y, point < WIDTH ? point : point - WIDTH,
                   table);
}
