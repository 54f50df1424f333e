// Reductions over a set of axes.
#include "graph/operators/fold.h"

Fold fold_begin(Lowering *lowering, Buffer *buffer, AxisSet axes) {
    Fold fold = {.lowering = lowering, .axes = axes, .whole = lower_domain_like(lowering, buffer)};
    fold.result = fold.whole;
    for (int i = 0; i < buffer->rank; i++) {
        if (!has_axis(axes, i)) continue;
        fold.folded.extents[fold.folded.rank] = fold.whole.extents[i];
        fold.folded.index[fold.folded.rank++] = fold.whole.index[i];
        domain_set_axis(&fold.result, i, ex_integer(lowering->exprs, 1));
    }
    fold.size = ex_product(lowering->exprs, fold.folded.rank, fold.folded.extents);
    fold.element = fold.size->high ? lower_read(lowering, buffer, fold.whole.index)
                                   : ex_constant(lowering->exprs, kind_of(buffer->type), 0);
    return fold;
}

Ex fold_reduce(const Fold *fold, Reduction reduction, Ex term) {
    const Ex identity = ex_identity(term->owner, reduction, term->kind);
    if (!fold->size->high) return identity;
    term = ex_select(ex_live(term->owner, fold->folded.rank, fold->folded.index), term, identity);
    return ex_reduce(reduction, term, fold->folded.rank, fold->folded.index);
}

Ex fold_mean(const Fold *fold, Ex term) {
    return ex_div(fold_reduce(fold, REDUCE_SUM, term), ex_convert(fold->size, term->kind));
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
    Ex place = ex_position(exprs, fold->folded.rank, fold->folded.index, fold->folded.extents);
    Ex candidate = ex_select(found, place, last ? ex_integer(exprs, 0) : ex_plus(fold->size, -1));
    return fold_reduce(fold, last ? REDUCE_MAX : REDUCE_MIN, candidate);
}
