// Products of dequantised bytes. Their scales move to the result, which leaves the tensor cores a sum of integers.
#include <math.h>

#include "plan/stages.h"

enum {
    MAX_VISITS = 48,     // of maps, for one operand
    MAX_TERMS = 1 << 15, // of a sum, so that it fits 32 bits
};

// An operand is (byte - zero_point) * scale.
typedef struct {
    Plan *plan;
    Table *traffic;
    Step *product;
    int visits;
    Ex scale; // null until one is found
    Type type;
    int64_t zero_point;
    bool float8;
} Factor;

static Ex behind(Factor *f, Ex load) {
    const Step *map = f->visits++ < MAX_VISITS ? plain_map_behind(f->traffic, load) : nullptr;
    if (!map) return nullptr;
    step_absorb(f->plan->pool, f->product, map);
    return ex_substitute(map->value, map->rank, map->variables, load->args);
}

// Files list a zero point for each channel, even if all are the same.
static Ex as_one_zero_point(void *, Ex e) {
    const Buffer *list = e->op == EX_LOAD ? e->buffer : nullptr;
    if (!list || list->role != BUFFER_CONSTANT || list->rank != 1 || !type_is_byte(list->type)) return e;
    for (int64_t i = 1; i < list->length; i++)
        if (element_integer(list->type, list->data, i) != element_integer(list->type, list->data, 0)) return e;
    return ex_integer(e->owner, element_integer(list->type, list->data, 0));
}

static bool take_factors(Factor *f, Ex integer, Ex scale, bool float8) {
    const bool moved = integer->op == EX_SUM && integer->count == 1 && integer->factors[0] == 1;
    const Ex byte = moved ? integer->args[0] : integer;
    const int64_t zero_point = moved ? -integer->integer : 0;
    if (byte->op != EX_LOAD || !type_is_byte(byte->buffer->type) || integer->low > 0 || integer->high < 0) return false;
    if (f->scale)
        return f->scale == scale && f->type == byte->buffer->type && f->zero_point == zero_point && f->float8 == float8;
    f->scale = scale;
    f->type = byte->buffer->type;
    f->zero_point = zero_point;
    f->float8 = float8;
    return true;
}

// `e` without its scale, or null.
static Ex unscaled(Factor *f, Ex e) {
    if (e == ex_like(e, 0)) return e;
    if (e->op == EX_NARROW) return unscaled(f, e->args[0]);
    if (e->op == EX_SELECT && !e->args[0]->has_load) {
        const Ex yes = unscaled(f, e->args[1]), no = yes ? unscaled(f, e->args[2]) : nullptr;
        return no ? ex_select(e->args[0], yes, no) : nullptr;
    }
    const Ex steps = e->op == EX_MUL ? e->args[0] : e;
    const bool float8 = steps->op == EX_FROM_E4M3;
    const Ex byte = float8 ? steps->args[0] : steps;
    if (byte->op == EX_CONVERT && byte->args[0]->kind == INTEGER) {
        const Ex integer = ex_rewrite(byte->args[0], as_one_zero_point, nullptr);
        return take_factors(f, integer, steps == e ? ex_like(e, 1) : e->args[1], float8) ? ex_convert(integer, FLOAT)
                                                                                         : nullptr;
    }
    const Ex earlier = behind(f, e);
    return earlier ? unscaled(f, earlier) : nullptr;
}

static bool suit_tensor_cores(const Step *step, const Factor *input, const Factor *weights) {
    const Ex *b = step->product.b_variables;
    if (!input->scale || !weights->scale || product_is_thin(step) || points_of(3, b + B_TAP_Y) > MAX_TERMS)
        return false;
    if (input->float8 != weights->float8) return false;
    for (int i = B_TAP_Y; i <= B_CHANNEL; i++)
        if (ex_uses(weights->scale, b[i])) return false;
    return !input->scale->variable_count && weights->zero_point == type_min(weights->type) - INT8_MIN;
}

static void multiply_bytes(Plan *plan, Table *traffic, Step *step) {
    Step changed = *step;
    Product *product = &changed.product;
    Factor input = {plan, traffic, &changed}, weights = input;
    product->a = unscaled(&input, product->a);
    product->b = unscaled(&weights, product->b);
    if (!product->a || !product->b || product->b->has_size || !loads_only_constants(traffic->pool, product->b) ||
        !suit_tensor_cores(step, &input, &weights))
        return;
    const Ex scale = ex_substitute(ex_mul(weights.scale, input.scale), 2, product->b_variables,
                                   (Ex[]){step->variables[OUT_GROUP], step->variables[OUT_COLUMN]});
    changed.value = product_value_of(step, ex_mul(ex_accumulator(plan->exprs), scale));
    product->type = input.type;
    product->zero_point = input.zero_point;
    product->float8 = input.float8;
    *step = changed;
}

// A division takes several instructions, and the rounded results differ only near a tie.
static Ex without_division(void *, Ex e) {
    if (e->op != EX_DIV || e->args[1]->op != EX_CONSTANT || !isnormal((float)(1 / e->args[1]->real))) return e;
    return ex_mul(e->args[0], ex_like(e, 1 / e->args[1]->real));
}

static bool quantises(const Step *step) {
    const Ex steps = step->kind == STEP_MAP && step->value->op == EX_SUM ? step->value->args[0] : step->value;
    return step->kind == STEP_MAP && type_is_byte(step->writes.at[0]->type) && steps->op == EX_CONVERT &&
           (steps->args[0]->op == EX_ROUND || steps->args[0]->op == EX_TO_E4M3);
}

void plan_find_bytes(Plan *plan) {
    if (!multiplies_bytes(plan)) return;
    Table traffic = plan_traffic(pool_child(plan->pool), plan);
    FOR_EACH (step, plan->steps) {
        if (quantises(*step)) rewrite_step(*step, without_division, nullptr);
        if ((*step)->kind == STEP_PRODUCT) multiply_bytes(plan, &traffic, *step);
    }
    pool_destroy(traffic.pool);
}
