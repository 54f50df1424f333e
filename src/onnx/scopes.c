// GraphProtos and the names in them. A body sees the names of the graphs around it: each one that it uses becomes a
// further input of its node, so that no pass needs to look inside a body to know what a node depends on.
#include "onnx/reader.h"

// Stands for null in a table.
static const Value OMITTED;

Status scope_enter(Reader *reader, Scope given) {
    Scope *scope = pool_copy(reader->pool, &given, 1, sizeof given);
    scope->values = (Table){reader->pool, true};
    scope->depth = reader->scope ? reader->scope->depth + 1 : 0;
    if (scope->depth > MAX_DEPTH)
        return FAIL(STOKER_UNSUPPORTED, "graphs and functions are nested more than %d deep", MAX_DEPTH);
    reader->scope = scope;
    return STOKER_OK;
}

Status define_value(Reader *reader, const char *name, Value *value) {
    if (table_get(&reader->scope->values, name)) return FAIL(STOKER_INVALID, "'%s' is defined twice", name);
    table_set(&reader->scope->values, name, value ? value : &OMITTED);
    return STOKER_OK;
}

static Value *find_in(Reader *reader, Scope *scope, const char *name) {
    Value *found = table_get(&scope->values, name);
    if (found || !scope->outer) return found;
    Value *outside = find_in(reader, scope->outer, name);
    if (!outside || outside == &OMITTED) return outside;
    found = graph_value(reader->graph, name);
    table_set(&scope->values, name, found);
    PUSH(reader->pool, scope->body->captures, found);
    PUSH(reader->pool, scope->owner->inputs, outside);
    scope->owner->captured++;
    return found;
}

bool find_value(Reader *reader, const char *name, Value **value) {
    Value *found = find_in(reader, reader->scope, name);
    *value = found == &OMITTED ? nullptr : found;
    return found != nullptr;
}

static Status read_initializers(Reader *reader, Message graph) {
    for (Message rest = graph, tensor; wire_next(&rest, GRAPH_INITIALIZER, &tensor);) {
        Value *value;
        TRY(read_tensor(reader, tensor, &value));
        TRY(define_value(reader, value->name, value));
    }
    align_constants(reader);
    for (Message rest = graph, sparse; wire_next(&rest, GRAPH_SPARSE_INITIALIZER, &sparse);) {
        Value *value = graph_value(reader->graph, read_text(reader, wire_field(sparse, SPARSE_VALUES), TENSOR_NAME));
        value->foreign = "sparse";
        TRY(define_value(reader, value->name, value));
    }
    return STOKER_OK;
}

static Status read_inputs(Reader *reader, Message graph, Values *inputs) {
    for (Message info; wire_next(&graph, GRAPH_INPUT, &info);) {
        Value *input;
        TRY(read_value_info(reader, info, &input));
        // Up to IR version 3 every initializer had to be listed as an input too. It stays a constant.
        if (table_get(&reader->scope->values, input->name)) continue;
        // A body's inputs are whatever its node gives it.
        if (reader->scope->body)
            input = graph_value(reader->graph, input->name);
        else if (!input->type && !input->foreign)
            return FAIL(STOKER_INVALID, "input '%s' has no type", input->name);
        PUSH(reader->pool, *inputs, input);
    }
    FOR_EACH (input, *inputs) TRY(define_value(reader, (*input)->name, *input));
    return STOKER_OK;
}

Status read_graph(Reader *reader, Message graph, Values *inputs, Values *outputs, Values *declared) {
    TRY(read_initializers(reader, graph));
    TRY(read_inputs(reader, graph, inputs));
    TRY(read_nodes(reader, graph, GRAPH_NODE));
    for (Message info; wire_next(&graph, GRAPH_OUTPUT, &info);) {
        Value *said, *output;
        TRY(read_value_info(reader, info, &said));
        if (!find_value(reader, said->name, &output) || !output)
            return FAIL(STOKER_INVALID, "nothing defines the output '%s'", said->name);
        PUSH(reader->pool, *outputs, output);
        PUSH(reader->pool, *declared, said);
    }
    return outputs->count ? STOKER_OK : FAIL(STOKER_INVALID, "its graph has no outputs");
}

Status read_body(Reader *reader, Message graph, Node *owner, const Body **body) {
    Scope *outer = reader->scope;
    Body *made = NEW(reader->pool, Body);
    made->first_capture = owner->inputs.count;
    TRY(scope_enter(
        reader, (Scope){.opsets = outer->opsets, .call = outer->call, .outer = outer, .body = made, .owner = owner}));
    const Nodes around = reader->graph->nodes;
    reader->graph->nodes = (Nodes){};
    const Status status = read_graph(reader, graph, &made->inputs, &made->outputs, &(Values){});
    made->nodes = reader->graph->nodes;
    reader->graph->nodes = around;
    reader->scope = outer;
    *body = made;
    return status;
}
