// Counts a step's bytes and operations from its expressions. Both are lower bounds: nothing counts twice that a kernel
// could keep, and a table that is gathered from counts only by the elements that are taken.
#include "plan/profile.h"

#include <math.h>

typedef struct {
    Pool *pool;
    const Plan *plan;
    const int64_t *sizes;
    Table loaded; // for each buffer, a Loaded
    StepWork work;
} Counter;

typedef struct {
    double elements;
    size_t size; // of one, as the device holds it
} Loaded;

static double in_this_run(const Counter *c, Ex limit, int64_t bound) {
    int64_t extent;
    return (double)(limit && ex_evaluate(limit, c->sizes, &extent) ? min64(extent, bound) : bound);
}

static double points(const Counter *c, int count, const Ex *variables) {
    double all = 1;
    for (int i = 0; i < count; i++) all *= in_this_run(c, variables[i]->limit, ex_extent(variables[i]));
    return all;
}

static double elements(const Counter *c, const Buffer *buffer) {
    double all = 1;
    for (int i = 0; i < buffer->rank; i++) all *= in_this_run(c, buffer->extents[i], buffer->dims[i]);
    return all;
}

// `weights` is the type that the constants in `body` are packed in, if they are.
static void count_body(Counter *c, Ex body, Type weights) {
    const ExList nodes = ex_nodes(c->pool, 1, &body);
    FOR_EACH (each, nodes) {
        const Ex e = *each, varying = e->op == EX_REDUCE ? e->args[0] : e;
        const double times = points(c, varying->variable_count, varying->variables);
        if (e->op == EX_LOAD) {
            Loaded *loaded = table_get(&c->loaded, e->buffer);
            if (!loaded) table_set(&c->loaded, e->buffer, loaded = NEW(c->pool, Loaded));
            loaded->elements += times;
            loaded->size = stoker_type_size(weights && e->buffer->role == BUFFER_CONSTANT ? weights : e->buffer->type);
        } else if (e->kind != INTEGER && e->has_load && e->count && e->op != EX_SELECT) {
            c->work.operations[UNIT_SCALAR] += times;
        }
    }
}

static Unit unit_of(const Plan *plan, const Step *step) {
    if (!plan->options.gpu || product_is_thin(step)) return UNIT_SCALAR;
    if (step->product.type == STOKER_FLOAT16) return UNIT_FP16;
    if (type_is_byte(step->product.type)) return UNIT_INT8;
    return plan->options.precision == STOKER_PRECISION_EXACT ? UNIT_SCALAR : UNIT_TF32;
}

static void count_step(Counter *c, Step *step) {
    Ex *bodies[MAX_BODIES];
    const int count = step_bodies(step, bodies);
    const Unit unit = step_multiplies(step) ? unit_of(c->plan, step) : UNIT_SCALAR;
    for (int i = 0; i < count; i++)
        count_body(c, *bodies[i], i == BODY_B && unit == UNIT_FP16 ? STOKER_FLOAT16 : STOKER_NO_TYPE);
    if (step->kind == STEP_ATTENTION)
        c->work.operations[unit] +=
            2 * points(c, PRODUCT_RANK, step->product.a_variables) * points(c, 1, step->scores.b_variables + B_CHANNEL);
    if (step_multiplies(step))
        c->work.operations[unit] +=
            2 * points(c, step->rank, step->variables) * points(c, 3, step->product.b_variables + B_TAP_Y);
    FOR_EACH (stage, step->stages) count_step(c, *stage);
}

StepWork step_work(Pool *pool, const Plan *plan, Step *step, const int64_t *sizes) {
    Pool *scratch = pool_child(pool);
    Counter c = {scratch, plan, sizes, {scratch}};
    count_step(&c, step);
    FOR_EACH (read, step->reads) {
        const Loaded *loaded = table_get(&c.loaded, *read);
        const double all = elements(&c, *read);
        c.work.bytes +=
            loaded ? fmin(loaded->elements, all) * (double)loaded->size : all * (double)stoker_type_size((*read)->type);
    }
    FOR_EACH (written, step->writes)
        if (!step_hides(step, *written))
            c.work.bytes += elements(&c, *written) * (double)stoker_type_size((*written)->type);
    pool_destroy(scratch);
    return c.work;
}
