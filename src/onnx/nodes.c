// A graph's nodes: read, linked by name, put in an order in which they can run, and brought to normal form. Graphs
// inside attributes are not entered.
#include "graph/operator.h"
#include "onnx/reader.h"

// No operator has more; with a limit, looking them up one by one is cheap.
enum { MAX_ATTRIBUTES = 256 };

// AttributeProto's fields, and the numbers in its field `type`.
enum {
    FIELD_NAME = 1,
    FIELD_F = 2,
    FIELD_I = 3,
    FIELD_S = 4,
    FIELD_T = 5,
    FIELD_FLOATS = 7,
    FIELD_INTS = 8,
    FIELD_TYPE = 20
};
enum { KIND_FLOAT = 1, KIND_INT = 2, KIND_STRING = 3, KIND_TENSOR = 4, KIND_FLOATS = 6, KIND_INTS = 7 };

typedef struct {
    Node node; // first, so that a value's producer leads back here
    Message proto;
    enum { UNSEEN, WAITING, APPENDED } state;
    size_t next_input;
} FileNode;

typedef VECTOR(FileNode *) FileNodes;

// With `single`, the result is one number: zero if the writer left it out, as the default.
static const void *read_numbers(Reader *reader, Numbers numbers, bool single, size_t size, size_t *count) {
    *count = single ? 1 : wire_count_numbers(numbers);
    void *array = pool_allocate(reader->pool, *count, size);
    wire_copy_numbers(numbers, *count, size, array);
    return array;
}

static Status read_attribute(Reader *reader, Message proto, Node *node) {
    Attribute attribute = {.name = read_text(reader, proto, FIELD_NAME), .kind = ATTRIBUTE_OTHER, .count = 1};
    if (node_attribute(node, attribute.name)) return FAIL(STOKER_INVALID, "it has two attributes '%s'", attribute.name);
    if (node->attributes.count == MAX_ATTRIBUTES)
        return FAIL(STOKER_UNSUPPORTED, "it has more than %d attributes", MAX_ATTRIBUTES);

    const int64_t kind = wire_integer(proto, FIELD_TYPE, 0);
    if (kind == KIND_INT || kind == KIND_INTS) {
        const Numbers numbers = {proto, kind == KIND_INT ? FIELD_I : FIELD_INTS, WIRE_VARINT};
        attribute.kind = ATTRIBUTE_INTEGERS;
        attribute.integers = read_numbers(reader, numbers, kind == KIND_INT, sizeof(int64_t), &attribute.count);
    } else if (kind == KIND_FLOAT || kind == KIND_FLOATS) {
        const Numbers numbers = {proto, kind == KIND_FLOAT ? FIELD_F : FIELD_FLOATS, WIRE_FIXED32};
        attribute.kind = ATTRIBUTE_REALS;
        attribute.reals = read_numbers(reader, numbers, kind == KIND_FLOAT, sizeof(float), &attribute.count);
    } else if (kind == KIND_STRING) {
        attribute.kind = ATTRIBUTE_TEXT;
        attribute.text = read_text(reader, proto, FIELD_S);
    } else if (kind == KIND_TENSOR) {
        TRY(read_tensor(reader, wire_field(proto, FIELD_T), &attribute.tensor));
        align_constants(reader);
        const char *foreign = attribute.tensor->foreign;
        if (foreign)
            node->refusal = pool_format(reader->pool, "attribute '%s' is %s", attribute.name, foreign);
        else
            attribute.kind = ATTRIBUTE_TENSOR;
    }
    PUSH(reader->pool, node->attributes, attribute);
    return STOKER_OK;
}

// Everything but its inputs, which may be defined further on.
static Status read_node(Reader *reader, Message proto, size_t position, Node *node) {
    node->name = read_text(reader, proto, NODE_NAME);
    node->type = read_text(reader, proto, NODE_TYPE);
    node->domain = read_domain(reader, proto, NODE_DOMAIN);
    if (!*node->name) node->name = pool_format(reader->pool, "#%zu", position);
    if (!*node->type) return FAIL(STOKER_INVALID, "it names no operator");
    const Opset *opset = table_get(&reader->opsets, node->domain);
    if (!opset && !*node->domain) return FAIL(STOKER_INVALID, "the file imports no opset of ai.onnx");
    node->opset = opset ? opset->version : 0;

    for (Message rest = proto, name; wire_next(&rest, NODE_OUTPUT, &name);) {
        Value *output = name.bytes.size ? graph_value(reader->graph, read_string(reader, name)) : nullptr;
        PUSH(reader->pool, node->outputs, output);
        if (!output) continue;
        output->producer = node;
        TRY(define_value(reader, output));
    }
    for (Message rest = proto, attribute; wire_next(&rest, NODE_ATTRIBUTE, &attribute);)
        TRY(read_attribute(reader, attribute, node));
    return STOKER_OK;
}

static Status link_inputs(Reader *reader, Message proto, Node *node) {
    for (Message field; wire_next(&proto, NODE_INPUT, &field);) {
        const char *name = read_string(reader, field);
        Value *input = *name ? table_get(&reader->values, name) : nullptr;
        if (*name && !input) return FAIL(STOKER_INVALID, "nothing defines its input '%s'", name);
        PUSH(reader->pool, node->inputs, input);
    }
    return STOKER_OK;
}

// A depth-first walk on a stack of its own, so that a file that is already in order keeps that order.
static Status sort_nodes(Pool *pool, FileNodes nodes, FileNodes *sorted) {
    FileNodes stack = {};
    FOR_EACH (root, nodes) {
        if ((*root)->state == UNSEEN) PUSH(pool, stack, *root);
        while (stack.count) {
            FileNode *top = stack.at[stack.count - 1];
            top->state = WAITING;
            if (top->next_input == top->node.inputs.count) {
                top->state = APPENDED;
                PUSH(pool, *sorted, top);
                stack.count--;
                continue;
            }
            const Value *input = top->node.inputs.at[top->next_input++];
            FileNode *producer = input ? (FileNode *)input->producer : nullptr;
            if (producer && producer->state == WAITING)
                return FAIL(STOKER_INVALID, "the graph has a cycle through '%s'", input->name);
            if (producer && producer->state == UNSEEN) PUSH(pool, stack, producer);
        }
    }
    return STOKER_OK;
}

// A node that Stoker cannot run goes into the graph as it is, with the reason.
static Status append_node(Graph *graph, Node *node) {
    if (!node->refusal) {
        const size_t before = graph->nodes.count;
        const Status status = operator_normalise(graph, node);
        if (status != STOKER_UNSUPPORTED) return status;
        graph->nodes.count = before;
        node->refusal = pool_format(graph->pool, "%s", stoker_last_error());
    }
    PUSH(graph->pool, graph->nodes, node);
    return STOKER_OK;
}

static Status in_node(const FileNode *entry, Status status) {
    return status ? node_failed(&entry->node, status) : STOKER_OK;
}

Status read_nodes(Reader *reader, Message graph) {
    FileNodes nodes = {}, sorted = {};
    for (Message proto; wire_next(&graph, GRAPH_NODE, &proto);) {
        FileNode *entry = NEW(reader->pool, FileNode);
        entry->proto = proto;
        TRY(in_node(entry, read_node(reader, proto, nodes.count, &entry->node)));
        PUSH(reader->pool, nodes, entry);
    }
    FOR_EACH (entry, nodes) TRY(in_node(*entry, link_inputs(reader, (*entry)->proto, &(*entry)->node)));
    if (graph.wire->damage) return STOKER_INVALID; // onnx_read() words it
    TRY(sort_nodes(reader->pool, nodes, &sorted));
    FOR_EACH (entry, sorted) TRY(in_node(*entry, append_node(reader->graph, &(*entry)->node)));
    return STOKER_OK;
}
