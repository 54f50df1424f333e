// Operators that keep the elements in their order and change at most the shape.
#include <inttypes.h>

#include "graph/operators/rules.h"

static Status same_elements(Node *node, int rank, const Ex *dims) {
    const Value *x = node->inputs.at[0];
    rule_output(node->outputs.at[0], x->type, rank, dims);
    node->outputs.at[0]->elements = x->elements;
    return STOKER_OK;
}

static Status unknown_shape(Graph *graph, Node *node, int rank) {
    rule_output_unknown(graph, node->outputs.at[0], node->inputs.at[0]->type, rank);
    return STOKER_OK;
}

// A product of dimensions, as a number times factors that are not known.
enum { MAX_FACTORS = 32 };
typedef struct {
    int64_t number;
    int count;
    Ex at[MAX_FACTORS];
    bool too_large;
} Factors;

static void multiply(Factors *product, Ex e) {
    if (product->too_large) return;
    if (e->op == EX_CONSTANT) {
        product->too_large = __builtin_mul_overflow(product->number, e->integer, &product->number);
    } else if (e->op == EX_TIMES) {
        multiply(product, e->args[0]);
        multiply(product, e->args[1]);
    } else if (e->op == EX_SUM && e->count == 1 && e->integer == 0 && e->factors[0] > 0) {
        multiply(product, ex_integer(e->owner, e->factors[0]));
        multiply(product, e->args[0]);
    } else if (product->count < MAX_FACTORS) {
        product->at[product->count++] = e;
    } else {
        product->too_large = true;
    }
}

// The product of `dims` but the one at `skipped`.
static Factors factors_of(int rank, const Ex *dims, int skipped) {
    Factors product = {.number = 1};
    for (int i = 0; i < rank; i++)
        if (i != skipped) multiply(&product, dims[i]);
    return product;
}

static bool cancel(Factors *product, Ex factor) {
    for (int i = 0; i < product->count; i++) {
        if (product->at[i] != factor) continue;
        product->at[i] = product->at[--product->count];
        return true;
    }
    return false;
}

static bool same_product(int count, const Ex *dims, int other_count, const Ex *other) {
    Factors a = factors_of(count, dims, -1);
    const Factors b = factors_of(other_count, other, -1);
    bool same = !a.too_large && !b.too_large && a.number == b.number && a.count == b.count;
    for (int i = 0; same && i < b.count; i++) same = cancel(&a, b.at[i]);
    return same;
}

// Each run of axes with equal products is converted on its own, so an axis that is left alone stays a plain variable.
// Where the formulas do not show such a run, all that is left is one.
Buffer *rule_reshape(Lowering *lowering, Buffer *buffer, Domain out) {
    Exprs *exprs = lowering->exprs;
    if (!buffer->length) return lower_map(lowering, buffer->type, &out, ex_integer(exprs, 0));
    Ex given[MAX_RANK], index[MAX_RANK];
    for (int i = 0; i < buffer->rank; i++) {
        given[i] = lower_extent(lowering, buffer, i);
        index[i] = ex_integer(exprs, 0);
    }
    for (int from = 0, to = 0; from < buffer->rank && to < out.rank;) {
        const Ex *source = given + from, *target = out.extents + to;
        int taken = 1, made = 1;
        while (!same_product(taken, source, made, target) && (from + taken < buffer->rank || to + made < out.rank)) {
            const bool shorter = ex_product(exprs, taken, source)->high < ex_product(exprs, made, target)->high;
            ++*(to + made == out.rank || (shorter && from + taken < buffer->rank) ? &taken : &made);
        }
        ex_index(ex_position(exprs, made, out.index + to, target), taken, source, index + from);
        from += taken;
        to += made;
    }
    return lower_map(lowering, buffer->type, &out, lower_read(lowering, buffer, index));
}

static Status lower_reshape(Lowering *lowering, const Node *node) {
    const Value *y = node->outputs.at[0];
    lower_bind(lowering, y, rule_reshape(lowering, rule_input(lowering, 0), lower_domain_of(lowering, y)));
    return STOKER_OK;
}

// Null when the divisor's unknown factors do not cancel.
static Ex quotient(Exprs *exprs, Factors total, const Factors *divisor) {
    if (total.too_large || divisor->too_large || divisor->number <= 0) return nullptr;
    for (int i = 0; i < divisor->count; i++)
        if (!cancel(&total, divisor->at[i])) return nullptr;
    Ex unknown = ex_product(exprs, total.count, total.at);
    if (total.number % divisor->number == 0) return ex_times(unknown, total.number / divisor->number);
    return total.count ? ex_divide_by(ex_times(unknown, total.number), divisor->number) : nullptr;
}

// Checks the number of elements as far as it is known, and works out the dimension at `free_axis`, if that is not -1.
static Status fit_elements(Graph *graph, const Value *x, int rank, Ex *dims, int free_axis) {
    const Factors total = factors_of(x->rank, x->dims, -1);
    const Factors given = factors_of(rank, dims, free_axis);
    if (!total.count && !total.too_large && !given.count) {
        const bool fits =
            free_axis < 0 ? total.number == given.number : given.number && total.number % given.number == 0;
        if (given.too_large || !fits) {
            Value wanted = {};
            rule_output(&wanted, x->type, rank, dims);
            return FAIL(STOKER_INVALID, "%s cannot be reshaped to %s", value_text(graph->pool, x),
                        value_text(graph->pool, &wanted));
        }
    }
    const Ex count = ex_product(graph->exprs, x->rank, x->dims);
    if (free_axis >= 0) {
        dims[free_axis] = ex_like(count, 1);
        const Ex others = ex_product(graph->exprs, rank, dims), rest = quotient(graph->exprs, total, &given);
        const bool bounded = ex_is_bounded(count) && ex_is_bounded(others) && others->high > 0;
        dims[free_axis] = rest ? rest : bounded ? ex_div(count, others) : ex_symbol(graph->exprs, nullptr);
    }
    if (!same_product(x->rank, x->dims, rank, dims)) ex_assume(ex_equal(count, ex_product(graph->exprs, rank, dims)));
    return STOKER_OK;
}

static Status shape_reshape(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    int rank = 0;
    ExList wanted;
    TRY(rule_list_length(node->inputs.at[1], &rank));
    if (!rule_list(graph->exprs, node->inputs.at[1], &wanted)) return unknown_shape(graph, node, rank);
    Ex dims[MAX_RANK];
    int free_axis = -1;
    for (int i = 0; i < rank; i++) {
        dims[i] = wanted.at[i];
        if (ex_is(dims[i], -1)) {
            if (free_axis >= 0) return FAIL(STOKER_INVALID, "the shape holds -1 twice");
            free_axis = i;
        } else if (ex_is(dims[i], 0) && !node_integer(node, "allowzero", 0)) {
            if (i >= x->rank)
                return FAIL(STOKER_INVALID, "the shape copies axis %d of an input of rank %d", i, x->rank);
            dims[i] = x->dims[i];
        } else if (dims[i]->op == EX_SELECT && dims[i]->low < 0) {
            dims[i] = ex_symbol(graph->exprs, nullptr); // it may turn out to be -1
        } else {
            TRY(rule_size(dims[i]));
            // A 0 would copy the input's dimension. Of an empty tensor, that is never what a computed size meant.
            if (!ex_known(dims[i], nullptr))
                ex_assume(
                    ex_or(ex_less(ex_like(dims[i], 0), dims[i]), ex_not(ex_product(graph->exprs, x->rank, x->dims))));
        }
    }
    TRY(fit_elements(graph, x, rank, dims, free_axis));
    return same_elements(node, rank, dims);
}

static Status shape_flatten(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    const int64_t given = node_integer(node, "axis", 1);
    int axis = x->rank;
    if (given != x->rank) TRY(rule_axis(given, x->rank, &axis));
    Ex outer = ex_product(graph->exprs, axis, x->dims);
    return same_elements(node, 2, (Ex[]){outer, ex_product(graph->exprs, x->rank - axis, x->dims + axis)});
}

static Status shape_squeeze(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    const Value *listed = node_input(node, 1);
    Integers axes;
    AxisSet set = 0;
    TRY(rule_type(listed, INDEX_TYPES));
    if (!rule_integers(graph->exprs, listed, &axes) || (!listed && !value_is_bounded(x)))
        return unknown_shape(graph, node, -1);
    for (int i = 0; !listed && i < x->rank; i++)
        if (!ex_known(x->dims[i], nullptr)) ex_assume(ex_not(ex_equal(x->dims[i], ex_like(x->dims[i], 1))));
    TRY(rule_axes(axes, x->rank, nullptr, &set));
    Ex dims[MAX_RANK];
    int rank = 0;
    for (int i = 0; i < x->rank; i++) {
        if (listed ? !has_axis(set, i) : !ex_is(x->dims[i], 1))
            dims[rank++] = x->dims[i];
        else if (ex_known(x->dims[i], nullptr) && !ex_is(x->dims[i], 1))
            return FAIL(STOKER_INVALID, "axis %d has size %" PRId64 "; expected 1", i, x->dims[i]->integer);
        else
            ex_assume(ex_equal(x->dims[i], ex_like(x->dims[i], 1)));
    }
    return same_elements(node, rank, dims);
}

static Status shape_unsqueeze(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    Integers axes;
    AxisSet set = 0;
    TRY(rule_type(node->inputs.at[1], INDEX_TYPES));
    if (!rule_integers(graph->exprs, node->inputs.at[1], &axes)) return unknown_shape(graph, node, -1);
    TRY(rule_rank((size_t)x->rank + axes.count));
    const int rank = x->rank + (int)axes.count;
    TRY(rule_axes(axes, rank, nullptr, &set));
    Ex dims[MAX_RANK];
    for (int i = 0, from = 0; i < rank; i++) dims[i] = has_axis(set, i) ? ex_integer(graph->exprs, 1) : x->dims[from++];
    return same_elements(node, rank, dims);
}

static Status shape_identity(Graph *, Node *node) {
    return same_elements(node, node->inputs.at[0]->rank, node->inputs.at[0]->dims);
}

static Status lower_identity(Lowering *lowering, const Node *node) {
    lower_bind(lowering, node->outputs.at[0], rule_input(lowering, 0));
    return STOKER_OK;
}

static Status shape_dropout(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(rule_type(node_input(node, 2), BOOL_TYPE));
    TRY(rule_single(node_input(node, 2)));
    rule_output(node_output(node, 1), STOKER_BOOL, x->rank, x->dims);
    return shape_identity(graph, node);
}

static Status lower_dropout(Lowering *lowering, const Node *node) {
    Integers training;
    TRY(rule_need_integers(lowering, node_input(node, 2), &training));
    if (training.count && training.at[0]) return FAIL(STOKER_UNSUPPORTED, "training_mode must be the constant false");
    const Value *mask = node_output(node, 1);
    if (mask) {
        const Domain out = lower_domain_of(lowering, mask);
        lower_define(lowering, mask, &out, ex_integer(lowering->exprs, 1));
    }
    return lower_identity(lowering, node);
}

const Operator reshape_operators[] = {
    {"Reshape", 2, 2, 1, "allowzero:i", shape_reshape, lower_reshape},
    {"Flatten", 1, 1, 1, "axis:i", shape_flatten, lower_reshape},
    {"Squeeze", 1, 2, 1, "", shape_squeeze, lower_reshape},
    {"Unsqueeze", 2, 2, 1, "", shape_unsqueeze, lower_reshape},
    {"Identity", 1, 1, 1, "", shape_identity, lower_identity},
    {"Dropout", 1, 3, 2, "seed:i", shape_dropout, lower_dropout},
    {},
};
