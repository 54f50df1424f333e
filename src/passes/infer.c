// One forward walk that checks each node, infers its outputs and folds it if it can. The three are interleaved because
// each feeds the next: a folded constant decides a shape, and a known shape is a constant.
#include "passes/fold.h"
#include "passes/passes.h"

// A dimension whose formula has more terms becomes a symbol, so that chains of nodes cannot grow formulas without end.
enum { MAX_FORMULA_TERMS = 96 };

typedef struct {
    Graph *graph;
    Folder folder;
    bool bound; // the shape of every input of the graph has bounds
    Refusals *refusals;
    Table refused; // Refusal by operator and reason
} Walk;

static void refuse(Walk *walk, const Node *node, const char *reason) {
    const char *key = node ? pool_format(walk->refused.pool, "%s\n%s\n%s", node->domain, node->type, reason) : reason;
    Refusal *refusal = table_get(&walk->refused, key);
    if (!refusal) {
        Pool *pool = walk->graph->pool;
        refusal = NEW(pool, Refusal);
        *refusal = (Refusal){node, pool_format(pool, "%s", reason)};
        table_set(&walk->refused, key, refusal);
        PUSH(pool, *walk->refusals, refusal);
    }
    refusal->count++;
}

static void refuse_foreign(Walk *walk, const char *role, Values values) {
    FOR_EACH (value, values)
        if ((*value)->foreign)
            refuse(walk, nullptr,
                   pool_format(walk->refused.pool, "%s '%s' is %s", role, (*value)->name, (*value)->foreign));
}

static void forget_outputs(Node *node) {
    FOR_EACH (output, node->outputs)
        if (*output) **output = (Value){.name = (*output)->name, .rank = -1, .producer = node};
}

static bool fits(Ex formula, int *terms_left) {
    if (--*terms_left < 0) return false;
    for (int i = 0; i < formula->count; i++)
        if (!fits(formula->args[i], terms_left)) return false;
    return true;
}

static bool is_short(Ex formula) { return fits(formula, &(int){MAX_FORMULA_TERMS}); }

// Refuses a shape that no tensor can have, whatever its free dimensions turn out to be.
static Status check_size(Pool *pool, const Value *value) {
    int64_t dims[MAX_RANK] = {};
    for (int i = 0; i < value->rank; i++) {
        if (!ex_known(value->dims[i], &dims[i])) dims[i] = 1;
        if (dims[i] < 0) return FAIL(STOKER_INVALID, "'%s' would be %s", value->name, value_text(pool, value));
    }
    if (element_count(value->rank, dims) >= 0) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "'%s' would be %s, above the limit of 2^40 elements", value->name,
                value_text(pool, value));
}

static Status settle_output(Walk *walk, Value *output) {
    for (int i = 0; i < output->rank; i++)
        if (!is_short(output->dims[i])) output->dims[i] = ex_symbol(walk->graph->exprs, nullptr);
    TRY(check_size(walk->graph->pool, output));
    for (int i = 0; i < output->rank; i++) ex_assume(ex_less(ex_like(output->dims[i], -1), output->dims[i]));
    const int64_t count = value_count(output);
    if (walk->bound && (!value_is_bounded(output) || !output->type))
        return FAIL(STOKER_UNSUPPORTED, "the shape of its output depends on the values of the model's inputs");
    if (count < 0) output->elements = nullptr;
    for (int64_t i = 0; output->elements && i < count; i++)
        if (!is_short(output->elements[i])) output->elements = nullptr;
    return STOKER_OK;
}

// Sets `*ready` if the shape rule may run.
static Status check_node(const Node *node, bool *ready) {
    if (node->refusal) return FAIL(STOKER_UNSUPPORTED, "%s", node->refusal);
    if (!node->op) return FAIL(STOKER_UNSUPPORTED, "Stoker has no such operator");
    TRY(operator_check(node));
    *ready = true;
    FOR_EACH (slot, node->inputs) {
        const Value *input = *slot;
        if (!input) continue;
        if (input->foreign) return FAIL(STOKER_UNSUPPORTED, "an input is %s", input->foreign);
        if (node->op->rigid && value_is_bounded(input) && !value_known_shape(input, nullptr))
            return FAIL(STOKER_UNSUPPORTED, "input '%s' must have the same shape in every run", input->name);
        *ready &= input->type && input->rank >= 0;
    }
    return STOKER_OK;
}

static Status infer_node(Walk *walk, Node *node, bool *inferred) {
    TRY(check_node(node, inferred));
    if (!*inferred) return STOKER_OK;
    TRY(node->op->shape(walk->graph, node));
    FOR_EACH (output, node->outputs)
        if (*output) TRY(settle_output(walk, *output));
    return STOKER_OK;
}

static Status visit(Walk *walk, Node *node, bool *folded) {
    bool inferred = false;
    forget_outputs(node);
    Status status = infer_node(walk, node, &inferred);
    node->assumed = ex_take_assumptions(walk->graph->exprs);
    if (status && status != STOKER_UNSUPPORTED) return node_failed(node, status);
    if (!status && inferred) status = fold_node(&walk->folder, node, folded);
    if (status != STOKER_UNSUPPORTED) return status;
    *folded = false;
    refuse(walk, node, stoker_last_error());
    forget_outputs(node);
    return STOKER_OK;
}

static Status walk_nodes(Walk *walk) {
    Graph *graph = walk->graph;
    FOR_EACH (input, graph->inputs) {
        TRY(check_size(graph->pool, *input));
        walk->bound &= value_is_bounded(*input);
    }
    refuse_foreign(walk, "input", graph->inputs);
    size_t kept = 0;
    FOR_EACH (node, graph->nodes) {
        bool folded = false;
        TRY(visit(walk, *node, &folded));
        if (!folded) graph->nodes.at[kept++] = *node;
    }
    graph->nodes.count = kept;
    refuse_foreign(walk, "output", graph->outputs);
    return STOKER_OK;
}

Status graph_infer(Graph *graph, Refusals *refusals) {
    Pool *scratch = pool_child(graph->pool);
    *refusals = (Refusals){};
    Walk walk = {graph, {graph, scratch}, true, refusals, {scratch, true}};
    const Status status = walk_nodes(&walk);
    pool_destroy(scratch);
    return status;
}
