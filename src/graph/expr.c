// Making expressions: sharing, leaves, and the operations that are not linear integer arithmetic.
#include <assert.h>
#include <string.h>
#include <tgmath.h>

#include "graph/expr_intern.h"
#include "graph/sizes.h"
#include "graph/step.h"

// With the hash at hand, a large table costs no cache miss for an expression that is passed or moved.
typedef struct {
    Ex e;
    uint64_t hash;
} Slot;

struct Exprs {
    Pool *pool;
    Slot *slots; // all but the variables, each of which is new
    size_t room, filled;
    unsigned count;
    int64_t variables, unnamed;
    Table symbols;
    Ex assumed; // null for nothing
};

Exprs *exprs_create(Pool *pool) {
    Exprs *exprs = NEW(pool, Exprs);
    *exprs = (Exprs){.pool = pool, .symbols = {.pool = pool, .by_text = true}};
    return exprs;
}

Pool *exprs_pool(const Exprs *exprs) { return exprs->pool; }

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 29U);
}

// `integer` stands for the whole payload here, since every member of the union has its size.
static bool same(Ex a, Ex b) {
    if (a->op != b->op || a->kind != b->kind || a->integer != b->integer || a->count != b->count) return false;
    for (int i = 0; i < a->count; i++)
        if (a->args[i] != b->args[i] || (a->factors && b->factors && a->factors[i] != b->factors[i])) return false;
    return true;
}

static uint64_t hash_of(Ex e) {
    uint64_t hash = mix(mix(e->op, e->kind + 1000U), (uint64_t)e->integer);
    for (int i = 0; i < e->count; i++) hash = mix(mix(hash, e->args[i]->id), e->factors ? (uint64_t)e->factors[i] : 0);
    return hash;
}

static Slot *slot_of(Slot *slots, size_t room, Slot wanted) {
    for (size_t i = wanted.hash;; i++) {
        Slot *slot = &slots[i & (room - 1)];
        if (!slot->e || (slot->hash == wanted.hash && same(slot->e, wanted.e))) return slot;
    }
}

static void make_room(Exprs *exprs) {
    const size_t room = exprs->room ? 4 * exprs->room : 64;
    Slot *slots = NEW_ARRAY(exprs->pool, Slot, room);
    for (size_t i = 0; i < exprs->room; i++)
        if (exprs->slots[i].e) *slot_of(slots, room, exprs->slots[i]) = exprs->slots[i];
    exprs->slots = slots;
    exprs->room = room;
}

static bool binds(Ex e, Ex variable) {
    for (int i = 1; e->op == EX_REDUCE && i < e->count; i++)
        if (e->args[i] == variable) return true;
    return false;
}

// Adds the free variables of `arg` to those of `e`. Most expressions can share the list of one of their args.
static void take_variables(Expr *e, Ex arg) {
    int missing = 0;
    for (int i = 0; i < arg->variable_count; i++) missing += !ex_uses(e, arg->variables[i]);
    if (!missing) return;
    if (e->op != EX_REDUCE && e->variable_count + missing == arg->variable_count) {
        e->variables = arg->variables;
        e->variable_count = arg->variable_count;
        return;
    }
    Ex *merged = NEW_ARRAY(e->owner->pool, Ex, (size_t)(e->variable_count + missing));
    int count = 0;
    for (int i = 0, j = 0; i < e->variable_count || j < arg->variable_count;) {
        const bool ours =
            j == arg->variable_count || (i < e->variable_count && e->variables[i]->id <= arg->variables[j]->id);
        const Ex next = ours ? e->variables[i++] : arg->variables[j++];
        if ((!count || merged[count - 1] != next) && !binds(e, next)) merged[count++] = next;
    }
    e->variables = merged;
    e->variable_count = count;
}

static Ex create(Expr draft) {
    Exprs *exprs = draft.owner;
    Expr *e = pool_copy(exprs->pool, &draft, 1, sizeof draft);
    e->args = (const Ex *)pool_copy(exprs->pool, (const void *)draft.args, (size_t)draft.count, sizeof(Ex));
    if (draft.factors) e->factors = pool_copy(exprs->pool, draft.factors, (size_t)draft.count, sizeof(int64_t));
    e->has_load = e->op == EX_LOAD || e->op == EX_ACCUMULATOR;
    e->has_reduce = e->op == EX_REDUCE;
    e->has_size = e->op == EX_SIZE;
    for (int i = 0; i < e->count; i++) {
        take_variables(e, e->args[i]);
        e->depth = (int)max64(e->depth, e->args[i]->depth + 1);
        e->has_load |= e->args[i]->has_load;
        e->has_reduce |= e->args[i]->has_reduce;
        e->has_size |= e->args[i]->has_size;
    }
    if (e->op == EX_VARIABLE) {
        e->variables = (const Ex *)pool_copy(exprs->pool, (const void *)&e, 1, sizeof(Ex));
        e->variable_count = 1;
    }
    e->id = exprs->count++;
    return e;
}

Ex ex_intern(Expr draft) {
    Exprs *exprs = draft.owner;
    if (2 * exprs->filled >= exprs->room) make_room(exprs);
    const uint64_t hash = hash_of(&draft);
    Slot *slot = slot_of(exprs->slots, exprs->room, (Slot){&draft, hash});
    if (slot->e) return slot->e;
    *slot = (Slot){create(draft), hash};
    exprs->filled++;
    return slot->e;
}

void ex_set_range(Expr *draft, __int128 low, __int128 high) {
    const bool fits = low >= INT64_MIN && high <= INT64_MAX;
    draft->low = fits ? (int64_t)low : INT64_MIN;
    draft->high = fits ? (int64_t)high : INT64_MAX;
}

static Expr draft_of(ExprOp op, Kind kind, int count, const Ex *args) {
    return (Expr){args[0]->owner, op, kind, .low = INT64_MIN, .high = INT64_MAX, .count = count, .args = args};
}

Ex ex_integer(Exprs *exprs, int64_t value) {
    return ex_intern((Expr){exprs, EX_CONSTANT, INTEGER, .integer = value, .low = value, .high = value});
}

Ex ex_constant(Exprs *exprs, Kind kind, double value) {
    if (kind == INTEGER) return ex_integer(exprs, real_to_integer(value));
    return ex_intern((Expr){exprs, EX_CONSTANT, kind, .real = kind == FLOAT ? (double)(float)value : value});
}

Ex ex_symbol(Exprs *exprs, const char *name) { return ex_symbol_within(exprs, name, 0, MAX_ELEMENTS); }

Ex ex_symbol_within(Exprs *exprs, const char *name, int64_t low, int64_t high) {
    while (!name) {
        name = pool_format(exprs->pool, "?%lld", (long long)++exprs->unnamed);
        if (table_get(&exprs->symbols, name)) name = nullptr;
    }
    Ex symbol = table_get(&exprs->symbols, name);
    if (symbol) return symbol;
    name = pool_format(exprs->pool, "%s", name);
    symbol = ex_intern((Expr){exprs, EX_SYMBOL, INTEGER, .name = name, .low = low, .high = high});
    table_set(&exprs->symbols, name, symbol);
    return symbol;
}

Ex ex_variable(Exprs *exprs, int64_t extent) {
    if (extent <= 1) return ex_integer(exprs, 0);
    return create((Expr){exprs, EX_VARIABLE, INTEGER, .integer = exprs->variables++, .high = extent - 1});
}

Ex ex_variable_below(Ex extent) {
    Exprs *exprs = extent->owner;
    if (ex_known(extent, nullptr)) return ex_variable(exprs, extent->integer);
    return create((Expr){exprs, EX_VARIABLE, INTEGER, .integer = exprs->variables++, .high = ex_bound(extent) - 1,
                         .limit = ex_max(extent, ex_like(extent, 0))});
}

void ex_define(const char *name, Ex meaning) { table_set(&meaning->owner->symbols, name, meaning); }

void ex_assume(Ex condition) {
    Exprs *exprs = condition->owner;
    if (!ex_is(condition, 1)) exprs->assumed = exprs->assumed ? ex_and(exprs->assumed, condition) : condition;
}

Ex ex_take_assumptions(Exprs *exprs) {
    const Ex assumed = exprs->assumed;
    exprs->assumed = nullptr;
    return assumed ? assumed : ex_integer(exprs, 1);
}

Ex ex_accumulator(Exprs *exprs) { return ex_intern((Expr){exprs, EX_ACCUMULATOR, FLOAT}); }

bool ex_known(Ex e, int64_t *value) {
    const bool known = e->op == EX_CONSTANT && e->kind == INTEGER;
    if (known && value) *value = e->integer;
    return known;
}

#define FOLD(name, operands, body)                                                                                     \
    case EX_##name: return body;
#define real_exp(x) exp(x)
#define real_reciprocal(x) (1 / (x))

static double fold_real(ExprOp op, double a, double b) {
    switch (op) {
        REAL_OPERATIONS(FOLD)
    default: unreachable();
    }
}

int64_t ex_fold_integer(ExprOp op, long long a, long long b) {
    switch (op) {
        INTEGER_OPERATIONS(FOLD)
    default: unreachable();
    }
}

// The least 2^n - 1 that is at least `x`.
static int64_t all_ones(int64_t x) { return x ? (int64_t)(UINT64_MAX >> (unsigned)__builtin_clzll((uint64_t)x)) : 0; }

static void bound_product(Expr *draft, Ex a, Ex b) {
    const __int128 corners[] = {(__int128)a->low * b->low, (__int128)a->low * b->high, (__int128)a->high * b->low,
                                (__int128)a->high * b->high};
    __int128 low = corners[0];
    __int128 high = corners[0];
    for (size_t i = 1; i < COUNT_OF(corners); i++) {
        low = corners[i] < low ? corners[i] : low;
        high = corners[i] > high ? corners[i] : high;
    }
    ex_set_range(draft, low, high);
}

static void bound_operation(Expr *draft, Ex a, Ex b) {
    const bool natural = a->low >= 0 && b->low >= 0;
    switch (draft->op) {
    case EX_TIMES: bound_product(draft, a, b); break;
    case EX_LEAST: ex_set_range(draft, min64(a->low, b->low), min64(a->high, b->high)); break;
    case EX_GREATEST: ex_set_range(draft, max64(a->low, b->low), max64(a->high, b->high)); break;
    case EX_QUOTIENT:
        if (natural) ex_set_range(draft, b->low ? a->low / b->high : 0, a->high / max64(b->low, 1));
        break;
    case EX_REMAINDER:
        if (natural) ex_set_range(draft, 0, min64(a->high, max64(b->high - 1, 0)));
        break;
    case EX_SHIFT_RIGHT:
        if (natural) ex_set_range(draft, 0, a->high);
        break;
    case EX_COMMON_BITS: ex_set_range(draft, 0, 64); break;
    case EX_AND:
        if (natural) ex_set_range(draft, 0, min64(a->high, b->high));
        break;
    case EX_OR:
    case EX_XOR:
        if (natural) ex_set_range(draft, 0, all_ones(max64(a->high, b->high)));
        break;
    default: break;
    }
}

static bool is_condition(Ex e) { return e->low >= 0 && e->high <= 1; }

// The linear form of an integer operation with a constant, or null.
static Ex linear_form(ExprOp op, Ex a, int64_t k) {
    switch (op) {
    case EX_TIMES: return ex_times(a, k);
    case EX_QUOTIENT: return k > 0 && (a->low >= 0 || k == 1) ? ex_divide_by(a, k) : nullptr;
    case EX_REMAINDER: return k > 0 && a->low >= 0 ? ex_modulo_by(a, k) : nullptr;
    case EX_SHIFT_RIGHT: return k >= 0 && k < 62 ? ex_divide_by(a, INT64_C(1) << k) : nullptr;
    default: return nullptr;
    }
}

// A simpler form of an integer operation, or null. A commutative one has its constant, if any, in `b`.
static Ex simplify_integer(ExprOp op, Ex a, Ex b) {
    switch (op) {
    case EX_LEAST: return ex_never_above(a, b) ? a : ex_never_above(b, a) ? b : nullptr;
    case EX_GREATEST: return ex_never_above(b, a) ? a : ex_never_above(a, b) ? b : nullptr;
    case EX_AND: return a == b || (ex_is(b, 1) && is_condition(a)) ? a : ex_is(b, 0) ? b : nullptr;
    case EX_OR: return a == b || ex_is(b, 0) ? a : ex_is(b, 1) && is_condition(a) ? b : nullptr;
    default: return ex_known(b, nullptr) ? linear_form(op, a, b->integer) : nullptr;
    }
}

static Ex apply_integer(ExprOp op, Ex a, Ex b) {
    assert(op >= EX_TIMES && b);
    if (ex_known(a, nullptr) && ex_known(b, nullptr))
        return ex_integer(a->owner, ex_fold_integer(op, a->integer, b->integer));
    const bool commutes = op == EX_TIMES || op == EX_LEAST || op == EX_GREATEST || op == EX_AND || op == EX_OR;
    const bool swap = commutes && !ex_known(b, nullptr) && (ex_known(a, nullptr) || a->id > b->id);
    const Ex args[] = {swap ? b : a, swap ? a : b};
    const Ex simpler = simplify_integer(op, args[0], args[1]);
    if (simpler) return simpler;
    Expr draft = draft_of(op, INTEGER, 2, args);
    bound_operation(&draft, args[0], args[1]);
    return draft.low == draft.high ? ex_integer(a->owner, draft.low) : ex_intern(draft);
}

Ex ex_apply(ExprOp op, Ex a, Ex b) {
    assert(!b || (a->kind == b->kind && a->owner == b->owner));
    if (a->kind == INTEGER) return apply_integer(op, a, b);
    assert(op >= EX_ADD && op < EX_TIMES);
    if (a->op == EX_CONSTANT && (!b || b->op == EX_CONSTANT))
        return ex_like(a, fold_real(op, a->real, b ? b->real : 0));
    if ((op == EX_MUL || op == EX_DIV) && b == ex_like(a, 1)) return a;
    if (op == EX_MUL && a == ex_like(a, 1)) return b;
    if (op == EX_ADD && a->op == EX_ERF && b == ex_like(a, 1)) return ex_apply(EX_ONE_PLUS_ERF, a->args[0], nullptr);
    if (op == EX_ADD && b && b->op == EX_ERF && a == ex_like(a, 1)) return ex_apply(EX_ADD, b, a);
    return ex_intern(draft_of(op, a->kind, b ? 2 : 1, (Ex[]){a, b}));
}

Ex ex_add(Ex a, Ex b) {
    return a->kind ? ex_apply(EX_ADD, a, b) : ex_sum(a->owner, 2, (Ex[]){a, b}, (int64_t[]){1, 1}, 0);
}

Ex ex_sub(Ex a, Ex b) {
    return a->kind ? ex_apply(EX_SUB, a, b) : ex_sum(a->owner, 2, (Ex[]){a, b}, (int64_t[]){1, -1}, 0);
}

Ex ex_mul(Ex a, Ex b) { return ex_apply(a->kind ? EX_MUL : EX_TIMES, a, b); }
Ex ex_div(Ex a, Ex b) { return ex_apply(a->kind ? EX_DIV : EX_QUOTIENT, a, b); }
Ex ex_min(Ex a, Ex b) { return ex_apply(a->kind ? EX_MIN : EX_LEAST, a, b); }
Ex ex_max(Ex a, Ex b) { return ex_apply(a->kind ? EX_MAX : EX_GREATEST, a, b); }

static Ex compare(ExprOp op, Ex a, Ex b) {
    Expr draft = draft_of(op, INTEGER, 2, (Ex[]){a, b});
    ex_set_range(&draft, 0, 1);
    return ex_intern(draft);
}

Ex ex_less(Ex a, Ex b) {
    assert(a->kind == b->kind);
    if (a->kind == INTEGER) return ex_integer_less(a, b);
    if (a->op == EX_CONSTANT && b->op == EX_CONSTANT) return ex_integer(a->owner, a->real < b->real);
    return compare(EX_LESS, a, b);
}

Ex ex_equal(Ex a, Ex b) {
    assert(a->kind == b->kind);
    if (a->kind == INTEGER) {
        const Ex difference = ex_sub(a, b);
        if (ex_is(difference, 0)) return ex_integer(a->owner, 1);
        if (a->high < b->low || b->high < a->low || ex_known(difference, nullptr)) return ex_integer(a->owner, 0);
        if (a->op == EX_EQUAL && ex_is(b, 0) && ex_is(a->args[1], 0) && is_condition(a->args[0])) return a->args[0];
    } else if (a->op == EX_CONSTANT && b->op == EX_CONSTANT) {
        return ex_integer(a->owner, a->real == b->real);
    }
    return compare(EX_EQUAL, a, b);
}

Ex ex_not(Ex a) { return ex_equal(a, ex_like(a, 0)); }
Ex ex_and(Ex a, Ex b) { return ex_apply(EX_AND, a, b); }
Ex ex_or(Ex a, Ex b) { return ex_apply(EX_OR, a, b); }

Ex ex_select(Ex condition, Ex yes, Ex no) {
    assert(condition->kind == INTEGER && yes->kind == no->kind);
    if (ex_known(condition, nullptr)) return condition->integer ? yes : no;
    if (yes == no) return yes;
    Expr draft = draft_of(EX_SELECT, yes->kind, 3, (Ex[]){condition, yes, no});
    ex_set_range(&draft, min64(yes->low, no->low), max64(yes->high, no->high));
    return ex_intern(draft);
}

// The integer of a clamped real lies between its bounds, or is the 0 of a NaN.
static void bound_conversion(Expr *draft, Ex a) {
    if (draft->kind == INTEGER && a->op == EX_TO_E4M3) ex_set_range(draft, INT8_MIN, INT8_MAX);
    const bool rounded = a->op == EX_ROUND;
    if (rounded) a = a->args[0];
    if (draft->kind != INTEGER || a->op != EX_MIN || a->args[0]->op != EX_MAX) return;
    const Ex least = a->args[0]->args[1], most = a->args[1];
    if (least->op != EX_CONSTANT || most->op != EX_CONSTANT) return;
    const int64_t low = real_to_integer(rounded ? rint(least->real) : least->real),
                  high = real_to_integer(rounded ? rint(most->real) : most->real);
    ex_set_range(draft, min64(min64(low, high), 0), max64(high, 0));
}

Ex ex_convert(Ex a, Kind kind) {
    if (a->kind == kind) return a;
    if (a->op != EX_CONSTANT) {
        Expr draft = draft_of(EX_CONVERT, kind, 1, &a);
        bound_conversion(&draft, a);
        return ex_intern(draft);
    }
    if (a->kind != INTEGER) return ex_constant(a->owner, kind, a->real);
    return ex_constant(a->owner, kind, kind == FLOAT ? (double)(float)a->integer : (double)a->integer);
}

static Ex real_to_uint64(Ex a) {
    const Ex sign = ex_like(a, 0x1p63);
    return ex_select(ex_less(a, sign), ex_convert(a, INTEGER),
                     ex_select(ex_is_nan(a), ex_integer(a->owner, 0),
                               ex_or(ex_convert(ex_sub(a, sign), INTEGER), ex_integer(a->owner, INT64_MIN))));
}

Ex ex_cast(Ex a, Type type) {
    if (type == STOKER_BOOL) return a->kind == INTEGER && is_condition(a) ? a : ex_not(ex_not(a));
    if (type == STOKER_UINT64 && a->kind != INTEGER) return real_to_uint64(a);
    a = ex_convert(a, kind_of(type));
    if (a->kind == INTEGER) {
        if (a->low >= type_min(type) && a->high <= type_max(type)) return a;
        if (ex_known(a, nullptr)) return ex_integer(a->owner, element_integer(type, &a->integer, 0)); // little-endian
    } else if (!type_is_half(type)) {
        return a;
    } else if (a->op == EX_CONSTANT) {
        uint16_t bits = 0;
        element_set_real(type, &bits, 0, a->real);
        return ex_like(a, element_real(type, &bits, 0));
    }
    Expr draft = draft_of(EX_NARROW, a->kind, 1, &a);
    draft.integer = type;
    ex_set_range(&draft, type_min(type), type_max(type));
    return ex_intern(draft);
}

Ex ex_load(Exprs *exprs, Buffer *buffer, int count, const Ex *index) {
    return ex_intern((Expr){exprs, EX_LOAD, kind_of(buffer->type), .buffer = buffer, .low = type_min(buffer->type),
                            .high = type_max(buffer->type), .count = count, .args = index});
}

Ex ex_reduce(Reduction reduction, Ex body, int count, const Ex *variables) {
    enum { MOST = 2 * MAX_RANK };
    assert(count <= MOST);
    Ex args[MOST + 1] = {body};
    Expr draft = draft_of(EX_REDUCE, body->kind, 1, args);
    draft.integer = reduction;
    const bool picks = reduction == REDUCE_MIN || reduction == REDUCE_MAX;
    if (reduction != REDUCE_PRODUCT) ex_set_range(&draft, body->low, body->high);
    for (int i = 0; i < count; i++) {
        if (variables[i]->op != EX_VARIABLE || (picks && !ex_uses(body, variables[i]))) continue;
        args[draft.count++] = variables[i];
        const __int128 extent = ex_extent(variables[i]);
        if (reduction == REDUCE_SUM) ex_set_range(&draft, draft.low * extent, draft.high * extent);
    }
    return draft.count > 1 ? ex_intern(draft) : body;
}

Ex ex_identity(Exprs *exprs, Reduction reduction, Kind kind) {
    const double values[] = {[REDUCE_SUM] = 0, [REDUCE_PRODUCT] = 1, [REDUCE_MIN] = INFINITY, [REDUCE_MAX] = -INFINITY};
    return ex_constant(exprs, kind, values[reduction]);
}

Ex ex_combine(Reduction reduction, Ex a, Ex b) {
    Ex (*const combine[])(Ex, Ex) = {
        [REDUCE_SUM] = ex_add, [REDUCE_PRODUCT] = ex_mul, [REDUCE_MIN] = ex_min, [REDUCE_MAX] = ex_max};
    return combine[reduction](a, b);
}

Ex ex_check(Ex condition, Ex value, int fault) {
    if (ex_is(condition, 1)) return value;
    Expr draft = draft_of(EX_CHECK, value->kind, 2, (Ex[]){condition, value});
    draft.integer = fault;
    ex_set_range(&draft, value->low, value->high);
    return ex_intern(draft);
}
