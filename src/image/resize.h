// Where a picture goes on a model's input, with the rounding of the code that models are trained with.
#pragma once

#include "base/workers.h"
#include "image/raster.h"
#include "ops/resize.h"

typedef struct {
    stoker_fit fit;
    double crop;
    stoker_resize resize;
    int size[2];
} Canvas;

// One axis of the way back from the canvas to the picture, as the model's own code maps boxes.
typedef struct {
    float start, ratio, size;
} WayBack;

static inline float way_back(WayBack way, float position) {
    const float mapped = (position - way.start) / way.ratio;
    return mapped < 0 ? 0 : mapped > way.size ? way.size : mapped;
}

// Fills all of `sampling` but its frame. Its taps start at `*words` in the table, and that moves past them.
void canvas_place(const Canvas *canvas, const int size[2], Sampling *sampling, size_t *words, WayBack back[2]);

// Writes a picture's taps into `table`, and then its pixels on the canvas, all in host memory.
void canvas_fill(const Canvas *canvas, const Sampling *sampling, Workers *workers, int32_t *table, int32_t *pixels);
