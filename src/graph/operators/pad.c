// Pad, in its four modes. Negative padding crops, and does so before the edges are continued.
#include <inttypes.h>

#include "graph/operators/rules.h"

enum { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_WRAP };

typedef struct {
    bool known;
    Ex before[MAX_RANK], after[MAX_RANK];
} Margins;

static Status read_mode(const Node *node, int *mode) {
    return rule_choice(node, "mode", "constant edge reflect wrap", mode);
}

static Status check_pad(const Node *node) { return read_mode(node, &(int){}); }

static Status read_margins(Exprs *exprs, const Node *node, Margins *margins) {
    const int rank = node->inputs.at[0]->rank;
    ExList pads;
    Integers axes;
    for (int i = 0; i < MAX_RANK; i++) margins->before[i] = margins->after[i] = ex_integer(exprs, 0);
    margins->known = rule_list(exprs, node->inputs.at[1], &pads) && rule_integers(exprs, node_input(node, 3), &axes);
    if (!margins->known) return STOKER_OK;
    const size_t count = node_input(node, 3) ? axes.count : (size_t)rank;
    if (pads.count != 2 * count)
        return FAIL(STOKER_INVALID, "pads has %zu values; expected %zu", pads.count, 2 * count);
    FOR_EACH (pad, pads)
        if ((*pad)->low > MAX_ELEMENTS || (*pad)->high < -MAX_ELEMENTS)
            return FAIL(STOKER_UNSUPPORTED, "pads holds a value beyond the limit of %" PRId64, MAX_ELEMENTS);
    int order[MAX_RANK];
    TRY(rule_listed_axes(axes, count, rank, order));
    for (size_t i = 0; i < count; i++) {
        margins->before[order[i]] = pads.at[i];
        margins->after[order[i]] = pads.at[count + i];
    }
    return STOKER_OK;
}

static Status shape_pad(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    Margins margins;
    TRY(rule_type(node->inputs.at[1], INDEX_TYPES));
    TRY(rule_setting(x, node_input(node, 2)));
    TRY(rule_type(node_input(node, 3), INDEX_TYPES));
    TRY(read_margins(graph->exprs, node, &margins));
    Ex dims[MAX_RANK];
    for (int i = 0; i < x->rank; i++) {
        dims[i] = margins.known ? ex_add(x->dims[i], ex_add(margins.before[i], margins.after[i]))
                                : ex_symbol(graph->exprs, nullptr);
        TRY(rule_size(dims[i]));
    }
    rule_output(node->outputs.at[0], x->type, x->rank, dims);
    return STOKER_OK;
}

// Where `position` falls in a row of `size` elements that is continued both ways.
static Ex continue_row(int mode, Ex position, Ex size) {
    if (mode == PAD_EDGE) return ex_nearest_inside(position, size);
    if (mode == PAD_WRAP) return ex_wrapped(position, size);
    Ex period = ex_times(ex_plus(size, -1), 2);
    Ex phase = ex_wrapped(position, period);
    return ex_nearest_inside(ex_min(phase, ex_sub(period, phase)), size);
}

static Status define_continued(Lowering *lowering, int mode, const Margins *margins, const Domain *out) {
    Buffer *x = rule_input(lowering, 0);
    Ex index[MAX_RANK];
    for (int i = 0; i < out->rank; i++) {
        Ex before = margins->before[i], after = margins->after[i], zero = ex_like(before, 0);
        Ex size = ex_add(lower_extent(lowering, x, i), ex_add(ex_min(before, zero), ex_min(after, zero)));
        if (size->high < 1) return FAIL(STOKER_INVALID, "axis %d has no elements to pad with", i);
        Ex position = ex_sub(out->index[i], ex_max(before, zero));
        if (before->high > 0 || after->high > 0) {
            ex_assume(ex_less(zero, size));
            position = continue_row(mode, position, size);
        }
        index[i] = ex_sub(position, ex_min(before, zero));
    }
    lower_define(lowering, lowering->node->outputs.at[0], out, lower_read(lowering, x, index));
    return STOKER_OK;
}

static void define_filled(Lowering *lowering, const Margins *margins, const Domain *out) {
    Buffer *x = rule_input(lowering, 0);
    Buffer *given = rule_input(lowering, 2);
    const Kind kind = kind_of(x->type);
    Ex value = given ? ex_convert(rule_read_single(lowering, given), kind) : ex_constant(lowering->exprs, kind, 0);
    if (element_count(x->rank, x->dims) > 0) {
        Ex inside = ex_integer(lowering->exprs, 1);
        Ex index[MAX_RANK];
        for (int i = 0; i < out->rank; i++) {
            index[i] = ex_sub(out->index[i], margins->before[i]);
            inside = ex_and(inside, ex_inside(index[i], lower_extent(lowering, x, i)));
        }
        value = ex_select(inside, lower_read(lowering, x, index), value);
    }
    lower_define(lowering, lowering->node->outputs.at[0], out, value);
}

static Status lower_pad(Lowering *lowering, const Node *node) {
    int mode = PAD_CONSTANT;
    Margins margins;
    TRY(read_mode(node, &mode));
    TRY(read_margins(lowering->exprs, node, &margins));
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    if (mode != PAD_CONSTANT) return define_continued(lowering, mode, &margins, &out);
    define_filled(lowering, &margins, &out);
    return STOKER_OK;
}

const Operator pad_operators[] = {
    {"Pad", 2, 4, 1, "mode:s", shape_pad, lower_pad, check_pad},
    {},
};
