// Puts pictures that are in GPU memory on a model's canvas. This header brings in nothing of CUDA's.
//
// The kernels go on the stream ahead of the model's graph and are no steps of it, since each picture has an address and
// a length of loops of its own, which a plan's expressions cannot say.
#pragma once

#include "image/resize.h"
#include "plan/executor.h"

typedef struct Resizer Resizer;

// It lives until `pool` is destroyed, and must not outlive the device. It needs guarded().
Status resizer_open(Pool *pool, Device *device, const Canvas *canvas, Resizer **resizer);

typedef struct {
    const Sampling *samplings; // on the host
    size_t count;
    void *sent, *table, *pixels; // room on the GPU for the samplings, their taps and the canvases
    void *ready;                 // null, or the CUDA stream that is writing the pictures
} ResizeJob;

// Queues the work on the stream's own queue.
Status resizer_start(const Resizer *resizer, Stream *stream, const ResizeJob *job);
