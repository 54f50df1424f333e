// Shapes and lowering for elementwise operators.
#include "graph/operators/elementwise.h"

#include <math.h>

// Bodies may look at an operator's optional inputs without counting them.
enum { MAX_FIXED_INPUTS = 3 };

static Ex *new_operands(Pool *pool, size_t count) { return NEW_ARRAY(pool, Ex, count + MAX_FIXED_INPUTS); }

// The elements of each input, if all are known, some come from dimensions, and each has one or `length` of them.
static const ExList *tracked_operands(Graph *graph, const Node *node, size_t count, size_t length) {
    bool any = false;
    for (size_t i = 0; i < count; i++) any |= node->inputs.at[i] && node->inputs.at[i]->elements;
    if (!any) return nullptr;
    ExList *lists = NEW_ARRAY(graph->pool, ExList, count);
    for (size_t i = 0; i < count; i++)
        if (!rule_list(graph->exprs, node->inputs.at[i], &lists[i]) || (lists[i].count > 1 && lists[i].count != length))
            return nullptr;
    return lists;
}

// A result that depends on a dimension is taken to fit int32; it is worked out again once the dimension is known.
static void track_elements(Graph *graph, Node *node, size_t count) {
    Value *y = node->outputs.at[0];
    int64_t dims[MAX_RANK];
    if (!((INDEX_TYPES | BOOL_TYPE) >> y->type & 1U) || !value_known_shape(y, dims)) return;
    const int64_t length = element_count(y->rank, dims);
    if (length < 1 || length > MAX_TRACKED_ELEMENTS) return;
    const ExList *lists = tracked_operands(graph, node, count, (size_t)length);
    if (!lists) return;
    Ex *elements = NEW_ARRAY(graph->pool, Ex, (size_t)length);
    Ex *operands = new_operands(graph->pool, count);
    for (size_t e = 0; e < (size_t)length; e++) {
        for (size_t i = 0; i < count; i++) operands[i] = lists[i].count ? lists[i].at[e % lists[i].count] : nullptr;
        Ex result = node->op->element(node, operands);
        elements[e] = ex_known(result, nullptr) ? ex_cast(result, y->type) : result;
    }
    y->elements = elements;
}

Status elementwise_output(Graph *graph, Node *node, size_t count, Type type) {
    int rank = 0;
    Ex dims[MAX_RANK];
    for (size_t i = 0; i < count; i++) {
        const Value *x = node->inputs.at[i];
        if (x) TRY(rule_broadcast(&rank, dims, x->rank, x->dims));
    }
    rule_output(node->outputs.at[0], type, rank, dims);
    track_elements(graph, node, count);
    return STOKER_OK;
}

static Status check_types(const Node *node) {
    TRY(rule_type(node->inputs.at[0], node->op->types));
    FOR_EACH (input, node->inputs) TRY(rule_same_type(node->inputs.at[0], *input));
    return STOKER_OK;
}

Status elementwise_shape(Graph *graph, Node *node) {
    TRY(check_types(node));
    return elementwise_output(graph, node, node->inputs.count, node->inputs.at[0]->type);
}

Status elementwise_test_shape(Graph *graph, Node *node) {
    TRY(check_types(node));
    return elementwise_output(graph, node, node->inputs.count, STOKER_BOOL);
}

void elementwise_define(Lowering *lowering, const Node *node, size_t count) {
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Ex *operands = new_operands(lowering->pool, count);
    for (size_t i = 0; i < count; i++)
        if (node->inputs.at[i])
            operands[i] = lower_read_broadcast(lowering, rule_input(lowering, i), out.rank, out.index);
    lower_define(lowering, node->outputs.at[0], &out, node->op->element(node, operands));
}

Status elementwise_lower(Lowering *lowering, const Node *node) {
    elementwise_define(lowering, node, node->inputs.count);
    return STOKER_OK;
}

Ex ex_power(Ex x, double exponent) {
    if (exponent == 0.5) return ex_unary(EX_SQRT, x);
    if (exponent == -1) return ex_div(ex_like(x, 1), x);
    if (exponent < 1 || exponent > 4 || exponent != floor(exponent)) return ex_apply(EX_POW, x, ex_like(x, exponent));
    Ex result = x;
    for (int i = 1; i < (int)exponent; i++) result = ex_mul(result, x);
    return result;
}
