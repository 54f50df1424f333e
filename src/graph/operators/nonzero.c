// NonZero, Compress and Unique: operators that list some of their input, so that the data decides the result's length.
#include "graph/operators/ordering.h"

static Ex element_of(Lowering *lowering, Buffer *list, Ex place) { return lower_read(lowering, list, &place); }

static Status shape_nonzero(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    const Ex dims[] = {ex_integer(graph->exprs, x->rank), rule_measured(ex_product(graph->exprs, x->rank, x->dims))};
    rule_output(node->outputs.at[0], STOKER_INT64, 2, dims);
    return STOKER_OK;
}

static Status lower_nonzero(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    const Domain in = lower_domain_like(lowering, x);
    const int64_t length = element_count(in.rank, in.dims);

    // Positions are counted in the bounds, which keeps their order.
    const Domain all = lower_domain(lowering, 1, &length);
    Ex index[MAX_RANK], wanted = ex_integer(lowering->exprs, 1);
    ex_unflatten(all.index[0], in.rank, in.dims, index);
    for (int i = 0; i < in.rank; i++) wanted = ex_and(wanted, ex_less(index[i], in.extents[i]));
    wanted = ex_and(wanted, ex_cast(lower_read(lowering, x, index), STOKER_BOOL));
    const Value *y = node->outputs.at[0];
    Buffer *places = ordering_list(lowering, lower_map(lowering, STOKER_BOOL, &all, wanted), y->dims[1]).places;

    const Domain out = lower_domain_of(lowering, y);
    ex_unflatten(ex_clamp(element_of(lowering, places, out.index[1]), 0, length - 1), in.rank, in.dims, index);
    if (in.rank) lower_define(lowering, y, &out, rule_choose(out.index[0], in.rank, index)); // a scalar has no indices
    return STOKER_OK;
}

// Compress and Unique choose among the slices along an axis, or with no axis among all the elements.

typedef struct {
    int rank, axis;
    Ex dims[MAX_RANK];
} Slices;

static Status read_slices(Exprs *exprs, const Node *node, Slices *slices) {
    const Value *x = node->inputs.at[0];
    *slices = (Slices){.rank = x->rank};
    for (int i = 0; i < x->rank; i++) slices->dims[i] = ex_import(exprs, x->dims[i]);
    if (node_attribute(node, "axis")) return rule_axis(node_integer(node, "axis", 0), x->rank, &slices->axis);
    *slices = (Slices){1, 0, {ex_product(exprs, x->rank, slices->dims)}};
    return STOKER_OK;
}

static Status sliced_input(Lowering *lowering, Buffer **x, int *axis) {
    Slices slices;
    TRY(read_slices(lowering->exprs, lowering->node, &slices));
    *x = rule_reshape(lowering, rule_input(lowering, 0), lower_domain_over(slices.rank, slices.dims));
    *axis = slices.axis;
    return STOKER_OK;
}

static void define_slices(Lowering *lowering, Buffer *x, int axis, Buffer *places) {
    const Value *y = lowering->node->outputs.at[0];
    const Domain out = lower_domain_of(lowering, y);
    const Ex place = ex_clamp(element_of(lowering, places, out.index[axis]), 0, x->dims[axis] - 1);
    lower_define(lowering, y, &out, rule_read_at(lowering, x, out.index, axis, place));
}

static Status shape_compress(Graph *graph, Node *node) {
    const Value *condition = node->inputs.at[1];
    Slices slices;
    TRY(rule_tensor(condition, BOOL_TYPE, 1));
    TRY(read_slices(graph->exprs, node, &slices));
    slices.dims[slices.axis] = rule_measured(ex_min(slices.dims[slices.axis], condition->dims[0]));
    rule_output(node->outputs.at[0], node->inputs.at[0]->type, slices.rank, slices.dims);
    return STOKER_OK;
}

static Status lower_compress(Lowering *lowering, const Node *node) {
    Buffer *x = nullptr, *condition = rule_input(lowering, 1);
    int axis = 0;
    TRY(sliced_input(lowering, &x, &axis));
    const Ex measured = node->outputs.at[0]->dims[axis];
    if (ex_is(measured, 0)) return STOKER_OK;
    const Ex length = ex_min(lower_extent(lowering, x, axis), lower_extent(lowering, condition, 0));
    const Domain all = lower_domain_over(1, &length);
    Buffer *flags = lower_map(lowering, STOKER_BOOL, &all, lower_read(lowering, condition, all.index));
    define_slices(lowering, x, axis, ordering_list(lowering, flags, measured).places);
    return STOKER_OK;
}

enum { UNIQUE_FIRSTS = 1, UNIQUE_INVERSE, UNIQUE_COUNTS };

static Status check_unique(const Node *node) { return rule_flag(node, "sorted"); }

static Status shape_unique(Graph *graph, Node *node) {
    Slices slices;
    TRY(rule_type(node->inputs.at[0], ALL_TYPES));
    TRY(read_slices(graph->exprs, node, &slices));
    Ex *length = &slices.dims[slices.axis];
    rule_output(node_output(node, UNIQUE_INVERSE), STOKER_INT64, 1, length);
    *length = rule_measured(*length);
    rule_output(node->outputs.at[0], node->inputs.at[0]->type, slices.rank, slices.dims);
    rule_output(node_output(node, UNIQUE_FIRSTS), STOKER_INT64, 1, length);
    rule_output(node_output(node, UNIQUE_COUNTS), STOKER_INT64, 1, length);
    return STOKER_OK;
}

// A matrix with a slice in each column. It has a power of two of rows, and the spare ones hold zeros.
static Buffer *slices_as_columns(Lowering *lowering, Buffer *x, int axis) {
    Domain slice = lower_domain_like(lowering, x);
    domain_set_axis(&slice, axis, ex_integer(lowering->exprs, 1));
    const Ex size = ex_product(lowering->exprs, slice.rank, slice.extents);
    int64_t rows = 1;
    while (rows < size->high) rows *= 2;
    const Domain all = lower_domain_over(2, (Ex[]){ex_like(size, (double)rows), lower_extent(lowering, x, axis)});
    ex_index(all.index[0], slice.rank, slice.extents, slice.index);
    const Ex element = rule_read_at(lowering, x, slice.index, axis, all.index[1]);
    return lower_map(lowering, x->type, &all, ex_select(ex_less(all.index[0], size), element, ex_like(element, 0)));
}

// For each column, how many come before it in the order of a dictionary. Each row is ranked alone, and then two rows'
// ranks make one row's keys. `sorted` is the last round's order, which is that of the columns.
static Status rank_columns(Lowering *lowering, Buffer *keys, Sorted *sorted, Buffer **ranks) {
    for (;;) {
        TRY(ordering_sort(lowering, keys, 1, sorted));
        Domain all = lower_domain_like(lowering, keys);
        *ranks =
            lower_map(lowering, STOKER_INT32, &all,
                      ordering_search(lowering, sorted->values, all.index, 1, lower_read(lowering, keys, all.index)));
        if (keys->dims[0] == 1) return STOKER_OK;
        all = lower_domain_over(2, (Ex[]){ex_divide_by(all.extents[0], 2), all.extents[1]});
        const Ex row = ex_times(all.index[0], 2);
        keys = lower_map(lowering, STOKER_INT64, &all,
                         ex_add(ex_times(rule_read_at(lowering, *ranks, all.index, 0, row), all.dims[1]),
                                rule_read_at(lowering, *ranks, all.index, 0, ex_plus(row, 1))));
    }
}

// An element of a matrix of one row, which is a place in that row.
static Ex follow(Lowering *lowering, Buffer *row, Ex place) {
    return ex_clamp(lower_read(lowering, row, (Ex[]){ex_like(place, 0), place}), 0, row->dims[1] - 1);
}

static void define_counts(Lowering *lowering, const Sorted *sorted, Buffer *ranks, Buffer *firsts) {
    const Domain all = lower_domain_like(lowering, ranks), out = lower_domain_like(lowering, firsts);
    Buffer *in_order = lower_map(lowering, STOKER_INT32, &all,
                                 follow(lowering, ranks, follow(lowering, sorted->places, all.index[1])));
    const Ex rank = follow(lowering, ranks, lower_read(lowering, firsts, out.index));
    const Ex end = ordering_search(lowering, in_order, (Ex[]){ex_like(rank, 0), rank}, 1, ex_plus(rank, 1));
    rule_deliver(lowering, UNIQUE_COUNTS, lower_map(lowering, STOKER_INT64, &out, ex_sub(end, rank)));
}

static Status lower_unique(Lowering *lowering, const Node *node) {
    Buffer *x = nullptr, *ranks = nullptr;
    int axis = 0;
    Sorted sorted;
    TRY(sliced_input(lowering, &x, &axis));
    TRY(rank_columns(lowering, slices_as_columns(lowering, x, axis), &sorted, &ranks));
    const bool by_value = node_integer(node, "sorted", 1);
    const Ex length = lower_extent(lowering, x, axis);

    // The first of equal slices is at its rank in the order. They are listed by that rank, or by their own places.
    Domain all = lower_domain_over(1, &length);
    Ex place = all.index[0];
    const Ex back = by_value ? follow(lowering, ranks, follow(lowering, sorted.places, place))
                             : follow(lowering, sorted.places, follow(lowering, ranks, place));
    const Listed listed = ordering_list(lowering, lower_map(lowering, STOKER_BOOL, &all, ex_equal(back, place)),
                                        node->outputs.at[0]->dims[axis]);

    all = lower_domain_like(lowering, listed.places);
    place = lower_read(lowering, listed.places, all.index);
    Buffer *firsts = lower_map(lowering, STOKER_INT64, &all, by_value ? follow(lowering, sorted.places, place) : place);
    define_slices(lowering, x, axis, firsts);
    rule_deliver(lowering, UNIQUE_FIRSTS, firsts);
    define_counts(lowering, &sorted, ranks, firsts);

    all = lower_domain_over(1, &length);
    place = follow(lowering, ranks, all.index[0]);
    const Ex number =
        ordering_count_before(lowering, &listed, by_value ? place : follow(lowering, sorted.places, place));
    rule_deliver(lowering, UNIQUE_INVERSE, lower_map(lowering, STOKER_INT64, &all, number));
    return STOKER_OK;
}

const Operator nonzero_operators[] = {
    {"NonZero", 1, 1, 1, "", shape_nonzero, lower_nonzero},
    {"Compress", 2, 2, 1, "axis:i", shape_compress, lower_compress},
    {"Unique", 1, 1, 4, "axis:i sorted:i", shape_unique, lower_unique, check_unique},
    {},
};
