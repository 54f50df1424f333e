// RMSNormalization, also under the name that ONNX Runtime gave it before it was standard, and
// MeanVarianceNormalization.
#include "graph/operators/fold.h"

static Status read_axes(const Node *node, AxisSet *axes) {
    const int rank = node->inputs.at[0]->rank;
    int axis = 0;
    TRY(rule_axis(node_integer(node, "axis", -1), rank, &axis));
    *axes = axes_from(axis, rank);
    return STOKER_OK;
}

static Status shape_rms_norm(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0], *scale = node->inputs.at[1];
    AxisSet axes = 0;
    TRY(rule_type(x, REAL_TYPES));
    TRY(rule_type(scale, REAL_TYPES));
    TRY(read_axes(node, &axes));
    TRY(rule_broadcasts_to(scale, x->rank, x->dims));
    rule_output(node->outputs.at[0], scale->type, x->rank, x->dims);
    Ex dims[MAX_RANK];
    for (int i = 0; i < x->rank; i++) dims[i] = has_axis(axes, i) ? ex_integer(graph->exprs, 1) : x->dims[i];
    rule_output(node_output(node, 1), STOKER_FLOAT32, x->rank, dims);
    return STOKER_OK;
}

static Status lower_rms_norm(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    AxisSet axes = 0;
    TRY(read_axes(node, &axes));
    const Fold squares = fold_begin(lowering, x, axes);
    const Ex mean = fold_mean(&squares, ex_power(squares.element, 2));
    const Ex root = ex_unary(EX_SQRT, ex_add(mean, ex_like(mean, node_real(node, "epsilon", 1e-5F))));
    Buffer *factors = fold_keep(&squares, x->type, ex_power(root, -1));
    rule_deliver(lowering, 1, factors);

    const Fold out = fold_begin(lowering, x, axes);
    const Ex scale = lower_read_broadcast(lowering, rule_input(lowering, 1), x->rank, out.whole.index);
    lower_define(lowering, node->outputs.at[0], &out.whole,
                 ex_mul(ex_convert(ex_mul(out.element, fold_recall(&out, factors)), scale->kind), scale));
    return STOKER_OK;
}

static Status read_listed_axes(const Node *node, AxisSet *axes) {
    static const int64_t all_but_channels[] = {0, 2, 3};
    const Integers given = node_attribute(node, "axes") ? rule_attribute_list(node, "axes")
                                                        : (Integers){COUNT_OF(all_but_channels), all_but_channels};
    TRY(rule_axes(given, node->inputs.at[0]->rank, nullptr, axes));
    if (!given.count) *axes = axes_from(0, node->inputs.at[0]->rank);
    return STOKER_OK;
}

static Status shape_standardise(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(rule_type(x, REAL_TYPES));
    rule_output(node->outputs.at[0], x->type, x->rank, x->dims);
    return read_listed_axes(node, &(AxisSet){});
}

// Unlike the other norms, it adds its epsilon after the root.
static Status lower_standardise(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    AxisSet axes = 0;
    TRY(read_listed_axes(node, &axes));
    const Fold first = fold_begin(lowering, x, axes);
    Buffer *means = fold_keep(&first, x->type, fold_mean(&first, first.element));
    const Fold second = fold_begin(lowering, x, axes);
    const Ex variance = fold_mean(&second, ex_power(ex_sub(second.element, fold_recall(&second, means)), 2));
    const Ex epsilon = ex_like(variance, node_real(node, "epsilon", 1e-9F));
    Buffer *deviations = fold_keep(&second, x->type, ex_add(ex_unary(EX_SQRT, variance), epsilon));
    const Fold out = fold_begin(lowering, x, axes);
    lower_define(lowering, node->outputs.at[0], &out.whole,
                 ex_div(ex_sub(out.element, fold_recall(&out, means)), fold_recall(&out, deviations)));
    return STOKER_OK;
}

const Operator rms_operators[] = {
    {"RMSNormalization", 2, 2, 1, "axis:i epsilon:f stash_type:i", shape_rms_norm, lower_rms_norm},
    {"SimplifiedLayerNormalization", 2, 2, 2, "axis:i epsilon:f stash_type:i", shape_rms_norm, lower_rms_norm},
    {"MeanVarianceNormalization", 1, 1, 1, "axes:I epsilon:f", shape_standardise, lower_standardise},
    {},
};
