// One forward walk that checks each node, infers its outputs and folds it if it can. The three are interleaved because
// each feeds the next: a folded constant decides a shape, and a known shape is a constant. Control flow is
// rewritten on the way, and the nodes that take its place are walked at once.
#include <string.h>

#include "graph/control/rewriter.h"
#include "graph/wants.h"
#include "passes/fold.h"
#include "passes/formulas.h"
#include "passes/passes.h"

// A dimension whose formula has more terms becomes a symbol, so that chains of nodes cannot grow formulas without end.
enum { MAX_FORMULA_TERMS = 96 };
enum { MAX_ADDED_NODES = 1U << 18U };

typedef struct {
    Graph *graph;
    Folder folder;
    bool bound; // the shape of every input of the graph has bounds
    Refusals *refusals;
    Table refused; // Refusal by operator and reason
    size_t complaints, work;
    bool lengths_can_be_had; // a build can fix some that are measured so far
    bool surveyed;           // the node is inside a body that has been checked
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
    walk->complaints++;
}

static void refuse_foreign(Walk *walk, const char *role, Values values) {
    FOR_EACH (value, values) {
        const char *kind = (*value)->container ? container_text((*value)->container) : (*value)->foreign;
        if (kind) refuse(walk, nullptr, pool_format(walk->refused.pool, "%s '%s' is %s", role, (*value)->name, kind));
    }
}

static void forget_outputs(Node *node) {
    node->abbreviations.count = 0;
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

// Finds the model's inputs that would settle the node's shapes. Those that decide one come last, and most are indices.
static bool want_inputs(const Node *node) {
    for (size_t i = node->inputs.count; i-- > 1;) {
        const Value *input = node->inputs.at[i];
        if (input && INDEX_TYPES >> input->type & 1U && value_want(input, WANT_NEEDED)) return true;
    }
    for (size_t i = node->inputs.count; i-- > 0;)
        if (value_want(node->inputs.at[i], WANT_NEEDED)) return true;
    return false;
}

static Ex abbreviate(Graph *graph, Node *node, Ex formula) {
    const Ex symbol = rule_measured(formula);
    PUSH(graph->pool, node->abbreviations, symbol);
    PUSH(graph->pool, node->abbreviations, formula);
    return symbol;
}

static Status settle_output(Walk *walk, Node *node, Value *output) {
    if (output->container) return STOKER_OK;
    for (int i = 0; i < output->rank; i++)
        if (!is_short(output->dims[i])) output->dims[i] = abbreviate(walk->graph, node, output->dims[i]);
    TRY(check_size(walk->graph->pool, output));
    for (int i = 0; i < output->rank; i++) ex_assume(ex_less(ex_like(output->dims[i], -1), output->dims[i]));
    if (walk->bound && (!value_is_bounded(output) || !output->type)) {
        if (!(want_inputs(node) || walk->lengths_can_be_had) || walk->graph->final)
            return FAIL(STOKER_UNSUPPORTED, "the shape of its output depends on the values of the model's inputs");
        walk->bound = false; // each build settles it
    }
    return STOKER_OK;
}

static void limit_elements(Value *output) {
    const int64_t count = output->elements ? value_count(output) : -1;
    if (count < 0) output->elements = nullptr;
    for (int64_t i = 0; output->elements && i < count; i++)
        if (!is_short(output->elements[i])) output->elements = nullptr;
}

// Sets `*ready` if the node's rule may run.
static Status check_node(const Walk *walk, const Node *node, bool *ready) {
    if (node->refusal) return FAIL(STOKER_UNSUPPORTED, "%s", node->refusal);
    if (!node->op) return FAIL(STOKER_UNSUPPORTED, "Stoker has no such operator");
    TRY(operator_check(node));
    *ready = true;
    FOR_EACH (slot, node->inputs) {
        const Value *input = *slot;
        if (!input) continue;
        if (input->foreign) return FAIL(STOKER_UNSUPPORTED, "an input is %s", input->foreign);
        const bool unsuited = node->op->rigid && value_is_bounded(input) && !value_known_shape(input, nullptr);
        if (unsuited && !walk->lengths_can_be_had)
            return FAIL(STOKER_UNSUPPORTED, "input '%s' must have the same shape in every run", input->name);
        if (!node->op->containers && !node_is(node, "Identity")) TRY(rule_plain(input));
        *ready &= value_is_inferred(input) && !unsuited;
    }
    return STOKER_OK;
}

static Status infer_node(Walk *walk, Node *node) {
    if (node_is(node, "Identity") && node->inputs.at[0]->container) {
        node->outputs.at[0]->container = node->inputs.at[0]->container;
        return STOKER_OK;
    }
    TRY(node->op->shape(walk->graph, node));
    FOR_EACH (output, node->outputs)
        if (*output) TRY(settle_output(walk, node, *output));
    formulas_follow(walk->graph, node);
    FOR_EACH (output, node->outputs)
        if (*output) limit_elements(*output);
    return STOKER_OK;
}

static Status survey_node(void *context, Node *node) {
    const Status status = check_node(context, node, &(bool){});
    if (status == STOKER_UNSUPPORTED) refuse(context, node, stoker_last_error());
    return status && status != STOKER_UNSUPPORTED ? node_failed(node, status) : STOKER_OK;
}

// Checks the nodes of bodies that may be copied many times or not at all, so that each is reported once, at loading.
static Status survey_bodies(Walk *walk, const Node *node, bool *surveyed) {
    const Value *condition = node_is(node, "If") ? node_input(node, 0) : nullptr;
    *surveyed = !walk->graph->final && !walk->surveyed && !(condition && condition->data);
    FOR_EACH (attribute, node->attributes)
        if (*surveyed && attribute->kind == ATTRIBUTE_BODY) TRY(nodes_visit(attribute->body->nodes, survey_node, walk));
    return STOKER_OK;
}

static Status visit(Walk *walk, Node *node);

static Status visit_added(void *context, Node *node) {
    Walk *walk = context;
    walk->work += 1 + ((node->inputs.count + node->outputs.count) / 16);
    if (walk->work > MAX_ADDED_NODES)
        return FAIL(STOKER_UNSUPPORTED, "the model's control flow unrolls to more than %d nodes", MAX_ADDED_NODES);
    return visit(walk, node);
}

static Status rewrite_node_now(Walk *walk, const Node *node, bool surveyed, bool *replaced) {
    Graph *graph = walk->graph;
    Rewriter rewriter = {graph, walk->refused.pool, node, node->guard, .visit = visit_added, walk, &walk->work};
    const size_t before = graph->nodes.count;
    const bool outer = walk->surveyed;
    walk->surveyed |= surveyed;
    const Status status = node->op->rewrite(&rewriter, node);
    walk->surveyed = outer;
    *replaced = !status && !rewriter.postponed;
    if (!*replaced) graph->nodes.count = before;
    return status;
}

static Status resolve(Walk *walk, Node *node, bool *gone) {
    bool ready = false, surveyed = false;
    const size_t complaints = walk->complaints;
    TRY(survey_bodies(walk, node, &surveyed));
    TRY(check_node(walk, node, &ready));
    if (!ready || walk->complaints > complaints) return STOKER_OK;
    if (node->op->rewrite) return rewrite_node_now(walk, node, surveyed, gone);
    TRY(infer_node(walk, node));
    if (!walk->graph->final) walk->lengths_can_be_had |= node_want_lengths(node);
    node->assumed = ex_take_assumptions(walk->graph->exprs);
    return fold_node(&walk->folder, node, gone);
}

static Status visit(Walk *walk, Node *node) {
    bool gone = false;
    forget_outputs(node);
    const Status status = resolve(walk, node, &gone);
    (void)ex_take_assumptions(walk->graph->exprs);
    if (status && status != STOKER_UNSUPPORTED) return node_failed(node, status);
    if (status) {
        refuse(walk, node, stoker_last_error());
        forget_outputs(node);
    }
    if (status || !gone) PUSH(walk->graph->pool, walk->graph->nodes, node);
    return STOKER_OK;
}

// What an output that waits for a build will be, only the file can say.
static void refuse_declared_containers(Walk *walk) {
    const Graph *graph = walk->graph;
    for (size_t i = 0; graph->declared.outputs.count == graph->outputs.count && i < graph->outputs.count; i++) {
        const Value *output = graph->outputs.at[i];
        const char *kind = graph->declared.outputs.at[i]->foreign;
        if (kind && output->producer && !value_is_inferred(output) &&
            (strcmp(kind, "a sequence") == 0 || strcmp(kind, "optional") == 0))
            refuse_foreign(walk, "output", (Values){&graph->declared.outputs.at[i], 1});
    }
}

static Status walk_nodes(Walk *walk) {
    Graph *graph = walk->graph;
    FOR_EACH (input, graph->inputs) {
        TRY(check_size(graph->pool, *input));
        walk->bound &= value_is_bounded(*input);
    }
    refuse_foreign(walk, "input", graph->inputs);
    const Nodes given = graph->nodes;
    graph->nodes = (Nodes){};
    FOR_EACH (node, given) TRY(visit(walk, *node));
    refuse_foreign(walk, "output", graph->outputs);
    refuse_declared_containers(walk);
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
