// Passes over the graph IR.
#pragma once

#include "graph/graph.h"

// Checks every node, then infers types and symbolic shapes, folds constants and shape arithmetic, folds batch norms
// into convolutions and drops unused nodes. It may run again after inputs have been narrowed or nodes added.
Status graph_simplify(Graph *graph);
