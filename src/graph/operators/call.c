// A call is a node that stands in no graph. Its values have the plan's own formulas as dimensions.
#include "graph/operators/call.h"

#include <assert.h>

static Value *value_of(Lowering *lowering, Buffer *buffer) {
    if (!buffer) return nullptr;
    Value *value = NEW(lowering->pool, Value);
    value->name = lowering->node->inputs.at[0]->name;
    rule_output(value, buffer->type, buffer->rank, lower_domain_like(lowering, buffer).extents);
    if (buffer->role == BUFFER_CONSTANT) value->data = buffer->data;
    table_set(&lowering->buffers, value, buffer);
    return value;
}

Status rule_shape_as(Graph *graph, const Node *node, const Operator *op, size_t count, Value *const *inputs) {
    Node other = *node;
    other.op = op;
    other.inputs = (Values){(Value **)inputs, count};
    return op->shape(graph, &other);
}

Status rule_call(Lowering *lowering, const Call *call, Buffer **result) {
    Pool *pool = lowering->pool;
    const Node *outer = lowering->node;
    Node node = {.name = outer->name, .domain = outer->domain, .type = outer->type};
    node.op = call->op ? call->op : operator_find("", call->type);
    assert(node.op);
    size_t count = MAX_CALL_INPUTS;
    while (count && !call->inputs[count - 1]) count--;
    for (size_t i = 0; i < count; i++) PUSH(pool, node.inputs, value_of(lowering, call->inputs[i]));
    for (size_t i = 0; i < MAX_CALL_ATTRIBUTES && call->attributes[i].name; i++)
        PUSH(pool, node.attributes, call->attributes[i]);
    for (size_t i = 0; call->inherits && i < outer->attributes.count; i++)
        PUSH(pool, node.attributes, outer->attributes.at[i]);
    Value *output = NEW(pool, Value);
    output->name = outer->outputs.at[0]->name;
    PUSH(pool, node.outputs, output);

    TRY(node.op->shape(&(Graph){.pool = pool, .exprs = lowering->exprs}, &node));
    const Domain shape = lower_domain_of(lowering, output);
    const int64_t elements = element_count(shape.rank, shape.dims);
    if (elements < 0) return FAIL(STOKER_UNSUPPORTED, "it needs a tensor of more than 2^40 elements");
    lowering->node = &node;
    const Status status = elements ? node.op->lower(lowering, &node) : STOKER_OK;
    lowering->node = outer;
    if (!status) *result = lower_buffer(lowering, output);
    return status;
}

Status rule_delegate(Lowering *lowering, const Call *call) {
    Buffer *result = nullptr;
    TRY(rule_call(lowering, call, &result));
    rule_deliver(lowering, 0, result);
    return STOKER_OK;
}
