#include "graph/sizes.h"

#include "graph/expr_intern.h"
#include "graph/step.h"

bool ex_is_bounded(Ex e) {
    for (int i = 0; i < e->count; i++)
        if (!ex_is_bounded(e->args[i])) return false;
    return e->op != EX_SYMBOL || e->high < MAX_ELEMENTS;
}

Ex ex_size(Exprs *exprs, Buffer *buffer, int64_t position, int64_t low, int64_t high) {
    return ex_intern((Expr){exprs, EX_SIZE, INTEGER, .buffer = buffer, .low = low, .high = high, .count = 1,
                            .args = (Ex[]){ex_integer(exprs, position)}});
}

Ex ex_inside(Ex a, Ex extent) { return ex_and(ex_less(ex_integer(a->owner, -1), a), ex_less(a, extent)); }

Ex ex_live(Exprs *exprs, int count, const Ex *variables) {
    Ex live = ex_integer(exprs, 1);
    for (int i = 0; i < count; i++)
        if (variables[i]->limit) live = ex_and(live, ex_less(variables[i], variables[i]->limit));
    return live;
}

Ex ex_nearest_inside(Ex a, Ex extent) {
    const Ex zero = ex_like(a, 0);
    return ex_min(ex_max(a, zero), ex_max(ex_plus(extent, -1), zero));
}

Ex ex_wrapped(Ex a, Ex period) {
    if (ex_known(period, nullptr)) return ex_modulo_by(a, max64(period->integer, 1));
    period = ex_max(period, ex_like(period, 1));
    const Ex rest = ex_apply(EX_REMAINDER, a, period);
    return a->low >= 0 ? rest
                       : ex_nearest_inside(ex_select(ex_less(rest, ex_like(a, 0)), ex_add(rest, period), rest), period);
}

Ex ex_product(Exprs *exprs, int count, const Ex *factors) {
    Ex product = ex_integer(exprs, 1);
    for (int i = 0; i < count; i++) product = ex_mul(product, factors[i]);
    return product;
}

Ex ex_position(Exprs *exprs, int rank, const Ex *index, const Ex *extents) {
    Ex position = ex_integer(exprs, 0);
    for (int i = 0; i < rank; i++) position = ex_add(ex_mul(position, extents[i]), index[i]);
    return position;
}

void ex_index(Ex position, int rank, const Ex *extents, Ex *index) {
    int first = 0, last = -1; // the first axis that is not 1, and the last after it that varies
    while (first < rank && ex_is(extents[first], 1)) first++;
    int64_t dims[MAX_RANK + MAX_RANK];
    for (int i = 0; i < rank; i++) {
        dims[i] = ex_bound(extents[i]);
        if (i > first && !ex_known(extents[i], nullptr)) last = i;
    }
    if (last < 0) {
        ex_unflatten(position, rank, dims, index);
        return;
    }
    ex_unflatten(position, rank - last, dims + last, index + last);
    const Ex rest = ex_div(index[last], ex_max(extents[last], ex_like(position, 1)));
    index[last] = ex_wrapped(index[last], extents[last]);
    ex_index(rest, last, extents, index);
    index[first] = ex_clamp(index[first], 0, dims[first] - 1);
}

static Ex size_as_load(void *, Ex e) {
    return e->op == EX_SIZE ? ex_clamp(ex_load(e->owner, e->buffer, 1, e->args), e->low, e->high) : e;
}

Ex ex_load_sizes(Ex e) { return e->has_size ? ex_rewrite(e, size_as_load, nullptr) : e; }

// Both arms of a select are evaluated, so that whether the data decides a formula does not depend on the sizes.
bool ex_evaluate(Ex e, const int64_t *sizes, int64_t *value) {
    int64_t args[3] = {};
    uint64_t sum = (uint64_t)e->integer;
    for (int i = 0; i < e->count; i++) {
        int64_t *arg = &args[e->op == EX_SUM ? 0 : i];
        if (!ex_evaluate(e->args[i], sizes, arg)) return false;
        if (e->op == EX_SUM) sum += (uint64_t)*arg * (uint64_t)e->factors[i];
    }
    switch (e->op) {
    case EX_CONSTANT:
    case EX_SUM: *value = (int64_t)sum; break;
    case EX_SIZE:
        if (e->buffer->role != BUFFER_INPUT) return false;
        *value = sizes ? sizes[args[0]] : e->high;
        break;
    case EX_DIVIDE_BY: *value = floor_div(args[0], e->integer); break;
    case EX_MODULO_BY: *value = floor_mod(args[0], e->integer); break;
    case EX_LESS: *value = args[0] < args[1]; break;
    case EX_EQUAL: *value = args[0] == args[1]; break;
    case EX_SELECT: *value = args[args[0] ? 1 : 2]; break;
    case EX_NARROW: *value = element_integer((Type)e->integer, args, 0); break; // little-endian
    default:
        if (e->op < EX_TIMES) return false;
        *value = ex_fold_integer(e->op, args[0], args[1]);
    }
    return e->kind == INTEGER;
}
