// Operators that make a tensor from shapes or from a few numbers: Shape, Size, Constant, ConstantOfShape and Range.
// The first two need no `lower` rule, since their `elements` say it all.
#include <inttypes.h>
#include <math.h>

#include "graph/fractions.h"
#include "graph/operators/rules.h"

static int clamp_axis(int64_t axis, int rank) { return (int)max64(0, min64(axis < 0 ? axis + rank : axis, rank)); }

static Status shape_shape(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    const int start = clamp_axis(node_integer(node, "start", 0), x->rank);
    const int64_t count = max64(clamp_axis(node_integer(node, "end", x->rank), x->rank) - start, 0);
    Value *y = node->outputs.at[0];
    value_set_shape(graph, y, STOKER_INT64, 1, &count);
    y->elements = (const Ex *)pool_copy(graph->pool, (const void *)(x->dims + start), (size_t)count, sizeof(Ex));
    return STOKER_OK;
}

static Status shape_size(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    Ex *size = NEW(graph->pool, Ex);
    *size = ex_product(graph->exprs, x->rank, x->dims);
    rule_output(node->outputs.at[0], STOKER_INT64, 0, nullptr);
    node->outputs.at[0]->elements = size;
    return STOKER_OK;
}

// Normalisation has replaced every Constant node that Stoker can hold.
static Status refuse_constant(const Node *node) {
    if (node->attributes.count != 1)
        return FAIL(STOKER_INVALID, "there are %zu values; expected one", node->attributes.count);
    return FAIL(STOKER_UNSUPPORTED, "the type of the value is not supported");
}

// Null for the default, a float32 zero.
static const Value *filling(const Node *node) {
    const Attribute *value = node_attribute(node, "value");
    return value ? value->tensor : nullptr;
}

static Status check_filling(const Node *node) {
    const Value *value = filling(node);
    TRY(rule_single(value));
    return value && !value->data ? FAIL(STOKER_UNSUPPORTED, "the type of the value is not supported") : STOKER_OK;
}

static Status shape_filled(Graph *graph, Node *node) {
    int rank = 0;
    Ex dims[MAX_RANK];
    TRY(rule_shape_input(graph, node->inputs.at[0], &rank, dims));
    rule_output(node->outputs.at[0], filling(node) ? filling(node)->type : STOKER_FLOAT32, rank, dims);
    return STOKER_OK;
}

static Status lower_filled(Lowering *lowering, const Node *node) {
    const Value *given = filling(node);
    Ex value = given ? rule_read_single(lowering, lower_constant(lowering, given->type, 0, (int64_t[]){1}, given->data))
                     : ex_constant(lowering->exprs, FLOAT, 0);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    lower_define(lowering, node->outputs.at[0], &out, value);
    return STOKER_OK;
}

// These two leave `*count` as it is while the inputs are not known.
static Status count_reals(Exprs *exprs, const Node *node, Ex *count) {
    Ex given[3];
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        const Value *input = node->inputs.at[i];
        if (!input->data && !input->elements) return STOKER_OK;
        given[i] = input->data ? ex_constant(exprs, DOUBLE, element_real(input->type, input->data, 0))
                               : ex_convert(input->elements[0], DOUBLE);
    }
    const Ex steps = ex_apply(EX_CEIL, ex_div(ex_sub(given[1], given[0]), given[2]), nullptr);
    if (steps->op == EX_CONSTANT && !isfinite(steps->real))
        return FAIL(STOKER_INVALID, "the range from %g to %g by %g has no end", given[0]->real, given[1]->real,
                    given[2]->real);
    const Ex whole = steps->op == EX_CONSTANT ? ex_convert(steps, INTEGER) : ex_truncated(steps);
    if (whole) *count = ex_max(whole, ex_like(whole, 0));
    return STOKER_OK;
}

static Status count_integers(Exprs *exprs, const Node *node, Ex *count) {
    Ex given[3];
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        ExList list;
        if (!rule_list(exprs, node->inputs.at[i], &list)) return STOKER_OK;
        given[i] = list.at[0];
        if (given[i]->low > INT64_MAX / 4 || given[i]->high < INT64_MIN / 4)
            return FAIL(STOKER_UNSUPPORTED, "input '%s' is beyond the limit of 2^61", node->inputs.at[i]->name);
    }
    int64_t step = 0;
    if (!ex_known(given[2], &step)) return STOKER_OK;
    if (step == 0) return FAIL(STOKER_INVALID, "the step is 0");
    Ex distance = step > 0 ? ex_sub(given[1], given[0]) : ex_sub(given[0], given[1]);
    *count = ex_max(ex_divide_by(ex_plus(distance, imaxabs(step) - 1), imaxabs(step)), ex_like(distance, 0));
    return STOKER_OK;
}

static Status shape_range(Graph *graph, Node *node) {
    const Value *start = node->inputs.at[0];
    TRY(rule_type(start, NUMBER_TYPES));
    FOR_EACH (input, node->inputs) {
        TRY(rule_same_type(start, *input));
        TRY(rule_single(*input));
    }
    Ex count = nullptr;
    TRY(type_is_real(start->type) ? count_reals(graph->exprs, node, &count)
                                  : count_integers(graph->exprs, node, &count));
    if (!count) count = ex_symbol(graph->exprs, nullptr);
    TRY(rule_size(count));
    rule_output(node->outputs.at[0], start->type, 1, &count);
    return STOKER_OK;
}

static Status lower_range(Lowering *lowering, const Node *node) {
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Ex start = rule_read_single(lowering, rule_input(lowering, 0));
    Ex step = rule_read_single(lowering, rule_input(lowering, 2));
    lower_define(lowering, node->outputs.at[0], &out,
                 ex_add(start, ex_mul(ex_convert(out.index[0], step->kind), step)));
    return STOKER_OK;
}

const Operator source_operators[] = {
    {"Shape", 1, 1, 1, "start:i end:i", shape_shape},
    {"Size", 1, 1, 1, "", shape_size},
    {"Constant", 0, 0, 1, "value:t value_float:f value_floats:F value_int:i value_ints:I", .check = refuse_constant},
    {"ConstantOfShape", 1, 1, 1, "value:t", shape_filled, lower_filled, check_filling},
    {"Range", 3, 3, 1, "stash_type:i", shape_range, lower_range},
    {},
};
