// Exact products of bytes, by way of float32 ones. A factor is at most 255 in size, so float16 and TF32 hold it, and a
// sum of PART terms stays below 2^24. So the sum is cut into such parts, which are then added as integers.
#include "graph/operators/call.h"
#include "graph/operators/product.h"

enum { PART = 256 };

// One of the `count` terms that lie along `axis` from `first`. Zeros after them fill the last part.
static Ex term_of(Lowering *lowering, Buffer *x, const Ex *index, int axis, Ex first, Ex place, Ex count) {
    const Ex value = rule_read_at(lowering, x, index, axis, ex_add(first, place));
    return ex_select(ex_less(place, count), value, ex_like(value, 0));
}

// Matrices with the parts as a last axis of the batch. `inner` is the axis that is summed over.
static Buffer *matrices_in_parts(Lowering *lowering, Buffer *x, int inner, int64_t parts, int64_t size) {
    Domain in = lower_domain_like(lowering, x);
    const Ex count = in.extents[inner];
    const int rows = x->rank - 2;
    domain_set_axis(&in, inner, ex_integer(lowering->exprs, size));
    Domain out = in;
    out.rank++;
    for (int axis = out.rank - 1; axis > rows; axis--) {
        out.dims[axis] = in.dims[axis - 1];
        out.extents[axis] = in.extents[axis - 1];
        out.index[axis] = in.index[axis - 1];
    }
    domain_set_axis(&out, rows, ex_integer(lowering->exprs, parts));
    const Ex place = ex_add(ex_times(out.index[rows], size), in.index[inner]);
    return lower_map(lowering, STOKER_FLOAT32, &out,
                     term_of(lowering, x, in.index, inner, ex_like(place, 0), place, count));
}

static Status multiply_matrices(Lowering *lowering, Buffer *a, Buffer *b, Buffer **sums) {
    const int64_t depth = max64(a->dims[a->rank - 1], 1), parts = ceil_div(depth, PART);
    const int64_t size = min64(round_up(ceil_div(depth, parts), 16), depth);
    Buffer *left = matrices_in_parts(lowering, a, a->rank - 1, parts, size), *partial = nullptr;
    TRY(rule_call(lowering, &(Call){"MatMul", {left, matrices_in_parts(lowering, b, b->rank - 2, parts, size)}},
                  &partial));
    partial = rule_converted(lowering, partial, STOKER_INT32);
    const int64_t *axis = pool_copy(lowering->pool, &(int64_t){-3}, 1, sizeof *axis);
    Buffer *axes = lower_constant(lowering, STOKER_INT64, 1, (int64_t[]){1}, axis);
    return rule_call(lowering, &(Call){"ReduceSum", {partial, axes}, {INTEGER_SETTING("keepdims", 0)}}, sums);
}

// Each part of a group's channels becomes a group of its own.
static Status convolve(Lowering *lowering, Buffer *x, Buffer *w, Buffer **sums) {
    const int64_t groups = node_integer(lowering->node, "group", 1), channels = w->dims[1],
                  filters = w->dims[0] / groups;
    int64_t size = PART;
    while (size * element_count(w->rank - 2, w->dims + 2) > PART) size /= 2;
    size = min64(size, channels);
    const int64_t parts = ceil_div(channels, size);
    const Ex count = ex_integer(lowering->exprs, channels);
    Ex at[3];

    Domain all = lower_domain_like(lowering, x);
    domain_set_axis(&all, 1, ex_integer(lowering->exprs, groups * parts * size));
    ex_unflatten(all.index[1], 2, (int64_t[]){groups, parts * size}, at);
    x = lower_map(lowering, STOKER_FLOAT32, &all,
                  term_of(lowering, x, all.index, 1, ex_times(at[0], channels), at[1], count));

    all = lower_domain_like(lowering, w);
    domain_set_axis(&all, 0, ex_integer(lowering->exprs, groups * parts * filters));
    domain_set_axis(&all, 1, ex_integer(lowering->exprs, size));
    ex_unflatten(all.index[0], 3, (int64_t[]){groups, parts, filters}, at);
    Domain source = all;
    source.index[0] = ex_add(ex_times(at[0], filters), at[2]);
    const Ex channel = ex_add(ex_times(at[1], size), all.index[1]);
    w = lower_map(lowering, STOKER_FLOAT32, &all,
                  term_of(lowering, w, source.index, 1, ex_like(count, 0), channel, count));

    Buffer *partial = nullptr;
    TRY(rule_call(lowering, &(Call){"Conv", {x, w}, {INTEGER_SETTING("group", groups * parts)}, .inherits = true},
                  &partial));
    all = lower_domain_of(lowering, lowering->node->outputs.at[0]);
    ex_unflatten(all.index[1], 2, (int64_t[]){groups, filters}, at);
    const Ex part = ex_variable(lowering->exprs, parts);
    const Ex filter = ex_flatten(lowering->exprs, 3, (Ex[]){at[0], part, at[1]}, (int64_t[]){groups, parts, filters});
    const Ex term = ex_convert(rule_read_at(lowering, partial, all.index, 1, filter), INTEGER);
    *sums = lower_map(lowering, STOKER_INT32, &all, ex_reduce(REDUCE_SUM, term, 1, &part));
    return STOKER_OK;
}

const Operator *exact_product_rules(bool convolution) {
    static const Operator rules = {.shape = convolution_shape, .lower = convolution_lower, .types = 1U << STOKER_INT32};
    return convolution ? &rules : operator_find("", "MatMul");
}

// What cannot be cut into parts is a plain product of integers, which is a map.
Status exact_product_lower(Lowering *lowering, bool convolution, Buffer *a, Buffer *b, Buffer **sums) {
    if (convolution && b->length && !buffer_varies(b) && element_count(b->rank - 2, b->dims + 2) <= PART)
        return convolve(lowering, a, b, sums);
    if (!convolution && min64(a->rank, b->rank) > 1 && max64(a->rank, b->rank) < MAX_RANK)
        return multiply_matrices(lowering, a, b, sums);
    return rule_call(lowering, &(Call){.op = exact_product_rules(convolution), .inputs = {a, b}, .inherits = true},
                     sums);
}
