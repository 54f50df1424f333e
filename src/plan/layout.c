// Strides. A buffer is row-major but for one axis, which goes innermost so that its users read consecutive elements:
// the channels, between convolutions. Users choose, from the last step to the first; where none cares, the writer does.
#include <string.h>

#include "plan/stages.h"

enum {
    SHORT_LOOP = 64,    // a longer reduction is spread over threads either way, so it has no wish
    PADDED_MULTIPLE = 8 // on a GPU, channels are padded to a whole number of the widest loads
};

typedef enum { NO_WISH, WISH, PRODUCT_WISH, FIXED } Strength;

typedef struct {
    int axis;
    Strength strength;
    bool applied;
} Choice;

typedef struct {
    Plan *plan;
    Table choices;
} Layouts;

static Choice *choice_of(Layouts *layouts, const Buffer *buffer) {
    Choice *choice = table_get(&layouts->choices, buffer);
    if (choice) return choice;
    choice = NEW(layouts->choices.pool, Choice);
    const bool port = buffer->role == BUFFER_INPUT || buffer->role == BUFFER_OUTPUT;
    *choice = (Choice){buffer->rank - 1, port ? FIXED : NO_WISH};
    while (choice->axis > 0 && buffer->dims[choice->axis] == 1) choice->axis--;
    table_set(&layouts->choices, buffer, choice);
    return choice;
}

// Asks that the last axis whose index depends on `variable` be innermost.
static void wish(Layouts *layouts, const Buffer *buffer, const Ex *index, Ex variable, Strength strength) {
    Choice *choice = choice_of(layouts, buffer);
    for (int axis = buffer->rank - 1; axis >= 0 && choice->strength < strength; axis--)
        if (ex_uses(index[axis], variable)) *choice = (Choice){axis, strength};
}

static void wish_for_loads(Layouts *layouts, Ex e, Ex variable, Strength strength, bool constants) {
    const ExList loads = loads_of(layouts->choices.pool, e);
    FOR_EACH (load, loads)
        if (constants || (*load)->buffer->role != BUFFER_CONSTANT)
            wish(layouts, (*load)->buffer, (*load)->args, variable, strength);
}

// The one of the step's variables that moves along the innermost axis of `buffer` at `index`, or null.
static Ex innermost_variable(Layouts *layouts, const Step *step, const Buffer *buffer, const Ex *index) {
    for (int i = step->rank - 1; i >= 0 && buffer->rank; i--)
        if (ex_uses(index[choice_of(layouts, buffer)->axis], step->variables[i])) return step->variables[i];
    return nullptr;
}

static Ex product_inner_variable(const Step *step) {
    return step->variables[product_is_thin(step) ? OUT_GROUP : OUT_COLUMN];
}

static void make_wishes(Layouts *layouts, const Step *step) {
    const Buffer *out = step->writes.at[0];
    if (step->kind == STEP_PRODUCT) {
        const Product *p = &step->product;
        const bool thin = product_is_thin(step);
        wish_for_loads(layouts, p->a, p->a_variables[thin ? A_GROUP : A_CHANNEL], PRODUCT_WISH, true);
        // The executors pack the constant weights of other products themselves.
        wish_for_loads(layouts, p->b, p->b_variables[thin ? B_GROUP : B_CHANNEL], PRODUCT_WISH, thin);
        wish_for_loads(layouts, step->value, product_inner_variable(step), WISH, true);
    } else if (step->kind == STEP_ATTENTION) {
        const Product *p = &step->product, *scores = &step->scores;
        wish_for_loads(layouts, scores->a, scores->a_variables[A_CHANNEL], PRODUCT_WISH, true);
        wish_for_loads(layouts, scores->b, scores->b_variables[B_CHANNEL], PRODUCT_WISH, true);
        wish_for_loads(layouts, p->b, p->b_variables[B_COLUMN], PRODUCT_WISH, true);
        wish_for_loads(layouts, p->a, p->a_variables[A_CHANNEL], WISH, true);
        wish_for_loads(layouts, step->value, product_inner_variable(step), WISH, true);
    } else if (step->kind != STEP_MAP) {
        FOR_EACH (buffer, step->reads) *choice_of(layouts, *buffer) = (Choice){(*buffer)->rank - 1, FIXED};
        FOR_EACH (buffer, step->writes) *choice_of(layouts, *buffer) = (Choice){(*buffer)->rank - 1, FIXED};
    } else if (choice_of(layouts, out)->strength != NO_WISH) {
        const Ex inner = innermost_variable(layouts, step, out, step->index);
        const ExList loads = loads_of(layouts->choices.pool, step->value);
        FOR_EACH (load, loads)
            if (inner && inner_trips(step, *load) <= SHORT_LOOP)
                wish(layouts, (*load)->buffer, (*load)->args, inner, WISH);
    }
}

// A map follows the largest tensor that it reads.
static void let_writer_choose(Layouts *layouts, const Step *step) {
    Ex inner = step_multiplies(step) ? product_inner_variable(step) : nullptr;
    if (step->kind == STEP_MAP) {
        Ex largest = nullptr;
        const ExList loads = loads_of(layouts->choices.pool, step->value);
        FOR_EACH (load, loads)
            if (!largest || (*load)->buffer->length > largest->buffer->length) largest = *load;
        if (largest) inner = innermost_variable(layouts, step, largest->buffer, largest->args);
    }
    if (inner) wish(layouts, step->writes.at[0], step->index, inner, WISH);
}

// [outer, axis, inner] becomes [outer, inner, axis].
static const void *transpose_constant(Pool *pool, const Buffer *buffer, int axis) {
    const size_t size = stoker_type_size(buffer->type);
    const size_t extent = (size_t)buffer->dims[axis];
    const size_t inner = (size_t)buffer->strides[axis];
    const char *from = buffer->data;
    char *moved = pool_allocate(pool, (size_t)buffer->length, size);
    for (size_t start = 0; start < (size_t)buffer->length; start += extent * inner)
        for (size_t i = 0; i < extent; i++)
            for (size_t j = 0; j < inner; j++, from += size)
                memcpy(moved + ((start + (j * extent) + i) * size), from, size);
    return moved;
}

static void apply_choice(Layouts *layouts, Buffer *buffer) {
    Choice *choice = choice_of(layouts, buffer);
    if (choice->applied || choice->strength == FIXED || buffer->rank < 2 || !buffer->length) return;
    choice->applied = true;
    const int axis = choice->axis;
    if (buffer->role == BUFFER_CONSTANT && buffer->strides[axis] > 1)
        buffer->data = transpose_constant(layouts->plan->pool, buffer, axis);
    const bool padded = layouts->plan->options.gpu && buffer->role == BUFFER_ARENA &&
                        choice->strength == PRODUCT_WISH && buffer->dims[axis] > PADDED_MULTIPLE;
    buffer->strides[axis] = 1;
    buffer->length = round_up(buffer->dims[axis], padded ? PADDED_MULTIPLE * (type_is_byte(buffer->type) ? 2 : 1) : 1);
    for (int i = buffer->rank - 1; i >= 0; i--) {
        if (i == axis) continue;
        buffer->strides[i] = buffer->length;
        buffer->length *= buffer->dims[i];
    }
}

static Ex address_of(Exprs *exprs, const Buffer *buffer, const Ex *index) {
    Ex address = ex_integer(exprs, 0);
    for (int i = 0; i < buffer->rank; i++)
        if (buffer->dims[i] > 1) address = ex_add(address, ex_times(index[i], buffer->strides[i]));
    return address;
}

static Ex flatten_load(void *, Ex e) {
    return e->op == EX_LOAD ? ex_load(e->owner, e->buffer, 1, (Ex[]){address_of(e->owner, e->buffer, e->args)}) : e;
}

static void flatten_step(Layouts *layouts, Step *step) {
    if (!step_bodies(step, (Ex *[MAX_BODIES]){})) return;
    rewrite_step(step, flatten_load, nullptr);
    const Buffer *out = step->writes.at[0];
    step->address = address_of(layouts->plan->exprs, out, step->index);
    const Ex inner = step->kind == STEP_MAP ? innermost_variable(layouts, step, out, step->index) : nullptr;
    for (int i = 0; i + 1 < step->rank; i++) {
        if (step->variables[i] != inner) continue;
        step->variables[i] = step->variables[i + 1];
        step->variables[i + 1] = inner;
    }
}

void plan_lay_out(Plan *plan) {
    Layouts layouts = {plan, {pool_child(plan->pool)}};
    for (size_t i = plan->steps.count; i-- > 0;) make_wishes(&layouts, plan->steps.at[i]);
    FOR_EACH (step, plan->steps) let_writer_choose(&layouts, *step);
    FOR_EACH (step, plan->steps) {
        FOR_EACH (buffer, (*step)->reads) apply_choice(&layouts, *buffer);
        FOR_EACH (buffer, (*step)->writes) apply_choice(&layouts, *buffer);
        flatten_step(&layouts, *step);
    }
    pool_destroy(layouts.choices.pool);
}
