// Decodes sequential JPEGs on a GPU, to upright RGB. This header brings in nothing of CUDA's.
#pragma once

#include "base/workers.h"
#include "image/formats.h"
#include "plan/executor.h"

typedef struct GpuJpeg GpuJpeg;
// Memory for one list of files at a time.
typedef struct JpegQueue JpegQueue;

typedef struct {
    stoker_picture file;
    const PictureHeader *header;
    uint8_t *pixels; // on the GPU
} GpuFile;

// Each lives until `pool` is destroyed. With `nvjpeg`, that library makes the samples, and only the pixels are ours.
Status gpu_jpeg_open(Pool *pool, Device *device, bool nvjpeg, GpuJpeg **decoder);
// The stream must be idle by the time that `pool` is destroyed.
Status jpeg_queue_open(Pool *pool, const GpuJpeg *decoder, Stream *stream, Workers *workers, JpegQueue **queue);

bool gpu_jpeg_takes(const GpuJpeg *decoder, stoker_picture file, const PictureHeader *header);

// Queues such files on the stream's own. What was started before must have ended.
Status jpeg_queue_start(JpegQueue *queue, const GpuFile *files, size_t count);
// Once the stream has caught up: whether a file must go to libjpeg-turbo after all, for its pixels or its verdict.
bool jpeg_queue_doubts(const JpegQueue *queue, size_t file);
