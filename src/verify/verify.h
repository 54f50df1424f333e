// What the parts of stoker_model_verify() share, and calibration with them. All of it runs under guarded(), and lives
// in the pool that it is given.
#pragma once

#include "session/session.h"

// How a tensor differs from the CPU's.
typedef struct {
    double error;       // infinite if the shapes differ, or a NaN or an infinity has no equal
    int64_t non_finite; // the elements that are the same NaN or infinity in both
} Difference;

// Both are on the host, and `found` may have strides.
Difference tensor_difference(const stoker_tensor *found, const stoker_tensor *expected);

typedef struct {
    stoker_model *model;
    Device *cpu;
    const stoker_tensor *inputs;
    size_t input_count;
    double tolerance;
} Trial;

// A finished run, with its outputs on the host.
typedef struct {
    stoker_session *session;
    stoker_tensor *outputs;
} Run;

Status run_model(Pool *pool, const Trial *trial, stoker_model *model, Run *run);
// A model of the part of `graph` that leads to `outputs`. The graph has the inputs of `model`.
stoker_model *model_variant(Pool *pool, const stoker_model *model, const Graph *graph, Values outputs, Device *device,
                            stoker_precision precision);
// Runs such a variant once.
Status run_graph(Pool *pool, const Trial *trial, const Graph *graph, Values outputs, Device *device,
                 stoker_precision precision, Run *run);

typedef struct {
    const Value *value; // null if nothing was found
    double error;       // of the value
    double input_error; // the greatest among what it was computed from
    StepNodes suspects; // its producer alone, or else the fused nodes that could not be told apart
} Departure;

// Finds where the outputs of a run on the GPU begin to depart. `differences` are theirs.
Status departure_find(Pool *pool, const Trial *trial, const Run *run, const Difference *differences,
                      Departure *departure);
