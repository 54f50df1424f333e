#include "cuda/generate/forms.h"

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
