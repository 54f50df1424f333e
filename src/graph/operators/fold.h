// Combining a buffer's elements over some of its axes: what reductions, softmax and the norms are made of.
#pragma once

#include "graph/operators/elementwise.h"

// Its variables serve one map: make a new Fold for each.
typedef struct {
    Lowering *lowering;
    AxisSet axes;
    Domain whole;  // the buffer's shape; whole.index names the current element
    Domain result; // the same with the folded axes of size 1
    Domain folded; // the folded axes alone
    Ex size;       // of what is folded into each result
    Ex element;    // the current element
} Fold;

Fold fold_begin(Lowering *lowering, Buffer *buffer, AxisSet axes);
// Combines `term`, which may depend on the current element; the identity when there are no elements.
Ex fold_reduce(const Fold *fold, Reduction reduction, Ex term);
Ex fold_mean(const Fold *fold, Ex term);
// The p-norm of the elements, as a real.
Ex fold_norm(const Fold *fold, double p);
// Keeps `value` for each result, in a buffer that broadcasts against the folded one.
Buffer *fold_keep(const Fold *fold, Type type, Ex value);
// What such a buffer holds for the current element.
Ex fold_recall(const Fold *fold, Buffer *kept);

// fold_keep() of the least or greatest element.
Buffer *fold_extreme(Lowering *lowering, Buffer *buffer, AxisSet axes, Reduction reduction);
// The first or last position, row-major among the folded axes, of the element in `extreme`. NaN counts as extreme.
Ex fold_position(const Fold *fold, Buffer *extreme, bool last);
