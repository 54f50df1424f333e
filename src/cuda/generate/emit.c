// Values: arithmetic, branches and loops.
#include "cuda/generate/emit.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    COSTLY_ARM = 40,  // operations; a select with such an arm becomes a branch
    MAX_BRANCHES = 16 // an arm may repeat work that is done outside it, so their number bounds the source's growth
};

Emitter *emitter_start(Source *source, int lanes) {
    Pool *pool = source->pool;
    Emitter *emitter = NEW(pool, Emitter);
    *emitter = (Emitter){source, pool, ex_variable(source->plan->exprs, lanes), lanes, .known = {pool}};
    emitter_cut(emitter);
    emitter->declarations = emitter->code;
    emitter_cut(emitter);
    return emitter;
}

const char *emitter_cut(Emitter *emitter) {
    const char *code = emitter->code.at;
    emitter->code = (Text){emitter->pool};
    text_append(&emitter->code, "\n");
    return code;
}

void emitter_finish(Emitter *emitter, const char *signature) {
    text_append(&emitter->source->body, "OP_FUNCTION %s {%s%s}\n\n", signature, emitter->declarations.at,
                emitter->code.at);
}

static bool fits_int(Ex e) { return e->kind == INTEGER && e->low > INT32_MIN && e->high <= INT32_MAX; }

const char *value_type_name(Ex e) {
    return e->kind == FLOAT ? "float" : e->kind == DOUBLE ? "double" : fits_int(e) ? "int" : "long long";
}

const char *emit_declare(Emitter *emitter, const char *type) {
    const char *name = pool_format(emitter->pool, "t%d", emitter->names++);
    text_append(&emitter->declarations, "    %s %s;\n", type, name);
    return name;
}

Lanes lanes_of(Emitter *emitter, const char *name) {
    const char **lanes = NEW_ARRAY(emitter->pool, const char *, MAX_LANES);
    for (int i = 0; i < emitter->lanes; i++) lanes[i] = pool_format(emitter->pool, "%s[%d]", name, i);
    return lanes;
}

static Lanes same_in_all(Emitter *emitter, const char *text) {
    const char **lanes = NEW_ARRAY(emitter->pool, const char *, MAX_LANES);
    for (int i = 0; i < emitter->lanes; i++) lanes[i] = text;
    return lanes;
}

static int lane_count(const Emitter *emitter, Ex e) { return ex_uses(e, emitter->lane) ? emitter->lanes : 1; }

// Room for `e`, as `type`.
static Lanes declare_lanes(Emitter *emitter, Ex e, const char *type) {
    if (lane_count(emitter, e) == 1) return same_in_all(emitter, emit_declare(emitter, type));
    return lanes_of(emitter, emit_declare(emitter, pool_format(emitter->pool, "Array<%s, %d>", type, emitter->lanes)));
}

static Lanes remember(Emitter *emitter, Ex e, Lanes lanes) {
    table_set(&emitter->known, e, (const void *)lanes);
    PUSH(emitter->pool, emitter->scope, e);
    return lanes;
}

static void forget_since(Emitter *emitter, size_t mark) {
    while (emitter->scope.count > mark) table_set(&emitter->known, emitter->scope.at[--emitter->scope.count], nullptr);
}

Ex emit_input(Emitter *emitter, int64_t extent, const char *value) {
    const Ex variable = ex_variable(emitter->source->plan->exprs, extent);
    if (variable->op != EX_VARIABLE) return variable;
    const Lanes lanes = remember(emitter, variable, declare_lanes(emitter, variable, value_type_name(variable)));
    text_append(&emitter->code, "    %s = %s;\n", lanes[0], value);
    return variable;
}

Ex emit_array(Emitter *emitter, const char *name) {
    Plan *plan = emitter->source->plan;
    Buffer *array = buffer_create(plan->pool, STOKER_FLOAT32, 1, (int64_t[]){emitter->lanes});
    const Ex e = ex_load(plan->exprs, array, 1, &emitter->lane);
    remember(emitter, e, lanes_of(emitter, name));
    return e;
}

bool is_bound(const Emitter *emitter, Ex e) {
    for (int i = 0; i < e->variable_count; i++)
        if (e->variables[i] != emitter->lane && !table_get(&emitter->known, e->variables[i])) return false;
    return true;
}

// Reals are written as bits, which are exact and do not depend on the locale.
static const char *constant_text(Pool *pool, Ex e) {
    if (e->kind == FLOAT) {
        const float value = (float)e->real;
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        return pool_format(pool, "__uint_as_float(%#xu)", bits);
    }
    if (fits_int(e)) return pool_format(pool, e->integer < 0 ? "(%lld)" : "%lld", (long long)e->integer);
    return pool_format(pool, "%s(%#llxull)", e->kind == DOUBLE ? "__longlong_as_double" : "(long long)",
                       (unsigned long long)e->integer);
}

const char *emit_lane(Emitter *emitter, Ex e, int lane) {
    // Index arithmetic is simplified anew for each lane, after which the lanes share most of it.
    if (e->has_load || !ex_uses(e, emitter->lane)) return emit(emitter, e)[lane];
    return emit(emitter, ex_substitute(e, 1, &emitter->lane, (Ex[]){ex_integer(e->owner, lane)}))[0];
}

// Sums are in `int` where no partial sum can overflow that, and else wrap in 64 bits.
static const char *sum_text(Emitter *emitter, Ex e, const char *const *args) {
    double reach = __builtin_fabs((double)e->integer);
    for (int i = 0; i < e->count; i++)
        reach += __builtin_fabs((double)e->factors[i]) *
                 __builtin_fmax(1, __builtin_fmax(-(double)e->args[i]->low, (double)e->args[i]->high));
    const bool narrow = reach < INT32_MAX;
    Text text = {emitter->pool};
    for (int i = 0; i < e->count; i++) {
        if (narrow)
            text_append(&text, "%s * %lld + ", args[i], (long long)e->factors[i]);
        else
            text_append(&text, "%s * %lluull + ", args[i], (unsigned long long)e->factors[i]);
    }
    text_append(&text, "%s", constant_text(emitter->pool, ex_integer(e->owner, e->integer)));
    return text.at;
}

static const char *division_text(Pool *pool, Ex e, const char *a) {
    const char *type = fits_int(e->args[0]) && e->integer <= INT32_MAX ? "int" : "long long";
    const bool quotient = e->op == EX_DIVIDE_BY;
    if (e->args[0]->low >= 0)
        return pool_format(pool, "(unsigned %s)%s %c %lluu", type, a, quotient ? '/' : '%',
                           (unsigned long long)e->integer);
    return pool_format(pool, "floor_%s<%s>(%s, %lld)", quotient ? "quotient" : "remainder", type, a,
                       (long long)e->integer);
}

// One instruction makes the byte, which the compiler would take through a float and back.
static bool gives_e4m3(Ex e) { return e->op == EX_CONVERT && e->kind == INTEGER && e->args[0]->op == EX_TO_E4M3; }

static const char *operation_text(Emitter *emitter, Ex e, const char *const *a) {
    Pool *pool = emitter->pool;
    switch (e->op) {
    case EX_SUM: return sum_text(emitter, e, a);
    case EX_DIVIDE_BY:
    case EX_MODULO_BY: return division_text(pool, e, a[0]);
    case EX_LESS: return pool_format(pool, "%s < %s", a[0], a[1]);
    case EX_EQUAL: return pool_format(pool, "%s == %s", a[0], a[1]);
    case EX_SELECT: return pool_format(pool, "%s ? %s : %s", a[0], a[1], a[2]);
    case EX_CONVERT:
        if (e->kind != INTEGER) return a[0];
        if (gives_e4m3(e)) return pool_format(pool, "round_to_e4m3(%s)", a[0]);
        return pool_format(pool, "%s(%s)", fits_int(e) && e->args[0]->kind == FLOAT ? "truncated" : "real_to_integer",
                           a[0]);
    case EX_NARROW: return pool_format(pool, "narrowed<%s>(%s)", stored_type_name((Type)e->integer), a[0]);
    case EX_CHECK:
        return pool_format(pool, "%s;\n    if (!%s && !*m.fault) *m.fault = %s", a[1], a[0],
                           source_fault(emitter->source, (int)e->integer));
    default: break;
    }
    const char *type = value_type_name(e);
    const bool divides = e->op == EX_QUOTIENT || e->op == EX_REMAINDER;
    if (divides && fits_int(e->args[0]) && fits_int(e->args[1]) && e->args[0]->low >= 0 && e->args[1]->low > 0)
        return pool_format(pool, "(unsigned)%s %c (unsigned)%s", a[0], e->op == EX_QUOTIENT ? '/' : '%', a[1]);
    if (e->kind == INTEGER && (e->op > EX_XOR || !fits_int(e->args[0]) || !fits_int(e->args[1]))) type = "long long";
    return pool_format(pool, "op_%s<%s>(%s, %s)", ex_op_name(e->op), type, a[0], e->count > 1 ? a[1] : "0");
}

static Lanes emit_operation(Emitter *emitter, Ex e) {
    const char **args = NEW_ARRAY(emitter->pool, const char *, (size_t)e->count);
    const Lanes result = declare_lanes(emitter, e, value_type_name(e));
    for (int lane = 0; lane < lane_count(emitter, e); lane++) {
        for (int i = 0; i < e->count; i++)
            args[i] = emit_lane(emitter, (gives_e4m3(e) ? e->args[0] : e)->args[i], lane);
        text_append(&emitter->code, "    %s = %s;\n", result[lane], operation_text(emitter, e, args));
    }
    return result;
}

// The operations on data that `e` still needs; a loop counts as many.
static int pending_work(Emitter *emitter, Table *seen, Ex e) {
    if (!e->has_load || table_get(&emitter->known, e) || table_get(seen, e)) return 0;
    table_set(seen, e, e);
    int work = e->op == EX_REDUCE ? COSTLY_ARM : 1;
    for (int i = 0; i < e->count && work < COSTLY_ARM; i++) work += pending_work(emitter, seen, e->args[i]);
    return work;
}

static bool deserves_branch(Emitter *emitter, Ex e) {
    if (e->op != EX_SELECT || e->args[0]->has_load || ex_uses(e->args[0], emitter->lane)) return false;
    if (emitter->branches == MAX_BRANCHES) return false;
    Table seen = {emitter->pool};
    return pending_work(emitter, &seen, e->args[1]) >= COSTLY_ARM ||
           pending_work(emitter, &seen, e->args[2]) >= COSTLY_ARM;
}

static Lanes emit_branch(Emitter *emitter, Ex e) {
    emitter->branches++;
    const Lanes result = declare_lanes(emitter, e, value_type_name(e));
    const char *condition = emit(emitter, e->args[0])[0];
    text_append(&emitter->code, "    if (%s) {\n", condition);
    for (int arm = 1; arm <= 2; arm++) {
        const size_t mark = emitter->scope.count;
        for (int lane = 0; lane < lane_count(emitter, e); lane++) {
            const char *value = emit_lane(emitter, e->args[arm], lane);
            text_append(&emitter->code, "    %s = %s;\n", result[lane], value);
        }
        forget_since(emitter, mark);
        text_append(&emitter->code, arm == 1 ? "    } else {\n" : "    }\n");
    }
    return result;
}

// Computes what a loop's body has that does not depend on the loop.
static void emit_invariants(Emitter *emitter, Table *seen, Ex e) {
    if (!e->has_load || table_get(seen, e)) return;
    table_set(seen, e, e);
    if (is_bound(emitter, e)) {
        emit(emitter, e);
        return;
    }
    for (int i = 0; i < e->count; i++) emit_invariants(emitter, seen, e->args[i]);
}

static Lanes emit_reduction(Emitter *emitter, Ex e) {
    static const char *const names[] = {
        [REDUCE_SUM] = "Sum", [REDUCE_PRODUCT] = "Product", [REDUCE_MIN] = "Least", [REDUCE_MAX] = "Greatest"};
    Text *code = &emitter->code;
    const char *type = e->kind == INTEGER ? "long long" : value_type_name(e);
    const Lanes result = declare_lanes(emitter, e, type);
    const int lanes = lane_count(emitter, e);
    const bool across = e->args[1] == emitter->across;
    emit_invariants(emitter, &(Table){emitter->pool}, e->args[0]);
    const char *identity = constant_text(emitter->pool, ex_identity(e->owner, (Reduction)e->integer, e->kind));
    for (int lane = 0; lane < lanes && !across; lane++) text_append(code, "    %s = %s;\n", result[lane], identity);

    for (int i = 1; i < e->count; i++) emit(emitter, ex_limit(e->args[i]));

    const size_t mark = emitter->scope.count;
    for (int i = 1; i < e->count && !across; i++) {
        const Ex variable = e->args[i];
        const char *name = remember(emitter, variable, declare_lanes(emitter, variable, value_type_name(variable)))[0];
        text_append(code, "    for (%s = 0; %s < %s; %s++)\n", name, name, emit(emitter, ex_limit(variable))[0], name);
    }
    text_append(code, "    {\n");
    // A row's reduction takes in the lanes too.
    const int terms = across && e->count > 2 ? emitter->lanes : lanes;
    for (int lane = 0; lane < terms; lane++) {
        const char *term = emit_lane(emitter, e->args[0], lane);
        const char *into = result[lane];
        if (across && lane < lanes)
            text_append(code, "    %s = %s;\n", into, term);
        else
            text_append(code, "    %s = %s::of<%s>(%s, %s);\n", into, names[e->integer], type, into, term);
    }
    text_append(code, "    }\n");
    forget_since(emitter, mark);
    if (across)
        text_append(code, "    reduce_across_threads<%s, %d, %lld, %d>(&%s);\n", names[e->integer], lanes,
                    (long long)ex_extent(emitter->across), emitter->neighbours, result[0]);
    return result;
}

Lanes emit(Emitter *emitter, Ex e) {
    const Lanes known = (Lanes)table_get(&emitter->known, e);
    if (known) return known;
    assert(e->op != EX_SYMBOL && e->op != EX_ACCUMULATOR && (e->op != EX_VARIABLE || e == emitter->lane));
    if (e->op == EX_CONSTANT) return remember(emitter, e, same_in_all(emitter, constant_text(emitter->pool, e)));
    if (e->op == EX_SIZE) return remember(emitter, e, same_in_all(emitter, source_size(emitter->source, e)));
    if (!e->has_load && ex_uses(e, emitter->lane)) {
        const char **lanes = NEW_ARRAY(emitter->pool, const char *, MAX_LANES);
        for (int lane = 0; lane < emitter->lanes; lane++) lanes[lane] = emit_lane(emitter, e, lane);
        return remember(emitter, e, lanes);
    }
    // Where lanes choose differently between wide loads, loading every arm is still the least work.
    Fetch fetch;
    if (fetch_of(emitter, e, &fetch) && (fetch.uniform || !fetch.wide))
        return remember(emitter, e, emit_fetch(emitter, e, &fetch));
    if (e->op == EX_REDUCE) return remember(emitter, e, emit_reduction(emitter, e));
    return remember(emitter, e, deserves_branch(emitter, e) ? emit_branch(emitter, e) : emit_operation(emitter, e));
}
