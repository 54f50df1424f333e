#include "cuda/generate/forms.h"

#include "cuda/generate/source.h"

Ex zero_beyond(Ex operand, const Ex *variables, const Ex *index) {
    Ex inside = ex_integer(operand->owner, 1);
    for (int i = 0; i < PRODUCT_RANK; i++) inside = ex_and(inside, ex_within(index[i], ex_extent(variables[i])));
    return ex_select(inside, ex_substitute(operand, PRODUCT_RANK, variables, index), ex_like(operand, 0));
}

Step product_space_to_depth(const Step *step) {
    const Product *old = &step->product;
    Exprs *exprs = old->a->owner;
    Step form = *step;
    Ex *a = form.product.a_variables, *b = form.product.b_variables;
    const int64_t depth[] = {ex_extent(a[A_CHANNEL]), old->stride[0], old->stride[1]};
    Ex a_depth[3], b_depth[3];
    ex_unflatten(a[A_CHANNEL] = ex_variable(exprs, element_count(3, depth)), 3, depth, a_depth);
    ex_unflatten(b[B_CHANNEL] = ex_variable(exprs, element_count(3, depth)), 3, depth, b_depth);
    Ex a_index[PRODUCT_RANK] = {a[A_GROUP], a[A_IMAGE], [A_CHANNEL] = a_depth[0]};
    Ex b_index[PRODUCT_RANK] = {b[B_GROUP], b[B_COLUMN], [B_CHANNEL] = b_depth[0]};
    for (int axis = 0; axis < 2; axis++) {
        const int64_t stride = old->stride[axis];
        a[A_Y + axis] = ex_variable(exprs, ceil_div(ex_extent(a[A_Y + axis]), stride));
        b[B_TAP_Y + axis] = ex_variable(exprs, ceil_div(ex_extent(b[B_TAP_Y + axis]), stride));
        a_index[A_Y + axis] = ex_add(ex_times(a[A_Y + axis], stride), a_depth[axis + 1]);
        b_index[B_TAP_Y + axis] = ex_add(ex_times(b[B_TAP_Y + axis], stride), b_depth[axis + 1]);
        form.product.stride[axis] = 1;
    }
    form.product.a = zero_beyond(old->a, old->a_variables, a_index);
    form.product.b = zero_beyond(old->b, old->b_variables, b_index);
    return form;
}

Step product_unfolded(const Step *step) {
    const Product *old = &step->product;
    Exprs *exprs = old->a->owner;
    Step form = *step;
    Ex *out = form.variables, *a = form.product.a_variables, *b = form.product.b_variables;
    const Ex rows[] = {ex_limit(out[OUT_IMAGE]), ex_limit(out[OUT_Y]), ex_limit(out[OUT_X])};
    const int64_t depth[] = {ex_extent(b[B_TAP_Y]), ex_extent(b[B_TAP_X]), ex_extent(b[B_CHANNEL])};
    out[OUT_IMAGE] = out[OUT_Y] = a[A_IMAGE] = a[A_Y] = b[B_TAP_Y] = b[B_TAP_X] = ex_integer(exprs, 0);

    Ex out_row[3], a_row[3], a_depth[3], b_depth[3];
    ex_index(out[OUT_X] = ex_variable_below(ex_product(exprs, 3, rows)), 3, rows, out_row);
    ex_index(a[A_X] = ex_variable_below(ex_product(exprs, 3, rows)), 3, rows, a_row);
    ex_unflatten(a[A_CHANNEL] = ex_variable(exprs, element_count(3, depth)), 3, depth, a_depth);
    ex_unflatten(b[B_CHANNEL] = ex_variable(exprs, element_count(3, depth)), 3, depth, b_depth);
    Ex a_index[PRODUCT_RANK] = {a[A_GROUP], a_row[0], [A_CHANNEL] = a_depth[2]};
    for (int axis = 0; axis < 2; axis++) {
        a_index[A_Y + axis] =
            ex_add(ex_times(a_row[axis + 1], old->stride[axis]), ex_times(a_depth[axis], old->dilation[axis]));
        form.product.stride[axis] = form.product.dilation[axis] = 1;
    }
    form.product.a = ex_select(ex_live(exprs, 1, &a[A_X]),
                               ex_substitute(old->a, PRODUCT_RANK, old->a_variables, a_index), ex_like(old->a, 0));
    form.product.b = ex_substitute(old->b, 3, old->b_variables + B_TAP_Y, b_depth);
    form.value = ex_substitute(step->value, 3, step->variables + OUT_IMAGE, out_row);
    form.address = ex_substitute(step->address, 3, step->variables + OUT_IMAGE, out_row);
    return form;
}

Step product_with_two_terms(const Step *step) {
    const Ex weight = step->product.b;
    Step form = *step;
    const Ex term = form.product.b_variables[B_TAP_X] = ex_variable(weight->owner, 2);
    form.product.dilation[1] = 0;
    form.product.b = ex_select(term, ex_sub(weight, ex_cast(weight, STOKER_FLOAT16)), weight);
    return form;
}

static Ex as_integer(Ex e, int64_t offset) {
    if (e->op == EX_SELECT)
        return ex_select(e->args[0], as_integer(e->args[1], offset), as_integer(e->args[2], offset));
    return ex_plus(e->op == EX_CONVERT && e->args[0]->kind == INTEGER ? e->args[0] : ex_convert(e, INTEGER), offset);
}

Step product_of_bytes(Plan *plan, const Step *step) {
    const Product *old = &step->product;
    Step form = *step;
    form.product.a = as_integer(old->a, old->zero_point);
    form.product.b = as_integer(old->b, 0);
    if (!old->zero_point) return form;
    const Ex column_sum = ex_reduce(REDUCE_SUM, form.product.b, 3, old->b_variables + B_TAP_Y);
    const Ex excess = ex_convert(ex_times(column_sum, old->zero_point), FLOAT);
    const Ex at = ex_flatten(plan->exprs, 2, (Ex[]){step->variables[OUT_GROUP], step->variables[OUT_COLUMN]},
                             (int64_t[]){ex_extent(old->b_variables[B_GROUP]), ex_extent(old->b_variables[B_COLUMN])});
    const Ex known = ex_load(plan->exprs, derived_constant(plan, STOKER_FLOAT32, excess, 2, old->b_variables), 1, &at);
    form.value = product_value_of(step, ex_sub(ex_accumulator(plan->exprs), known));
    return form;
}
