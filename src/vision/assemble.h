// Joins the picture operators to a file's graph. The model that results takes the inputs below, and gives either
// ListDetections' rows, or the best scores (float[top]) and their classes (int64[top]).
#pragma once

#include "graph/operators/vision.h"
#include "image/resize.h"
#include "session/model.h"
#include "vision/labels.h"

// A classifier has the first two.
enum { INPUT_PICTURE, INPUT_SAMPLING, INPUT_MAPPING, INPUT_SCORE, INPUT_IOU, INPUT_COUNT };
extern const char *const VISION_INPUT_NAMES[INPUT_COUNT];

typedef struct {
    // Given
    Pool *pool; // for the labels
    bool detects;
    stoker_vision_options options;

    // Found
    bool gpu;
    int64_t batch; // 1, unless the file fixes another
    stoker_head head;
    size_t classes; // 0 when the output does not say
    Labels labels;
    Canvas canvas;
    SamplingShape sampling;
    int max_reduction; // an antialiased resize by more than this needs more taps than the graph has
} Assembly;

// Its context is an Assembly.
Status assemble(Graph *graph, const Device *device, void *context);

// Its parts after the model. These run once the model's shapes are known, and replace the graph's outputs.
Status append_detection(Graph *graph, Assembly *assembly);
Status append_classification(Graph *graph, Assembly *assembly);

// Null when the file has no such property.
const char *graph_property(const Graph *graph, const char *key);
// Adds one of the inputs above to the graph.
Value *vision_input(Graph *graph, int input, Type type, int rank, int64_t extent);
