// Cutting tensors apart and joining them: Slice, Split and Concat.
#include <assert.h>

#include <inttypes.h>

#include "graph/join.h"
#include "graph/operators/rules.h"

// Position i of the output is position start + i * step of the input.
typedef struct {
    Ex start, count;
    int64_t step;
} Cut;

static int64_t within_any_size(int64_t value) { return max64(-MAX_ELEMENTS - 1, min64(value, MAX_ELEMENTS + 1)); }

// Counts a negative bound from the end, and clamps it to the range from `low` to `high`.
static Ex place_bound(Ex bound, Ex size, int64_t low, Ex high) {
    if (ex_known(bound, nullptr)) {
        // Exporters write "to the end" as a huge number, which need not show in a free dimension's formula.
        if (bound->integer >= INT32_MAX && !ex_known(size, nullptr)) return high;
        bound = ex_integer(bound->owner, within_any_size(bound->integer));
    }
    Ex position = ex_select(ex_less(bound, ex_like(bound, 0)), ex_add(bound, size), bound);
    return ex_min(ex_max(position, ex_integer(bound->owner, low)), high);
}

static Cut make_cut(Ex size, Ex start, Ex end, int64_t step) {
    const bool forward = step > 0;
    Ex high = forward ? size : ex_plus(size, -1);
    Ex first = place_bound(start, size, 0, high);
    Ex stop = place_bound(end, size, forward ? 0 : -1, high);
    Ex distance = forward ? ex_sub(stop, first) : ex_sub(first, stop);
    const int64_t stride = forward ? step : -step;
    return (Cut){first, ex_max(ex_divide_by(ex_plus(distance, stride - 1), stride), ex_like(size, 0)), step};
}

// Starts or ends that arrive with the data, read by `lowering`; a shape rule has none, and gets stand-ins.
static bool read_bounds(Exprs *exprs, Lowering *lowering, const Value *input, ExList *bounds, bool *measured) {
    if (rule_list(exprs, input, bounds)) return true;
    int64_t count = 0;
    if (input->rank != 1 || !ex_known(input->dims[0], &count) || count > MAX_RANK) return false;
    *measured = true;
    for (int64_t i = 0; i < count; i++) {
        Ex bound = ex_integer(exprs, i);
        if (lowering) bound = lower_read(lowering, lower_buffer(lowering, input), &bound);
        PUSH(exprs_pool(exprs), *bounds, ex_clamp(bound, -MAX_ELEMENTS - 1, MAX_ELEMENTS + 1));
    }
    return true;
}

// One cut an axis. Where a parameter is not known yet, `start` is null and `count` is a new symbol.
static Status read_cuts(Exprs *exprs, Lowering *lowering, const Node *node, Cut *cuts) {
    const Value *x = node->inputs.at[0];
    ExList starts;
    ExList ends;
    Integers axes;
    Integers steps;
    bool measured = false;
    const bool known = read_bounds(exprs, lowering, node->inputs.at[1], &starts, &measured) &&
                       read_bounds(exprs, lowering, node->inputs.at[2], &ends, &measured) &&
                       rule_integers(exprs, node_input(node, 3), &axes) &&
                       rule_integers(exprs, node_input(node, 4), &steps);
    for (int i = 0; i < x->rank; i++)
        cuts[i] = known ? (Cut){ex_integer(exprs, 0), ex_import(exprs, x->dims[i]), 1}
                        : (Cut){.count = ex_symbol(exprs, nullptr)};
    if (!known) return STOKER_OK;
    if (ends.count != starts.count || (axes.count && axes.count != starts.count) ||
        (steps.count && steps.count != starts.count))
        return FAIL(STOKER_INVALID, "starts, ends, axes and steps differ in length");
    int order[MAX_RANK];
    TRY(rule_listed_axes(axes, starts.count, x->rank, order));
    for (size_t i = 0; i < starts.count; i++) {
        const int64_t step = steps.count ? within_any_size(steps.at[i]) : 1;
        if (step == 0) return FAIL(STOKER_INVALID, "a step is 0");
        Cut *cut = &cuts[order[i]];
        assert(cut->count);
        const Ex most = ex_divide_by(ex_plus(cut->count, imaxabs(step) - 1), imaxabs(step));
        *cut = make_cut(cut->count, starts.at[i], ends.at[i], step);
        if (measured && !lowering) *cut = (Cut){.count = rule_measured(most)};
        if (measured && lowering) lower_measure(lowering, node->outputs.at[0]->dims[order[i]], cut->count);
    }
    return STOKER_OK;
}

static void cut_output(const Value *x, const Cut *cuts, Value *y) {
    Ex dims[MAX_RANK];
    for (int i = 0; i < x->rank; i++) dims[i] = cuts[i].count;
    rule_output(y, x->type, x->rank, dims);
}

static void define_cut(Lowering *lowering, const Cut *cuts, const Value *y) {
    const Domain out = lower_domain_of(lowering, y);
    Ex index[MAX_RANK];
    for (int i = 0; i < out.rank; i++) index[i] = ex_add(cuts[i].start, ex_times(out.index[i], cuts[i].step));
    lower_define(lowering, y, &out, lower_read(lowering, rule_input(lowering, 0), index));
}

static Status shape_slice(Graph *graph, Node *node) {
    Cut cuts[MAX_RANK] = {};
    for (size_t i = 1; i < node->inputs.count; i++) TRY(rule_type(node->inputs.at[i], INDEX_TYPES));
    TRY(read_cuts(graph->exprs, nullptr, node, cuts));
    cut_output(node->inputs.at[0], cuts, node->outputs.at[0]);
    return STOKER_OK;
}

static Status lower_slice(Lowering *lowering, const Node *node) {
    Cut cuts[MAX_RANK] = {};
    TRY(read_cuts(lowering->exprs, lowering, node, cuts));
    define_cut(lowering, cuts, node->outputs.at[0]);
    return STOKER_OK;
}

// With num_outputs the last part may be shorter.
static Status split_evenly(Exprs *exprs, const Node *node, Ex size, ExList *sizes) {
    const int64_t parts = (int64_t)node->outputs.count;
    const int64_t stated = node_integer(node, "num_outputs", parts);
    if (stated != parts)
        return FAIL(STOKER_INVALID, "num_outputs is %" PRId64 ", but there are %" PRId64 " outputs", stated, parts);
    if (!node_attribute(node, "num_outputs") && ex_known(size, nullptr) && size->integer % parts)
        return FAIL(STOKER_INVALID, "a dimension of %" PRId64 " does not split into %" PRId64 " equal parts",
                    size->integer, parts);
    if (!node_attribute(node, "num_outputs")) ex_assume(ex_not(ex_modulo_by(size, parts)));
    Ex part = ex_divide_by(ex_plus(size, parts - 1), parts);
    for (int64_t i = 1; i < parts; i++) PUSH(exprs_pool(exprs), *sizes, part);
    PUSH(exprs_pool(exprs), *sizes, ex_sub(size, ex_times(part, parts - 1)));
    return STOKER_OK;
}

// MAX_RANK cuts for each output.
static Status read_parts(Exprs *exprs, const Node *node, Cut **parts) {
    const Value *x = node->inputs.at[0];
    const size_t count = node->outputs.count;
    int axis = 0;
    ExList sizes;
    TRY(rule_axis(node_integer(node, "axis", 0), x->rank, &axis));
    Ex size = ex_import(exprs, x->dims[axis]);
    const bool known = rule_list(exprs, node_input(node, 1), &sizes);
    if (known && !sizes.count) TRY(split_evenly(exprs, node, size, &sizes));
    if (known && sizes.count != count)
        return FAIL(STOKER_INVALID, "split has %zu values for %zu outputs", sizes.count, count);
    *parts = NEW_ARRAY(exprs_pool(exprs), Cut, count * MAX_RANK);
    Ex start = ex_integer(exprs, 0);
    for (size_t part = 0; part < count; part++) {
        Cut *cuts = *parts + (part * MAX_RANK);
        for (int i = 0; i < x->rank; i++) cuts[i] = (Cut){ex_integer(exprs, 0), ex_import(exprs, x->dims[i]), 1};
        cuts[axis] = (Cut){start, known ? sizes.at[part] : ex_symbol(exprs, nullptr), 1};
        TRY(rule_size(cuts[axis].count));
        start = ex_add(start, cuts[axis].count);
        if (ex_known(size, nullptr) && start->low > size->integer) break;
    }
    if (ex_known(size, nullptr) && (start->low > size->integer || start->high < size->integer))
        return FAIL(STOKER_INVALID, "the parts do not add up to the dimension of %" PRId64, size->integer);
    ex_assume(ex_equal(start, size));
    return STOKER_OK;
}

static Status shape_split(Graph *graph, Node *node) {
    Cut *parts = nullptr;
    TRY(rule_type(node_input(node, 1), INDEX_TYPES));
    TRY(read_parts(graph->exprs, node, &parts));
    for (size_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.at[i]) cut_output(node->inputs.at[0], parts + (i * MAX_RANK), node->outputs.at[i]);
    return STOKER_OK;
}

static Status lower_split(Lowering *lowering, const Node *node) {
    Cut *parts = nullptr;
    TRY(read_parts(lowering->exprs, node, &parts));
    for (size_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.at[i]) define_cut(lowering, parts + (i * MAX_RANK), node->outputs.at[i]);
    return STOKER_OK;
}

static Status shape_concat(Graph *graph, Node *node) {
    const Value *first = node->inputs.at[0];
    int axis = 0;
    TRY(rule_axis(node_integer(node, "axis", 0), first->rank, &axis));
    Ex dims[MAX_RANK] = {};
    for (int i = 0; i < first->rank; i++) dims[i] = i == axis ? ex_integer(graph->exprs, 0) : first->dims[i];
    FOR_EACH (input, node->inputs) {
        const Value *x = *input;
        TRY(rule_same_type(first, x));
        if (x->rank != first->rank)
            return FAIL(STOKER_INVALID, "input '%s' has rank %d; expected %d", x->name, x->rank, first->rank);
        for (int i = 0; i < x->rank; i++)
            if (i != axis) TRY(rule_same_dim(dims[i], x->dims[i], "the inputs' dimensions off the axis", &dims[i]));
        dims[axis] = ex_add(dims[axis], x->dims[axis]);
        TRY(rule_size(dims[axis]));
    }
    rule_output(node->outputs.at[0], first->type, first->rank, dims);
    return STOKER_OK;
}

typedef struct {
    Ex offset, element;
} Piece;

// A binary search for the piece that holds `position`.
static Ex choose_piece(Ex position, const Piece *pieces, size_t count) {
    if (count == 1) return pieces->element;
    const size_t half = count / 2;
    Ex early = choose_piece(position, pieces, half);
    Ex late = choose_piece(position, pieces + half, count - half);
    return ex_select(ex_less(position, pieces[half].offset), early, late);
}

static Ex read_joined(Lowering *lowering, Buffer *const *parts, size_t part_count, int axis, const Domain *out) {
    Piece *pieces = NEW_ARRAY(lowering->pool, Piece, part_count);
    size_t count = 0;
    Ex offset = ex_integer(lowering->exprs, 0);
    for (Buffer *const *x = parts; x < parts + part_count; x++) {
        if ((*x)->dims[axis] == 0) continue;
        Domain at = *out;
        at.index[axis] = ex_sub(out->index[axis], offset);
        pieces[count++] = (Piece){offset, lower_read(lowering, *x, at.index)};
        offset = ex_add(offset, lower_extent(lowering, *x, axis));
    }
    return choose_piece(out->index[axis], pieces, count);
}

static Status lower_concat(Lowering *lowering, const Node *node) {
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    int axis = 0;
    TRY(rule_axis(node_integer(node, "axis", 0), out.rank, &axis));
    Buffers parts = {};
    FOR_EACH (input, node->inputs) PUSH(lowering->pool, parts, lower_buffer(lowering, *input));
    lower_define(lowering, node->outputs.at[0], &out, read_joined(lowering, parts.at, parts.count, axis, &out));
    return STOKER_OK;
}

Buffer *rule_join(Lowering *lowering, Buffer **parts, size_t count, int axis) {
    for (Join join = {count, JOINED_AT_ONCE}; join_next(&join);) {
        Buffer **some = parts + join.first;
        Ex length = ex_integer(lowering->exprs, 0);
        for (size_t i = 0; i < join.count; i++) length = ex_add(length, lower_extent(lowering, some[i], axis));
        Domain out = lower_domain_like(lowering, *some);
        domain_set_axis(&out, axis, length);
        parts[join.to] = lower_map(lowering, (*some)->type, &out, read_joined(lowering, some, join.count, axis, &out));
        parts[join.to]->kept = join.inner; // or fusion would undo the tree
    }
    return *parts;
}

const Operator slice_operators[] = {
    {"Slice", 3, 5, 1, "", shape_slice, lower_slice},
    {"Split", 1, 2, ANY_NUMBER, "axis:i num_outputs:i", shape_split, lower_split},
    {"Concat", 1, ANY_NUMBER, 1, "axis:i!", shape_concat, lower_concat},
    {},
};
