// Softmax, LogSoftmax and Hardmax. With through_last_axis, the normal form's spelling of opsets before 13, they work on
// all the axes from `axis` on.
#include "graph/operators/fold.h"

static Status read_axes(const Node *node, AxisSet *axes) {
    const int rank = node->inputs.at[0]->rank;
    int axis = 0;
    TRY(rule_axis(node_integer(node, "axis", -1), rank, &axis));
    *axes = axes_from(axis, node_integer(node, "through_last_axis", 0) ? rank : axis + 1);
    return STOKER_OK;
}

static Status shape_softmax(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(rule_type(x, REAL_TYPES));
    TRY(read_axes(node, &(AxisSet){}));
    rule_output(node->outputs.at[0], x->type, x->rank, x->dims);
    return STOKER_OK;
}

static Ex below_greatest(const Fold *fold, Buffer *greatest) {
    return ex_sub(fold->element, fold_recall(fold, greatest));
}

static Status lower_softmax(Lowering *lowering, const Node *node) {
    const bool logarithm = node->op->variant != 0;
    AxisSet axes = 0;
    TRY(read_axes(node, &axes));
    Buffer *x = rule_input(lowering, 0);
    Buffer *greatest = fold_extreme(lowering, x, axes, REDUCE_MAX);

    const Fold sum = fold_begin(lowering, x, axes);
    Ex total = fold_reduce(&sum, REDUCE_SUM, ex_unary(EX_EXP, below_greatest(&sum, greatest)));
    Buffer *totals = fold_keep(&sum, x->type, logarithm ? ex_unary(EX_LOG, total) : ex_div(ex_like(total, 1), total));

    const Fold out = fold_begin(lowering, x, axes);
    Ex shifted = below_greatest(&out, greatest);
    Ex correction = fold_recall(&out, totals);
    lower_define(lowering, node->outputs.at[0], &out.whole,
                 logarithm ? ex_sub(shifted, correction) : ex_mul(ex_unary(EX_EXP, shifted), correction));
    if (!logarithm && axes == axes_from(x->rank - 1, x->rank))
        lower_buffer(lowering, node->outputs.at[0])->softmax_of = x;
    return STOKER_OK;
}

static Status lower_hardmax(Lowering *lowering, const Node *node) {
    AxisSet axes = 0;
    TRY(read_axes(node, &axes));
    Buffer *x = rule_input(lowering, 0);
    Buffer *greatest = fold_extreme(lowering, x, axes, REDUCE_MAX);
    const Fold search = fold_begin(lowering, x, axes);
    Buffer *winners = fold_keep(&search, STOKER_INT64, fold_position(&search, greatest, false));

    const Fold out = fold_begin(lowering, x, axes);
    Ex position = ex_position(lowering->exprs, out.folded.rank, out.folded.index, out.folded.extents);
    lower_define(lowering, node->outputs.at[0], &out.whole, ex_equal(position, fold_recall(&out, winners)));
    return STOKER_OK;
}

const Operator softmax_operators[] = {
    {"Softmax", 1, 1, 1, "axis:i through_last_axis:i", shape_softmax, lower_softmax},
    {"LogSoftmax", 1, 1, 1, "axis:i through_last_axis:i", shape_softmax, lower_softmax, .variant = 1},
    {"Hardmax", 1, 1, 1, "axis:i through_last_axis:i", shape_softmax, lower_hardmax},
    {},
};
