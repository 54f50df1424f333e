// An opaque model as one node of a graph, so that a detector's own operators can stand around it. The node is a plugin
// that runs a session of the model on the graph's stream.
#include "graph/plugin.h"
#include "session/opaque/opaque.h"
#include "session/session.h"

typedef struct {
    stoker_operator op;
    stoker_model *model;
} Inner;

static const char *reason_for(Status status) { return status ? stoker_last_error() : nullptr; }

static const char *set_up(stoker_node *node) {
    stoker_session *session;
    const Status status = stoker_session_create(((const Inner *)((PluginNode *)node)->op)->model, &session);
    node->state = session;
    return reason_for(status);
}

static void tear_down(stoker_node *node) { stoker_session_destroy(node->state); }

static const char *shape(stoker_node *node) {
    if (set_up(node)) return stoker_last_error();
    stoker_session *session = node->state;
    Status status = stoker_session_prepare(session, node->inputs, node->input_count, node->outputs, node->output_count);
    if (!status && session->slots->extent_count)
        status = FAIL(STOKER_UNSUPPORTED, "the data decides the shape of one of its outputs");
    tear_down(node);
    node->state = nullptr;
    return reason_for(status);
}

static const char *enqueue(stoker_node *node) {
    if (stoker_session_set_stream(node->state, node->stream)) return stoker_last_error();
    return reason_for(
        stoker_session_start(node->state, node->inputs, node->input_count, node->outputs, node->output_count));
}

static const char *compute(stoker_node *node) {
    return reason_for(
        stoker_session_run(node->state, node->inputs, node->input_count, node->outputs, node->output_count));
}

Status opaque_as_node(Pool *pool, stoker_model *model, Graph **graph) {
    Inner *inner = NEW(pool, Inner);
    *inner = (Inner){{"stoker", OPAQUE_NODE, shape, set_up, tear_down, .enqueue = enqueue, .compute = compute}, model};
    Graph *made = *graph = graph_copy(pool, model->graph);
    made->nodes = (Nodes){};
    Node *node =
        graph_append(made, inner->op.domain, inner->op.name, made->inputs.count, made->inputs.at, made->outputs.count);
    for (size_t i = 0; i < made->outputs.count; i++) node->outputs.at[i]->name = model->outputs[i].name;
    made->outputs.count = 0;
    FOR_EACH (output, node->outputs) PUSH(pool, made->outputs, *output);
    return plugin_attach_operator(made, "Stoker", &inner->op);
}
