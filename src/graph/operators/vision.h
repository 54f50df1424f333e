// The operators of the "stoker" domain that stand before and after a model of pictures, and the layout of their inputs.
//
// SamplePicture(picture uint8[bytes], sampling int32[n]) -> int32[height, width]: the picture on the model's canvas,
//     red in the lowest byte. Everything that varies from picture to picture is in `sampling`: size, orientation,
//     storage, placement and filter weights. So one kernel serves them all.
// NormalisePixels(int32[height, width]) -> the model's input.
// DecodeHead(the model's output) -> boxes float[1, N, 4], scores float[1, N], classes int32[1, N], for Suppress.
// ListDetections(boxes, scores, classes, kept, count, mapping float[MAPPING_FIELDS]) -> float[count, ROW_FIELDS].
#pragma once

#include "graph/operator.h"

enum { MAX_CANVAS_SIDE = 16384, MAX_TAPS = 64 };
// Above three bytes for each of STOKER_MAX_PIXELS, with padded rows.
constexpr int64_t MAX_PICTURE_BYTES = INT64_C(1) << 30;

// SamplePicture's attributes.
typedef struct {
    int size[2]; // of the canvas: x, y
    int taps;    // along each axis
    // 0 for OpenCV's arithmetic, in one pass. Else Pillow's: the first pass resizes this many lines along x, and the
    // taps along y name those lines.
    int lines;
    bool planar; // pictures may be planes of YCbCr; else all are interleaved RGB
} SamplingShape;

// `sampling` starts with these: the covered part of the canvas and, for `planar`, the picture's storage.
enum {
    SAMPLING_FIRST = 0,
    SAMPLING_END = SAMPLING_FIRST + 2,
    SAMPLING_CHROMA_START = SAMPLING_END + 2,
    SAMPLING_YCBCR = SAMPLING_CHROMA_START + 2,
    SAMPLING_HEADER = 32
};

// Then come the taps along x, those along y, and the lines, which have one tap each and no weight.
typedef enum { TABLE_X, TABLE_Y, TABLE_LINES, TABLE_COUNT } SamplingTable;

// A sample's address is the sum of an offset along x and one along y. Only `planar` has the last three fields: the
// offsets of the nearer and the farther chroma sample, and this axis's part of the rounding between them.
typedef enum { TAP_WEIGHT, TAP_OFFSET, TAP_NEAR, TAP_FAR, TAP_BIAS, TAP_FIELDS } TapField;

// Where one field of one tap starts in `sampling`; it has an element for each position. TABLE_COUNT gives the end.
int64_t sampling_start(const SamplingShape *shape, SamplingTable table, int tap, TapField field);
void sampling_describe(Graph *graph, Node *node, const SamplingShape *shape);

// NormalisePixels' `channels` name a byte of the pixel, or this.
enum { CHANNEL_GREY = 3 };

// A box goes back to the picture as (corner - start) / ratio, clipped to the size. Each is a pair: x, y.
enum { MAPPING_START = 0, MAPPING_RATIO = 2, MAPPING_SIZE = 4, MAPPING_FIELDS = 6 };
enum { ROW_BOX = 0, ROW_SCORE = 4, ROW_CLASS = 5, ROW_FIELDS = 6 };

// The cells of a grid over the canvas. A network's strided layers round their sizes up.
static inline int64_t grid_cells(const int size[2], int64_t stride) {
    return ceil_div(size[0], stride) * ceil_div(size[1], stride);
}

// The rules, which the table in vision.c lists.
Status sample_picture_shape(Graph *graph, Node *node);
Status sample_picture_lower(Lowering *lowering, const Node *node);
Status normalise_pixels_shape(Graph *graph, Node *node);
Status normalise_pixels_lower(Lowering *lowering, const Node *node);

// Refuses an input of another type or shape. A negative entry of `dims` stands for any known, positive extent.
Status vision_expect(Graph *graph, const Value *input, unsigned types, int rank, const int64_t *dims);
