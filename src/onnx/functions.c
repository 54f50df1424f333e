// The functions that a model defines. Each call reads the function's nodes again, with the call's inputs and
// attributes, so the graph never knows of them.
#include "graph/operator.h"
#include "onnx/reader.h"

enum {
    FUNCTION_NAME = 1,
    FUNCTION_INPUT = 4,
    FUNCTION_OUTPUT = 5,
    FUNCTION_NODE = 7,
    FUNCTION_OPSET = 9,
    FUNCTION_DOMAIN = 10,
    FUNCTION_DEFAULT = 11,
    FUNCTION_OVERLOAD = 13
};

// A few functions that each call the next twice would otherwise fill any memory.
enum { MAX_NODES = 1U << 20U, MAX_INLINED_MEGABYTES = 64, INLINED_TIMES_FILE = 4 };

struct Function {
    Message proto;
    bool running; // a call of it is being read
    bool counted;
    size_t nodes; // that a call expands to
};

static const char *key_of(Reader *reader, const char *domain, const char *name, const char *overload) {
    return pool_format(reader->pool, "%s\n%s\n%s", domain, name, overload);
}

Status read_functions(Reader *reader, Message model) {
    for (Message proto; wire_next(&model, MODEL_FUNCTION, &proto);) {
        const char *name = read_text(reader, proto, FUNCTION_NAME);
        const char *domain = read_domain(reader, proto, FUNCTION_DOMAIN);
        // ONNX lets a runtime prefer its own version of an operator, but a name alone does not make it the same one.
        const Operator *own = operator_find(domain, name);
        if (own && !own->any_domain) continue;
        const char *key = key_of(reader, domain, name, read_text(reader, proto, FUNCTION_OVERLOAD));
        if (table_get(&reader->functions, key)) return FAIL(STOKER_INVALID, "the function '%s' is defined twice", name);
        table_set(&reader->functions, key, pool_copy(reader->pool, &(Function){proto}, 1, sizeof(Function)));
    }
    return STOKER_OK;
}

Function *find_function(Reader *reader, Message node) {
    if (!reader->functions.count) return nullptr;
    const char *domain = read_domain(reader, node, NODE_DOMAIN), *type = read_text(reader, node, NODE_TYPE);
    return table_get(&reader->functions, key_of(reader, domain, type, read_text(reader, node, NODE_OVERLOAD)));
}

// It stops soon past the limit. Too deep a nesting, and a function that calls itself, are refused when they are read.
static size_t count_nodes(Reader *reader, Message holder, int number, int depth) {
    size_t count = 0;
    for (Message node; count <= MAX_NODES && depth <= MAX_DEPTH && wire_next(&holder, number, &node); count++) {
        Function *function = find_function(reader, node);
        if (function && !function->counted) {
            function->counted = true;
            function->nodes = count_nodes(reader, function->proto, FUNCTION_NODE, depth + 1);
        }
        count += function ? function->nodes : 0;
        for (Message attribute; count <= MAX_NODES && wire_next(&node, NODE_ATTRIBUTE, &attribute);)
            count += count_nodes(reader, wire_field(attribute, ATTRIBUTE_GRAPH), GRAPH_NODE, depth + 1);
    }
    return count;
}

Status check_node_count(Reader *reader, Message graph) {
    if (count_nodes(reader, graph, GRAPH_NODE, 0) <= MAX_NODES) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "%s more than %d nodes",
                reader->functions.count ? "the model's graph and functions expand to" : "the model has", MAX_NODES);
}

Status count_inlined(Reader *reader, size_t bytes) {
    reader->inlined_bytes += bytes;
    if (reader->inlined_bytes >
        ((size_t)MAX_INLINED_MEGABYTES << 20U) + (INLINED_TIMES_FILE * reader->source->model.size))
        return FAIL(STOKER_UNSUPPORTED, "the model's functions expand to more than %d MiB plus %d times the file",
                    MAX_INLINED_MEGABYTES, INLINED_TIMES_FILE);
    return STOKER_OK;
}

// In the caller's scope. A later one takes the place of an earlier one.
static Status take_attributes(Reader *reader, Message message, int number, Call *call) {
    for (Message spelt; wire_next(&message, number, &spelt);) {
        const char *name = read_text(reader, spelt, ATTRIBUTE_NAME);
        const Message meant = resolve_attribute(reader, spelt);
        if (!wire_present(meant)) continue;
        if (attribute_is_graph(meant))
            return FAIL(STOKER_UNSUPPORTED, "the attribute %s passes a graph to a function", name);
        table_set(&call->attributes, name, pool_copy(reader->pool, &meant, 1, sizeof meant));
    }
    return STOKER_OK;
}

static Status define_inputs(Reader *reader, Message function, const Node *node) {
    size_t count = 0;
    for (Message name; wire_next(&function, FUNCTION_INPUT, &name); count++)
        TRY(define_value(reader, read_string(reader, name), node_input(node, count)));
    if (node->inputs.count <= count) return STOKER_OK;
    return FAIL(STOKER_INVALID, "there are %zu inputs; expected at most %zu", node->inputs.count, count);
}

static Status name_results(Reader *reader, Message function, const Node *node, Call *call) {
    size_t count = 0;
    for (Message name; wire_next(&function, FUNCTION_OUTPUT, &name); count++)
        if (node_output(node, count)) table_set(&call->results, read_string(reader, name), node->outputs.at[count]);
    if (node->outputs.count <= count) return STOKER_OK;
    return FAIL(STOKER_INVALID, "there are %zu outputs; expected at most %zu", node->outputs.count, count);
}

// A result that is one of the inputs, or is returned twice, has had no node to make it.
static Status copy_results(Reader *reader, Message function, const Node *node) {
    size_t count = 0;
    for (Message field; wire_next(&function, FUNCTION_OUTPUT, &field); count++) {
        const char *name = read_string(reader, field);
        Value *output = node_output(node, count), *result;
        if (!output) continue;
        if (!find_value(reader, name, &result) || !result)
            return FAIL(STOKER_INVALID, "nothing in its function defines the output '%s'", name);
        if (result == output) continue;
        Node *copy = graph_append(reader->graph, "", "Identity", 1, &result, 0);
        copy->name = node->name;
        PUSH(reader->pool, copy->outputs, output);
        output->producer = copy;
    }
    return STOKER_OK;
}

static Status read_call(Reader *reader, Message function, const Node *node) {
    TRY(define_inputs(reader, function, node));
    TRY(read_nodes(reader, function, FUNCTION_NODE));
    return copy_results(reader, function, node);
}

Status inline_function(Reader *reader, Function *function, Message proto, Node *node) {
    if (function->running) return FAIL(STOKER_INVALID, "the function calls itself");
    TRY(count_inlined(reader, function->proto.bytes.size));
    const Table by_name = {reader->pool, true};
    Call call = {node->name, by_name, by_name};
    Table opsets = by_name;
    TRY(read_opsets(reader, function->proto, FUNCTION_OPSET, &opsets));
    TRY(take_attributes(reader, function->proto, FUNCTION_DEFAULT, &call));
    TRY(take_attributes(reader, proto, NODE_ATTRIBUTE, &call));
    TRY(name_results(reader, function->proto, node, &call));

    Scope *caller = reader->scope;
    TRY(scope_enter(reader, (Scope){.opsets = &opsets, .call = &call}));
    function->running = true;
    const Status status = read_call(reader, function->proto, node);
    function->running = false;
    reader->scope = caller;
    return status;
}
