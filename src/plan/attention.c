// Finds attention by what the steps compute: a product whose rows are a softmax of something that an earlier product
// gives. Whatever lies between them, such as scales, masks, biases and reshapes in any order, becomes one expression.
// The steps that it replaces stay until fusion finds them unused.
#include <math.h>

#include "plan/stages.h"

enum {
    MAX_DEPTH = 256, // of a head: the kernel keeps whole queries and keys in shared memory
    MAX_VISITS = 48, // of maps, in one search
};

typedef struct {
    Plan *plan;
    Table traffic;
    Step attention; // as far as it is known
    int visits;
} Finder;

// What a map with no loop and no check gives for `load`, or null.
static Ex behind(Finder *f, Ex load) {
    const Step *map = plain_map_behind(&f->traffic, load);
    if (!map || f->visits++ >= MAX_VISITS) return nullptr;
    return ex_substitute(map->value, map->rank, map->variables, load->args);
}

static void take_over(Finder *f, Ex load) { step_absorb(f->plan->pool, &f->attention, writer_of(&f->traffic, load)); }

// Looks through maps for a load that `goal` has an expression for. Gives `e` with that in its place, or null.
static Ex search(Finder *f, Ex e, Ex (*goal)(Finder *f, Ex load)) {
    const ExList loads = loads_of(f->traffic.pool, e);
    Ex result = nullptr;
    FOR_EACH (load, loads) {
        Ex found = goal(f, *load);
        const Ex earlier = found || (*load)->buffer->softmax_of ? nullptr : behind(f, *load);
        if (earlier) found = search(f, earlier, goal);
        if (!found) continue;
        take_over(f, *load);
        result = replace_load(result ? result : e, *load, found);
    }
    return result;
}

// The softmax

// A softmax that runs along the channels stands for itself.
static Ex is_softmax(Finder *f, Ex load) {
    const Buffer *buffer = load->buffer;
    const Ex key = f->attention.product.a_variables[A_CHANNEL];
    if (!buffer->softmax_of || load->args[load->count - 1] != key) return nullptr;
    for (int i = 0; i + 1 < load->count; i++)
        if (ex_uses(load->args[i], key) || load->args[i]->has_load) return nullptr;
    return buffer->dims[load->count - 1] == ex_extent(key) && buffer->extents[load->count - 1] == key->limit ? load
                                                                                                             : nullptr;
}

static Ex without_narrowing(void *, Ex e) { return e->op == EX_NARROW && e->kind == FLOAT ? e->args[0] : e; }

// The softmax's own input, if the product's `a` is no more than that softmax.
static Ex find_scores(Finder *f) {
    const Product *product = &f->attention.product;
    Ex a = product->a;
    if (a->op == EX_SELECT && a->args[0] == ex_live(a->owner, PRODUCT_RANK, product->a_variables)) a = a->args[1];
    a = search(f, a, is_softmax);
    if (!a) return nullptr;
    a = ex_rewrite(a, without_narrowing, nullptr);
    const Ex weight = a->op == EX_SELECT ? a->args[2] : a;
    if (weight->op != EX_LOAD || !is_softmax(f, weight)) return nullptr;
    f->attention.zeroes_nan = a != weight;
    if (a != weight && a != ex_select(ex_is_nan(weight), ex_like(a, 0), weight)) return nullptr;
    return buffer_read(a->owner, weight->buffer->softmax_of, weight->args);
}

// The scores

static Product transposed(const Product *p) {
    const Ex *a = p->a_variables, *b = p->b_variables;
    Product other = *p;
    other.a = p->b;
    other.b = p->a;
    other.a_variables[A_GROUP] = b[B_GROUP];
    other.a_variables[A_X] = b[B_COLUMN];
    other.a_variables[A_CHANNEL] = b[B_CHANNEL];
    other.b_variables[B_GROUP] = a[A_GROUP];
    other.b_variables[B_COLUMN] = a[A_X];
    other.b_variables[B_CHANNEL] = a[A_CHANNEL];
    return other;
}

// An operand with no constant factors, which go into `scale` so that the kernel can copy it as it is.
static Ex unscaled(Finder *f, Ex e, double *scale) {
    if (e->op == EX_SELECT && !e->args[0]->has_load && e->args[2] == ex_like(e, 0))
        return ex_select(e->args[0], unscaled(f, e->args[1], scale), e->args[2]);
    for (int i = e->op == EX_DIV; (e->op == EX_MUL || e->op == EX_DIV) && i < 2; i++) {
        if (e->args[i]->op != EX_CONSTANT || e->args[1 - i]->op != EX_LOAD) continue;
        const double product = e->op == EX_MUL ? *scale * e->args[i]->real : *scale / e->args[i]->real;
        if (!isnormal((float)product)) continue;
        *scale = product;
        return unscaled(f, e->args[1 - i], scale);
    }
    const Ex earlier = behind(f, e);
    if (!earlier || earlier->op == EX_SELECT) return e;
    const Ex plain = unscaled(f, earlier, scale);
    if (plain->op != EX_LOAD) return e;
    take_over(f, e);
    return plain;
}

static bool is_at(const Step *product, const Ex *point, Ex load) {
    bool same = true;
    for (int i = 0; i < PRODUCT_RANK; i++) same &= ex_extent(product->variables[i]) == ex_extent(point[i]);
    for (int i = 0; same && i < load->count; i++)
        same = load->args[i] == ex_substitute(product->index[i], PRODUCT_RANK, product->variables, point);
    return same;
}

// A product with the attention's groups, whose rows are the queries and whose columns are the keys, or the reverse.
static Ex is_scores(Finder *f, Ex load) {
    const Step *first = writer_of(&f->traffic, load);
    if (!first || first->kind != STEP_PRODUCT || f->attention.scores.a) return nullptr;
    const Ex *b = first->product.b_variables;
    if (points_of(2, b + B_TAP_Y) > 1 || b[B_CHANNEL]->limit || ex_extent(b[B_CHANNEL]) > MAX_DEPTH) return nullptr;
    const Ex *a = f->attention.product.a_variables;
    const Ex swapped[PRODUCT_RANK] = {a[A_GROUP], a[A_IMAGE], a[A_Y], a[A_CHANNEL], a[A_X]};
    const Ex *point = is_at(first, a, load) ? a : is_at(first, swapped, load) ? swapped : nullptr;
    if (!point) return nullptr;

    Product scores = point == a ? first->product : transposed(&first->product);
    double scale = 1;
    scores.a = unscaled(f, scores.a, &scale);
    scores.b = unscaled(f, scores.b, &scale);
    f->attention.scores = scores;
    const Ex sum = ex_accumulator(load->owner);
    return ex_substitute(product_value_of(first, ex_mul(sum, ex_like(sum, scale))), PRODUCT_RANK, first->variables,
                         point);
}

static void find(Finder *f, Step *step) {
    const Ex *b = step->product.b_variables;
    if (step->kind != STEP_PRODUCT || points_of(2, b + B_TAP_Y) > 1 || b[B_COLUMN]->limit) return;
    f->attention = *step;
    f->visits = 0;
    const Ex scores = find_scores(f);
    f->visits = 0;
    const Ex a = scores ? search(f, scores, is_scores) : nullptr;
    if (!a) return;
    *step = f->attention;
    step->kind = STEP_ATTENTION;
    step->product.a = a;
    // A file may widen its softmax alone, and then the scores decide what is multiplied.
    if (step->scores.type == STOKER_FLOAT32) step->product.type = STOKER_FLOAT32;
}

void plan_find_attention(Plan *plan) {
    Finder f = {plan, plan_traffic(pool_child(plan->pool), plan)};
    bool after_softmax = false;
    FOR_EACH (step, plan->steps) {
        if (after_softmax) find(&f, *step);
        after_softmax |= (*step)->writes.count && (*step)->writes.at[0]->softmax_of;
    }
    pool_destroy(f.traffic.pool);
}
