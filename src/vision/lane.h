// A lane takes one picture from JPEG bytes to the inputs of an assembled model. Lanes work side by side.
#pragma once

#include "cuda/gpu_picture.h"
#include "vision/assemble.h"

enum { ERROR_BYTES = 320 };

// A status with its message, which would otherwise stay on the thread that failed.
typedef struct {
    Status status;
    char message[ERROR_BYTES];
} Verdict;

void verdict_record(Verdict *verdict, Status status);

typedef struct {
    const Assembly *assembly;
    GpuPicture *gpu; // null on the CPU
    bool has_nvjpeg;
    Scratch pixels, resized;

    stoker_picture file;
    Verdict decoded, verified;
    bool irregular;

    // The picture, once lane_finish() has accepted it
    stoker_decoder decoder;
    int upright[2];
    Raster raster;
    int32_t *sampling;
    float mapping[MAPPING_FIELDS];
} Lane;

// `decoder` may be null. The lane lives until `pool` is destroyed.
Status lane_open(Pool *pool, const Assembly *assembly, Device *device, GpuDecoder *decoder, Lane *lane);

// For the lane's `file`, call these two in any order or at the same time, and then lane_finish().
void lane_decode(Lane *lane);
void lane_verify(Lane *lane);
const Verdict *lane_finish(Lane *lane);

// Writes SamplePicture's `sampling` for a raster. No span may be reduced by more than the assembly's bound.
void sampling_fill(const Assembly *assembly, const Raster *raster, const Span spans[2], int32_t *sampling);
