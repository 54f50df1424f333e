// What the stages share.
#include "plan/stages.h"

ExList loads_of(Pool *pool, Ex e) {
    ExList nodes = ex_nodes(pool, 1, &e);
    size_t count = 0;
    FOR_EACH (node, nodes)
        if ((*node)->op == EX_LOAD) nodes.at[count++] = *node;
    nodes.count = count;
    return nodes;
}

static void list_reads_of(Pool *pool, Table *seen, Step *step, Ex e) {
    const ExList nodes = ex_nodes(seen->pool, 1, &e);
    FOR_EACH (each, nodes) {
        const Ex node = *each;
        if ((node->op != EX_LOAD && node->op != EX_SIZE) || table_get(seen, node->buffer)) continue;
        table_set(seen, node->buffer, step);
        PUSH(pool, step->reads, node->buffer);
    }
}

void step_list_reads(Pool *pool, Step *step) {
    Ex *bodies[MAX_BODIES];
    const int count = step_bodies(step, bodies);
    if (!count) return;
    Table seen = {pool_child(pool)};
    step->reads = (Buffers){};
    for (int body = 0; body < count; body++) list_reads_of(pool, &seen, step, *bodies[body]);
    for (int i = 0; i < step->rank; i++) list_reads_of(pool, &seen, step, step->variables[i]);
    for (int i = 0; i < step->writes.at[0]->rank; i++) list_reads_of(pool, &seen, step, step->index[i]);
    list_reads_of(pool, &seen, step, step->writes.at[0]->limit);
    pool_destroy(seen.pool);
}

bool has_op(Pool *pool, Ex e, ExprOp op) {
    const ExList nodes = ex_nodes(pool, 1, &e);
    FOR_EACH (node, nodes)
        if ((*node)->op == op) return true;
    return false;
}

bool is_indexed_plainly(const Step *step) {
    bool plain = step->kind == STEP_MAP && step->rank == step->writes.at[0]->rank;
    for (int i = 0; plain && i < step->rank; i++) plain = step->index[i] == step->variables[i];
    return plain;
}

typedef struct {
    Ex load, value;
} Replacement;

static Ex replace_one(void *context, Ex e) {
    const Replacement *replacement = context;
    return e == replacement->load ? replacement->value : e;
}

Ex replace_load(Ex e, Ex load, Ex value) { return ex_rewrite(e, replace_one, &(Replacement){load, value}); }

Ex bias_of(Pool *pool, const Step *step) {
    const Ex value = step->value;
    if (value->op == EX_ACCUMULATOR) return ex_like(value, 0);
    for (int i = 0; value->op == EX_ADD && i < 2; i++)
        if (value->args[i]->op == EX_ACCUMULATOR && !has_op(pool, value->args[1 - i], EX_ACCUMULATOR))
            return value->args[1 - i];
    return nullptr;
}

Ex chain_along(int place, Ex first, Ex *variables, Ex second, const Ex *second_variables) {
    const int64_t boundary = ex_extent(variables[place]);
    const Ex longer = ex_variable(first->owner, boundary + ex_extent(second_variables[place]));
    first = ex_substitute(first, 1, &variables[place], &longer);
    variables[place] = ex_plus(longer, -boundary);
    second = ex_substitute(second, PRODUCT_RANK, second_variables, variables);
    variables[place] = longer;
    return ex_select(ex_within(longer, boundary), first, second);
}

Traffic *traffic_of(Table *table, const Buffer *buffer) {
    Traffic *traffic = table_get(table, buffer);
    if (!traffic) table_set(table, buffer, traffic = NEW(table->pool, Traffic));
    return traffic;
}

Step *writer_of(Table *table, Ex load) {
    Step **writer = load->op == EX_LOAD ? traffic_of(table, load->buffer)->writer : nullptr;
    return writer ? *writer : nullptr;
}

const Step *plain_map_behind(Table *table, Ex load) {
    const Step *map = writer_of(table, load);
    const bool plain = map && is_indexed_plainly(map) && !map->value->has_reduce;
    return plain && !has_op(table->pool, map->value, EX_CHECK) ? map : nullptr;
}

Table plan_traffic(Pool *pool, const Plan *plan) {
    Table table = {pool};
    FOR_EACH (step, plan->steps) {
        FOR_EACH (buffer, (*step)->writes) traffic_of(&table, *buffer)->writer = step;
        FOR_EACH (buffer, (*step)->reads) {
            Traffic *traffic = traffic_of(&table, *buffer);
            PUSH(pool, traffic->readers, *step);
            traffic->opaque |= !step_bodies(*step, (Ex *[MAX_BODIES]){});
        }
    }
    return table;
}

void plan_drop_null_steps(Plan *plan) {
    size_t kept = 0;
    FOR_EACH (step, plan->steps)
        if (*step) plan->steps.at[kept++] = *step;
    plan->steps.count = kept;
}
