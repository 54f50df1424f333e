// From a graph to a plan: lowering, the stages of stages.h, and the plan as text.
#include "plan/stages.h"

ExList loads_of(Pool *pool, Ex e) {
    ExList nodes = ex_nodes(pool, 1, &e);
    size_t count = 0;
    FOR_EACH (node, nodes)
        if ((*node)->op == EX_LOAD) nodes.at[count++] = *node;
    nodes.count = count;
    return nodes;
}

void step_list_reads(Pool *pool, Step *step) {
    Ex *bodies[3];
    const int count = step_bodies(step, bodies);
    if (!count) return;
    Table seen = {pool_child(pool)};
    step->reads = (Buffers){};
    for (int body = 0; body < count; body++) {
        const ExList loads = loads_of(seen.pool, *bodies[body]);
        FOR_EACH (load, loads) {
            if (!table_get(&seen, (*load)->buffer)) PUSH(pool, step->reads, (*load)->buffer);
            table_set(&seen, (*load)->buffer, step);
        }
    }
    pool_destroy(seen.pool);
}

// Gives the value's dimensions, as constants of any Exprs.
static Status check_shape(Pool *pool, const Value *value, int64_t *dims) {
    if (!value_known_shape(value, dims))
        return FAIL(STOKER_UNSUPPORTED, "the shape of '%s', %s, is known only when the model runs", value->name,
                    value_text(pool, value));
    if (element_count(value->rank, dims) < 0)
        return FAIL(STOKER_UNSUPPORTED, "'%s' is %s; the limit is 2^40 elements", value->name, value_text(pool, value));
    return STOKER_OK;
}

static Status lower_node(Lowering *lowering, const Node *node) {
    bool empty = true;
    FOR_EACH (output, node->outputs) {
        int64_t dims[MAX_RANK];
        if (!*output) continue;
        TRY(check_shape(lowering->pool, *output, dims));
        empty &= element_count((*output)->rank, dims) == 0;
    }
    if (empty) return STOKER_OK;
    const size_t first = lowering->steps.count;
    lowering->node = node;
    TRY(node->op->lower(lowering, node));
    for (size_t i = first; i < lowering->steps.count; i++)
        FOR_EACH (buffer, lowering->steps.at[i]->writes)
            if ((*buffer)->length > MAX_ELEMENTS)
                return FAIL(STOKER_UNSUPPORTED, "it needs a tensor of more than 2^40 elements");
    return STOKER_OK;
}

// Every output is a copy, which fusion removes where it can. So an output may be an input, a constant or another
// output.
static void add_output(Plan *plan, Lowering *lowering, const char *name, const Domain *domain, Type type, Ex value) {
    lowering->node = &(Node){.name = name};
    Buffer *buffer = lower_map(lowering, type, domain, value);
    lowering->node = nullptr;
    buffer->role = BUFFER_OUTPUT;
    buffer->port = plan->outputs.count;
    PUSH(plan->pool, plan->outputs, buffer);
}

static Status lower_outputs(Plan *plan, Lowering *lowering, const Graph *graph) {
    FOR_EACH (output, graph->outputs) {
        int64_t dims[MAX_RANK];
        TRY(check_shape(plan->pool, *output, dims));
        const Domain domain = lower_domain(lowering, (*output)->rank, dims);
        const Ex value = lower_read(lowering, lower_buffer(lowering, *output), domain.index);
        add_output(plan, lowering, (*output)->name, &domain, (*output)->type, value);
    }
    FOR_EACH (output, graph->outputs) {
        if (!(*output)->bounded) continue;
        Buffer *extent = table_get(&lowering->extents, *output);
        const Ex zero = ex_integer(plan->exprs, 0);
        Ex index[MAX_RANK];
        for (int i = 0; i < MAX_RANK; i++) index[i] = zero;
        add_output(plan, lowering, (*output)->name, &(Domain){}, STOKER_INT64,
                   extent ? lower_read(lowering, extent, index) : zero);
    }
    return STOKER_OK;
}

static Status lower_graph(Plan *plan, const Graph *graph) {
    Lowering lowering = {plan->pool, plan->exprs, .buffers = {plan->pool}, .extents = {plan->pool}};
    FOR_EACH (input, graph->inputs) {
        int64_t dims[MAX_RANK];
        TRY(check_shape(plan->pool, *input, dims));
        Buffer *buffer = buffer_create(plan->pool, (*input)->type, (*input)->rank, dims);
        buffer->role = BUFFER_INPUT;
        buffer->port = plan->inputs.count;
        buffer->bounded = (*input)->bounded;
        PUSH(plan->pool, plan->inputs, buffer);
        table_set(&lowering.buffers, *input, buffer);
    }
    FOR_EACH (node, graph->nodes) {
        const Status status = lower_node(&lowering, *node);
        if (status != STOKER_OK) return node_failed(*node, status);
    }
    TRY(lower_outputs(plan, &lowering, graph));
    plan->steps = lowering.steps;
    plan->faults = lowering.faults;
    return STOKER_OK;
}

static void number_buffers(Buffers buffers, size_t *count) {
    FOR_EACH (buffer, buffers)
        if (!(*buffer)->number) (*buffer)->number = ++*count;
}

Status plan_create(Pool *pool, const Graph *graph, PlanOptions options, Plan **plan) {
    Plan *made = NEW(pool, Plan);
    *made = (Plan){pool, exprs_create(pool), options};
    TRY(lower_graph(made, graph));
    if (options.gpu) plan_join_products(made);
    plan_fuse(made);
    plan_choose_types(made);
    plan_lay_out(made);
    if (options.gpu) {
        plan_split_reductions(made);
        plan_bundle(made);
    }
    plan_schedule(made);
    size_t count = 0;
    FOR_EACH (step, made->steps) {
        number_buffers((*step)->reads, &count);
        number_buffers((*step)->writes, &count);
    }
    *plan = made;
    return STOKER_OK;
}

static void print_buffers(Text *text, const char *title, Buffers buffers) {
    static const char *const roles[] = {"arena", "input", "output", "constant"};
    FOR_EACH (each, buffers) {
        const Buffer *buffer = *each;
        text_append(text, "  %s b%zu: %s %s[", title, buffer->number, roles[buffer->role],
                    stoker_type_name(buffer->type));
        for (int i = 0; i < buffer->rank; i++)
            text_append(text, "%s%lld:%lld", i ? ", " : "", (long long)buffer->dims[i], (long long)buffer->strides[i]);
        text_append(text, "]\n");
    }
}

static void print_expressions(Text *text, Step *step) {
    static const char *const names[] = {"value", "a", "b"};
    Ex *bodies[3];
    const int count = step_bodies(step, bodies);
    if (count) text_append(text, "  address = %s\n", ex_text(text->pool, step->address));
    for (int i = 0; i < count; i++) text_append(text, "  %s = %s\n", names[i], ex_text(text->pool, *bodies[i]));
    FOR_EACH (stage, step->stages) print_expressions(text, *stage);
}

const char *plan_text(Pool *pool, const Plan *plan) {
    static const char *const kinds[] = {"map", "product", "top-k", "nms", "bundle"};
    Text text = {pool};
    text_append(&text, "arena %zu bytes, %zu alive at most\n", plan->arena_bytes, plan->live_bytes);
    for (size_t i = 0; i < plan->steps.count; i++) {
        Step *step = plan->steps.at[i];
        text_append(&text, "\n%zu: %s '%s'", i, kinds[step->kind], step->name);
        FOR_EACH (earlier, step->after)
            text_append(&text, "%s%zu", earlier == step->after.at ? " after " : ", ", *earlier);
        text_append(&text, "\n");
        print_buffers(&text, "reads", step->reads);
        print_buffers(&text, "writes", step->writes);
        print_expressions(&text, step);
    }
    return text.at;
}
