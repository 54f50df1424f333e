// Divides a list of JPEGs into waves, and each wave among thread blocks and over the memory that it works in.
#pragma once

#include "cuda/gpu_jpeg.h"
#include "cuda/kernels/jpeg_wave.cuh"

// Where a wave lies. Addresses are numbers, so that a wave can be measured before there is memory for it.
typedef struct {
    uintptr_t staged; // in pinned memory
    uintptr_t work;   // on the GPU; it starts with a copy of what is staged
    int *doubts;
} WavePlace;

typedef struct {
    size_t count; // of its files
    size_t staged_bytes, work_bytes;
    uintptr_t tallies;
    unsigned grids[GRID_COUNT];
    JpegJob *jobs; // as staged
} WavePlan;

// Plans a wave of the first files, with their scans or else for the last kernel alone. If the place is not all zeros,
// it stages the description, but for each job's frame.
WavePlan wave_plan(const GpuFile *files, size_t count, bool with_scans, WavePlace place);

static inline size_t scan_bytes(stoker_picture file, const PictureHeader *header) {
    return file.bytes - header->scan_start;
}
