// Sorting, searching what is sorted, and listing the elements that pass a test. A map can only read where it likes, so
// these are how an operator that would write where the data says is turned round.
#pragma once

#include "graph/operators/rules.h"

// Both have the shape of what was sorted.
typedef struct {
    int axis;
    Buffer *values; // least first, NaN last
    Buffer *places; // int64: where each was. Equal values keep their order
} Sorted;

// `x` is not empty.
Status ordering_sort(Lowering *lowering, Buffer *x, int axis, Sorted *sorted);

// How many elements of the sorted row through `index` come before `value`.
Ex ordering_search(Lowering *lowering, Buffer *sorted, const Ex *index, int axis, Ex value);

typedef struct {
    Buffer *words;  // the flags, as the bits of int64s
    Buffer *counts; // for each word, how many are set up to and with it
    Buffer *places; // of those that are set, in order
} Listed;

// `flags` is a list of bools that is not empty. `measured`, from rule_measured(), becomes the number that are set.
Listed ordering_list(Lowering *lowering, Buffer *flags, Ex measured);
// How many flags before that place are set.
Ex ordering_count_before(Lowering *lowering, const Listed *listed, Ex place);
