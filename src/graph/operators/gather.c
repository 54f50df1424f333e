// Gather, GatherElements and GatherND. No index is used unchecked: a constant one is checked while lowering, any other
// by a step of its own, which fails the run.
#include "graph/operators/gather.h"

#include <assert.h>
#include <inttypes.h>

static Status resolve_index(int64_t given, int64_t size, int64_t *position) {
    if (given < -size || given >= size)
        return FAIL(STOKER_INVALID, "index %" PRId64 " is outside a dimension of %" PRId64, given, size);
    *position = given < 0 ? given + size : given;
    return STOKER_OK;
}

static Status resolve_constants(Lowering *lowering, const Buffer *given, int count, const Ex *sizes,
                                Buffer **positions) {
    const int64_t length = element_count(given->rank, given->dims);
    int64_t *table = NEW_ARRAY(lowering->pool, int64_t, (size_t)length);
    int64_t greatest[MAX_RANK] = {};
    for (int64_t i = 0; i < length; i++) {
        TRY(resolve_index(element_integer(given->type, given->data, i), sizes[i % count]->high, &table[i]));
        greatest[i % count] = max64(greatest[i % count], table[i]);
    }
    for (int i = 0; i < count; i++) ex_assume(ex_less(ex_integer(lowering->exprs, greatest[i]), sizes[i]));
    *positions = lower_constant(lowering, STOKER_INT64, given->rank, given->dims, table);
    return STOKER_OK;
}

// Constants that count from the front hold for a size that varies too, as long as it is above them.
static bool suit_any_size(const Buffer *given, int count, const Ex *sizes) {
    bool suit = given->role == BUFFER_CONSTANT;
    for (int64_t i = 0; suit && i < given->length; i++) {
        const Ex size = sizes[i % count];
        const int64_t index = element_integer(given->type, given->data, i);
        suit = ex_known(size, nullptr) || (index >= 0 && index < size->high);
    }
    return suit;
}

Status gather_resolve(Lowering *lowering, Buffer *given, int count, const Ex *sizes, Buffer **positions) {
    for (int i = 0; i < count; i++)
        if (ex_is(sizes[i], 0)) return FAIL(STOKER_INVALID, "the data is empty, so no index is in range");
    if (suit_any_size(given, count, sizes)) return resolve_constants(lowering, given, count, sizes, positions);
    const Domain all = lower_domain_like(lowering, given);
    Ex size = sizes[0];
    for (int i = 1; i < count; i++)
        size = ex_select(ex_equal(all.index[all.rank - 1], ex_like(size, i)), sizes[i], size);
    Ex zero = ex_like(size, 0);
    Ex index = lower_read(lowering, given, all.index);
    Ex counted = ex_select(ex_less(index, zero), ex_add(index, size), index);
    Ex valid = ex_and(ex_not(ex_less(counted, zero)), ex_less(counted, size));
    const int fault = lower_fault(lowering, "an index is out of range");
    *positions = lower_map(lowering, STOKER_INT64, &all,
                           ex_check(ex_or(valid, ex_not(ex_live(lowering->exprs, all.rank, all.index))),
                                    ex_select(valid, counted, zero), fault));
    return STOKER_OK;
}

// The node's indices into `count` axes of its data.
static Status resolve_indices(Lowering *lowering, int first, int count, Buffer **positions) {
    const Domain data = lower_domain_like(lowering, rule_input(lowering, 0));
    return gather_resolve(lowering, rule_input(lowering, 1), count, data.extents + first, positions);
}

// Evenly spaced constants become arithmetic, which fuses like a slice. The clamp only tells the simplifier the range.
static Ex read_position(Lowering *lowering, Buffer *positions, const Ex *index, int64_t size) {
    const int64_t *table = positions->data;
    const int64_t length = element_count(positions->rank, positions->dims);
    const int64_t step = table && length > 1 ? table[1] - table[0] : 0;
    bool even = table != nullptr;
    for (int64_t i = 1; even && i < length; i++) even = table[i] - table[i - 1] == step;
    if (even)
        return ex_plus(ex_times(ex_flatten(lowering->exprs, positions->rank, index, positions->dims), step), table[0]);
    return ex_clamp(lower_read(lowering, positions, index), 0, size - 1);
}

static Status read_axis(const Node *node, int *axis) {
    TRY(rule_type(node->inputs.at[1], INDEX_TYPES));
    return rule_axis(node_integer(node, "axis", 0), node->inputs.at[0]->rank, axis);
}

static Status shape_gather(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    const Value *indices = node->inputs.at[1];
    int axis = 0;
    TRY(read_axis(node, &axis));
    TRY(rule_rank((size_t)x->rank - 1 + (size_t)indices->rank));
    Ex dims[MAX_RANK];
    int rank = 0;
    for (int i = 0; i < axis; i++) dims[rank++] = x->dims[i];
    for (int i = 0; i < indices->rank; i++) dims[rank++] = indices->dims[i];
    for (int i = axis + 1; i < x->rank; i++) dims[rank++] = x->dims[i];
    rule_output(node->outputs.at[0], x->type, rank, dims);
    return STOKER_OK;
}

// Gather and GatherElements differ only in which of the output's axes the indices span.
static Status lower_gather(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    Buffer *positions = nullptr;
    int axis = 0;
    TRY(read_axis(node, &axis));
    assert(axis >= 0);
    TRY(resolve_indices(lowering, axis, 1, &positions));
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    const bool by_element = node->op->variant != 0;
    Ex index[MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        if (i != axis) index[i] = out.index[i < axis ? i : i + out.rank - x->rank];
    index[axis] = read_position(lowering, positions, by_element ? out.index : out.index + axis, x->dims[axis]);
    lower_define(lowering, node->outputs.at[0], &out, lower_read(lowering, x, index));
    return STOKER_OK;
}

Status gather_elements_shape(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    const Value *indices = node->inputs.at[1];
    int axis = 0;
    TRY(read_axis(node, &axis));
    if (indices->rank != x->rank)
        return FAIL(STOKER_INVALID, "the indices have rank %d; expected %d", indices->rank, x->rank);
    for (int i = 0; i < x->rank; i++) {
        if (i == axis) continue;
        if (indices->dims[i]->low > x->dims[i]->high)
            return FAIL(STOKER_INVALID, "the indices are larger than the data on axis %d", i);
        ex_assume(ex_not(ex_less(x->dims[i], indices->dims[i])));
    }
    rule_output(node->outputs.at[0], x->type, indices->rank, indices->dims);
    return STOKER_OK;
}

Status gather_nd_shape(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    const Value *indices = node->inputs.at[1];
    const int64_t batch = node_integer(node, "batch_dims", 0);
    TRY(rule_type(indices, INDEX_TYPES));
    if (batch < 0 || batch >= min64(x->rank, indices->rank))
        return FAIL(STOKER_INVALID, "batch_dims is %" PRId64 " for inputs of ranks %d and %d", batch, x->rank,
                    indices->rank);
    int rank = indices->rank - 1;
    int64_t tuple = 0;
    if (!ex_known(indices->dims[rank], &tuple)) {
        rule_output_unknown(graph, node->outputs.at[0], x->type, -1);
        return STOKER_OK;
    }
    if (tuple < 1 || tuple > x->rank - batch)
        return FAIL(STOKER_INVALID, "an index has %" PRId64 " parts; expected 1 to %" PRId64, tuple, x->rank - batch);
    TRY(rule_rank((size_t)(rank + x->rank - batch - tuple)));
    Ex dims[MAX_RANK];
    for (int i = 0; i < rank; i++) dims[i] = indices->dims[i];
    for (int i = 0; i < batch; i++) TRY(rule_same_dim(indices->dims[i], x->dims[i], "the batch dimensions", &dims[i]));
    for (int64_t i = batch + tuple; i < x->rank; i++) dims[rank++] = x->dims[i];
    rule_output(node->outputs.at[0], x->type, rank, dims);
    return STOKER_OK;
}

static Status lower_gather_nd(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    const int batch = (int)node_integer(node, "batch_dims", 0);
    const int last = node->inputs.at[1]->rank - 1;
    const int tuple = (int)node->inputs.at[1]->dims[last]->integer;
    Buffer *positions = nullptr;
    TRY(resolve_indices(lowering, batch, tuple, &positions));
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Domain part = out;
    Ex index[MAX_RANK];
    for (int i = 0; i < batch; i++) index[i] = out.index[i];
    for (int i = 0; i < tuple; i++) {
        part.index[last] = ex_integer(lowering->exprs, i);
        index[batch + i] = read_position(lowering, positions, part.index, x->dims[batch + i]);
    }
    for (int i = batch + tuple; i < x->rank; i++) index[i] = out.index[i + out.rank - x->rank];
    lower_define(lowering, node->outputs.at[0], &out, lower_read(lowering, x, index));
    return STOKER_OK;
}

const Operator gather_operators[] = {
    {"Gather", 2, 2, 1, "axis:i", shape_gather, lower_gather},
    {"GatherElements", 2, 2, 1, "axis:i", gather_elements_shape, lower_gather, .variant = 1},
    {"GatherND", 2, 2, 1, "batch_dims:i", gather_nd_shape, lower_gather_nd},
    {},
};
