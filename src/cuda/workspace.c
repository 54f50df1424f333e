#include "cuda/workspace.h"

#include <stdlib.h>

#include "graph/expr_intern.h"

// The places in a step that hold expressions.
typedef VECTOR(Ex *) Fields;

static void add_fields(Pool *pool, Fields *fields, size_t count, Ex *first) {
    for (size_t i = 0; i < count; i++)
        if (first[i]) PUSH(pool, *fields, &first[i]);
}

static void add_product(Pool *pool, Fields *fields, Product *product) {
    add_fields(pool, fields, 1, &product->a);
    add_fields(pool, fields, 1, &product->b);
    add_fields(pool, fields, PRODUCT_RANK, product->a_variables);
    add_fields(pool, fields, PRODUCT_RANK, product->b_variables);
}

static Step *copy_step(Pool *pool, const Step *original, Fields *fields) {
    Step *step = pool_copy(pool, original, 1, sizeof *step);
    add_fields(pool, fields, MAX_RANK, step->variables);
    add_fields(pool, fields, MAX_RANK, step->index);
    add_fields(pool, fields, 1, &step->value);
    add_fields(pool, fields, 1, &step->address);
    add_product(pool, fields, &step->product);
    add_product(pool, fields, &step->scores);
    step->stages = (typeof(step->stages)){};
    FOR_EACH (stage, original->stages) PUSH(pool, step->stages, copy_step(pool, *stage, fields));
    return step;
}

static Ex copy_node(Exprs *exprs, const Table *copies, Ex e) {
    if (e->limit) return ex_variable_below(table_get(copies, e->limit));
    if (e->op == EX_VARIABLE) return ex_variable(exprs, ex_extent(e));
    if (e->op == EX_SYMBOL) return ex_symbol(exprs, e->name);
    Ex *args = NEW_ARRAY(copies->pool, Ex, (size_t)e->count);
    for (int i = 0; i < e->count; i++) args[i] = table_get(copies, e->args[i]);
    return ex_intern((Expr){exprs, e->op, e->kind, .integer = e->integer, .low = e->low, .high = e->high,
                            .count = e->count, .args = args, .factors = e->factors});
}

static int oldest_first(const void *a, const void *b) {
    const unsigned first = (*(const Ex *)a)->id, second = (*(const Ex *)b)->id;
    return (first > second) - (first < second);
}

Workspace *workspace_create(Pool *pool, const Plan *plan, const Step *step) {
    Workspace *workspace = NEW(pool, Workspace);
    Fields fields = {};
    *workspace = (Workspace){*plan, copy_step(pool, step, &fields)};
    workspace->plan.pool = pool;
    workspace->plan.exprs = exprs_create(pool);

    Ex *roots = NEW_ARRAY(pool, Ex, fields.count);
    for (size_t i = 0; i < fields.count; i++) roots[i] = *fields.at[i];
    const ExList nodes = ex_nodes(pool, (int)fields.count, roots);
    // Canonical forms order their terms by age, so the copies are made in the order of the originals.
    if (nodes.count) qsort((void *)nodes.at, nodes.count, sizeof(Ex), oldest_first);
    Table copies = {pool};
    FOR_EACH (node, nodes) table_set(&copies, *node, copy_node(workspace->plan.exprs, &copies, *node));
    FOR_EACH (field, fields) **field = table_get(&copies, **field);
    return workspace;
}
