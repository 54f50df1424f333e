// What the gathers share with the scatters and other operators that take indices.
#pragma once

#include "graph/operators/rules.h"

// Checks indices into `count` axes of these sizes, and counts them from the front. With several, the indices' last axis
// says which one each is for. Constants give a constant; others are checked by a step, which fails the run.
Status gather_resolve(Lowering *lowering, Buffer *given, int count, const Ex *sizes, Buffer **positions);

// The shape rules of GatherElements and GatherND.
Status gather_elements_shape(Graph *graph, Node *node);
Status gather_nd_shape(Graph *graph, Node *node);
