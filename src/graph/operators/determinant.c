// Det, by Gaussian elimination with the largest element of each column as its pivot. Each column is a few maps.
#include <inttypes.h>

#include "graph/operators/fold.h"

enum { MAX_ORDER = 128 };

static Status shape_determinant(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(rule_type(x, REAL_TYPES));
    TRY(rule_least_rank(x, 2));
    rule_output(node->outputs.at[0], x->type, x->rank - 2, x->dims);
    return rule_same_dim(x->dims[x->rank - 2], x->dims[x->rank - 1], "the rows and the columns", nullptr);
}

static Ex element_at(Lowering *lowering, Buffer *matrices, Domain at, Ex row, Ex column) {
    at.index[matrices->rank - 2] = row;
    at.index[matrices->rank - 1] = column;
    return lower_read(lowering, matrices, at.index);
}

// For each matrix, the row whose first element is largest.
static Buffer *find_pivots(Lowering *lowering, Buffer *matrices) {
    const int rows = matrices->rank - 2;
    Domain column = lower_domain_like(lowering, matrices);
    domain_set_axis(&column, rows + 1, ex_integer(lowering->exprs, 1));
    Buffer *sizes =
        lower_map(lowering, matrices->type, &column, ex_absolute(lower_read(lowering, matrices, column.index)));
    Buffer *largest = fold_extreme(lowering, sizes, axes_from(rows, rows + 1), REDUCE_MAX);
    const Fold search = fold_begin(lowering, sizes, axes_from(rows, rows + 1));
    return fold_keep(&search, STOKER_INT32, fold_position(&search, largest, false));
}

static Ex pivot_row(Lowering *lowering, Buffer *pivots, const Buffer *matrices, const Domain *at) {
    const Ex zero = ex_integer(lowering->exprs, 0);
    return ex_clamp(element_at(lowering, pivots, *at, zero, zero), 0, matrices->dims[matrices->rank - 1] - 1);
}

// The matrices without their first column and their pivot's row, whose place the first row takes.
static Buffer *eliminate(Lowering *lowering, Buffer *matrices, Buffer *pivots) {
    const int rows = matrices->rank - 2;
    Domain all = lower_domain_like(lowering, matrices);
    for (int axis = rows; axis < all.rank; axis++) domain_set_axis(&all, axis, ex_plus(all.extents[axis], -1));
    const Ex pivot = pivot_row(lowering, pivots, matrices, &all), first = ex_like(pivot, 0);
    const Ex below = ex_plus(all.index[rows], 1), column = ex_plus(all.index[rows + 1], 1);
    const Ex row = ex_select(ex_equal(below, pivot), first, below),
             lead = element_at(lowering, matrices, all, pivot, first);
    const Ex factor = ex_select(ex_equal(lead, ex_like(lead, 0)), lead,
                                ex_div(element_at(lowering, matrices, all, row, first), lead));
    Buffer *rest = lower_map(lowering, matrices->type, &all,
                             ex_sub(element_at(lowering, matrices, all, row, column),
                                    ex_mul(factor, element_at(lowering, matrices, all, pivot, column))));
    rest->kept = true;
    return rest;
}

static Status lower_determinant(Lowering *lowering, const Node *node) {
    const Value *y = node->outputs.at[0];
    Buffer *matrices = rule_converted(lowering, rule_input(lowering, 0), working_type(y->type));
    TRY(rule_fixed(matrices, axes_from(y->rank, matrices->rank)));
    const int64_t order = matrices->dims[y->rank];
    if (order > MAX_ORDER)
        return FAIL(STOKER_UNSUPPORTED, "the matrices have %" PRId64 " rows; the limit is %d", order, MAX_ORDER);
    const Domain out = lower_domain_of(lowering, y);
    Ex product = ex_constant(lowering->exprs, DOUBLE, 1); // a part of it may be out of float32's range
    for (int64_t left = order; left > 0; left--) {
        Buffer *pivots = find_pivots(lowering, matrices);
        const Ex pivot = pivot_row(lowering, pivots, matrices, &out);
        const Ex lead = ex_convert(element_at(lowering, matrices, out, pivot, ex_like(pivot, 0)), DOUBLE);
        product = ex_mul(product, ex_select(ex_not(pivot), lead, ex_negate(lead)));
        if (left > 1) matrices = eliminate(lowering, matrices, pivots);
    }
    lower_define(lowering, y, &out, product);
    return STOKER_OK;
}

const Operator determinant_operators[] = {
    {"Det", 1, 1, 1, "", shape_determinant, lower_determinant},
    {},
};
