// Making, copying and querying the graph IR. Nothing here checks a node: that is the work of the operator table.
#include "graph/graph.h"

#include <assert.h>
#include <string.h>

#include "graph/operator.h"

Graph *graph_create(Pool *pool) {
    Graph *graph = NEW(pool, Graph);
    graph->pool = pool;
    graph->exprs = exprs_create(pool);
    return graph;
}

Value *graph_value(Graph *graph, const char *name) {
    Value *value = NEW(graph->pool, Value);
    value->name = name;
    value->rank = -1;
    return value;
}

Value *graph_constant(Graph *graph, Type type, int rank, const int64_t *dims, const void *data) {
    const int64_t count = element_count(rank, dims);
    assert(count >= 0);
    Value *value = graph_value(graph, "constant");
    value_set_shape(graph, value, type, rank, dims);
    value->data = pool_copy(graph->pool, data, (size_t)count, stoker_type_size(type));
    return value;
}

Node *graph_append(Graph *graph, const char *domain, const char *type, size_t input_count, Value *const *inputs,
                   size_t output_count) {
    Node *node = NEW(graph->pool, Node);
    node->name = pool_format(graph->pool, "%s_%zu", type, graph->nodes.count);
    node->domain = domain ? domain : "";
    node->type = type;
    node->op = operator_find(node->domain, type);
    for (size_t i = 0; i < input_count; i++) PUSH(graph->pool, node->inputs, inputs[i]);
    for (size_t i = 0; i < output_count; i++) {
        Value *output = graph_value(graph, pool_format(graph->pool, "%s:%zu", node->name, i));
        output->producer = node;
        PUSH(graph->pool, node->outputs, output);
    }
    PUSH(graph->pool, graph->nodes, node);
    return node;
}

static Ex copy_dim(Exprs *exprs, Ex dim) {
    int64_t extent;
    if (ex_known(dim, &extent)) return ex_integer(exprs, extent);
    return ex_symbol(exprs, dim->op == EX_SYMBOL ? dim->name : nullptr);
}

Value *copier_value(Copier *copier, const Value *value) {
    if (!value) return nullptr;
    Value *twin = table_get(&copier->twins, value);
    if (twin) return twin;
    twin = graph_value(copier->graph, value->name);
    table_set(&copier->twins, value, twin);
    if (value->producer) return twin;
    twin->type = value->type;
    twin->rank = value->rank;
    twin->data = value->data;
    twin->bounded = value->bounded;
    twin->foreign = value->foreign;
    for (int i = 0; i < value->rank; i++) twin->dims[i] = copy_dim(copier->graph->exprs, value->dims[i]);
    return twin;
}

static Values copy_values(Copier *copier, Values values) {
    Values twins = {};
    FOR_EACH (value, values) PUSH(copier->graph->pool, twins, copier_value(copier, *value));
    return twins;
}

Node *copier_node(Copier *copier, const Node *node) {
    Pool *pool = copier->graph->pool;
    Node *twin = NEW(pool, Node);
    *twin = (Node){.name = node->name, .domain = node->domain, .type = node->type, .opset = node->opset};
    twin->op = node->op;
    twin->refusal = node->refusal;
    twin->inputs = copy_values(copier, node->inputs);
    twin->captured = node->captured;
    twin->guard = copier_value(copier, node->guard);
    FOR_EACH (output, node->outputs)
        if (*output && table_get(&copier->twins, *output)) table_set(&copier->twins, *output, nullptr);
    twin->outputs = copy_values(copier, node->outputs);
    FOR_EACH (output, twin->outputs)
        if (*output) (*output)->producer = twin;
    FOR_EACH (attribute, node->attributes) {
        Attribute copy = *attribute;
        if (copy.kind == ATTRIBUTE_TENSOR) copy.tensor = copier_value(copier, copy.tensor);
        PUSH(pool, twin->attributes, copy);
    }
    return twin;
}

Graph *graph_copy(Pool *pool, const Graph *graph) {
    Graph *copy = graph_create(pool);
    copy->keeps_bytes = graph->keeps_bytes;
    Copier copier = {copy, {pool}};
    copy->inputs = copy_values(&copier, graph->inputs);
    FOR_EACH (node, graph->nodes) PUSH(pool, copy->nodes, copier_node(&copier, *node));
    copy->outputs = copy_values(&copier, graph->outputs);
    FOR_EACH (property, graph->metadata) PUSH(pool, copy->metadata, *property);
    return copy;
}

Status nodes_visit(Nodes nodes, Status (*visit)(void *context, Node *node), void *context) {
    FOR_EACH (node, nodes) {
        TRY(visit(context, *node));
        FOR_EACH (attribute, (*node)->attributes)
            if (attribute->kind == ATTRIBUTE_BODY) TRY(nodes_visit(attribute->body->nodes, visit, context));
    }
    return STOKER_OK;
}

void value_set_shape(Graph *graph, Value *value, Type type, int rank, const int64_t *dims) {
    assert(rank >= 0 && rank <= MAX_RANK);
    value->type = type;
    value->rank = rank;
    for (int i = 0; i < rank; i++) value->dims[i] = ex_integer(graph->exprs, dims[i]);
}

bool value_known_shape(const Value *value, int64_t *dims) {
    for (int i = 0; i < value->rank; i++)
        if (!ex_known(value->dims[i], dims ? &dims[i] : nullptr)) return false;
    return value->rank >= 0;
}

bool value_is_bounded(const Value *value) {
    for (int i = 0; i < value->rank; i++)
        if (!ex_is_bounded(value->dims[i])) return false;
    return value->rank >= 0;
}

int64_t value_count(const Value *value) {
    int64_t dims[MAX_RANK];
    return value_known_shape(value, dims) ? element_count(value->rank, dims) : -1;
}

const char *value_text(Pool *pool, const Value *value) {
    Text text = {pool};
    text_append(&text, "%s[", value->type ? stoker_type_name(value->type) : "unknown");
    if (value->rank < 0) text_append(&text, "...");
    for (int i = 0; i < value->rank; i++) text_append(&text, "%s%s", i ? "," : "", ex_text(pool, value->dims[i]));
    text_append(&text, "]");
    return text.at;
}

const Attribute *node_attribute(const Node *node, const char *name) {
    FOR_EACH (attribute, node->attributes)
        if (strcmp(attribute->name, name) == 0) return attribute;
    return nullptr;
}

int64_t node_integer(const Node *node, const char *name, int64_t absent) {
    const Attribute *attribute = node_attribute(node, name);
    return attribute && attribute->kind == ATTRIBUTE_INTEGERS && attribute->count ? attribute->integers[0] : absent;
}

float node_real(const Node *node, const char *name, float absent) {
    const Attribute *attribute = node_attribute(node, name);
    return attribute && attribute->kind == ATTRIBUTE_REALS && attribute->count ? attribute->reals[0] : absent;
}

const char *node_text(const Node *node, const char *name, const char *absent) {
    const Attribute *attribute = node_attribute(node, name);
    return attribute && attribute->kind == ATTRIBUTE_TEXT ? attribute->text : absent;
}

static void set_attribute(Graph *graph, Node *node, const char *name, Attribute attribute) {
    attribute.name = pool_format(graph->pool, "%s", name);
    node_remove_attribute(node, name);
    PUSH(graph->pool, node->attributes, attribute);
}

void node_set_integers(Graph *graph, Node *node, const char *name, size_t count, const int64_t *integers) {
    const int64_t *copy = pool_copy(graph->pool, integers, count, sizeof *integers);
    set_attribute(graph, node, name, (Attribute){.kind = ATTRIBUTE_INTEGERS, .count = count, .integers = copy});
}

void node_set_reals(Graph *graph, Node *node, const char *name, size_t count, const float *reals) {
    const float *copy = pool_copy(graph->pool, reals, count, sizeof *reals);
    set_attribute(graph, node, name, (Attribute){.kind = ATTRIBUTE_REALS, .count = count, .reals = copy});
}

void node_set_text(Graph *graph, Node *node, const char *name, const char *text) {
    const char *copy = pool_format(graph->pool, "%s", text);
    set_attribute(graph, node, name, (Attribute){.kind = ATTRIBUTE_TEXT, .count = 1, .text = copy});
}

void node_remove_attribute(Node *node, const char *name) {
    size_t kept = 0;
    FOR_EACH (attribute, node->attributes)
        if (strcmp(attribute->name, name) != 0) node->attributes.at[kept++] = *attribute;
    node->attributes.count = kept;
}

bool node_is(const Node *node, const char *type) { return !*node->domain && strcmp(node->type, type) == 0; }

Status node_failed(const Node *node, Status status) {
    if (strncmp(stoker_last_error(), "node '", strlen("node '")) == 0) return status;
    return FAIL(status, "node '%s' (%s): %s", node->name, node->type, stoker_last_error());
}
