// TopK and NMS steps for the rules of other operators, and shortlists, which are made of them.
#pragma once

#include "graph/operators/rules.h"
#include "ops/selection.h"

// Appends a TopK step over an axis of `x`, which is not empty, and gives the values and the indices. Their bounds are
// those of `x`, but `most` on that axis.
Status selection_top_k(Lowering *lowering, Buffer *x, int axis, int64_t most, bool smallest, Buffer **results);

// The operands and settings of one NMS step; ops/selection.h gives their meaning. `scores` must not be empty.
typedef struct {
    Buffer *scores;
    Buffer *boxes;           // without them the step only filters and sorts
    Buffer *classes;         // without them every box of a row may suppress any other
    Buffer *score_threshold; // without one every score takes part
    Buffer *iou_threshold;   // 0 by default
    Buffer *limit;           // `most` by default
    int64_t most;
    IouRule iou_rule;
    bool centred, packed;
} Suppression;

// Appends the step, and gives its writes.
Status selection_suppress(Lowering *lowering, const Suppression *job, Buffers *results);
Buffer *selection_threshold(Lowering *lowering, float value);

// Some elements of each row of a matrix, in an order.
typedef struct {
    Buffer *places; // int32[rows, most]: their columns. Those past a row's count mean nothing
    Buffer *counts; // int32[rows]
    int64_t length; // of the matrix's rows
} Shortlist;

// The scores of each row that are above `threshold`, best first, up to `most`. Unlike TopK it sorts only those that
// pass, which in a detector are few. `scores` is float32[rows, length] and not empty.
Status shortlist_best(Lowering *lowering, Buffer *scores, float threshold, int64_t most, Shortlist *list);
// Whether a row has an entry number `rank`, and that entry's column, which is in range even if it has none.
Ex shortlist_has(Lowering *lowering, const Shortlist *list, Ex row, Ex rank);
Ex shortlist_place(Lowering *lowering, const Shortlist *list, Ex row, Ex rank);
// The element of `scores` for such an entry, or else minus infinity, which passes no threshold.
Ex shortlist_score(Lowering *lowering, const Shortlist *list, Buffer *scores, Ex row, Ex rank);
