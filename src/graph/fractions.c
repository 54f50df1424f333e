// A real formula is read as an integer over a constant. While that constant is a power of two and the integer is small,
// floating point computes it exactly. A division by another whole number rounds, but only where the quotient is far
// from any integer, so it may still be shifted by an exact value and then be rounded up or down.
#include "graph/fractions.h"

#include <math.h>

#include "graph/sizes.h"

// Float32 has 24 bits, and the rest is room for the rounding of a few sums.
enum { MAX_PART = 1 << 20, MAX_DEPTH = 12 };

typedef struct {
    Ex top; // null if the formula is no such fraction
    int64_t bottom;
} Fraction;

static bool is_exact(Fraction f) { return ((uint64_t)f.bottom & ((uint64_t)f.bottom - 1)) == 0; }

static Fraction over(Ex top, int64_t bottom) {
    const bool small = top->low >= -MAX_PART && top->high <= MAX_PART && bottom <= MAX_PART;
    return (Fraction){small ? top : nullptr, bottom};
}

static Fraction of_constant(Ex e) {
    for (int64_t bottom = 1; bottom <= MAX_PART && fabs(e->real) <= MAX_PART; bottom *= 2) {
        const double top = e->real * (double)bottom;
        if (top == floor(top)) return over(ex_integer(e->owner, (int64_t)top), bottom);
    }
    return (Fraction){};
}

static Ex rounded_down(Fraction f) { return ex_divide_by(f.top, f.bottom); }
static Ex rounded_up(Fraction f) { return ex_divide_up(f.top, f.bottom); }

static Fraction combine(ExprOp op, Fraction a, Fraction b) {
    if (!a.top || !b.top || (!is_exact(a) && !is_exact(b))) return (Fraction){};
    const Ex left = ex_times(a.top, b.bottom), right = ex_times(b.top, a.bottom);
    const int64_t bottom = a.bottom * b.bottom;
    const bool exact = is_exact(a) && is_exact(b);
    int64_t divisor = 0;
    if (op == EX_MUL && exact) return over(ex_mul(a.top, b.top), bottom);
    if (op == EX_DIV && exact && ex_known(right, &divisor) && divisor > 0) return over(left, divisor);
    // A sum must not hide parts whose rounding errors are as large as itself.
    if (!over(left, bottom).top || !over(right, bottom).top) return (Fraction){};
    switch (op) {
    case EX_ADD: return over(ex_add(left, right), bottom);
    case EX_SUB: return over(ex_sub(left, right), bottom);
    case EX_MIN: return over(ex_min(left, right), bottom);
    case EX_MAX: return over(ex_max(left, right), bottom);
    default: return (Fraction){};
    }
}

static Fraction read(Ex e) {
    if (e->kind == INTEGER) return over(e, 1);
    if (e->op == EX_CONSTANT) return of_constant(e);
    if (e->count == 2 && e->op >= EX_ADD) return combine(e->op, read(e->args[0]), read(e->args[1]));
    const Fraction a = e->count == 1 ? read(e->args[0]) : (Fraction){};
    switch (a.top ? e->op : EX_OP_COUNT) {
    case EX_CONVERT: return a;
    case EX_NEG: return over(ex_times(a.top, -1), a.bottom);
    case EX_FLOOR: return over(rounded_down(a), 1);
    case EX_CEIL: return over(rounded_up(a), 1);
    default: return (Fraction){};
    }
}

static bool is_shallow(Ex e, int depth) {
    for (int i = 0; e->kind != INTEGER && i < e->count; i++)
        if (!depth || !is_shallow(e->args[i], depth - 1)) return false;
    return true;
}

Ex ex_truncated(Ex e) {
    const Fraction f = is_shallow(e, MAX_DEPTH) ? read(e) : (Fraction){};
    return f.top ? ex_select(ex_less(f.top, ex_like(f.top, 0)), rounded_up(f), rounded_down(f)) : nullptr;
}
