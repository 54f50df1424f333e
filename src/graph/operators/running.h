// Running totals along an axis, as maps: within short runs, and then over the runs' totals in the same way. The work is
// linear in the length, and the order of the additions is fixed.
#pragma once

#include "graph/operators/rules.h"

typedef struct {
    int axis;
    Reduction reduction;
    bool logarithms; // with REDUCE_SUM: the terms and the totals are logarithms
    Type type;       // of the totals
    // Null, or sorted integers that broadcast against the terms. A total then has only the terms of its own key.
    Buffer *keys;
} Running;

// The total of each term and those before it.
Buffer *running_totals(Lowering *lowering, Running running, Buffer *terms);
