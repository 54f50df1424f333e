// Whether the rows of a batch may belong to strangers.
#pragma once

#include "graph/graph.h"

// Null if row i of every output is shown to be the same function of row i of the inputs alone, whatever the size of the
// batch. Otherwise a clause that says where the proof ends, in the graph's pool. The graph is simplified, and its
// inputs have one first dimension, which is a symbol or above 1; all their others are known.
const char *graph_mixes_rows(const Graph *graph);
