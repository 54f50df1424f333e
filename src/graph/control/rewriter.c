#include "graph/control/rewriter.h"

#include <string.h>

#include "graph/wants.h"

bool rewrite_knows(Rewriter *rewriter, Values values) {
    if (rewriter->status) return false;
    FOR_EACH (value, values)
        if (*value && !value_is_inferred(*value)) rewriter->postponed = true;
    return !rewriter->postponed;
}

Status rewrite_lacks(Rewriter *rewriter, const Value *value, const char *reason) {
    TRY(rewriter->status);
    rewriter->postponed = true;
    if (!rewriter->graph->final) return STOKER_OK;
    (void)value_want(value, WANT_NEEDED);
    return FAIL(STOKER_UNSUPPORTED, "%s", reason);
}

bool value_known_integer(const Value *value, int64_t *integer) {
    if (!value->data || value_count(value) != 1) return false;
    *integer = element_integer(value->type, value->data, 0);
    return true;
}

Ex value_formula(Exprs *exprs, const Value *value) {
    ExList list;
    return rule_list(exprs, value, &list) && list.count == 1 ? list.at[0] : nullptr;
}

Status rule_plain(const Value *input) {
    if (!input || !input->container) return STOKER_OK;
    return FAIL(STOKER_INVALID, "input '%s' is %s; expected a tensor", input->name, container_text(input->container));
}

Status rule_scalar(const Value *input, unsigned types) {
    TRY(rule_plain(input));
    TRY(rule_type(input, types));
    return rule_single(input);
}

// Adding nodes

// Messages name what is in the file.
Node *rewrite_node(Rewriter *rewriter, const Operator *op, Values inputs) {
    Pool *pool = rewriter->graph->pool;
    const Node *old = rewriter->node;
    Node *node = NEW(pool, Node);
    *node = (Node){old->name, old->domain, op->name, old->opset, op};
    FOR_EACH (input, inputs) PUSH(pool, node->inputs, *input);
    PUSH(pool, node->outputs, graph_value(rewriter->graph, node_output(old, 0) ? old->outputs.at[0]->name : old->name));
    node->outputs.at[0]->producer = node;
    return node;
}

Value *rewrite_add(Rewriter *rewriter, Node *node) {
    node->guard = rewriter->guard;
    if (!rewriter->status) rewriter->status = rewriter->visit(rewriter->walk, node);
    return node_output(node, 0);
}

Value *rewrite_apply(Rewriter *rewriter, const char *type, Values inputs, const char *attribute, int64_t integer) {
    Node *node = rewrite_node(rewriter, operator_find("", type), inputs);
    if (attribute) node_set_integers(rewriter->graph, node, attribute, 1, &integer);
    return rewrite_add(rewriter, node);
}

// The host is little-endian, so an integer's first bytes are its narrower forms.
Value *rewrite_integer(Rewriter *rewriter, Type type, int64_t integer) {
    return graph_constant(rewriter->graph, type, 0, nullptr, &integer);
}

Value *rewrite_list(Rewriter *rewriter, int64_t integer) {
    return graph_constant(rewriter->graph, STOKER_INT64, 1, (int64_t[]){1}, &integer);
}

Value *rewrite_scalar(Rewriter *rewriter, Value *value) {
    if (value->rank == 0) return value;
    return APPLY(rewriter, "Reshape", value, graph_constant(rewriter->graph, STOKER_INT64, 1, (int64_t[]){0}, ""));
}

Value *rewrite_and(Rewriter *rewriter, Value *a, Value *b) {
    if (!a || !b) return a ? a : b;
    int64_t known;
    if (value_known_integer(a, &known)) return known ? b : a;
    if (value_known_integer(b, &known)) return known ? a : b;
    return APPLY(rewriter, "And", a, b);
}

Status rewrite_output(Rewriter *rewriter, size_t output, Value *value) {
    Value *result = node_output(rewriter->node, output);
    if (!result || rewriter->status) return rewriter->status;
    Node *copy = rewrite_node(rewriter, operator_find("", "Identity"), VALUES(value));
    copy->outputs.at[0] = result;
    rewrite_add(rewriter, copy);
    return rewriter->status;
}

// Copying bodies

Status instance_open(Rewriter *rewriter, const char *attribute, size_t inputs, size_t outputs, Instance *instance) {
    const Node *node = rewriter->node;
    const Body *body = node_attribute(node, attribute)->body;
    *instance = (Instance){body, {rewriter->graph, {rewriter->scratch}}, {rewriter->scratch}};
    if (body->inputs.count != inputs || body->outputs.count != outputs)
        return FAIL(STOKER_INVALID, "its %s has %zu inputs and %zu outputs; expected %zu and %zu", attribute,
                    body->inputs.count, body->outputs.count, inputs, outputs);
    for (size_t i = 0; i < body->captures.count; i++)
        table_set(&instance->copier.twins, body->captures.at[i], node->inputs.at[body->first_capture + i]);
    FOR_EACH (input, body->inputs) table_set(&instance->changing, *input, *input);
    return STOKER_OK;
}

static bool changes(Instance *instance, const Node *node) {
    bool found = false;
    FOR_EACH (input, node->inputs) found |= *input && table_get(&instance->changing, *input);
    FOR_EACH (output, node->outputs)
        if (found && *output) table_set(&instance->changing, *output, *output);
    return found;
}

// The trip's own row of a tensor, which is how exporters loop over time.
static bool takes_row(const Instance *instance, const Node *original, Node *copy, int *axis, int64_t *index) {
    if (!node_is(copy, "Gather") || operator_check(copy) || !table_get(&instance->changing, original->inputs.at[1]))
        return false;
    const Value *from = copy->inputs.at[0], *position = copy->inputs.at[1];
    return from->rank > 0 && !from->elements && position->rank == 0 && position->type == STOKER_INT64 &&
           value_known_integer(position, index) && !rule_axis(node_integer(copy, "axis", 0), from->rank, axis) &&
           *index >= 0 && *index < from->dims[*axis]->high && ex_is_bounded(from->dims[*axis]);
}

Values instance_copy(Rewriter *rewriter, Instance *instance, Values inputs) {
    const Body *body = instance->body;
    Copier *copier = &instance->copier;
    for (size_t i = 0; i < inputs.count; i++) table_set(&copier->twins, body->inputs.at[i], inputs.at[i]);
    for (size_t i = 0; i < body->nodes.count && !rewriter->status; i++) {
        const Node *node = body->nodes.at[i];
        if (!changes(instance, node) && instance->copies) continue;
        Node *copy = copier_node(copier, node);
        int axis = 0;
        int64_t index = 0;
        if (takes_row(instance, node, copy, &axis, &index))
            table_set(&copier->twins, node->outputs.at[0], rewrite_row(rewriter, copy->inputs.at[0], axis, index));
        else
            rewrite_add(rewriter, copy);
    }
    instance->copies++;
    *rewriter->work += 1 + ((body->nodes.count + inputs.count + body->outputs.count) / 16);
    Values outputs = {};
    FOR_EACH (output, body->outputs) PUSH(rewriter->scratch, outputs, copier_value(copier, *output));
    return outputs;
}

const char *instance_try(Rewriter *rewriter, Instance *instance, Value *guard, Values inputs, Values *outputs) {
    Value *outer = rewriter->guard;
    rewriter->guard = rewrite_and(rewriter, outer, guard);
    const size_t before = rewriter->graph->nodes.count;
    const bool sound = !rewriter->status;
    *outputs = instance_copy(rewriter, instance, inputs);
    rewriter->guard = outer;
    if (!sound || rewriter->status != STOKER_INVALID) return nullptr;
    rewriter->status = STOKER_OK;
    rewriter->graph->nodes.count = before;
    return pool_format(rewriter->graph->pool, "%s", stoker_last_error());
}
