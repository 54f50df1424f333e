// Passes over the graph IR.
#pragma once

#include "graph/graph.h"

// Checks every node, then infers types and symbolic shapes, folds constants and shape arithmetic, folds batch norms
// into convolutions and drops unused nodes. It may run again after inputs have been narrowed or nodes added. If the
// shape of every input is known, then so is that of every value afterwards. One message names all that is unsupported.
Status graph_simplify(Graph *graph);

// Something that Stoker cannot run.
typedef struct {
    const Node *node; // the first that it was found in; null for an input or output of the graph
    const char *reason;
    size_t count; // of the nodes of this operator with the same reason
} Refusal;

typedef VECTOR(Refusal *) Refusals;

// The first half of graph_simplify(): checks, infers and folds constants. What is unsupported is listed once and does
// not fail the call; the values after it stay unknown, so that it causes no further complaints.
Status graph_infer(Graph *graph, Refusals *refusals);

// Folds batch norms, and products and sums with a constant for each channel, into the convolutions before them.
void graph_fold_scales(Graph *graph);
