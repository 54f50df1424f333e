// A plan: a graph of bounded shapes as fused steps, with every tensor's type, layout and place in memory decided.
#pragma once

#include "base/workers.h"
#include "graph/lowering.h"

typedef struct {
    bool gpu;
    stoker_precision precision;
    Workers *workers; // may be null; needed only until plan_create() returns
} PlanOptions;

static inline bool uses_bytes(stoker_precision precision) {
    return precision == STOKER_PRECISION_INT8 || precision == STOKER_PRECISION_FP8;
}

static inline bool uses_float16(stoker_precision precision) {
    return precision == STOKER_PRECISION_FP16 || uses_bytes(precision);
}

typedef struct Plan {
    Pool *pool;
    Exprs *exprs;
    PlanOptions options;
    Buffers inputs;  // the graph's, in its order, then an int64 list of its `sizes` if it has any
    Buffers outputs; // the graph's, in its order, then one int64 for each of their dimensions that the data decides
    const Ex **output_dims; // for each of the graph's outputs; see ex_evaluate()
    ExList conditions;      // the sizes for which the plan is right
    size_t size_count;
    const Ex *sizes;            // as in Graph
    const int64_t *usual_sizes; // likewise, until an executor sets those that it makes kernels for
    const int64_t *opt_sizes;   // null unless the user gave every range
    Steps steps; // in an order in which they can run; each buffer is written by one step, and none is empty
    Faults faults;
    Table buffers; // by the graph's Value; one that a step still writes holds that value, in its own type and layout
    size_t arena_bytes;
    size_t live_bytes; // the largest sum of arena buffers that is alive at once, in the order of `steps`
} Plan;

// Plans a graph whose shapes all have bounds; only a GPU's may have `sizes`. The plan lives in `pool`; it shares the
// graph's names and constant data. On the CPU, float16 buffers in the arena are float32, and precision makes no
// difference.
Status plan_create(Pool *pool, const Graph *graph, PlanOptions options, Plan **plan);

// The plan as stable text, a step a paragraph.
const char *plan_text(Pool *pool, const Plan *plan);

// The last stage of plan_create(): given each step's `reads` and `writes`, orders the steps, gives the arena buffers
// their offsets, and sets every step's `after` and the plan's sizes.
void plan_schedule(Plan *plan);
