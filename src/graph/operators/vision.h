// The operators of the "stoker" domain that stand before and after a model of pictures. B is the batch.
//
// NormalisePixels(int32[B, height, width], red in the lowest byte) -> the model's input.
// DecodeHead(the model's output) -> boxes float[B, N, 4], scores float[B, N], classes int32[B, N], for Suppress.
// ListDetections(boxes, scores, classes, kept) -> float[B, most, ROW_FIELDS]: the first of Suppress's survivors.
#pragma once

#include "graph/operator.h"

enum { MAX_CANVAS_SIDE = 16384 };

// NormalisePixels' `channels` name a byte of the pixel, or this.
enum { CHANNEL_GREY = 3 };

enum { ROW_BOX = 0, ROW_SCORE = 4, ROW_CLASS = 5, ROW_FIELDS = 6 };

// The cells of a grid over the canvas. A network's strided layers round their sizes up.
static inline int64_t grid_cells(const int size[2], int64_t stride) {
    return ceil_div(size[0], stride) * ceil_div(size[1], stride);
}
