// Where a picture goes on a model's input, and which of its pixels make each pixel there, with the rounding of the
// libraries that models are trained with.
#pragma once

#include "image/raster.h"
#include "ops/resize.h"

// One axis of an upright picture on the canvas.
typedef struct {
    int source;     // the picture's extent
    int64_t scaled; // its extent after resizing
    int64_t start;  // where that begins on the canvas; negative when it is cropped
    int first, end; // the part of the canvas that it covers
    double ratio;   // canvas pixels to a picture's pixel, as the model's own code maps boxes back
} Span;

typedef struct {
    stoker_fit fit;
    double crop;
    stoker_resize resize;
    int size[2];
} Canvas;

void canvas_place(const Canvas *canvas, const int upright[2], Span spans[2]);

// The most taps that a position has when `reduction` pixels become one.
int resize_tap_bound(stoker_resize resize, double reduction);

// The taps of a canvas position that the span covers: their weights, their count, and in `*first` the picture's
// position of the first one. OpenCV's may lie one pixel outside the picture, where its edge repeats.
int resize_taps(stoker_resize resize, const Span *span, int position, int *first, int32_t *weights);

// Applies one of Pillow's filters on the host, at a cost in proportion to the picture. `raster`, RGB in host memory,
// becomes the visible part of the resized picture, upright and in `memory`; `spans` then place it pixel for pixel.
Status resize_on_host(stoker_resize resize, Raster *raster, Span spans[2], Scratch *memory);
