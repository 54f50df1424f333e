// Linear integer arithmetic. A sum's terms are distinct, ordered by id, and never constants or sums themselves, so
// equal sums are the same expression. Sums wrap; the rules for division and comparison hold only where the ranges
// exclude that.
#include <assert.h>
#include <stdlib.h>

#include "graph/expr_intern.h"
#include "graph/sizes.h"

enum { MAX_TERMS = 32 }; // a sum that would grow longer keeps its operands whole

typedef struct {
    int count;
    Ex terms[MAX_TERMS];
    int64_t factors[MAX_TERMS];
    int64_t constant;
} Sum;

static bool modest(Ex e) { return e->low > INT64_MIN / 4 && e->high < INT64_MAX / 4; }

static int64_t gcd(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return llabs(a);
}

static void add_term(Sum *sum, Ex term, int64_t factor) {
    int at = 0;
    while (at < sum->count && sum->terms[at]->id < term->id) at++;
    if (at == sum->count || sum->terms[at] != term) {
        assert(sum->count < MAX_TERMS);
        for (int i = sum->count++; i > at; i--) {
            sum->terms[i] = sum->terms[i - 1];
            sum->factors[i] = sum->factors[i - 1];
        }
        sum->terms[at] = term;
        sum->factors[at] = 0;
    }
    sum->factors[at] = wrapping_add(sum->factors[at], factor);
    if (sum->factors[at]) return;
    for (sum->count--; at < sum->count; at++) {
        sum->terms[at] = sum->terms[at + 1];
        sum->factors[at] = sum->factors[at + 1];
    }
}

// Adds factor * e, leaving room for `reserved` more terms.
static void add(Sum *sum, Ex e, int64_t factor, int reserved) {
    const bool open = e->op == EX_SUM && sum->count + e->count + reserved <= MAX_TERMS;
    if (open || e->op == EX_CONSTANT) {
        sum->constant = wrapping_add(sum->constant, wrapping_multiply(e->integer, factor));
        for (int i = 0; i < e->count; i++) add_term(sum, e->args[i], wrapping_multiply(e->factors[i], factor));
    } else {
        add_term(sum, e, factor);
    }
}

// Undoes a split into quotient and remainder, as where a reshape's index meets its tensor's strides.
static bool rejoin(Sum *sum) {
    for (int i = 0; i < sum->count; i++) {
        const Ex low = sum->terms[i];
        const int64_t factor = sum->factors[i];
        for (int j = 0; low->op == EX_MODULO_BY && j < sum->count; j++) {
            const Ex high = sum->terms[j];
            if (high->op != EX_DIVIDE_BY && high->op != EX_MODULO_BY) continue;
            if (sum->factors[j] != wrapping_multiply(factor, low->integer)) continue;
            const Ex quotient = ex_divide_by(low->args[0], low->integer);
            Ex whole = high == quotient ? low->args[0] : nullptr;
            int64_t divisor = 0;
            if (high->op == EX_MODULO_BY && high->args[0] == quotient &&
                !__builtin_mul_overflow(low->integer, high->integer, &divisor))
                whole = ex_modulo_by(low->args[0], divisor);
            if (!whole) continue;
            add_term(sum, high, wrapping_multiply(sum->factors[j], -1));
            add_term(sum, low, wrapping_multiply(factor, -1));
            add(sum, whole, factor, 0);
            return true;
        }
    }
    return false;
}

static Ex finish(Exprs *exprs, Sum *sum) {
    while (rejoin(sum)) {
    }
    if (!sum->count) return ex_integer(exprs, sum->constant);
    if (sum->count == 1 && sum->factors[0] == 1 && !sum->constant) return sum->terms[0];
    Expr draft = {exprs,
                  EX_SUM,
                  INTEGER,
                  .integer = sum->constant,
                  .count = sum->count,
                  .args = sum->terms,
                  .factors = sum->factors};
    __int128 low = sum->constant;
    __int128 high = sum->constant;
    for (int i = 0; i < sum->count && low >= INT64_MIN && high <= INT64_MAX; i++) {
        const __int128 factor = sum->factors[i];
        low += factor * (factor > 0 ? sum->terms[i]->low : sum->terms[i]->high);
        high += factor * (factor > 0 ? sum->terms[i]->high : sum->terms[i]->low);
    }
    ex_set_range(&draft, low, high);
    return ex_intern(draft);
}

Ex ex_sum(Exprs *exprs, int count, const Ex *terms, const int64_t *factors, int64_t constant) {
    Sum sum = {.constant = constant};
    for (int i = 0; i < count; i++) {
        assert(terms[i]->kind == INTEGER && terms[i]->owner == exprs);
        add(&sum, terms[i], factors[i], count - i - 1);
    }
    return finish(exprs, &sum);
}

Ex ex_plus(Ex a, int64_t b) { return ex_sum(a->owner, 1, &a, (int64_t[]){1}, b); }
Ex ex_times(Ex a, int64_t b) { return ex_sum(a->owner, 1, &a, &b, 0); }

// a = divisor * whole + rest, where `whole` has every term whose factor the divisor divides.
typedef struct {
    Ex whole, rest;
} Split;

static Split split(Ex a, int64_t divisor) {
    Sum all = {};
    add(&all, a, 1, 0);
    Sum whole = {.constant = floor_div(all.constant, divisor)};
    Sum rest = {.constant = floor_mod(all.constant, divisor)};
    for (int i = 0; i < all.count; i++) {
        const bool divides = all.factors[i] % divisor == 0;
        add_term(divides ? &whole : &rest, all.terms[i], divides ? all.factors[i] / divisor : all.factors[i]);
    }
    return (Split){finish(a->owner, &whole), finish(a->owner, &rest)};
}

// Whether the split can be made with 0 <= rest < divisor, so that its parts are the quotient and the remainder.
static bool split_cleanly(Ex a, int64_t divisor, Split *parts) {
    *parts = split(a, divisor);
    const int64_t carry = floor_div(parts->rest->low, divisor);
    if (carry != floor_div(parts->rest->high, divisor)) return false;
    *parts = (Split){ex_plus(parts->whole, carry), ex_plus(parts->rest, -carry * divisor)};
    return true;
}

static Ex division_node(ExprOp op, Ex a, int64_t divisor) {
    Expr draft = {a->owner, op, INTEGER, .integer = divisor, .high = divisor - 1, .count = 1, .args = &a};
    if (op == EX_DIVIDE_BY) ex_set_range(&draft, floor_div(a->low, divisor), floor_div(a->high, divisor));
    return draft.low == draft.high ? ex_integer(a->owner, draft.low) : ex_intern(draft);
}

// The quotient (EX_DIVIDE_BY) or the remainder (EX_MODULO_BY).
static Ex divide(ExprOp op, Ex a, int64_t divisor) {
    assert(divisor > 0 && a->kind == INTEGER);
    const bool quotient = op == EX_DIVIDE_BY;
    if (divisor == 1) return quotient ? a : ex_integer(a->owner, 0);
    if (ex_known(a, nullptr))
        return ex_integer(a->owner, quotient ? floor_div(a->integer, divisor) : floor_mod(a->integer, divisor));
    if (!modest(a) || divisor > INT64_MAX / 4) return division_node(op, a, divisor);

    Split parts;
    if (split_cleanly(a, divisor, &parts)) return quotient ? parts.whole : parts.rest;
    const Ex rest = parts.rest;
    Ex result = nullptr;
    // (8q + lane) / 32 is q / 4 whatever the lane, which is what lets the lanes of a vector share an address.
    for (int i = 0; rest->op == EX_SUM && !result && i < rest->count; i++) {
        const int64_t common = gcd(rest->factors[i], divisor);
        Split finer;
        if (common == 1 || !split_cleanly(rest, common, &finer)) continue;
        result = divide(op, finer.whole, divisor / common);
        if (!quotient) result = ex_add(ex_times(result, common), finer.rest);
    }
    int64_t both = 0;
    // (n/2 + 1)/2 is (n + 2)/4, so the size after any number of strided layers is one division.
    const bool shifted = rest->op == EX_SUM && rest->count == 1 && rest->factors[0] == 1;
    const Ex inner = shifted ? rest->args[0] : rest;
    if (quotient && inner->op == EX_DIVIDE_BY && !__builtin_mul_overflow(inner->integer, divisor, &both) &&
        (!shifted || (modest(inner->args[0]) && both < INT32_MAX)))
        result = divide(op, ex_plus(inner->args[0], shifted ? rest->integer * inner->integer : 0), both);
    if (!quotient && rest->op == EX_MODULO_BY && rest->integer % divisor == 0)
        result = divide(op, rest->args[0], divisor);
    if (!result) result = division_node(op, rest, divisor);
    return quotient ? ex_add(parts.whole, result) : result;
}

Ex ex_divide_by(Ex a, int64_t b) { return divide(EX_DIVIDE_BY, a, b); }
Ex ex_modulo_by(Ex a, int64_t b) { return divide(EX_MODULO_BY, a, b); }

bool ex_never_above(Ex a, Ex b) {
    if (a == b || a->high <= b->low) return true;
    // Only sums can have terms that cancel.
    return (a->op == EX_SUM || b->op == EX_SUM) && modest(a) && modest(b) && ex_sub(a, b)->high <= 0;
}

Ex ex_integer_less(Ex a, Ex b) {
    Exprs *exprs = a->owner;
    if (a->high < b->low || a->low >= b->high || a == b) return ex_integer(exprs, a->high < b->low);
    const Ex difference = ex_sub(a, b);
    if (modest(a) && modest(b) && modest(difference)) {
        if (difference->high < 0 || difference->low >= 0) return ex_integer(exprs, difference->high < 0);
        // Terms too small to matter are dropped: 8q + lane < 64 becomes q < 8.
        for (int i = 0; difference->op == EX_SUM && i < difference->count; i++) {
            const int64_t factor = difference->factors[i];
            Split parts;
            if (factor > INT64_MIN && llabs(factor) > 1 && split_cleanly(difference, llabs(factor), &parts) &&
                parts.whole->op != EX_CONSTANT && !ex_known(parts.rest, nullptr))
                return ex_integer_less(parts.whole, ex_integer(exprs, 0));
        }
        // The terms go on the left and a constant on the right, in lowest terms.
        Sum sum = {};
        add(&sum, difference, 1, 0);
        int64_t common = 0;
        for (int i = 0; i < sum.count; i++) common = gcd(common, sum.factors[i]);
        assert(common > 0);
        for (int i = 0; i < sum.count; i++) sum.factors[i] /= common;
        b = ex_integer(exprs, ceil_div(-sum.constant, common));
        sum.constant = 0;
        a = finish(exprs, &sum);
    }
    return ex_intern((Expr){exprs, EX_LESS, INTEGER, .high = 1, .count = 2, .args = (Ex[]){a, b}});
}

Ex ex_clamp(Ex a, int64_t low, int64_t high) {
    return ex_min(ex_max(a, ex_integer(a->owner, low)), ex_integer(a->owner, high));
}

Ex ex_within(Ex a, int64_t extent) { return ex_inside(a, ex_integer(a->owner, extent)); }

Ex ex_flatten(Exprs *exprs, int rank, const Ex *index, const int64_t *dims) {
    Ex position = ex_integer(exprs, 0);
    for (int i = 0; i < rank; i++) position = ex_add(ex_times(position, dims[i]), index[i]);
    return position;
}

void ex_unflatten(Ex position, int rank, const int64_t *dims, Ex *index) {
    int first = 0; // the first axis that is longer than 1 takes all that is left
    while (first < rank && dims[first] <= 1) first++;
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        const Ex above = ex_divide_by(position, stride);
        index[i] = i == first ? above : ex_modulo_by(above, max64(dims[i], 1));
        stride *= max64(dims[i], 1);
    }
}

bool ex_linear_in(Ex e, Ex variable, int64_t *factor) {
    *factor = e == variable && e->op == EX_VARIABLE;
    if (e == variable || !ex_uses(e, variable)) return true;
    if (e->op != EX_SUM) return false;
    for (int i = 0; i < e->count; i++) {
        if (e->args[i] == variable)
            *factor = e->factors[i];
        else if (ex_uses(e->args[i], variable))
            return false;
    }
    return true;
}

bool ex_multiple_of(Ex e, int64_t divisor) {
    if (e->op != EX_SUM && e->op != EX_CONSTANT) return divisor == 1;
    for (int i = 0; i < e->count; i++)
        if (e->factors[i] % divisor) return false;
    return e->integer % divisor == 0;
}
