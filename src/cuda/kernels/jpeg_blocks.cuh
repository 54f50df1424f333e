// Two JPEG kernels in which a thread takes a block from its bits to its samples, so coefficients never leave the chip.
#pragma once

#include "cuda/kernels/jpeg_common.cuh"
#include "ops/jpeg_pixels.h"

// A thread's block, read as far as its DC coefficient.
struct BlockReader {
    unsigned plane, table;
    JpegBits bits;
    JpegLevels difference;
};

OP_FUNCTION BlockReader begin_block(const JpegJob &job, const JpegScan &scan, const unsigned short *symbols,
                                    unsigned block) {
    const JpegFrame &frame = job.frame;
    if (block >= frame.blocks) return {};
    const unsigned member = block % frame.member_count;
    BlockReader reader = {frame.members[member].plane, jpeg_dc_table(frame.second_pair, member),
                          jpeg_bits_at(&scan, jpeg_block_start(&frame, &scan, job.ends, block))};
    reader.difference = jpeg_read_difference(symbols + reader.table, &reader.bits, reader.plane);
    return reader;
}

OP_FUNCTION unsigned interval_start(const JpegJob &job, unsigned block) {
    return block - block % job.frame.interval_blocks;
}

// Sums the differences that still count after this thread block, as a restart ends them.
OP_FUNCTION void jpeg_sum_levels(const JpegWave *wave) {
    const auto [job, part] = share_of(wave, GRID_BLOCKS);
    const unsigned block = part * JPEG_BLOCK_THREADS + threadIdx.x;
    const bool counts = block >= interval_start(job, (part + 1) * JPEG_BLOCK_THREADS);
    const JpegLevels difference = counts ? begin_block(job, scan_of(job), job.symbols, block).difference : 0;
    const JpegLevels sum = sum_across_threads<JPEG_BLOCK_THREADS>(difference).all;
    if (threadIdx.x == 0) job.levels[part] = sum;
}

// The padding spreads the blocks of neighbouring threads over the banks.
struct __align__(16) Coefficients {
    short at[JPEG_AREA + 8];
};

OP_FUNCTION void jpeg_read_blocks(const JpegWave *wave) {
    __shared__ __align__(16) unsigned short symbols[JPEG_ENTRIES];
    __shared__ unsigned quantisers[JPEG_PLANES * JPEG_AREA];
    __shared__ JpegLevels sums_before[JPEG_BLOCK_THREADS];
    __shared__ Coefficients coefficients[JPEG_BLOCK_THREADS];
    const auto [job, part] = share_of(wave, GRID_BLOCKS);
    const unsigned first = part * JPEG_BLOCK_THREADS, block = first + threadIdx.x, start = interval_start(job, block);
    const JpegScan scan = scan_of(job);
    copy_to_shared<JPEG_BLOCK_THREADS>(symbols, job.symbols);
    for (unsigned i = threadIdx.x; i < JPEG_PLANES * JPEG_AREA; i += JPEG_BLOCK_THREADS)
        quantisers[i] = job.frame.quantisers[i / JPEG_AREA][i % JPEG_AREA];
    Coefficients &own = coefficients[threadIdx.x];
#pragma unroll
    for (unsigned i = 0; i < JPEG_AREA * sizeof(short) / sizeof(uint4); i++) ((uint4 *)&own)[i] = {};
    const JpegLevels carried =
        sum_of_range<JPEG_BLOCK_THREADS>(job.levels, interval_start(job, first) / JPEG_BLOCK_THREADS, part);

    BlockReader reader = begin_block(job, scan, symbols, block);
    const JpegLevels before = sums_before[threadIdx.x] =
        sum_across_threads<JPEG_BLOCK_THREADS>(reader.difference).before;
    __syncthreads();
    if (block >= job.frame.blocks) return;
    const JpegLevels levels = before + reader.difference + (start < first ? carried : -sums_before[start - first]);
    if (!jpeg_read_block(symbols + reader.table + JPEG_TABLE, quantisers + reader.plane * JPEG_AREA, &reader.bits,
                         jpeg_level(levels, reader.plane), own.at) ||
        !jpeg_block_meets_next(&job.frame, &scan, job.ends, block, reader.bits.position))
        *job.doubt = 1;
    jpeg_transform(&job.frame, block, own.at, job.samples);
}
