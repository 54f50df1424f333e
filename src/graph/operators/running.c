// CumSum, CumProd and LogCumSumExp, and the running totals that they share with other operators.
#include "graph/operators/running.h"

#include <math.h>

#include "graph/operators/elementwise.h"

// A short axis is one loop. A longer one has short runs, since each total reads all of its run.
enum { SINGLE_RUN = 64, RUN = 16 };

// The greatest term is taken out first, unless it is infinite.
static Ex log_shift(Ex greatest) {
    return ex_select(ex_less(ex_absolute(greatest), ex_like(greatest, INFINITY)), greatest, ex_like(greatest, 0));
}

static Ex log_sum(Ex term, Ex member) {
    const Ex other = ex_variable(term->owner, ex_extent(member));
    const Ex shift = log_shift(ex_reduce(REDUCE_MAX, ex_substitute(term, 1, &member, &other), 1, &other));
    return ex_add(shift, ex_unary(EX_LOG, ex_reduce(REDUCE_SUM, ex_unary(EX_EXP, ex_sub(term, shift)), 1, &member)));
}

static Ex combine(const Running *running, Ex a, Ex b) {
    if (!running->logarithms) return ex_combine(running->reduction, a, b);
    const Ex shift = log_shift(ex_max(a, b));
    const Ex sum = ex_add(ex_unary(EX_EXP, ex_sub(a, shift)), ex_unary(EX_EXP, ex_sub(b, shift)));
    return ex_add(shift, ex_unary(EX_LOG, sum));
}

static Ex nothing(Lowering *lowering, const Running *running) {
    return ex_identity(lowering->exprs, running->logarithms ? REDUCE_MAX : running->reduction, kind_of(running->type));
}

static Ex same_key(Lowering *lowering, const Running *running, const Ex *index, Ex a, Ex b) {
    if (!running->keys) return ex_integer(lowering->exprs, 1);
    return ex_equal(rule_read_at(lowering, running->keys, index, running->axis, a),
                    rule_read_at(lowering, running->keys, index, running->axis, b));
}

// The total of the terms from the start of its run up to and with the one at `last`.
static Ex within_run(Lowering *lowering, const Running *running, Buffer *terms, const Ex *index, Ex last, int64_t run) {
    const Ex member = ex_variable(lowering->exprs, run);
    const Ex place = ex_add(ex_times(ex_divide_by(last, run), run), member);
    const Ex counts = ex_and(ex_not(ex_less(last, place)), same_key(lowering, running, index, place, last));
    const Ex given = ex_convert(rule_read_at(lowering, terms, index, running->axis, place), kind_of(running->type));
    const Ex term = ex_select(counts, given, nothing(lowering, running));
    return running->logarithms ? log_sum(term, member) : ex_reduce(running->reduction, term, 1, &member);
}

// A point for each whole run of `buffer`, and the place of that run's last element.
static Domain whole_runs(Lowering *lowering, const Buffer *buffer, int axis, Ex *last) {
    Domain runs = lower_domain_like(lowering, buffer);
    domain_set_axis(&runs, axis, ex_divide_by(runs.extents[axis], RUN));
    *last = ex_plus(ex_times(runs.index[axis], RUN), RUN - 1);
    return runs;
}

static Buffer *totals_of_runs(Lowering *lowering, Running running, Buffer *terms) {
    Ex last = nullptr;
    Domain runs = whole_runs(lowering, terms, running.axis, &last);
    Buffer *each =
        lower_map(lowering, running.type, &runs, within_run(lowering, &running, terms, runs.index, last, RUN));
    each->kept = true; // fusion would nest the levels' loops
    if (running.keys) {
        runs = whole_runs(lowering, running.keys, running.axis, &last);
        running.keys = lower_map(lowering, running.keys->type, &runs,
                                 rule_read_at(lowering, running.keys, runs.index, running.axis, last));
    }
    Buffer *totals = running_totals(lowering, running, each);
    totals->kept = true;
    return totals;
}

Buffer *running_totals(Lowering *lowering, Running running, Buffer *terms) {
    const Domain all = lower_domain_like(lowering, terms);
    const Ex place = all.index[running.axis];
    const int64_t length = max64(all.dims[running.axis], 1);
    Ex total = within_run(lowering, &running, terms, all.index, place, length > SINGLE_RUN ? RUN : length);
    if (length > SINGLE_RUN) {
        const Ex run = ex_divide_by(place, RUN);
        const Ex continues = ex_and(ex_less(ex_like(run, 0), run),
                                    same_key(lowering, &running, all.index, ex_plus(ex_times(run, RUN), -1), place));
        Buffer *runs = totals_of_runs(lowering, running, terms);
        const Ex earlier = rule_read_at(lowering, runs, all.index, running.axis, ex_plus(run, -1));
        total = combine(&running, ex_select(continues, earlier, nothing(lowering, &running)), total);
    }
    return lower_map(lowering, running.type, &all, total);
}

static Status check_cumulative(const Node *node) {
    TRY(rule_flag(node, "exclusive"));
    return rule_flag(node, "reverse");
}

static Status shape_cumulative(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(rule_type(x, node->op->types));
    TRY(rule_least_rank(x, 1));
    TRY(rule_type(node_input(node, 1), INDEX_TYPES));
    TRY(rule_single(node_input(node, 1)));
    rule_output(node->outputs.at[0], x->type, x->rank, x->dims);
    return rule_axis(node_integer(node, "axis", 0), x->rank, &(int){});
}

static Buffer *reversed(Lowering *lowering, Buffer *x, int axis) {
    const Domain all = lower_domain_like(lowering, x);
    const Ex place = ex_sub(ex_plus(all.extents[axis], -1), all.index[axis]);
    return lower_map(lowering, x->type, &all, rule_read_at(lowering, x, all.index, axis, place));
}

static Status lower_cumulative(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    Running running = {.reduction = (Reduction)node->op->variant,
                       .logarithms = node->op->max_inputs == 1,
                       .type = working_type(x->type)};
    Integers axis;
    TRY(rule_need_integers(lowering, node_input(node, 1), &axis));
    TRY(rule_axis(axis.count ? axis.at[0] : node_integer(node, "axis", 0), x->rank, &running.axis));
    const bool reverse = node_integer(node, "reverse", 0);
    Buffer *totals = running_totals(lowering, running, reverse ? reversed(lowering, x, running.axis) : x);

    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Ex place = out.index[running.axis];
    if (reverse) place = ex_sub(ex_plus(out.extents[running.axis], -1), place);
    Ex total = rule_read_at(lowering, totals, out.index, running.axis, place);
    if (node_integer(node, "exclusive", 0))
        total = ex_select(ex_not(place), nothing(lowering, &running),
                          rule_read_at(lowering, totals, out.index, running.axis, ex_plus(place, -1)));
    lower_define(lowering, node->outputs.at[0], &out, total);
    return STOKER_OK;
}

const Operator running_operators[] = {
    {"CumSum", 2, 2, 1, "exclusive:i reverse:i", shape_cumulative, lower_cumulative, check_cumulative,
     .variant = REDUCE_SUM, .types = NUMBER_TYPES},
    {"CumProd", 2, 2, 1, "exclusive:i reverse:i", shape_cumulative, lower_cumulative, check_cumulative,
     .variant = REDUCE_PRODUCT, .types = NUMBER_TYPES},
    {"LogCumSumExp", 1, 1, 1, "axis:i", shape_cumulative, lower_cumulative, .variant = REDUCE_SUM, .types = REAL_TYPES},
    {},
};
