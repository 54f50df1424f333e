// Joins the products that make an attention's queries, keys and values from one tensor into one with the columns of
// all. Their results become parts of one buffer.
#include "plan/stages.h"

// Where a buffer went.
typedef struct {
    const Buffer *part;
    Buffer *whole;
    int axis;
    int64_t offset;
} Move;

// A step's value as its sum * scale + bias. Only a product of bytes has a scale other than 1.
typedef struct {
    Ex scale, bias; // the second is null if the value has another form
} Affine;

static Affine affine_of(Pool *pool, const Step *step) {
    Step unscaled = *step;
    const Ex value = step->value, sum = ex_accumulator(value->owner);
    Ex scale = ex_like(sum, 1);
    const Ex terms[] = {value, value->op == EX_ADD ? value->args[0] : sum, value->op == EX_ADD ? value->args[1] : sum};
    for (size_t i = 0; i < COUNT_OF(terms) && type_is_byte(step->product.type); i++) {
        if (terms[i]->op != EX_MUL || terms[i]->args[0] != sum || has_op(pool, terms[i]->args[1], EX_ACCUMULATOR))
            continue;
        scale = terms[i]->args[1];
        unscaled.value = replace_load(value, terms[i], sum);
    }
    return (Affine){scale, bias_of(pool, &unscaled)};
}

// The one axis of the result that the columns run along, or -1.
static int column_axis(const Step *step) {
    const Ex column = step->variables[OUT_COLUMN];
    int found = -1;
    for (int i = 0; i < step->writes.at[0]->rank; i++) {
        if (!ex_uses(step->index[i], column)) continue;
        if (found >= 0 || step->index[i] != column || column->limit) return -1;
        found = i;
    }
    return found;
}

// The place of the projection that `operand` reads, or null.
static Step **projection_behind(Table *traffic, Ex operand) {
    const ExList loads = loads_of(traffic->pool, operand);
    if (loads.count != 1) return nullptr;
    const Buffer *buffer = loads.at[0]->buffer;
    const Traffic *uses = traffic_of(traffic, buffer);
    const Step *step = uses->writer ? *uses->writer : nullptr;
    if (!step || step->kind != STEP_PRODUCT || uses->opaque || buffer->role != BUFFER_ARENA) return nullptr;
    const bool plain = points_of(2, step->product.b_variables + B_TAP_Y) == 1 && affine_of(traffic->pool, step).bias &&
                       column_axis(step) >= 0;
    return plain && loads_only_constants(traffic->pool, step->value) &&
                   loads_only_constants(traffic->pool, step->product.b)
               ? uses->writer
               : nullptr;
}

static bool are_siblings(const Step *first, const Step *second) {
    const Buffer *one = first->writes.at[0], *other = second->writes.at[0];
    const Product *p = &first->product, *q = &second->product;
    bool same = first != second && p->type == q->type && p->float8 == q->float8 && one->type == other->type &&
                one->rank == other->rank;
    for (int i = 0; i < PRODUCT_RANK; i++) same &= ex_limit(p->a_variables[i]) == ex_limit(q->a_variables[i]);
    for (int i = 0; same && i < one->rank; i++)
        same = first->index[i] == ex_substitute(second->index[i], PRODUCT_RANK, second->variables, first->variables) &&
               (i == column_axis(first) || one->dims[i] == other->dims[i]);
    return same && p->a == ex_substitute(q->a, PRODUCT_RANK, q->a_variables, p->a_variables);
}

static Ex move_load(void *context, Ex e) {
    const Move *move = context;
    if (e->op != EX_LOAD || e->buffer != move->part) return e;
    Ex index[MAX_RANK];
    for (int i = 0; i < e->count; i++) index[i] = i == move->axis ? ex_plus(e->args[i], move->offset) : e->args[i];
    return ex_load(e->owner, move->whole, e->count, index);
}

static void move_readers(Plan *plan, Table *traffic, Move move) {
    Traffic *whole = traffic_of(traffic, move.whole);
    FOR_EACH (reader, traffic_of(traffic, move.part)->readers) {
        rewrite_step(*reader, move_load, &move);
        step_list_reads(plan->pool, *reader);
        PUSH(traffic->pool, whole->readers, *reader);
    }
}

// The joined product takes the earlier place.
static void join(Plan *plan, Table *traffic, Step **earlier, Step **later) {
    Step *first = *earlier;
    const Step *second = *later;
    const Buffer *part = first->writes.at[0];
    const int axis = column_axis(first);
    Product *product = &first->product;
    product->b =
        chain_along(B_COLUMN, product->b, product->b_variables, second->product.b, second->product.b_variables);
    const Affine one = affine_of(traffic->pool, first), other = affine_of(traffic->pool, second);
    Step scaled = *first; // for variables of its own
    const Ex bias = chain_along(OUT_COLUMN, one.bias, first->variables, other.bias, second->variables);
    Ex scale = chain_along(OUT_COLUMN, one.scale, scaled.variables, other.scale, second->variables);
    scale = ex_substitute(scale, PRODUCT_RANK, scaled.variables, first->variables);
    first->value = ex_add(ex_mul(ex_accumulator(plan->exprs), scale), bias);
    first->index[axis] = first->variables[OUT_COLUMN];

    Buffer shape = *part;
    shape.dims[axis] = ex_extent(first->index[axis]);
    Buffer *whole = first->writes.at[0] = buffer_create(plan->pool, part->type, part->rank, shape.dims);
    for (int i = 0; i < part->rank; i++) whole->extents[i] = part->extents[i];
    traffic_of(traffic, whole)->writer = earlier;
    move_readers(plan, traffic, (Move){part, whole, axis});
    move_readers(plan, traffic, (Move){second->writes.at[0], whole, axis, part->dims[axis]});
    step_list_reads(plan->pool, first);
    step_absorb(plan->pool, first, second);
    *later = nullptr;
}

void plan_join_projections(Plan *plan) {
    Table traffic = plan_traffic(pool_child(plan->pool), plan);
    FOR_EACH (step, plan->steps) {
        if (!*step || (*step)->kind != STEP_ATTENTION) continue;
        const Ex *operands[] = {&(*step)->scores.a, &(*step)->scores.b, &(*step)->product.b};
        for (size_t i = 0; i < COUNT_OF(operands); i++) {
            Step **one = projection_behind(&traffic, *operands[i]);
            Step **other = projection_behind(&traffic, *operands[(i + 1) % COUNT_OF(operands)]);
            if (one && other && are_siblings(*one, *other))
                join(plan, &traffic, one < other ? one : other, one < other ? other : one);
        }
    }
    plan_drop_null_steps(plan);
    pool_destroy(traffic.pool);
}
