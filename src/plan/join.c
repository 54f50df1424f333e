// Joins two products that are added to each other into one with the channels of both, as where a residual block's last
// layer meets its projection. That saves a kernel, and a tensor's way to memory and back.
#include "plan/stages.h"

static void count_loads(Table *table, Step *step) {
    FOR_EACH (buffer, step->reads) traffic_of(table, *buffer)->loads++;
    Ex *bodies[MAX_BODIES];
    for (int body = step_bodies(step, bodies) - 1; body >= 0; body--) {
        const ExList loads = loads_of(table->pool, *bodies[body]);
        FOR_EACH (load, loads) traffic_of(table, (*load)->buffer)->loads++;
    }
}

// The slot of the product, of one tap and with at most a bias, whose result `sum` alone reads, in place, as `term`.
static Step **product_behind(Table *table, const Step *sum, Ex term) {
    if (term->op != EX_LOAD || term->count != sum->rank || term->buffer->length != sum->writes.at[0]->length)
        return nullptr;
    for (int i = 0; i < sum->rank; i++)
        if (term->args[i] != sum->index[i]) return nullptr;
    const Traffic *traffic = traffic_of(table, term->buffer);
    if (!traffic->writer || traffic->loads != 1) return nullptr;
    Step **slot = traffic->writer;
    const Step *step = *slot;
    const Ex *b = step->product.b_variables;
    if (step->kind != STEP_PRODUCT || ex_extent(b[B_TAP_Y]) * ex_extent(b[B_TAP_X]) > 1) return nullptr;
    if (b[B_CHANNEL]->limit) return nullptr;
    return bias_of(table->pool, step) ? slot : nullptr;
}

static bool have_one_shape(const Step *first, const Step *second) {
    bool same = first->product.type == second->product.type &&
                first->product.zero_point == second->product.zero_point &&
                first->product.float8 == second->product.float8;
    for (int i = 0; i < PRODUCT_RANK; i++) same &= ex_limit(first->variables[i]) == ex_limit(second->variables[i]);
    for (int i = 0; same && i < first->writes.at[0]->rank; i++)
        same = first->index[i] == ex_substitute(second->index[i], PRODUCT_RANK, second->variables, first->variables);
    return same;
}

static void join(Plan *plan, Table *table, Step *sum) {
    if (sum->kind != STEP_MAP || sum->value->op != EX_ADD) return;
    Step **first = product_behind(table, sum, sum->value->args[0]);
    Step **second = product_behind(table, sum, sum->value->args[1]);
    if (!first || !second || first == second || !have_one_shape(*first, *second)) return;
    Step joined = **first;
    Product *product = &joined.product;
    const Product *other = &(*second)->product;
    product->a = chain_along(A_CHANNEL, product->a, product->a_variables, other->a, other->a_variables);
    product->b = chain_along(B_CHANNEL, product->b, product->b_variables, other->b, other->b_variables);
    if ((*second)->value->op != EX_ACCUMULATOR) {
        Ex bias = ex_substitute(bias_of(table->pool, *second), PRODUCT_RANK, (*second)->variables, joined.variables);
        if (joined.value->op != EX_ACCUMULATOR) bias = ex_add(bias_of(table->pool, &joined), bias);
        joined.value = ex_add(ex_accumulator(plan->exprs), bias);
    }
    joined.writes = sum->writes;
    step_absorb(plan->pool, &joined, *second);
    step_absorb(plan->pool, &joined, sum);
    *sum = joined;
    *first = *second = nullptr;
}

void plan_join_products(Plan *plan) {
    Table table = plan_traffic(pool_child(plan->pool), plan);
    FOR_EACH (step, plan->steps) count_loads(&table, *step);
    FOR_EACH (step, plan->steps) join(plan, &table, *step);
    plan_drop_null_steps(plan);
    pool_destroy(table.pool);
}
