// The first two JPEG kernels bring a wave to the GPU, and take the stuffing and the restart markers out of its scans.
#pragma once

#include "cuda/kernels/jpeg_common.cuh"

// A thread's bytes of a chunk, with one more on each side.
struct Span {
    static constexpr int BYTES = sizeof(uint4);
    uint4 words;
    unsigned before, after;

    __device__ __forceinline__ unsigned operator[](int i) const {
        if (i < 0) return before;
        if (i >= BYTES) return after;
        return (i < 4 ? words.x : i < 8 ? words.y : i < 12 ? words.z : words.w) >> 8 * (i % 4) & 0xFF;
    }
};

// Neighbours share their bytes, as the upload may be across the bus. Every thread calls this.
OP_FUNCTION Span span_of(const unsigned char *upload, unsigned chunk) {
    __shared__ unsigned char firsts[JPEG_THREADS + 1], lasts[JPEG_THREADS + 1];
    const unsigned char *bytes = upload + (size_t)chunk * JPEG_CHUNK;
    Span span = {((const uint4 *)bytes)[threadIdx.x]};
    if (threadIdx.x == 0) lasts[0] = chunk ? bytes[-1] : 0;
    if (threadIdx.x == 1) firsts[JPEG_THREADS] = bytes[JPEG_CHUNK];
    firsts[threadIdx.x] = span[0];
    lasts[threadIdx.x + 1] = span[Span::BYTES - 1];
    __syncthreads();
    span.before = lasts[threadIdx.x];
    span.after = firsts[threadIdx.x + 1];
    return span;
}

// The bytes that are kept in its low half, and the restart markers in its high half.
OP_FUNCTION Sum tally_of(const Span &span) {
    unsigned kept = 0, restarts = 0;
#pragma unroll
    for (int i = 0; i < Span::BYTES; i++) {
        kept += jpeg_is_kept(span[i - 1], span[i], span[i + 1]);
        restarts += jpeg_is_restart(span[i], span[i + 1]);
    }
    return (Sum)restarts << 32 | kept;
}

// A block for each chunk of the upload. `staged` is in the host's memory, or is the upload itself if that has been
// copied.
OP_FUNCTION void jpeg_fetch(const unsigned char *staged, uint4 *upload, Sum *tallies) {
    const Span span = span_of(staged, blockIdx.x);
    if ((const void *)staged != upload) upload[(size_t)blockIdx.x * JPEG_THREADS + threadIdx.x] = span.words;
    const Sum tally = sum_across_threads<JPEG_THREADS>(tally_of(span)).all;
    if (threadIdx.x == 0) tallies[blockIdx.x] = tally;
}

OP_FUNCTION void fill_tables(const JpegJob &job, unsigned part) {
    __shared__ __align__(4) JpegCode codes[JPEG_CODES];
    for (unsigned i = threadIdx.x; i < sizeof codes / sizeof(unsigned); i += JPEG_THREADS)
        ((unsigned *)codes)[i] = ((const unsigned *)job.frame.codes)[i];
    __syncthreads();
    const unsigned index = part * JPEG_THREADS + threadIdx.x, entry = jpeg_entry(codes, index);
    job.entries[index] = entry;
    job.symbols[index] = entry;
}

OP_FUNCTION void jpeg_unstuff(const JpegWave *wave, const Sum *tallies) {
    static_assert(JPEG_ENTRIES % JPEG_THREADS == 0);
    const auto [job, part] = share_of(wave, GRID_CHUNKS);
    if (part >= job.chunks) return fill_tables(job, part - job.chunks);

    const unsigned chunk = job.first_chunk + part, intervals = job.frame.intervals;
    const Span span = span_of((const unsigned char *)wave, chunk);
    const Sum before = sum_of_range<JPEG_THREADS>(tallies, job.first_chunk, chunk) +
                       sum_across_threads<JPEG_THREADS>(tally_of(span)).before;
    unsigned char *bytes = (unsigned char *)job.words;
    unsigned kept = before, restarts = before >> 32;
#pragma unroll
    for (int i = 0; i < Span::BYTES; i++) {
        const unsigned next = span[i + 1];
        if (jpeg_is_marker(span[i], next)) {
            const bool in_turn = jpeg_is_in_turn(next, restarts, intervals);
            if (in_turn && next != JPEG_END_OF_IMAGE)
                job.starts[restarts] = 8 * kept;
            else
                atomicMin(&job.ending, 2 * kept + in_turn);
            restarts += jpeg_is_restart(span[i], next);
        }
        if (jpeg_is_kept(span[i - 1], span[i], next)) bytes[kept++ ^ 3] = span[i];
    }
}
