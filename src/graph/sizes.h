// Sizes that differ from run to run: free dimensions of the inputs, and lengths that the data decides.
//
// Such a tensor is laid out for its bounds, so its addresses stay constant, and only a corner of it means anything. A
// variable over it has a limit. Executors may skip the points beyond that or compute them from whatever is there, so
// the rules see to it that no result depends on those points.
//
// All of these take constants too, and then give what the plain builders of expr.h give.
#pragma once

#include "graph/expr.h"

// The room for an extent. One that varies gets at least 2, so that it is never taken for an axis that broadcasts.
static inline int64_t ex_bound(Ex extent) { return ex_known(extent, nullptr) ? extent->high : max64(extent->high, 2); }
// Whether every symbol in `e` has a range.
bool ex_is_bounded(Ex e);

Ex ex_size(Exprs *exprs, Buffer *buffer, int64_t position, int64_t low, int64_t high);
// A new variable from 0 to `extent` - 1.
Ex ex_variable_below(Ex extent);
static inline Ex ex_limit(Ex variable) {
    return variable->limit ? variable->limit : ex_integer(variable->owner, ex_extent(variable));
}

// Whether 0 <= a < extent.
Ex ex_inside(Ex a, Ex extent);
// Whether each of the variables is below its limit.
Ex ex_live(Exprs *exprs, int count, const Ex *variables);
// `a` moved into the range from 0 to `extent` - 1.
Ex ex_nearest_inside(Ex a, Ex extent);
static inline Ex ex_divide_up(Ex a, int64_t b) { return ex_divide_by(ex_plus(a, b - 1), b); }
// The remainder of a division that rounds down.
Ex ex_wrapped(Ex a, Ex period);

Ex ex_product(Exprs *exprs, int count, const Ex *factors);
// ex_flatten() and ex_unflatten() for extents that may vary.
Ex ex_position(Exprs *exprs, int rank, const Ex *index, const Ex *extents);
void ex_index(Ex position, int rank, const Ex *extents, Ex *index);

// Makes `name` stand for `meaning` in what is imported into its Exprs.
void ex_define(const char *name, Ex meaning);
// A formula of dimensions, as one of `exprs`.
Ex ex_import(Exprs *exprs, Ex e);
// The value of a plan's formula, given the content of its input of sizes, or null for their bounds. False if the data
// decides it. It allocates nothing.
bool ex_evaluate(Ex e, const int64_t *sizes, int64_t *value);

// `e` with each size as a plain load, held to its range.
Ex ex_load_sizes(Ex e);

// Notes that what a rule has just said is right only where `condition` holds.
void ex_assume(Ex condition);
// All that was assumed since the last call, as one condition.
Ex ex_take_assumptions(Exprs *exprs);
