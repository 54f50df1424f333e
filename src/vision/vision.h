// A detector or a classifier from the inside: load.c makes one and run.c runs it.
#pragma once

#include "base/workers.h"
#include "vision/lane.h"

enum { MAX_LANES = 8, MAX_OUTPUTS = 2 };

struct stoker_vision {
    Pool *pool; // holds this struct
    Assembly assembly;
    stoker_model *model;
    stoker_session *session;
    stoker_tensor inputs[INPUT_COUNT], outputs[MAX_OUTPUTS];
    size_t input_count, output_count;

    Workers *workers;
    Lane lanes[2][MAX_LANES]; // one bank decodes while the model reads the other
    size_t lane_count;        // in each bank

    float score, iou;
    size_t max_detections;

    // What the results of the latest run point at.
    Scratch findings, verdicts;
};
