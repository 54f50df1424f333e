// Joins two products that are added to each other into one with the channels of both, as where a residual block's last
// layer meets its projection. That saves a kernel, and a tensor's way to memory and back.
#include "plan/stages.h"

typedef struct {
    size_t writer; // its place in the plan, from 1
    size_t loads;
} Traffic;

static Traffic *traffic_of(Table *table, const Buffer *buffer) {
    Traffic *traffic = table_get(table, buffer);
    if (!traffic) table_set(table, buffer, traffic = NEW(table->pool, Traffic));
    return traffic;
}

static void count_traffic(Table *table, Step *step, size_t place) {
    FOR_EACH (buffer, step->writes) traffic_of(table, *buffer)->writer = place;
    FOR_EACH (buffer, step->reads) traffic_of(table, *buffer)->loads++;
    Ex *bodies[3];
    for (int body = step_bodies(step, bodies) - 1; body >= 0; body--) {
        const ExList loads = loads_of(table->pool, *bodies[body]);
        FOR_EACH (load, loads) traffic_of(table, (*load)->buffer)->loads++;
    }
}

static bool has_bias(const Step *step) {
    return step->value->op == EX_ADD && step->value->args[0]->op == EX_ACCUMULATOR;
}

// The slot of the product, of one tap and with at most a bias, whose result `sum` alone reads, in place, as `term`.
static Step **product_behind(const Plan *plan, Table *table, const Step *sum, Ex term) {
    if (term->op != EX_LOAD || term->count != sum->rank || term->buffer->length != sum->writes.at[0]->length)
        return nullptr;
    for (int i = 0; i < sum->rank; i++)
        if (term->args[i] != sum->index[i]) return nullptr;
    const Traffic *traffic = traffic_of(table, term->buffer);
    if (!traffic->writer || traffic->loads != 1) return nullptr;
    Step **slot = &plan->steps.at[traffic->writer - 1];
    const Step *step = *slot;
    const Ex *b = step->product.b_variables;
    if (step->kind != STEP_PRODUCT || ex_extent(b[B_TAP_Y]) * ex_extent(b[B_TAP_X]) > 1) return nullptr;
    if (b[B_CHANNEL]->limit) return nullptr;
    return step->value->op == EX_ACCUMULATOR || has_bias(step) ? slot : nullptr;
}

static bool have_one_shape(const Step *first, const Step *second) {
    bool same = first->product.type == second->product.type;
    for (int i = 0; i < PRODUCT_RANK; i++) same &= ex_limit(first->variables[i]) == ex_limit(second->variables[i]);
    for (int i = 0; same && i < first->writes.at[0]->rank; i++)
        same = first->index[i] == ex_substitute(second->index[i], PRODUCT_RANK, second->variables, first->variables);
    return same;
}

// One operand after the other along the channels, which come last. `variables` are the first's, and get a new channel.
static Ex chain_operands(Ex first, Ex *variables, Ex second, const Ex *second_variables) {
    enum { CHANNEL = PRODUCT_RANK - 1 };
    const int64_t boundary = ex_extent(variables[CHANNEL]);
    const Ex channel = ex_variable(first->owner, boundary + ex_extent(second_variables[CHANNEL]));
    first = ex_substitute(first, 1, &variables[CHANNEL], &channel);
    variables[CHANNEL] = ex_plus(channel, -boundary);
    second = ex_substitute(second, PRODUCT_RANK, second_variables, variables);
    variables[CHANNEL] = channel;
    return ex_select(ex_within(channel, boundary), first, second);
}

static void join(Plan *plan, Table *table, Step *sum) {
    if (sum->kind != STEP_MAP || sum->value->op != EX_ADD) return;
    Step **first = product_behind(plan, table, sum, sum->value->args[0]);
    Step **second = product_behind(plan, table, sum, sum->value->args[1]);
    if (!first || !second || first == second || !have_one_shape(*first, *second)) return;
    Step joined = **first;
    Product *product = &joined.product;
    const Product *other = &(*second)->product;
    product->a = chain_operands(product->a, product->a_variables, other->a, other->a_variables);
    product->b = chain_operands(product->b, product->b_variables, other->b, other->b_variables);
    if (has_bias(*second)) {
        const Ex bias = ex_substitute((*second)->value->args[1], PRODUCT_RANK, (*second)->variables, joined.variables);
        joined.value = has_bias(&joined) ? ex_add(joined.value->args[0], ex_add(joined.value->args[1], bias))
                                         : ex_add(joined.value, bias);
    }
    joined.writes = sum->writes;
    step_absorb(plan->pool, &joined, *second);
    step_absorb(plan->pool, &joined, sum);
    *sum = joined;
    *first = *second = nullptr;
}

void plan_join_products(Plan *plan) {
    Table table = {pool_child(plan->pool)};
    for (size_t i = 0; i < plan->steps.count; i++) count_traffic(&table, plan->steps.at[i], i + 1);
    FOR_EACH (step, plan->steps) join(plan, &table, *step);
    size_t kept = 0;
    FOR_EACH (step, plan->steps)
        if (*step) plan->steps.at[kept++] = *step;
    plan->steps.count = kept;
    pool_destroy(table.pool);
}
