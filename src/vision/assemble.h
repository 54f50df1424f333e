// Joins the picture operators to a file's graph. The model that results has the inputs and outputs below, with a row
// for each picture of a batch.
#pragma once

#include "graph/operators/vision.h"
#include "image/resize.h"
#include "session/model.h"
#include "vision/labels.h"

// A classifier has only the canvas, int32[height, width] a picture.
enum { INPUT_CANVAS, INPUT_SCORE, INPUT_IOU, INPUT_COUNT };
extern const char *const VISION_INPUT_NAMES[INPUT_COUNT];

// A classifier's outputs: float[top] and int64[top].
enum { OUTPUT_SCORES, OUTPUT_CLASSES };
// A detector's: the first of ListDetections' rows, how many there are (int32), and, unless those were all, all rows.
// The last stays on the GPU, as few pictures need it.
enum { OUTPUT_FIRST_ROWS, OUTPUT_COUNT, OUTPUT_ALL_ROWS, MAX_OUTPUTS };

// How many pictures the model takes at once.
typedef struct {
    int64_t least, most; // rows of a run
    bool asked;          // the user named `most`
    const char *mixes;   // null, or why the rows of a run must all hold the same picture
} Batching;

typedef struct {
    // Given
    Pool *pool; // for the labels
    bool detects;
    stoker_vision_options options;

    // Found
    bool gpu;
    Batching batching;
    Ex rows; // the graph's first dimension
    stoker_head head;
    size_t classes; // 0 when the output does not say
    Labels labels;
    Canvas canvas;
} Assembly;

// Its context is an Assembly.
Status assemble(Graph *graph, const Device *device, void *context);

// Its parts after the model. These run once the model's shapes are known, and replace the graph's outputs.
Status append_detection(Graph *graph, Assembly *assembly);
Status append_classification(Graph *graph, Assembly *assembly);

// Null when the file has no such property.
const char *graph_property(const Graph *graph, const char *key);
// Adds one of the inputs above to the graph.
Value *vision_input(Graph *graph, int input, Type type, int rank, const Ex *dims);
