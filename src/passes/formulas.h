// Shape arithmetic: the elements of small tensors, as formulas of the free dimensions.
#pragma once

#include "graph/graph.h"

// Gives `elements` to the outputs of an inferred node, if its inputs' are known and the formulas can be worked out.
void formulas_follow(Graph *graph, Node *node);
