// The nodes of a graph or a function: read, linked by name, put in an order in which they can run, and brought to
// normal form.
#include "graph/operator.h"
#include "onnx/reader.h"

typedef struct {
    Node node;
    Message proto;
    Function *function; // that it calls, or null
    enum { UNSEEN, WAITING, APPENDED } state;
    size_t next_input;
} FileNode;

typedef VECTOR(FileNode *) FileNodes;

// What a function returns is the caller's own value, so that a call leaves no copy behind.
static Value *new_output(Reader *reader, const char *name) {
    const Scope *scope = reader->scope;
    Value *result = scope->call && !scope->body ? table_get(&scope->call->results, name) : nullptr;
    return result ? result : graph_value(reader->graph, name);
}

// Everything but its inputs and bodies, whose names may be defined further on.
static Status read_node(Reader *reader, size_t position, FileNode *entry) {
    const Scope *scope = reader->scope;
    const Message proto = entry->proto;
    Node *node = &entry->node;
    node->name = read_text(reader, proto, NODE_NAME);
    node->type = read_text(reader, proto, NODE_TYPE);
    node->domain = read_domain(reader, proto, NODE_DOMAIN);
    if (!*node->name) {
        node->name = scope->owner ? pool_format(reader->pool, "%.100s/#%zu", scope->owner->name, position)
                                  : pool_format(reader->pool, "#%zu", position);
    }
    if (scope->call && !scope->body) node->name = pool_format(reader->pool, "%.100s/%s", scope->call->name, node->name);
    if (!*node->type) return FAIL(STOKER_INVALID, "it names no operator");
    const Opset *opset = table_get(scope->opsets, node->domain);
    if (!opset && !*node->domain) return FAIL(STOKER_INVALID, "the file imports no opset of ai.onnx");
    node->opset = opset ? opset->version : 0;

    for (Message rest = proto, field; wire_next(&rest, NODE_OUTPUT, &field);) {
        const char *name = read_string(reader, field);
        Value *output = *name ? new_output(reader, name) : nullptr;
        PUSH(reader->pool, node->outputs, output);
        if (!output) continue;
        output->producer = node;
        TRY(define_value(reader, name, output));
    }
    entry->function = find_function(reader, proto);
    return entry->function ? STOKER_OK : read_attributes(reader, proto, node);
}

static Status link_inputs(Reader *reader, FileNode *entry) {
    for (Message rest = entry->proto, field; wire_next(&rest, NODE_INPUT, &field);) {
        const char *name = read_string(reader, field);
        Value *input = nullptr;
        if (*name && !find_value(reader, name, &input))
            return FAIL(STOKER_INVALID, "nothing defines its input '%s'", name);
        PUSH(reader->pool, entry->node.inputs, input);
    }
    return entry->function ? STOKER_OK : read_bodies(reader, entry->proto, &entry->node);
}

// A depth-first walk on a stack of its own, so that a file that is already in order keeps that order. `own` holds the
// nodes, since an input of a function is made by one that is no FileNode.
static Status sort_nodes(Pool *pool, FileNodes nodes, const Table *own, FileNodes *sorted) {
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
            FileNode *producer = input && input->producer ? table_get(own, input->producer) : nullptr;
            if (producer && producer->state == WAITING)
                return FAIL(STOKER_INVALID, "the graph has a cycle through '%s'", input->name);
            if (producer && producer->state == UNSEEN) PUSH(pool, stack, producer);
        }
    }
    return STOKER_OK;
}

// A node that Stoker cannot run goes into the graph as it is, with the reason.
static Status append_node(Reader *reader, FileNode *entry) {
    Graph *graph = reader->graph;
    Node *node = &entry->node;
    if (entry->function) return inline_function(reader, entry->function, entry->proto, node);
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

Status read_nodes(Reader *reader, Message message, int number) {
    FileNodes nodes = {}, sorted = {};
    Table own = {reader->pool};
    for (Message proto; wire_next(&message, number, &proto);) {
        FileNode *entry = NEW(reader->pool, FileNode);
        entry->proto = proto;
        TRY(in_node(entry, read_node(reader, nodes.count, entry)));
        table_set(&own, &entry->node, entry);
        PUSH(reader->pool, nodes, entry);
    }
    FOR_EACH (entry, nodes) TRY(in_node(*entry, link_inputs(reader, *entry)));
    if (message.wire->damage) return STOKER_INVALID; // onnx_read() words it
    TRY(sort_nodes(reader->pool, nodes, &own, &sorted));
    FOR_EACH (entry, sorted) TRY(in_node(*entry, append_node(reader, *entry)));
    return STOKER_OK;
}
