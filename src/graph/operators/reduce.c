// The Reduce operators, the global pools, ArgMax and ArgMin.
#include <math.h>

#include "graph/operators/fold.h"

// A row's variant is a Reduction or one of these.
enum { MEAN = REDUCE_MAX + 1, L1, L2, LP, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

static bool keeps_dims(const Node *node) { return node_integer(node, "keepdims", 1) != 0; }

static Status reduced_output(Graph *graph, Node *node, AxisSet axes, Type type) {
    const Value *x = node->inputs.at[0];
    TRY(rule_type(x, node->op->types));
    Ex dims[MAX_RANK];
    int rank = 0;
    for (int i = 0; i < x->rank; i++) {
        if (!has_axis(axes, i))
            dims[rank++] = x->dims[i];
        else if (keeps_dims(node))
            dims[rank++] = ex_integer(graph->exprs, 1);
    }
    rule_output(node->outputs.at[0], type, rank, dims);
    return STOKER_OK;
}

static Status define_reduced(const Fold *fold, Ex value) {
    const Node *node = fold->lowering->node;
    Domain out = {};
    for (int i = 0; i < fold->result.rank; i++) {
        if (has_axis(fold->axes, i) && !keeps_dims(node)) continue;
        out.dims[out.rank] = fold->result.dims[i];
        out.index[out.rank++] = fold->result.index[i];
    }
    lower_define(fold->lowering, node->outputs.at[0], &out, value);
    return STOKER_OK;
}

// Shifted by the greatest element so that nothing overflows, unless that is infinite.
static Ex log_sum_exp(const Fold *fold, Buffer *x) {
    Ex greatest = ex_as_real(fold_recall(fold, fold_extreme(fold->lowering, x, fold->axes, REDUCE_MAX)));
    Ex shift = ex_select(ex_less(ex_absolute(greatest), ex_like(greatest, INFINITY)), greatest, ex_like(greatest, 0));
    Ex term = ex_unary(EX_EXP, ex_sub(ex_as_real(fold->element), shift));
    return ex_add(ex_unary(EX_LOG, fold_reduce(fold, REDUCE_SUM, term)), shift);
}

static Ex reduce(const Node *node, const Fold *fold, Buffer *buffer) {
    Ex x = fold->element;
    const int variant = node->op->variant;
    switch (variant) {
    case MEAN: return fold_mean(fold, x);
    case L1: return fold_reduce(fold, REDUCE_SUM, ex_absolute(x));
    case L2: return fold_norm(fold, 2);
    case LP: return fold_norm(fold, (double)node_integer(node, "p", 2));
    case SUM_SQUARE: return fold_reduce(fold, REDUCE_SUM, ex_mul(x, x));
    case LOG_SUM: return ex_unary(EX_LOG, fold_reduce(fold, REDUCE_SUM, ex_as_real(x)));
    case LOG_SUM_EXP: return log_sum_exp(fold, buffer);
    default: break;
    }
    // The extreme of no integers is the end of their own type's range.
    Ex result = fold_reduce(fold, (Reduction)variant, x);
    return fold->size->low <= 0 && x->kind == INTEGER ? ex_clamp(result, type_min(buffer->type), type_max(buffer->type))
                                                      : result;
}

static Status lower_over(Lowering *lowering, const Node *node, AxisSet axes) {
    Buffer *x = rule_input(lowering, 0);
    const Fold fold = fold_begin(lowering, x, axes);
    return define_reduced(&fold, reduce(node, &fold, x));
}

static Status read_axes(const Node *node, Integers listed, AxisSet *axes) {
    const int rank = node->inputs.at[0]->rank;
    *axes = listed.count || node_integer(node, "noop_with_empty_axes", 0) ? 0 : axes_from(0, rank);
    for (size_t i = 0; i < listed.count; i++) {
        int axis = 0;
        TRY(rule_axis(listed.at[i], rank, &axis));
        *axes |= 1U << (unsigned)axis;
    }
    return STOKER_OK;
}

static Status shape_reduce(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    Integers listed;
    AxisSet axes = 0;
    TRY(rule_type(node_input(node, 1), INDEX_TYPES));
    if (!rule_integers(graph->exprs, node_input(node, 1), &listed)) {
        rule_output_unknown(graph, node->outputs.at[0], x->type, keeps_dims(node) ? x->rank : -1);
        return STOKER_OK;
    }
    TRY(read_axes(node, listed, &axes));
    return reduced_output(graph, node, axes, x->type);
}

static Status lower_reduce(Lowering *lowering, const Node *node) {
    Integers listed;
    AxisSet axes = 0;
    TRY(rule_need_integers(lowering, node_input(node, 1), &listed));
    TRY(read_axes(node, listed, &axes));
    return lower_over(lowering, node, axes);
}

static Status shape_global(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(rule_least_rank(x, 2));
    TRY(rule_positive(node, "p"));
    return reduced_output(graph, node, axes_from(2, x->rank), x->type);
}

static Status lower_global(Lowering *lowering, const Node *node) {
    return lower_over(lowering, node, axes_from(2, node->inputs.at[0]->rank));
}

static Status read_axis(const Node *node, AxisSet *axes) {
    return read_axes(node, (Integers){1, &(int64_t){node_integer(node, "axis", 0)}}, axes);
}

static Status shape_position(Graph *graph, Node *node) {
    AxisSet axes = 0;
    TRY(read_axis(node, &axes));
    return reduced_output(graph, node, axes, STOKER_INT64);
}

static Status lower_position(Lowering *lowering, const Node *node) {
    AxisSet axes = 0;
    TRY(read_axis(node, &axes));
    Buffer *x = rule_input(lowering, 0);
    const Fold fold = fold_begin(lowering, x, axes);
    if (!fold.size->high) return FAIL(STOKER_INVALID, "the axis is empty, so it has no extreme");
    ex_assume(ex_or(ex_less(ex_like(fold.size, 0), fold.size),
                    ex_not(ex_product(lowering->exprs, x->rank, fold.result.extents))));
    Buffer *extreme = fold_extreme(lowering, x, axes, (Reduction)node->op->variant);
    return define_reduced(&fold, fold_position(&fold, extreme, node_integer(node, "select_last_index", 0) != 0));
}

#define REDUCE(name, how, type_set)                                                                                    \
    {name,                                                                                                             \
     1,                                                                                                                \
     2,                                                                                                                \
     1,                                                                                                                \
     "keepdims:i noop_with_empty_axes:i",                                                                              \
     shape_reduce,                                                                                                     \
     lower_reduce,                                                                                                     \
     .variant = (how),                                                                                                 \
     .types = (type_set)}
#define GLOBAL_POOL(name, attributes, how)                                                                             \
    {name, 1, 1, 1, attributes, shape_global, lower_global, .variant = (how), .types = REAL_TYPES}
#define POSITION(name, how)                                                                                            \
    {name,                                                                                                             \
     1,                                                                                                                \
     1,                                                                                                                \
     1,                                                                                                                \
     "axis:i keepdims:i select_last_index:i",                                                                          \
     shape_position,                                                                                                   \
     lower_position,                                                                                                   \
     .variant = (how),                                                                                                 \
     .types = NUMBER_TYPES}

const Operator reduction_operators[] = {
    REDUCE("ReduceSum", REDUCE_SUM, NUMBER_TYPES),
    REDUCE("ReduceProd", REDUCE_PRODUCT, NUMBER_TYPES),
    REDUCE("ReduceMin", REDUCE_MIN, ALL_TYPES),
    REDUCE("ReduceMax", REDUCE_MAX, ALL_TYPES),
    REDUCE("ReduceMean", MEAN, NUMBER_TYPES),
    REDUCE("ReduceL1", L1, NUMBER_TYPES),
    REDUCE("ReduceL2", L2, NUMBER_TYPES),
    REDUCE("ReduceSumSquare", SUM_SQUARE, NUMBER_TYPES),
    REDUCE("ReduceLogSum", LOG_SUM, NUMBER_TYPES),
    REDUCE("ReduceLogSumExp", LOG_SUM_EXP, NUMBER_TYPES),
    GLOBAL_POOL("GlobalAveragePool", "", MEAN),
    GLOBAL_POOL("GlobalMaxPool", "", REDUCE_MAX),
    GLOBAL_POOL("GlobalLpPool", "p:i", LP),
    POSITION("ArgMax", REDUCE_MAX),
    POSITION("ArgMin", REDUCE_MIN),
    {},
};
