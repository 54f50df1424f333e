// The scatters, turned round into gathers. The updates are sorted by their places, and each place searches for its
// own. So the last of several updates wins, and a reduction takes them in one order, in every run.
#include "graph/operators/gather.h"
#include "graph/operators/ordering.h"
#include "graph/operators/running.h"

// So many updates are quicker to go through at each place than to sort.
enum { FEW_UPDATES = 32 };

typedef enum { REPLACE, ADD, MULTIPLY, LEAST, GREATEST, MEAN } Merge;

static Status read_merge(const Node *node, int *merge) {
    return rule_choice(node, "reduction", "none add mul min max mean", merge);
}

static Status check_scatter(const Node *node) { return read_merge(node, &(int){}); }

static Reduction reduction_of(Merge merge) {
    return merge == MULTIPLY   ? REDUCE_PRODUCT
           : merge == LEAST    ? REDUCE_MIN
           : merge == GREATEST ? REDUCE_MAX
                               : REDUCE_SUM;
}

// Updates that lie along one axis. The other axes are those of the data, and `keys` may broadcast on them.
typedef struct {
    Merge merge;
    int axis;
    Buffer *keys; // the place of each update
    Buffer *updates;
    Ex places;       // how many there are
    Buffer *sources; // for each place: its update, or -1
    Buffer *counts;  // for each place: how many updates were merged into that one
} Scatter;

static Domain all_places(Lowering *lowering, const Scatter *s) {
    Domain all = lower_domain_like(lowering, s->keys);
    domain_set_axis(&all, s->axis, s->places);
    return all;
}

static void find_among_few(Lowering *lowering, Scatter *s) {
    const Domain all = all_places(lowering, s);
    const Ex update = ex_variable_below(lower_extent(lowering, s->keys, s->axis));
    const Ex mine = ex_equal(rule_read_at(lowering, s->keys, all.index, s->axis, update), all.index[s->axis]);
    const Ex source = ex_select(ex_and(ex_live(lowering->exprs, 1, &update), mine), update, ex_like(update, -1));
    s->sources = lower_map(lowering, STOKER_INT32, &all, ex_reduce(REDUCE_MAX, source, 1, &update));
}

// Puts the updates in the order of their places, and makes the last one of each place the total of them all.
static void merge_updates(Lowering *lowering, Scatter *s, const Sorted *sorted) {
    const Domain all = lower_domain_like(lowering, s->updates);
    const Ex source = ex_clamp(lower_read(lowering, sorted->places, all.index), 0, all.dims[s->axis] - 1);
    const Type type = s->updates->type;
    Buffer *ordered = lower_map(lowering, type, &all, rule_read_at(lowering, s->updates, all.index, s->axis, source));
    const Running running = {s->axis, reduction_of(s->merge), .keys = sorted->values,
                             .type = type_is_real(type) ? working_type(type) : STOKER_INT64};
    s->updates = running_totals(lowering, running, ordered);
}

static Status find_sources(Lowering *lowering, Scatter *s) {
    if (s->merge == REPLACE && s->keys->dims[s->axis] <= FEW_UPDATES) {
        find_among_few(lowering, s);
        return STOKER_OK;
    }
    Sorted sorted;
    TRY(ordering_sort(lowering, s->keys, s->axis, &sorted));
    if (s->merge != REPLACE) merge_updates(lowering, s, &sorted);

    Domain all = all_places(lowering, s);
    Ex place = all.index[s->axis];
    const Ex last = ex_plus(ordering_search(lowering, sorted.values, all.index, s->axis, ex_plus(place, 1)), -1);
    const Ex found = ex_and(ex_less(ex_like(last, -1), last),
                            ex_equal(rule_read_at(lowering, sorted.values, all.index, s->axis, last), place));
    const Ex source = s->merge == REPLACE ? rule_read_at(lowering, sorted.places, all.index, s->axis, last) : last;
    s->sources = lower_map(lowering, STOKER_INT32, &all, ex_select(found, source, ex_like(source, -1)));
    if (s->merge != MEAN) return STOKER_OK;
    all = all_places(lowering, s);
    const Ex first = ordering_search(lowering, sorted.values, all.index, s->axis, all.index[s->axis]);
    s->counts =
        lower_map(lowering, STOKER_INT32, &all, ex_plus(ex_sub(lower_read(lowering, s->sources, all.index), first), 1));
    return STOKER_OK;
}

// An integer mean is rounded down.
static Ex mean_of(Ex sum, Ex count) {
    if (sum->kind == INTEGER) return ex_div(ex_sub(sum, ex_wrapped(sum, count)), count);
    return ex_div(sum, ex_convert(count, sum->kind));
}

// What becomes of the element `kept` at the place `index`.
static Ex scattered(Lowering *lowering, const Scatter *s, const Ex *index, Ex kept) {
    const Ex source = lower_read(lowering, s->sources, index);
    Ex value = rule_read_at(lowering, s->updates, index, s->axis, ex_clamp(source, 0, s->updates->dims[s->axis] - 1));
    if (s->merge != REPLACE) value = ex_combine(reduction_of(s->merge), kept, value);
    if (s->merge == MEAN) value = mean_of(value, ex_plus(lower_read(lowering, s->counts, index), 1));
    return ex_select(ex_less(source, ex_like(source, 0)), kept, value);
}

// The updates have the shape that the matching gather would give.
static Status shape_scatter(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0], *updates = node->inputs.at[2];
    Value *y = node->outputs.at[0];
    int merge = 0;
    TRY(read_merge(node, &merge));
    TRY(rule_type(x, merge == MEAN ? NUMBER_TYPES : merge == REPLACE ? ALL_TYPES | UINT64_TYPE : ALL_TYPES));
    TRY(rule_same_type(x, updates));
    TRY(node->op->variant ? gather_elements_shape(graph, node) : gather_nd_shape(graph, node));
    if (y->rank >= 0) TRY(rule_shaped(updates, y->rank, y->dims));
    rule_output(y, x->type, x->rank, x->dims);
    return STOKER_OK;
}

static Status begin_scatter(Lowering *lowering, Scatter *s) {
    int merge = 0;
    TRY(read_merge(lowering->node, &merge));
    *s = (Scatter){(Merge)merge, .updates = rule_input(lowering, 2)};
    if (!s->updates->length) rule_deliver(lowering, 0, rule_input(lowering, 0));
    return STOKER_OK;
}

// PyTorch scatters whole rows by expanding a list of indices, which is then sorted once and not for every column.
static Buffer *unexpanded(Lowering *lowering, const Value *indices, int axis) {
    Buffer *given = lower_buffer(lowering, indices);
    if (indices->data || !indices->producer || !node_is(indices->producer, "Expand")) return given;
    const Value *list = indices->producer->inputs.at[0];
    Domain thin = lower_domain_like(lowering, given);
    for (int i = 0, own = list->rank - given->rank; i < given->rank; i++, own++)
        if (i != axis && !given->extents[i] && (own < 0 || ex_is(list->dims[own], 1)))
            domain_set_axis(&thin, i, ex_integer(lowering->exprs, 1));
    return lower_map(lowering, given->type, &thin, lower_read(lowering, given, thin.index));
}

static Status lower_scatter_elements(Lowering *lowering, const Node *node) {
    Scatter s;
    TRY(begin_scatter(lowering, &s));
    if (!s.updates->length) return STOKER_OK;
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    TRY(rule_axis(node_integer(node, "axis", 0), out.rank, &s.axis));
    s.places = out.extents[s.axis];
    TRY(gather_resolve(lowering, unexpanded(lowering, node->inputs.at[1], s.axis), 1, &s.places, &s.keys));
    TRY(find_sources(lowering, &s));
    Ex reached = ex_integer(lowering->exprs, 1);
    for (int i = 0; i < out.rank; i++)
        if (i != s.axis)
            reached = ex_and(reached, ex_less(out.index[i], lower_extent(lowering, rule_input(lowering, 1), i)));
    const Ex kept = lower_read(lowering, rule_input(lowering, 0), out.index);
    lower_define(lowering, node->outputs.at[0], &out,
                 ex_select(reached, scattered(lowering, &s, out.index, kept), kept));
    return STOKER_OK;
}

// PyTorch exports an assignment to a slice, as in a detector's head, with indices that follow from shapes.
static Buffer *table_of_sources(Lowering *lowering, const Buffer *positions, const Domain *out, const Scatter *s) {
    const int tuple = (int)positions->dims[positions->rank - 1];
    const int64_t *given = positions->data, places = s->places->integer;
    int64_t *sources = NEW_ARRAY(lowering->pool, int64_t, (size_t)places);
    for (int64_t place = 0; place < places; place++) sources[place] = -1;
    for (int64_t update = 0; update < positions->length / tuple; update++) {
        int64_t place = 0;
        for (int i = 0; i < tuple; i++) place = (place * out->dims[i]) + *given++;
        sources[place] = update;
    }
    return lower_constant(lowering, STOKER_INT64, 1, &places, sources);
}

// Each tuple as one number, in a list that broadcasts against the updates.
static Buffer *tuples_as_keys(Lowering *lowering, Buffer *positions, const Domain *out, const Buffer *updates) {
    const Domain given = lower_domain_like(lowering, positions);
    const int last = given.rank - 1, tuple = (int)given.dims[last];
    Domain list = lower_domain_like(lowering, updates);
    for (int i = 1; i < list.rank; i++) domain_set_axis(&list, i, ex_integer(lowering->exprs, 1));
    Ex index[MAX_RANK] = {}, parts[MAX_RANK];
    ex_index(list.index[0], last, given.extents, index);
    for (int i = 0; i < tuple; i++)
        parts[i] = rule_read_at(lowering, positions, index, last, ex_integer(lowering->exprs, i));
    return lower_map(lowering, STOKER_INT64, &list, ex_flatten(lowering->exprs, tuple, parts, out->dims));
}

// The axes that the tuples index are taken as one, numbered within their bounds.
static Status lower_scatter_nd(Lowering *lowering, const Node *node) {
    Scatter s;
    TRY(begin_scatter(lowering, &s));
    if (!s.updates->length) return STOKER_OK;
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Buffer *positions = rule_input(lowering, 1);
    const int last = positions->rank - 1, tuple = (int)positions->dims[last], rank = 1 + out.rank - tuple;
    TRY(rule_fixed(positions, axes_from(last, last + 1)));
    TRY(gather_resolve(lowering, positions, tuple, out.extents, &positions));

    Ex extents[MAX_RANK] = {ex_product(lowering->exprs, last, lower_domain_like(lowering, positions).extents)};
    Ex index[MAX_RANK] = {ex_flatten(lowering->exprs, tuple, out.index, out.dims)};
    for (int i = 1; i < rank; i++) {
        extents[i] = out.extents[tuple + i - 1];
        index[i] = out.index[tuple + i - 1];
    }
    s.updates = rule_reshape(lowering, s.updates, lower_domain_over(rank, extents));
    s.places = ex_integer(lowering->exprs, element_count(tuple, out.dims));
    if (positions->role == BUFFER_CONSTANT && s.merge == REPLACE) {
        s.sources = table_of_sources(lowering, positions, &out, &s);
    } else {
        s.keys = tuples_as_keys(lowering, positions, &out, s.updates);
        TRY(find_sources(lowering, &s));
    }
    lower_define(lowering, node->outputs.at[0], &out,
                 scattered(lowering, &s, index, lower_read(lowering, rule_input(lowering, 0), out.index)));
    return STOKER_OK;
}

// TensorScatter

static Status check_tensor_scatter(const Node *node) { return rule_choice(node, "mode", "linear circular", &(int){}); }

static Status shape_tensor_scatter(Graph *, Node *node) {
    const Value *cache = node->inputs.at[0], *update = node->inputs.at[1], *starts = node_input(node, 2);
    int axis = 0;
    TRY(rule_axis(node_integer(node, "axis", -2), cache->rank, &axis));
    if (!axis) return FAIL(STOKER_INVALID, "the axis is that of the batch");
    TRY(rule_same_type(cache, update));
    TRY(rule_type(starts, INDEX_TYPES));
    TRY(rule_shaped(starts, 1, cache->dims));
    Ex dims[MAX_RANK];
    for (int i = 0; i < cache->rank; i++) dims[i] = i == axis ? nullptr : cache->dims[i];
    TRY(rule_shaped(update, cache->rank, dims));
    rule_output(node->outputs.at[0], cache->type, cache->rank, cache->dims);
    return rule_at_most(update->dims[axis], cache->dims[axis], "the update is longer than the cache");
}

static Status lower_tensor_scatter(Lowering *lowering, const Node *node) {
    Buffer *update = rule_input(lowering, 1), *starts = rule_input(lowering, 2);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    int axis = 0, circular = 0;
    TRY(rule_axis(node_integer(node, "axis", -2), out.rank, &axis));
    TRY(rule_choice(node, "mode", "linear circular", &circular));
    const Ex length = lower_extent(lowering, update, axis), room = out.extents[axis];
    if (starts && !circular)
        starts =
            rule_checked(lowering, starts, ex_like(room, 0), ex_sub(room, length), "a write passes the cache's end");
    Ex place = starts ? ex_sub(out.index[axis], lower_read(lowering, starts, out.index)) : out.index[axis];
    if (circular) place = ex_wrapped(place, room);
    lower_define(lowering, node->outputs.at[0], &out,
                 ex_select(ex_inside(place, length), rule_read_at(lowering, update, out.index, axis, place),
                           lower_read(lowering, rule_input(lowering, 0), out.index)));
    return STOKER_OK;
}

const Operator scatter_operators[] = {
    {"ScatterND", 3, 3, 1, "reduction:s", shape_scatter, lower_scatter_nd, check_scatter},
    {"ScatterElements", 3, 3, 1, "axis:i reduction:s", shape_scatter, lower_scatter_elements, check_scatter,
     .variant = 1},
    {"Scatter", 3, 3, 1, "axis:i", shape_scatter, lower_scatter_elements, .variant = 1},
    {"TensorScatter", 2, 3, 1, "axis:i mode:s", shape_tensor_scatter, lower_tensor_scatter, check_tensor_scatter},
    {},
};
