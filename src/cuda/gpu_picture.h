// Pictures in GPU memory, decoded there by nvJPEG or uploaded. This header brings in nothing of CUDA's.
#pragma once

#include "image/jpeg.h"
#include "plan/executor.h"

typedef struct GpuDecoder GpuDecoder;
// Memory for one picture, and a stream. It serves one thread at a time; several may share a decoder.
typedef struct GpuPicture GpuPicture;

// Each lives until `pool` is destroyed, and must not outlive the device. STOKER_DEVICE if nvJPEG cannot be loaded.
Status gpu_decoder_open(Pool *pool, Device *device, GpuDecoder **decoder);
// `decoder` may be null, for uploads alone.
Status gpu_picture_open(Pool *pool, Device *device, GpuDecoder *decoder, GpuPicture **picture);

// These two wait for their work, and the raster is valid until the next call on `picture`.

// Decodes an ordinary file to planes of YCbCr; after a failure the file is for libjpeg-turbo. nvJPEG does not notice
// missing data, so the result counts only if jpeg_verify() accepts the file.
Status gpu_picture_decode(GpuPicture *picture, stoker_picture file, const JpegHeader *header, Raster *raster);
// Moves a raster from host memory.
Status gpu_picture_upload(GpuPicture *picture, Raster *raster);
