// Reductions over a set of axes.
#include "graph/operators/fold.h"

Fold fold_begin(Lowering *lowering, Buffer *buffer, AxisSet axes) {
    Fold fold = {.lowering = lowering, .axes = axes, .whole = lower_domain(lowering, buffer->rank, buffer->dims)};
    fold.result = fold.whole;
    for (int i = 0; i < buffer->rank; i++) {
        if (!has_axis(axes, i)) continue;
        fold.folded.dims[fold.folded.rank] = buffer->dims[i];
        fold.folded.index[fold.folded.rank++] = fold.whole.index[i];
        fold.result.dims[i] = 1;
        fold.result.index[i] = ex_integer(lowering->exprs, 0);
    }
    fold.size = element_count(fold.folded.rank, fold.folded.dims);
    fold.element = fold.size ? lower_read(lowering, buffer, fold.whole.index)
                             : ex_constant(lowering->exprs, kind_of(buffer->type), 0);
    return fold;
}

Ex fold_reduce(const Fold *fold, Reduction reduction, Ex term) {
    if (fold->size == 0) return ex_identity(term->owner, reduction, term->kind);
    return ex_reduce(reduction, term, fold->folded.rank, fold->folded.index);
}

Ex fold_mean(const Fold *fold, Ex term) {
    return ex_div(fold_reduce(fold, REDUCE_SUM, term), ex_like(term, (double)fold->size));
}

Ex fold_norm(const Fold *fold, double p) {
    return ex_power(fold_reduce(fold, REDUCE_SUM, ex_power(ex_absolute(ex_as_real(fold->element)), p)), 1 / p);
}

Buffer *fold_keep(const Fold *fold, Type type, Ex value) {
    return lower_map(fold->lowering, working_type(type), &fold->result, value);
}

Ex fold_recall(const Fold *fold, Buffer *kept) {
    return lower_read_broadcast(fold->lowering, kept, fold->whole.rank, fold->whole.index);
}

Buffer *fold_extreme(Lowering *lowering, Buffer *buffer, AxisSet axes, Reduction reduction) {
    const Fold fold = fold_begin(lowering, buffer, axes);
    return fold_keep(&fold, buffer->type, fold_reduce(&fold, reduction, fold.element));
}

Ex fold_position(const Fold *fold, Buffer *extreme, bool last) {
    Exprs *exprs = fold->lowering->exprs;
    Ex found = ex_or(ex_equal(fold->element, fold_recall(fold, extreme)), ex_is_nan(fold->element));
    Ex place = ex_flatten(exprs, fold->folded.rank, fold->folded.index, fold->folded.dims);
    Ex candidate = ex_select(found, place, ex_integer(exprs, last ? 0 : fold->size - 1));
    return fold_reduce(fold, last ? REDUCE_MAX : REDUCE_MIN, candidate);
}
