// From a graph to a plan: the stages of stages.h, and the plan as text.
#include "plan/stages.h"

// To the CPU executor's expressions, a size is data like any other.
static void load_sizes(const Plan *plan) {
    FOR_EACH (step, plan->steps) {
        Ex *bodies[MAX_BODIES];
        const int count = step_bodies(*step, bodies);
        for (int i = 0; count && i <= count; i++) {
            Ex *body = i < count ? bodies[i] : &(*step)->address;
            *body = ex_load_sizes(*body);
        }
    }
}

static void number_buffers(Buffers buffers, size_t *count) {
    FOR_EACH (buffer, buffers)
        if (!(*buffer)->number) (*buffer)->number = ++*count;
}

Status plan_create(Pool *pool, const Graph *graph, PlanOptions options, Plan **plan) {
    Plan *made = NEW(pool, Plan);
    *made = (Plan){pool, exprs_create(pool), options};
    TRY(plan_lower(made, graph));
    if (graph->keeps_bytes) plan_find_bytes(made);
    if (options.gpu) {
        plan_find_attention(made);
        plan_join_products(made);
    }
    plan_fuse(made);
    if (options.gpu) {
        plan_join_projections(made);
        plan_split_products(made);
    }
    plan_choose_types(made);
    plan_lay_out(made);
    if (options.gpu) {
        plan_split_reductions(made);
        plan_bundle(made);
    } else {
        load_sizes(made);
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
    static const char *const names[] = {"value", "a", "b", "query", "key"};
    Ex *bodies[MAX_BODIES];
    const int count = step_bodies(step, bodies);
    if (count) text_append(text, "  address = %s\n", ex_text(text->pool, step->address));
    for (int i = 0; i < count; i++) text_append(text, "  %s = %s\n", names[i], ex_text(text->pool, *bodies[i]));
    FOR_EACH (stage, step->stages) print_expressions(text, *stage);
}

const char *plan_text(Pool *pool, const Plan *plan) {
    Text text = {pool};
    text_append(&text, "arena %zu bytes, %zu alive at most\n", plan->arena_bytes, plan->live_bytes);
    for (size_t i = 0; i < plan->steps.count; i++) {
        Step *step = plan->steps.at[i];
        text_append(&text, "\n%zu: %s '%s'", i, step_kind_name(step), step->name);
        FOR_EACH (earlier, step->after)
            text_append(&text, "%s%zu", earlier == step->after.at ? " after " : ", ", *earlier);
        text_append(&text, "\n");
        print_buffers(&text, "reads", step->reads);
        print_buffers(&text, "writes", step->writes);
        print_expressions(&text, step);
    }
    return text.at;
}
