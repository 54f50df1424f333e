// The order of the passes, and the removal of nodes that no output needs.
#include "passes/passes.h"

static Status report(Pool *pool, Refusals refusals) {
    enum { SHOWN = 12 };
    Text text = {pool};
    for (size_t i = 0; i < refusals.count && i < SHOWN; i++) {
        const Refusal *refusal = refusals.at[i];
        const Node *node = refusal->node;
        text_append(&text, "%s", i ? "; " : "");
        if (!node) {
            text_append(&text, "%s", refusal->reason);
            continue;
        }
        text_append(&text, "%s (%s opset %d, node '%.60s'", node->type, domain_name(node->domain), node->opset,
                    node->name);
        if (refusal->count > 1) text_append(&text, " and %zu more", refusal->count - 1);
        text_append(&text, ")");
        if (node->op || node->refusal) text_append(&text, ": %s", refusal->reason);
    }
    if (refusals.count > SHOWN)
        text_append(&text, "; and %zu more, which 'stoker inspect' lists", refusals.count - SHOWN);
    return FAIL(STOKER_UNSUPPORTED, "not supported: %s", text.at);
}

static void mark(Table *needed, Values values) {
    FOR_EACH (value, values)
        if (*value && (*value)->producer) table_set(needed, (*value)->producer, (*value)->producer);
}

static void drop_unused_nodes(Graph *graph) {
    Table needed = {pool_child(graph->pool)};
    mark(&needed, graph->outputs);
    for (size_t i = graph->nodes.count; i-- > 0;) {
        Node *node = graph->nodes.at[i];
        if (!table_get(&needed, node)) continue;
        mark(&needed, node->inputs);
        mark(&needed, (Values){&node->guard, 1});
    }
    size_t kept = 0;
    FOR_EACH (node, graph->nodes)
        if (table_get(&needed, *node)) graph->nodes.at[kept++] = *node;
    graph->nodes.count = kept;
    pool_destroy(needed.pool);
}

Status graph_simplify(Graph *graph) {
    Refusals refusals;
    TRY(graph_infer(graph, &refusals));
    if (refusals.count) return report(graph->pool, refusals);
    // Before, so that an unused reader does not stop a fold; after, to take away the nodes that were folded.
    drop_unused_nodes(graph);
    graph_fold_scales(graph);
    drop_unused_nodes(graph);
    return STOKER_OK;
}
