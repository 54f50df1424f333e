// The sliding window that convolutions and pools share: its attributes, its padding and the size of its output.
#pragma once

#include "graph/graph.h"

// Entry i is for axis i + 2 of the input. Tap t of output position p reads p * stride + t * dilation - before.
typedef struct {
    int rank; // of the spatial axes
    int64_t kernel[MAX_RANK], stride[MAX_RANK], dilation[MAX_RANK];
    Ex before[MAX_RANK], after[MAX_RANK], output[MAX_RANK]; // constants when the input's dimensions are
} Window;

typedef enum { PADDING_EXPLICIT, PADDING_VALID, PADDING_SAME_UPPER, PADDING_SAME_LOWER } Padding;

// Reads auto_pad.
Status window_padding(const Node *node, Padding *padding);

// Reads and checks kernel_shape, strides, dilations and pads for the input `x`, and leaves `output` null. `kernel` is
// the weights' spatial dimensions, which kernel_shape must then match, or null.
Status window_read_attributes(Exprs *exprs, const Node *node, const Value *x, const int64_t *kernel, Window *window);

// The same, then applies auto_pad and ceil_mode and sets `output`. With ceil_mode, the last window may pass `after`.
Status window_read(Exprs *exprs, const Node *node, const Value *x, const int64_t *kernel, Window *window);

// The distance from a window's first tap to just past its last.
static inline int64_t window_span(const Window *window, int axis) {
    return ((window->kernel[axis] - 1) * window->dilation[axis]) + 1;
}
