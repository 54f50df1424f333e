// A sort is a TopK step that keeps everything, and a search is a binary one, spelt out in a map.
#include "graph/operators/ordering.h"

#include "graph/operators/elementwise.h"
#include "graph/operators/running.h"
#include "graph/operators/selection.h"

Status ordering_sort(Lowering *lowering, Buffer *x, int axis, Sorted *sorted) {
    Buffer *results[2];
    TRY(selection_top_k(lowering, x, axis, x->dims[axis], true, results));
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        const Domain all = lower_domain_like(lowering, x);
        results[i] = lower_map(lowering, results[i]->type, &all, lower_read(lowering, results[i], all.index));
    }
    *sorted = (Sorted){axis, results[TOP_K_VALUES], results[TOP_K_INDICES]};
    return STOKER_OK;
}

static Ex comes_before(Ex a, Ex b) { return ex_or(ex_less(a, b), ex_and(ex_is_nan(b), ex_equal(a, a))); }

Ex ordering_search(Lowering *lowering, Buffer *sorted, const Ex *index, int axis, Ex value) {
    const Ex length = lower_extent(lowering, sorted, axis);
    Ex count = ex_integer(lowering->exprs, 0);
    for (int bit = 63 - __builtin_clzll((uint64_t)sorted->dims[axis]); bit >= 0; bit--) {
        const Ex further = ex_min(ex_plus(count, INT64_C(1) << bit), length);
        const Ex last = rule_read_at(lowering, sorted, index, axis, ex_plus(further, -1));
        count = ex_select(comes_before(last, value), further, count);
    }
    return count;
}

Listed ordering_list(Lowering *lowering, Buffer *flags, Ex measured) {
    const Type type = flags->dims[0] > INT32_MAX ? STOKER_INT64 : STOKER_INT32;
    flags->kept = true;
    Buffer *counts = running_totals(lowering, (Running){.reduction = REDUCE_SUM, .type = type}, flags);
    counts->kept = true;
    const Ex length = lower_extent(lowering, flags, 0), none = ex_like(length, 0);
    lower_measure(lowering, measured,
                  ex_select(ex_not(length), none, lower_read(lowering, counts, (Ex[]){ex_plus(length, -1)})));
    const Domain set = lower_domain_over(1, (Ex[]){ex_import(lowering->exprs, measured)});
    const Ex place = ordering_search(lowering, counts, set.index, 0, ex_plus(set.index[0], 1));
    return (Listed){counts, lower_map(lowering, type, &set, place)};
}
