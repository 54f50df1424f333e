// The last JPEG kernel: samples to upright pixels. A block turns its tile in shared memory, where each row has the
// alignment that it will have in the picture, so that it reads and writes along rows whatever the orientation.
#pragma once

#include "cuda/kernels/jpeg_common.cuh"
#include "ops/jpeg_pixels.h"
#include "ops/orientation.h"

constexpr int VECTOR = sizeof(uint4), ROW_THREADS = JPEG_TILE / JPEG_RUN, ROWS = JPEG_THREADS / ROW_THREADS;
static_assert(ROW_THREADS == VECTOR);

// The threads of a row take a whole vector each, and a byte each of the partial ones at its two ends.
OP_FUNCTION void copy_row(unsigned char *to, const unsigned char *from, int bytes) {
    const int thread = threadIdx.x % ROW_THREADS;
    const int head = min((int)(-(size_t)to % VECTOR), bytes), tail = bytes - (bytes - head) % VECTOR;
    const int vector = head + thread * VECTOR;
    if (thread < head) to[thread] = from[thread];
    if (vector < tail) *(uint4 *)(to + vector) = *(const uint4 *)(from + vector);
    if (tail + thread < bytes) to[tail + thread] = from[tail + thread];
}

OP_FUNCTION void jpeg_paint(const JpegWave *wave) {
    __shared__ __align__(VECTOR) unsigned char room[JPEG_TILE * (3 * JPEG_TILE + VECTOR)];
    const auto [job, part] = share_of(wave, GRID_PIXELS);
    const JpegLayout layout = job.frame.layout;
    const unsigned char *samples = job.samples;
    const unsigned tiles_across = (layout.size[0] + JPEG_TILE - 1) / JPEG_TILE;
    const int left = part % tiles_across * JPEG_TILE, top = part / tiles_across * JPEG_TILE;
    const int size[] = {min(layout.size[0] - left, (int)JPEG_TILE), min(layout.size[1] - top, (int)JPEG_TILE)};
    const bool transposed = exif_transposes(layout.orientation);
    const int pitch = 3 * (transposed ? layout.size[1] : layout.size[0]), tile_pitch = 3 * JPEG_TILE + pitch % VECTOR;

    const Turn whole = exif_turn(layout.orientation, layout.size, pitch);
    unsigned char *corner = job.pixels + (whole.start + left * whole.steps[0] + top * whole.steps[1] -
                                          exif_turn(layout.orientation, size, pitch).start);
    unsigned char *tile = room + (size_t)corner % VECTOR;
    const Turn turn = exif_turn(layout.orientation, size, tile_pitch);
    const int x = threadIdx.x % ROW_THREADS * JPEG_RUN;
    for (int y = threadIdx.x / ROW_THREADS; y < size[1] && x < size[0]; y += ROWS) {
        int channels[JPEG_PLANES][JPEG_RUN];
        jpeg_pixels(&layout, samples, left + x, top + y, channels);
#pragma unroll
        for (int i = 0; i < JPEG_RUN; i++) {
            const int pixel = turn.start + (x + i) * turn.steps[0] + y * turn.steps[1];
#pragma unroll
            for (int channel = 0; channel < JPEG_PLANES; channel++)
                if (x + i < size[0]) tile[pixel + channel] = channels[channel][i];
        }
    }
    __syncthreads();
    for (int row = threadIdx.x / ROW_THREADS; row < (transposed ? size[0] : size[1]); row += ROWS)
        copy_row(corner + row * pitch, tile + row * tile_pitch, 3 * (transposed ? size[1] : size[0]));
}
