// Exporters pass shapes through any operator that suits them: PyTorch reverses and transposes a list of pads, and
// rounds a quotient in floating point. No operator needs a rule for that. The node is lowered, and its steps are worked
// out element by element, with formulas in the place of numbers.
#include "passes/formulas.h"

#include "graph/fractions.h"
#include "graph/lowering.h"
#include "graph/plugin.h"

enum { MAX_TRACKED_ELEMENTS = 64, MAX_WORK = 16 * MAX_TRACKED_ELEMENTS };

typedef struct {
    Lowering lowering;
    Table contents; // an array of Ex by Buffer
    int work;       // elements and terms of reductions so far
} Follower;

static bool is_trackable(const Value *value) {
    const int64_t count = value_count(value);
    return !value->container && count >= 0 && count <= MAX_TRACKED_ELEMENTS && !type_is_half(value->type);
}

// Constants alone are followed if all are integers, which is quicker than the executor and just as exact.
static bool is_worth_following(const Node *node) {
    bool formulas = false, reals = false, lacking = false;
    FOR_EACH (slot, node->inputs) {
        const Value *input = *slot;
        if (!input) continue;
        if (!is_trackable(input) || !(input->data || input->elements || !value_count(input))) return false;
        formulas |= input->elements != nullptr;
        reals |= type_is_real(input->type);
    }
    FOR_EACH (slot, node->outputs) {
        const Value *output = *slot;
        if (!output) continue;
        if (!is_trackable(output)) return false;
        lacking |= !output->elements && value_count(output) > 0;
        reals |= type_is_real(output->type);
    }
    return lacking && (formulas || !reals) && node->op->lower && !node->op->opaque && !node_is_plugin(node);
}

static Ex resolve(void *context, Ex e);

static Ex value_at(Follower *follower, Ex e, int count, const Ex *variables, int64_t point) {
    Ex index[2 * MAX_RANK];
    for (int i = count - 1; i >= 0; point /= ex_extent(variables[i--]))
        index[i] = ex_integer(e->owner, point % ex_extent(variables[i]));
    return ex_rewrite(ex_substitute(e, count, variables, index), resolve, follower);
}

static Ex unroll(Follower *follower, Ex e) {
    int64_t terms = 1;
    for (int i = 1; i < e->count; i++) terms = min64(terms * min64(ex_extent(e->args[i]), MAX_WORK), MAX_WORK);
    if (follower->work + terms >= MAX_WORK) return e;
    follower->work += (int)terms;
    Ex total = value_at(follower, e->args[0], e->count - 1, e->args + 1, 0);
    for (int64_t i = 1; i < terms; i++)
        total = ex_combine((Reduction)e->integer, total, value_at(follower, e->args[0], e->count - 1, e->args + 1, i));
    return total;
}

static Ex load(const Follower *follower, Ex e) {
    Buffer *buffer = e->buffer;
    const Ex *content = table_get(&follower->contents, buffer);
    if (!content) return buffer_read(e->owner, buffer, e->args);
    int64_t position = 0;
    if (!ex_known(ex_flatten(e->owner, e->count, e->args, buffer->dims), &position)) return e;
    return position >= 0 && position < buffer->length ? content[position] : e;
}

static Ex resolve(void *context, Ex e) {
    if (e->variable_count) return e;
    switch (e->op) {
    case EX_LOAD: return load(context, e);
    case EX_REDUCE: return unroll(context, e);
    // A result that depends on a dimension is taken to fit int32; it is worked out again once the dimension is known.
    case EX_NARROW: return e->integer == STOKER_INT32 ? e->args[0] : e;
    case EX_CONVERT: {
        const Ex whole = e->kind == INTEGER ? ex_truncated(e->args[0]) : nullptr;
        return whole ? whole : e;
    }
    default: return e;
    }
}

// An integer's formula must be one that ex_evaluate() takes, so no real may be left in it.
static bool is_formula(Pool *pool, Ex e) {
    if (e->has_load || e->has_reduce || e->has_size) return false;
    if (e->op == EX_CONSTANT) return true;
    const ExList parts = ex_nodes(pool, 1, &e);
    FOR_EACH (part, parts)
        if ((*part)->op == EX_CHECK || ((*part)->kind != INTEGER && e->kind == INTEGER)) return false;
    return true;
}

static bool work_out(Follower *follower, const Step *step) {
    if (step->kind != STEP_MAP || step->writes.at[0]->kept) return false;
    Buffer *buffer = step->writes.at[0];
    if (buffer_varies(buffer) || follower->work + buffer->length >= MAX_WORK) return false;
    follower->work += (int)buffer->length;
    Ex *content = NEW_ARRAY(follower->lowering.pool, Ex, (size_t)buffer->length);
    for (int64_t i = 0; i < buffer->length; i++) {
        content[i] = value_at(follower, step->value, step->rank, step->variables, i);
        if (!is_formula(follower->lowering.pool, content[i])) return false;
    }
    table_set(&follower->contents, buffer, (void *)content);
    return true;
}

static bool follow(Follower *follower, const Node *node) {
    Lowering *lowering = &follower->lowering;
    FOR_EACH (input, node->inputs) {
        if (!*input || !(*input)->elements) continue;
        const Domain shape = lower_domain_of(lowering, *input);
        Buffer *buffer = buffer_create(lowering->pool, (*input)->type, shape.rank, shape.dims);
        table_set(&lowering->buffers, *input, buffer);
        table_set(&follower->contents, buffer, (void *)(*input)->elements);
    }
    if (node->op->lower(lowering, node) != STOKER_OK) return false;
    FOR_EACH (step, lowering->steps)
        if (!work_out(follower, *step)) return false;
    return true;
}

void formulas_follow(Graph *graph, Node *node) {
    if (!is_worth_following(node)) return;
    // The graph's expressions will name these buffers, so they must last as long.
    Pool *pool = graph->pool;
    Follower follower = {{pool, graph->exprs, node, .buffers = {pool}}, {pool}};
    const Ex assumed = ex_take_assumptions(graph->exprs);
    bool followed = follow(&follower, node);
    const Ex more = ex_take_assumptions(graph->exprs);
    followed &= !ex_is(assumed, 0) && !ex_is(more, 0); // then it is for the executor to say what is wrong
    ex_assume(followed ? ex_and(assumed, more) : assumed);
    FOR_EACH (output, node->outputs) {
        const Buffer *buffer = followed && *output ? table_get(&follower.lowering.buffers, *output) : nullptr;
        if (buffer) (*output)->elements = table_get(&follower.contents, buffer);
    }
}
