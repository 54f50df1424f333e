// Compiles an expression to the instructions of code.h.
#include <assert.h>
#include <string.h>

#include "cpu/code.h"

enum {
    FEWEST_LANES = 8,     // a shorter variable is better off among the rows
    MOST_SKIPPED = 64,    // points of such variables after the lanes
    MOST_LANES = 256,     // so that a block has a few rows to share what varies by lane alone
    FEWEST_FOLDED = 64,   // a shorter reduction does not repay combining its lanes
    LONGEST_SUM = 1024,   // terms that are added one by one in float; more are added in double
    MOST_STRIDE = 1 << 30 // keeps the arithmetic of a row's addresses from overflowing
};

typedef struct {
    Pool *pool, *scratch;
    Scope *top, *rows;
    size_t instructions, slots;
    VECTOR(size_t) free_slots;
    int64_t widest;
    double cost;
} Compiler;

// constant + the sum of factors[i] * terms[i]
typedef struct {
    int count;
    const Ex *terms;
    const int64_t *factors;
    int64_t constant;
} Linear;

static Instruction *compile(Compiler *c, Scope *scope, Ex e);

static size_t size_of(Kind kind) { return kind == FLOAT ? sizeof(float) : sizeof(int64_t); }
static Scope *deeper(Scope *a, Scope *b) { return !a || (b && b->depth > a->depth) ? b : a; }

static Instruction *append(Compiler *c, Instruction draft) {
    draft.number = c->instructions++;
    if (!draft.size) draft.size = size_of(draft.kind);
    Instruction *made = pool_copy(c->pool, &draft, 1, sizeof draft);
    for (size_t i = 0; i < COUNT_OF(made->args) && made->args[i]; i++) {
        made->args[i]->uses++;
        made->args[i]->shared |= made->args[i]->scope != made->scope;
    }
    PUSH(c->pool, made->scope->instructions, made);
    double cost = 1;
    for (const Scope *s = made->scope; s->parent; s = s->parent) cost *= (double)s->extent;
    c->cost += cost;
    return made;
}

static Instruction *spread(Compiler *c, Instruction *value, Shape shape, Scope *lanes) {
    if (value->shape == shape) return value;
    if (!(shape & BY_LANE)) lanes = nullptr;
    Scope *scope = deeper(value->scope, lanes);
    const void *key = (const char *)value + shape; // distinct for each value and shape
    Instruction *made = table_get(&scope->known, key);
    if (made) return made;
    made = append(c, (Instruction){DO_SPREAD, .kind = value->kind, .size = value->size, .shape = shape, .args = {value},
                                   .scope = scope, .lanes = lanes});
    table_set(&scope->known, key, made);
    return made;
}

// Appends an instruction that works element by element.
static Instruction *apply(Compiler *c, Instruction draft) {
    size_t count = 0;
    for (; count < COUNT_OF(draft.args) && draft.args[count]; count++) {
        draft.shape |= draft.args[count]->shape;
        draft.scope = deeper(draft.scope, draft.args[count]->scope);
        draft.lanes = deeper(draft.lanes, draft.args[count]->lanes);
    }
    for (size_t i = 0; i < count; i++) draft.args[i] = spread(c, draft.args[i], draft.shape, draft.lanes);
    return append(c, draft);
}

static Instruction *constant(Compiler *c, Kind kind, int64_t bits) {
    return append(c, (Instruction){DO_CONSTANT, .kind = kind, .integer = bits, .scope = c->top});
}

static Instruction *convert(Compiler *c, Instruction *value, Kind kind) {
    return value->kind == kind ? value : apply(c, (Instruction){DO_COMPUTE, EX_CONVERT, kind, .args = {value}});
}

// To or from the elements of `type`.
static Instruction *recode(Compiler *c, Action action, Instruction *value, Type type) {
    const Kind kind = kind_of(type);
    if (stoker_type_size(type) == size_of(kind)) return value;
    const size_t size = action == DO_PACK ? stoker_type_size(type) : size_of(kind);
    return apply(c, (Instruction){action, .kind = kind, .type = type, .size = size, .args = {value}});
}

// The innermost scope, from `scope` outwards, that binds a variable of `e`.
static Scope *home_of(Scope *scope, Ex e) {
    for (; scope->parent; scope = scope->parent)
        for (int i = 0; i < scope->count; i++)
            if (ex_uses(e, scope->variables[i])) return scope;
    return scope;
}

static Scope *lanes_around(Scope *scope) {
    while (scope && !scope->width) scope = scope->parent;
    return scope;
}

static Scope *open_scope(Compiler *c, Scope *parent, int count, const Ex *variables) {
    Scope *scope = NEW(c->pool, Scope);
    *scope = (Scope){parent, parent ? parent->depth + 1 : 0, count, variables, .extent = 1, .known = {c->scratch}};
    return scope;
}

// A loop over one variable; with none, it makes one trip.
static Scope *open_loop(Compiler *c, Scope *parent, const Ex *variable, bool lanes) {
    Scope *scope = open_scope(c, parent, variable != nullptr, variable);
    scope->counter = append(c, (Instruction){DO_GIVEN, .scope = scope});
    scope->counter->shared = true;
    if (variable) scope->extent = ex_extent(*variable);
    if (variable && (*variable)->limit && (*variable)->limit->op == EX_SIZE) scope->limit = (*variable)->limit;
    if (lanes) scope->width = min64(scope->extent, MOST_LANES);
    c->widest = max64(c->widest, scope->width);
    return scope;
}

static Instruction *compile_variable(Compiler *c, Scope *scope, Ex e) {
    if (scope->width) return append(c, (Instruction){DO_LANE, .shape = BY_LANE, .scope = scope, .lanes = scope});
    if (scope != c->rows) return scope->counter;
    int64_t place = 1;
    for (int i = scope->count - 1; scope->variables[i] != e; i--) place *= ex_extent(scope->variables[i]);
    return append(c, (Instruction){DO_ROW, .shape = BY_ROW, .integer = place, .extent = ex_extent(e), .scope = scope});
}

static Instruction *add(Compiler *c, Instruction *sum, int64_t factor, Instruction *term) {
    if (!sum && factor == 1) return term;
    if (!sum) sum = constant(c, INTEGER, 0);
    return apply(c, (Instruction){DO_COMPUTE, EX_SUM, .integer = factor, .args = {sum, term}});
}

// Terms of one shape are added first, so that few additions have the size of a whole block. The variable of `lanes`,
// if given, counts as its first value in the block.
static Instruction *compile_sum(Compiler *c, Scope *scope, Linear sum, const Scope *lanes) {
    Instruction *parts[BY_BOTH + 1] = {sum.constant ? constant(c, INTEGER, sum.constant) : nullptr};
    for (int i = 0; i < sum.count; i++) {
        if (ex_is(sum.terms[i], 0)) continue;
        const bool first = lanes && sum.terms[i] == *lanes->variables;
        Instruction *term = first ? lanes->counter : compile(c, scope, sum.terms[i]);
        parts[term->shape] = add(c, parts[term->shape], sum.factors[i], term);
    }
    Instruction *total = nullptr;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i]) total = add(c, total, 1, parts[i]);
    return total ? total : constant(c, INTEGER, 0);
}

static Linear linear_of(const Ex *e) {
    static const int64_t one = 1;
    return (*e)->op == EX_SUM ? (Linear){(*e)->count, (*e)->args, (*e)->factors, (*e)->integer} : (Linear){1, e, &one};
}

// Sets a load's or store's address. If that is linear in the lanes, it needs only each row's start.
static void address(Compiler *c, Scope *scope, Linear sum, Instruction *access) {
    Scope *lanes = lanes_around(scope);
    bool linear = lanes != nullptr;
    int64_t stride = 0;
    for (int i = 0; linear && i < sum.count; i++) {
        if (!ex_uses(sum.terms[i], *lanes->variables)) continue;
        stride = sum.factors[i];
        linear = sum.terms[i] == *lanes->variables && stride > -MOST_STRIDE && stride < MOST_STRIDE;
    }
    linear &= stride != 0;
    Instruction *start = access->args[0] = compile_sum(c, scope, sum, linear ? lanes : nullptr);
    access->integer = stride;
    access->shape = linear ? start->shape | BY_LANE : start->shape;
    access->scope = start->scope;
    access->lanes = linear ? lanes : start->lanes;
}

// Where the condition `wanted`, if given, is 0, it gives 0 by aiming outside the buffer.
static Instruction *compile_load(Compiler *c, Scope *scope, Ex e, Instruction *wanted) {
    assert(e->count == 1);
    Instruction load = {DO_LOAD, .kind = e->kind, .size = stoker_type_size(e->buffer->type), .buffer = e->buffer};
    address(c, scope, linear_of(e->args), &load);
    if (wanted) {
        Instruction *outside = constant(c, INTEGER, INT64_MIN / 2);
        load.args[0] = apply(c, (Instruction){DO_COMPUTE, EX_SELECT, .args = {wanted, load.args[0], outside}});
        load.shape |= wanted->shape;
        load.scope = load.args[0]->scope;
    }
    return recode(c, DO_UNPACK, append(c, load), e->buffer->type);
}

// How many of the loads in `e` read consecutive elements as `variable` grows.
static int consecutive_loads(Compiler *c, Ex e, Ex variable) {
    const ExList nodes = ex_nodes(c->scratch, 1, &e);
    int count = 0;
    int64_t factor = 0;
    FOR_EACH (node, nodes)
        count += (*node)->op == EX_LOAD && ex_linear_in((*node)->args[0], variable, &factor) && factor == 1;
    return count;
}

// Which of a reduction's args is the variable best made lanes, or 0 if none is long enough.
static int folded_variable(Compiler *c, Ex e) {
    int best = 0, most = 0;
    for (int i = 1; i < e->count; i++) {
        if (ex_extent(e->args[i]) < FEWEST_FOLDED || !ex_uses(e->args[0], e->args[i])) continue;
        const int count = consecutive_loads(c, e->args[0], e->args[i]);
        if (count < most) continue;
        best = i;
        most = count;
    }
    return best;
}

static Instruction *compile_reduction(Compiler *c, Scope *scope, Ex e) {
    static const ExprOp combine[][2] = {[REDUCE_SUM] = {EX_SUM, EX_ADD},
                                        [REDUCE_PRODUCT] = {EX_TIMES, EX_MUL},
                                        [REDUCE_MIN] = {EX_LEAST, EX_MIN},
                                        [REDUCE_MAX] = {EX_GREATEST, EX_MAX}};
    const int folded = lanes_around(scope) ? 0 : folded_variable(c, e);
    Scope *loop = scope;
    for (int i = 1; i < e->count; i++)
        if (i != folded) loop = open_loop(c, loop, &e->args[i], false);
    if (folded) loop = open_loop(c, loop, &e->args[folded], true);
    Instruction *value = compile(c, loop, e->args[0]);
    for (; loop != scope; loop = loop->parent) {
        if (e->kind == FLOAT && e->integer == REDUCE_SUM && loop->extent / max64(loop->width, 1) > LONGEST_SUM)
            value = convert(c, value, DOUBLE);
        value = append(c, (Instruction){DO_REDUCE, combine[e->integer][e->kind != INTEGER], value->kind,
                                        .shape = loop->width ? value->shape & BY_ROW : value->shape, .integer = 1,
                                        .args = {value}, .body = loop, .scope = loop->parent,
                                        .lanes = loop->width ? nullptr : value->lanes});
    }
    return convert(c, value, e->kind);
}

static Instruction *compile_constant(Compiler *c, Ex e) {
    int64_t bits = e->integer;
    if (e->kind == FLOAT) memcpy(&bits, &(float){(float)e->real}, sizeof(float));
    return constant(c, e->kind, bits);
}

static Instruction *compile_anew(Compiler *c, Scope *scope, Ex e) {
    switch (e->op) {
    case EX_CONSTANT: return compile_constant(c, e);
    case EX_VARIABLE: return compile_variable(c, scope, e);
    case EX_SUM: return compile_sum(c, scope, linear_of(&e), nullptr);
    case EX_LOAD: return compile_load(c, scope, e, nullptr);
    case EX_REDUCE: return compile_reduction(c, scope, e);
    case EX_ACCUMULATOR:
        return append(c, (Instruction){DO_SUMS, .kind = FLOAT, .shape = BY_BOTH, .scope = c->rows, .lanes = c->top});
    case EX_NARROW:
        return recode(c, DO_UNPACK, recode(c, DO_PACK, compile(c, scope, e->args[0]), e->integer), e->integer);
    case EX_CHECK:
        apply(c, (Instruction){DO_CHECK, .integer = e->integer, .args = {compile(c, scope, e->args[0])}});
        return compile(c, scope, e->args[1]);
    case EX_SELECT:
        // Padding with zeros is decided once a row.
        if (e->args[1]->op == EX_LOAD && e->args[2]->op == EX_CONSTANT && !e->args[2]->integer) {
            Instruction *inside = compile(c, scope, e->args[0]);
            if (!(inside->shape & BY_LANE)) return compile_load(c, scope, e->args[1], inside);
        }
        break;
    default: break;
    }
    assert(e->op != EX_SYMBOL);
    Instruction draft = {
        DO_COMPUTE, e->op, e->kind, .integer = e->integer, .low = e->args[0]->low, .high = e->args[0]->high};
    for (int i = 0; i < e->count; i++) draft.args[i] = compile(c, scope, e->args[i]);
    return apply(c, draft);
}

static Instruction *compile(Compiler *c, Scope *scope, Ex e) {
    scope = home_of(scope, e);
    Instruction *made = table_get(&scope->known, e);
    if (!made) table_set(&scope->known, e, made = compile_anew(c, scope, e));
    return made;
}

static void release(Compiler *c, const Instruction *i) { PUSH(c->scratch, c->free_slots, i->slot); }

// An array's slot is reused after its last use, or after its scope if an inner loop reads it.
static void assign_slots(Compiler *c, const Scope *scope) {
    FOR_EACH (each, scope->instructions) {
        Instruction *i = *each;
        i->slot = c->free_slots.count ? c->free_slots.at[--c->free_slots.count] : c->slots++;
        if (i->body) assign_slots(c, i->body);
        if (!i->uses && !i->shared) release(c, i);
        for (size_t j = 0; j < COUNT_OF(i->args) && i->args[j]; j++)
            if (!i->args[j]->shared && !--i->args[j]->uses) release(c, i->args[j]);
    }
    FOR_EACH (i, scope->instructions)
        if ((*i)->shared) release(c, *i);
}

// Whether the lanes are better spent on one of the output's variables than on those of its reductions.
static bool suits_lanes(Compiler *c, Ex value, Ex variable) {
    const ExList nodes = ex_nodes(c->scratch, value->has_reduce, &value);
    FOR_EACH (node, nodes) {
        const int folded = (*node)->op == EX_REDUCE ? folded_variable(c, *node) : 0;
        const Ex *args = (*node)->args;
        if (folded && consecutive_loads(c, args[0], args[folded]) > consecutive_loads(c, args[0], variable))
            return false;
    }
    return true;
}

// The place of the variable whose values are the lanes, or -1.
static int choose_lanes(Compiler *c, const KernelSource *source) {
    int axis = source->rank - 1;
    if (source->epilogue) return axis;
    for (int64_t skipped = 1; axis >= 0 && ex_extent(source->variables[axis]) < FEWEST_LANES; axis--) {
        skipped *= ex_extent(source->variables[axis]);
        if (skipped > MOST_SKIPPED) return -1;
    }
    return axis >= 0 && suits_lanes(c, source->value, source->variables[axis]) ? axis : -1;
}

Kernel kernel_compile(Pool *pool, const KernelSource *source) {
    Compiler c = {pool, pool_child(pool), .widest = 1};
    const int lanes = choose_lanes(&c, source);
    ExList others = {};
    for (int i = 0; i < source->rank; i++)
        if (i != lanes) PUSH(c.scratch, others, source->variables[i]);
    c.top = open_loop(&c, nullptr, lanes >= 0 ? &source->variables[lanes] : nullptr, lanes >= 0);
    c.rows = open_scope(&c, c.top, (int)others.count, others.at);

    Instruction *value = convert(&c, compile(&c, c.rows, source->value), kind_of(source->type));
    value = recode(&c, DO_PACK, value, source->type);
    Instruction store = {DO_STORE, .size = value->size};
    address(&c, c.rows,
            source->address ? linear_of(&source->address) : (Linear){source->rank, source->variables, source->strides},
            &store);
    // Points differ in their addresses, so a shape that an address lacks has one row or lane.
    store.args[1] = spread(&c, value, store.shape | value->shape, c.top);
    store.scope = c.rows;
    append(&c, store);
    append(&c, (Instruction){DO_ROWS, .body = c.rows, .scope = c.top});
    assign_slots(&c, c.top);

    Code *code = NEW(pool, Code);
    *code = (Code){c.top, BLOCK / c.widest, (size_t)round_up((int64_t)(c.instructions * sizeof(void *)), 64)};
    Kernel kernel = {1, c.top->extent, c.cost, code->first_at + (c.slots * SLOT_BYTES), code};
    FOR_EACH (variable, others) {
        if (kernel.rows == 1) kernel.outer = *variable;
        kernel.rows *= ex_extent(*variable);
    }
    if (lanes >= 0) kernel.lane = source->variables[lanes];
    pool_destroy(c.scratch);
    return kernel;
}
