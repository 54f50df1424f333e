// Shapes and lowering for elementwise operators.
#include "graph/operators/elementwise.h"

#include <math.h>

// Bodies may look at an operator's optional inputs without counting them.
enum { MAX_FIXED_INPUTS = 3 };

static Ex *new_operands(Pool *pool, size_t count) { return NEW_ARRAY(pool, Ex, count + MAX_FIXED_INPUTS); }

Status elementwise_output(Node *node, size_t count, Type type) {
    int rank = 0;
    Ex dims[MAX_RANK];
    for (size_t i = 0; i < count; i++) {
        const Value *x = node->inputs.at[i];
        if (x) TRY(rule_broadcast(&rank, dims, x->rank, x->dims));
    }
    rule_output(node->outputs.at[0], type, rank, dims);
    return STOKER_OK;
}

static Status check_types(const Node *node) {
    TRY(rule_type(node->inputs.at[0], node->op->types));
    FOR_EACH (input, node->inputs) TRY(rule_same_type(node->inputs.at[0], *input));
    return STOKER_OK;
}

Status elementwise_shape(Graph *, Node *node) {
    TRY(check_types(node));
    return elementwise_output(node, node->inputs.count, node->inputs.at[0]->type);
}

Status elementwise_test_shape(Graph *, Node *node) {
    TRY(check_types(node));
    return elementwise_output(node, node->inputs.count, STOKER_BOOL);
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
