// Walking, rewriting and printing expressions.
#include <ctype.h>

#include "base/key.h"
#include "graph/expr_intern.h"
#include "graph/sizes.h"
#include "graph/step.h"

bool ex_uses(Ex e, Ex variable) {
    for (int i = 0; i < e->variable_count; i++)
        if (e->variables[i] == variable) return true;
    return false;
}

static void collect(Pool *pool, Table *seen, ExList *nodes, Ex e) {
    if (!e || table_get(seen, e)) return;
    table_set(seen, e, e);
    for (int i = 0; i < e->count; i++) collect(pool, seen, nodes, e->args[i]);
    collect(pool, seen, nodes, e->limit);
    PUSH(pool, *nodes, e);
}

ExList ex_nodes(Pool *pool, int count, const Ex *roots) {
    Table seen = {pool_child(pool)};
    ExList nodes = {};
    for (int i = 0; i < count; i++) collect(pool, &seen, &nodes, roots[i]);
    pool_destroy(seen.pool);
    return nodes;
}

Ex ex_rebuild(Ex e, const Ex *args) {
    switch (e->op) {
    case EX_SUM: return ex_sum(args[0]->owner, e->count, args, e->factors, e->integer);
    case EX_DIVIDE_BY: return ex_divide_by(args[0], e->integer);
    case EX_MODULO_BY: return ex_modulo_by(args[0], e->integer);
    case EX_LESS: return ex_less(args[0], args[1]);
    case EX_EQUAL: return ex_equal(args[0], args[1]);
    case EX_SELECT: return ex_select(args[0], args[1], args[2]);
    case EX_CONVERT: return ex_convert(args[0], e->kind);
    case EX_NARROW: return ex_cast(args[0], (Type)e->integer);
    case EX_LOAD: return ex_load(args[0]->owner, e->buffer, e->count, args);
    case EX_REDUCE: return ex_reduce((Reduction)e->integer, args[0], e->count - 1, args + 1);
    case EX_CHECK: return ex_check(args[0], args[1], (int)e->integer);
    default: return ex_apply(e->op, args[0], e->count > 1 ? args[1] : nullptr);
    }
}

typedef struct {
    Table done;
    Ex (*visit)(void *context, Ex e);
    void *context;
    int count; // with no visitor: the variables to replace, whose results start in `done`
    const Ex *from;
} Rewrite;

static Ex rewrite(Rewrite *r, Ex e) {
    Ex result = table_get(&r->done, e);
    if (result) return result;
    bool touched = r->visit != nullptr;
    for (int i = 0; i < r->count; i++) touched |= ex_uses(e, r->from[i]);
    if (!touched) return e;

    Ex *args = NEW_ARRAY(r->done.pool, Ex, (size_t)e->count + 1);
    bool changed = false;
    for (int i = 0; i < e->count; i++) {
        args[i] = rewrite(r, e->args[i]);
        changed |= args[i] != e->args[i];
        if (e->op == EX_SELECT && i == 0 && ex_known(args[0], nullptr)) result = e->args[args[0]->integer ? 1 : 2];
        if (result) break;
    }
    if (result) {
        result = rewrite(r, result);
    } else {
        result = changed ? ex_rebuild(e, args) : e;
        // One that was simplified may have become a part of itself, which has been visited already.
        if (r->visit && result->op == e->op) result = r->visit(r->context, result);
    }
    table_set(&r->done, e, result);
    return result;
}

static Ex run(Rewrite *r, Ex e, const Ex *to) {
    r->done.pool = pool_child(exprs_pool(e->owner));
    for (int i = 0; i < r->count; i++)
        if (r->from[i]->op == EX_VARIABLE) table_set(&r->done, r->from[i], to[i]);
    const Ex result = rewrite(r, e);
    pool_destroy(r->done.pool);
    return result;
}

Ex ex_rewrite(Ex e, Ex (*visit)(void *context, Ex e), void *context) {
    return run(&(Rewrite){.visit = visit, .context = context}, e, nullptr);
}

Ex ex_substitute(Ex e, int count, const Ex *from, const Ex *to) {
    return e->variable_count ? run(&(Rewrite){.count = count, .from = from}, e, to) : e;
}

Ex ex_import(Exprs *exprs, Ex e) {
    if (e->owner == exprs) return e;
    if (e->op == EX_CONSTANT) return e->kind ? ex_constant(exprs, e->kind, e->real) : ex_integer(exprs, e->integer);
    if (e->op == EX_SYMBOL) return ex_symbol(exprs, e->name);
    if (e->op == EX_SIZE) return ex_size(exprs, e->buffer, e->args[0]->integer, e->low, e->high);
    Ex *args = NEW_ARRAY(exprs_pool(exprs), Ex, (size_t)e->count);
    for (int i = 0; i < e->count; i++) args[i] = ex_import(exprs, e->args[i]);
    return ex_rebuild(e, args);
}

#define OPERATION_NAME(name, operands, body) [EX_##name] = #name,
static const char *const names[EX_OP_COUNT] = {[EX_LESS] = "LESS",
                                               [EX_EQUAL] = "EQUAL",
                                               [EX_SELECT] = "SELECT",
                                               [EX_CONVERT] = "CONVERT",
                                               [EX_NARROW] = "NARROW",
                                               [EX_REDUCE] = "REDUCE",
                                               [EX_ACCUMULATOR] = "ACCUMULATOR",
                                               [EX_CHECK] = "CHECK",
                                               REAL_OPERATIONS(OPERATION_NAME) INTEGER_OPERATIONS(OPERATION_NAME)};

const char *ex_op_name(ExprOp op) { return names[op]; }

static void print(Text *text, Ex e);

static void print_operand(Text *text, Ex e) {
    const bool bracket = e->op == EX_SUM || e->op == EX_DIVIDE_BY || e->op == EX_MODULO_BY;
    text_append(text, "%s", bracket ? "(" : "");
    print(text, e);
    text_append(text, "%s", bracket ? ")" : "");
}

static uint64_t magnitude(int64_t x) { return x < 0 ? -(uint64_t)x : (uint64_t)x; }

static void print_sum(Text *text, Ex e) {
    for (int i = 0; i < e->count; i++) {
        const int64_t factor = e->factors[i];
        text_append(text, "%s", i ? (factor < 0 ? " - " : " + ") : (factor < 0 ? "-" : ""));
        if (magnitude(factor) != 1) text_append(text, "%llu*", (unsigned long long)magnitude(factor));
        print_operand(text, e->args[i]);
    }
    if (e->integer)
        text_append(text, " %c %llu", e->integer < 0 ? '-' : '+', (unsigned long long)magnitude(e->integer));
}

static void print_call(Text *text, Ex e) {
    const bool load = e->op == EX_LOAD || e->op == EX_SIZE;
    if (load) text_append(text, "b%zu", e->buffer->number);
    for (const char *c = load ? "" : names[e->op]; *c; c++) text_append(text, "%c", tolower(*c));
    text_append(text, "%c", load ? '[' : '(');
    for (int i = 0; i < e->count; i++) {
        text_append(text, "%s", i ? ", " : "");
        print(text, e->args[i]);
    }
    text_append(text, "%c", load ? ']' : ')');
}

static void print(Text *text, Ex e) {
    enum { LONGEST = 2000 }; // shared parts print each time, so the whole could be exponentially long
    if (text->length > LONGEST) {
        text_append(text, "..");
        return;
    }
    switch (e->op) {
    case EX_CONSTANT:
        if (e->kind == INTEGER)
            text_append(text, "%lld", (long long)e->integer);
        else
            text_append(text, "%g", e->real);
        break;
    case EX_SYMBOL: text_append(text, "%s", e->name); break;
    case EX_VARIABLE: text_append(text, "i%lld", (long long)e->integer); break;
    case EX_SUM: print_sum(text, e); break;
    case EX_TIMES:
        print_operand(text, e->args[0]);
        text_append(text, "*");
        print_operand(text, e->args[1]);
        break;
    case EX_DIVIDE_BY:
    case EX_MODULO_BY:
        print_operand(text, e->args[0]);
        text_append(text, "%c%lld", e->op == EX_DIVIDE_BY ? '/' : '%', (long long)e->integer);
        break;
    default: print_call(text, e);
    }
}

const char *ex_text(Pool *pool, Ex e) {
    Text text = {pool};
    print(&text, e);
    return text.at;
}

// An operand is known by its place in the list of nodes.
const char *ex_fingerprint(Pool *pool, Ex e, int count, const Ex *variables) {
    Table places = {pool_child(pool)};
    Ex *roots = NEW_ARRAY(places.pool, Ex, (size_t)count + 1);
    for (int i = 0; i <= count; i++) roots[i] = i < count ? variables[i] : e;
    const ExList nodes = ex_nodes(places.pool, count + 1, roots);
    Key key = {};
    FOR_EACH (each, nodes) {
        const Ex node = *each;
        table_set(&places, node, pool_copy(places.pool, &places.count, 1, sizeof(size_t)));
        const int64_t fields[] = {node->op, node->kind, node->count,
                                  node->op == EX_VARIABLE ? node->high : node->integer};
        key = key_with_bytes(key, fields, sizeof fields);
        if (node->factors) key = key_with_bytes(key, node->factors, (size_t)node->count * sizeof *node->factors);
        for (int i = 0; i < node->count; i++)
            key = key_with_number(key, *(const size_t *)table_get(&places, node->args[i]));
    }
    for (int i = 0; i <= count; i++) key = key_with_number(key, *(const size_t *)table_get(&places, roots[i]));
    pool_destroy(places.pool);
    return key_text(pool, key);
}
