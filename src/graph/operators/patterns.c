// Operators that choose each element by its position: Trilu, EyeLike, OneHot and ReverseSequence.
#include "graph/operators/rules.h"

static Status shape_triangle(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(rule_least_rank(x, 2));
    TRY(rule_type(node_input(node, 1), INDEX_TYPES));
    TRY(rule_single(node_input(node, 1)));
    rule_output(node->outputs.at[0], x->type, x->rank, x->dims);
    return STOKER_OK;
}

// The number of the diagonal that a point is on.
static Ex diagonal_of(const Domain *out) { return ex_sub(out->index[out->rank - 1], out->index[out->rank - 2]); }

static Status lower_triangle(Lowering *lowering, const Node *node) {
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Buffer *given = rule_input(lowering, 1);
    const Ex k = given ? rule_read_single(lowering, given) : ex_integer(lowering->exprs, 0);
    const Ex x = lower_read(lowering, rule_input(lowering, 0), out.index);
    const Ex outside = node_integer(node, "upper", 1) ? ex_less(diagonal_of(&out), k) : ex_less(k, diagonal_of(&out));
    lower_define(lowering, node->outputs.at[0], &out, ex_select(outside, ex_like(x, 0), x));
    return STOKER_OK;
}

static Status check_eye(const Node *node) { return rule_type_attribute(node, "dtype"); }

static Status shape_eye(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(rule_tensor(x, ALL_TYPES, 2));
    rule_output(node->outputs.at[0], (Type)node_integer(node, "dtype", x->type), 2, x->dims);
    return STOKER_OK;
}

static Status lower_eye(Lowering *lowering, const Node *node) {
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    lower_define(lowering, node->outputs.at[0], &out,
                 ex_equal(diagonal_of(&out), ex_integer(lowering->exprs, node_integer(node, "k", 0))));
    return STOKER_OK;
}

static Status shape_one_hot(Graph *graph, Node *node) {
    const Value *indices = node->inputs.at[0], *values = node->inputs.at[2];
    int axis = 0;
    Ex depth = nullptr, dims[MAX_RANK];
    TRY(rule_type(indices, NUMBER_TYPES));
    TRY(rule_size_input(graph, node->inputs.at[1], &depth));
    TRY(rule_shaped(values, 1, (Ex[]){ex_integer(graph->exprs, 2)}));
    TRY(rule_rank((size_t)indices->rank + 1));
    TRY(rule_axis(node_integer(node, "axis", -1), indices->rank + 1, &axis));
    for (int i = 0, from = 0; i <= indices->rank; i++) dims[i] = i == axis ? depth : indices->dims[from++];
    rule_output(node->outputs.at[0], values->type, indices->rank + 1, dims);
    return STOKER_OK;
}

static Status lower_one_hot(Lowering *lowering, const Node *node) {
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    int axis = 0;
    TRY(rule_axis(node_integer(node, "axis", -1), out.rank, &axis));
    Ex index[MAX_RANK];
    for (int i = 0; i + 1 < out.rank; i++) index[i] = out.index[i + (i >= axis)];
    const Ex given = ex_convert(lower_read(lowering, rule_input(lowering, 0), index), INTEGER);
    const Ex hot = ex_or(ex_equal(given, out.index[axis]), ex_equal(given, ex_sub(out.index[axis], out.extents[axis])));
    Buffer *values = rule_input(lowering, 2);
    lower_define(lowering, node->outputs.at[0], &out,
                 ex_select(hot, lower_read(lowering, values, (Ex[]){ex_like(hot, 1)}),
                           lower_read(lowering, values, (Ex[]){ex_like(hot, 0)})));
    return STOKER_OK;
}

static Status check_reverse(const Node *node) {
    TRY(rule_flag(node, "batch_axis"));
    TRY(rule_flag(node, "time_axis"));
    if (node_integer(node, "batch_axis", 1) != node_integer(node, "time_axis", 0)) return STOKER_OK;
    return FAIL(STOKER_INVALID, "batch_axis and time_axis are the same");
}

static Status shape_reverse(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(rule_least_rank(x, 2));
    TRY(rule_type(node->inputs.at[1], INDEX_TYPES));
    rule_output(node->outputs.at[0], x->type, x->rank, x->dims);
    return rule_shaped(node->inputs.at[1], 1, &x->dims[node_integer(node, "batch_axis", 1)]);
}

static Status lower_reverse(Lowering *lowering, const Node *node) {
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    const int time = (int)node_integer(node, "time_axis", 0);
    Buffer *lengths = rule_checked(lowering, rule_input(lowering, 1), ex_integer(lowering->exprs, 0), out.extents[time],
                                   "a sequence's length is out of range");
    const Ex length = lower_read(lowering, lengths, &out.index[1 - time]), step = out.index[time];
    const Ex source = ex_select(ex_less(step, length), ex_sub(ex_plus(length, -1), step), step);
    lower_define(
        lowering, node->outputs.at[0], &out,
        rule_read_at(lowering, rule_input(lowering, 0), out.index, time, ex_clamp(source, 0, out.dims[time] - 1)));
    return STOKER_OK;
}

const Operator pattern_operators[] = {
    {"Trilu", 1, 2, 1, "upper:i", shape_triangle, lower_triangle},
    {"EyeLike", 1, 1, 1, "dtype:i k:i", shape_eye, lower_eye, check_eye},
    {"OneHot", 3, 3, 1, "axis:i", shape_one_hot, lower_one_hot},
    {"ReverseSequence", 2, 2, 1, "batch_axis:i time_axis:i", shape_reverse, lower_reverse, check_reverse},
    {},
};
