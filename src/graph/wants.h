// Small inputs of a model whose elements decide a shape or a branch. A rule that lacks such elements says so here and
// fails; the session then reads them from the caller's tensors, and builds again with them as constants.
#pragma once

#include "graph/graph.h"

// The most elements that such an input may have. One that is only wished for has one, an integer or a bool.
enum { MAX_WANTED_ELEMENTS = 64 };

// Whether `value` follows from constants, shapes and at least one such input.
bool value_can_be_had(const Value *value, Want want);
// The same, and if so marks those inputs. A wish is not made for one that is withheld.
bool value_want(const Value *value, Want want);

// Slice and TopK take their lengths from the data, but not every reader of their results can. If `node` is one of
// them, this is value_want() for those lengths.
bool node_want_lengths(const Node *node);
