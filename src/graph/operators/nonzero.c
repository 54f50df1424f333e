// NonZero, as maps: a running count of the elements that are not zero, and then a binary search in it for each result.
#include "graph/operators/rules.h"

enum { RUN = 32 }; // the running count is taken within runs of this length, and then over the runs in the same way

static Status shape_nonzero(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    const Ex dims[] = {ex_integer(graph->exprs, x->rank), rule_measured(ex_product(graph->exprs, x->rank, x->dims))};
    rule_output(node->outputs.at[0], STOKER_INT64, 2, dims);
    return STOKER_OK;
}

// The sum of the elements of one run, up to and with its number `last`.
static Ex sum_of_run(Lowering *lowering, Buffer *list, Ex run, Ex last) {
    const Ex member = ex_variable(lowering->exprs, min64(RUN, list->length));
    const Ex place = ex_add(ex_times(run, RUN), member), term = lower_read(lowering, list, &place);
    const Ex counts = ex_and(ex_not(ex_less(last, member)), ex_within(place, list->length));
    return ex_reduce(REDUCE_SUM, ex_select(counts, term, ex_like(term, 0)), 1, &member);
}

// Each level is kept, since fusion would nest their loops.
static Buffer *running_sums(Lowering *lowering, Buffer *list, Type type) {
    const Domain all = lower_domain(lowering, 1, list->dims);
    const Ex run = ex_divide_by(all.index[0], RUN), before = ex_plus(run, -1);
    Ex earlier = ex_integer(lowering->exprs, 0);
    if (list->length > RUN) {
        const Domain runs = lower_domain(lowering, 1, (int64_t[]){ceil_div(list->length, RUN)});
        Buffer *totals = lower_map(lowering, type, &runs, sum_of_run(lowering, list, runs.index[0], ex_like(run, RUN)));
        totals->kept = true;
        earlier = ex_select(ex_not(run), earlier, lower_read(lowering, running_sums(lowering, totals, type), &before));
    }
    Buffer *sums = lower_map(lowering, type, &all,
                             ex_add(earlier, sum_of_run(lowering, list, run, ex_modulo_by(all.index[0], RUN))));
    sums->kept = true;
    return sums;
}

static Status lower_nonzero(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    const Domain in = lower_domain_like(lowering, x);
    const int64_t length = element_count(in.rank, in.dims);
    const Type type = length > INT32_MAX ? STOKER_INT64 : STOKER_INT32;

    // Positions are counted in the bounds, which keeps their order.
    const Domain all = lower_domain(lowering, 1, &length);
    Ex index[MAX_RANK], wanted = ex_integer(lowering->exprs, 1);
    ex_unflatten(all.index[0], in.rank, in.dims, index);
    for (int i = 0; i < in.rank; i++) wanted = ex_and(wanted, ex_less(index[i], in.extents[i]));
    wanted = ex_and(wanted, ex_cast(lower_read(lowering, x, index), STOKER_BOOL));
    Buffer *flags = lower_map(lowering, STOKER_BOOL, &all, wanted);
    flags->kept = true;
    Buffer *sums = running_sums(lowering, flags, type);

    const Value *y = node->outputs.at[0];
    lower_measure(lowering, y->dims[1], lower_read(lowering, sums, (Ex[]){ex_integer(lowering->exprs, length - 1)}));
    const Domain out = lower_domain_of(lowering, y), results = lower_domain_over(1, &out.extents[1]);
    // Result i is at the number of positions whose count is at most i.
    Ex place = ex_integer(lowering->exprs, 0);
    for (int bit = 63 - __builtin_clzll((uint64_t)length); bit >= 0; bit--) {
        const Ex further = ex_min(ex_plus(place, INT64_C(1) << bit), ex_integer(lowering->exprs, length));
        const Ex count = lower_read(lowering, sums, (Ex[]){ex_plus(further, -1)});
        place = ex_select(ex_less(results.index[0], count), place, further);
    }
    Buffer *places = lower_map(lowering, type, &results, place);

    ex_unflatten(ex_clamp(lower_read(lowering, places, &out.index[1]), 0, length - 1), in.rank, in.dims, index);
    lower_define(lowering, y, &out, rule_choose(out.index[0], in.rank, index));
    return STOKER_OK;
}

const Operator nonzero_operators[] = {
    {"NonZero", 1, 1, 1, "", shape_nonzero, lower_nonzero},
    {},
};
