// Scalar expressions: the one language of symbolic dimensions, tensor indices and what a kernel computes.
//
// Expressions are immutable and shared: equal ones from the same Exprs are the same pointer. The builders simplify as
// they go, folding constants, keeping integer sums in one linear form and using each integer's known range. That is
// what turns a chain of reshapes, slices and transposes into one address.
#pragma once

#include "base/numbers.h"
#include "base/pool.h"
#include "ops/scalar.h"

typedef struct Exprs Exprs;
typedef struct Buffer Buffer;

// What an expression computes in. Every integer type and bool (as 0 or 1) is an int64, a uint64 by its bits;
// reals of 16 bits compute as float.
typedef enum { INTEGER, FLOAT, DOUBLE } Kind;

#define OPERATION_ENUM(name, operands, body) EX_##name,
typedef enum {
    EX_CONSTANT,    // `integer` or `real`
    EX_SYMBOL,      // the free dimension `name`
    EX_SIZE,        // in a plan: what a symbol is in this run, which element args[0] of the int64 `buffer` holds
    EX_VARIABLE,    // loop variable number `integer`, from 0 to `high`
    EX_SUM,         // `integer` + the sum of factors[i] * args[i], wrapping
    EX_DIVIDE_BY,   // args[0] / `integer`, rounded down; the divisor is above 1
    EX_MODULO_BY,   // the matching remainder, never negative
    EX_LESS,        // these two take operands of any one kind and give 0 or 1
    EX_EQUAL,       //
    EX_SELECT,      // args[0] ? args[1] : args[2]
    EX_CONVERT,     // args[0] in this expression's kind; reals become integers by real_to_integer()
    EX_NARROW,      // args[0] as the Type `integer` would store it: wrapped, or rounded to 16 bits
    EX_LOAD,        // an element of `buffer`: one index an axis while lowering, one flat address in a plan
    EX_REDUCE,      // args[0] combined by the Reduction `integer` over the variables args[1...]
    EX_ACCUMULATOR, // the sum of the step's product
    EX_CHECK,       // args[1]; if args[0] is 0, the run fails with the plan's fault number `integer`
    REAL_OPERATIONS(OPERATION_ENUM) INTEGER_OPERATIONS(OPERATION_ENUM) EX_OP_COUNT
} ExprOp;

typedef enum { REDUCE_SUM, REDUCE_PRODUCT, REDUCE_MIN, REDUCE_MAX } Reduction;

// An executor may evaluate both arms of a select. A load outside its buffer must therefore not fault; what it gives is
// unspecified, and no result may depend on it.
typedef struct Expr {
    Exprs *owner;
    ExprOp op;
    Kind kind;
    unsigned id; // in order of creation, so larger than those of its args
    union {
        int64_t integer;
        double real; // a FLOAT constant is already rounded to float
        const char *name;
        Buffer *buffer;
    };
    int64_t low, high; // an integer lies within these, inclusive
    int count;
    const struct Expr *const *args;
    const int64_t *factors;
    int variable_count; // the variables that it depends on and does not bind itself, by id
    const struct Expr *const *variables;
    int depth;     // of the tree
    bool has_load; // a load or the accumulator stands somewhere in it
    bool has_reduce;
    bool has_size;
    const struct Expr *limit; // null, or a variable's extent in this run; see sizes.h
} Expr;

typedef const Expr *Ex;

Exprs *exprs_create(Pool *pool);
Pool *exprs_pool(const Exprs *exprs);

static inline Kind kind_of(Type type) { return type == STOKER_FLOAT64 ? DOUBLE : type_is_real(type) ? FLOAT : INTEGER; }

// Leaves

Ex ex_integer(Exprs *exprs, int64_t value);
// A constant of any kind.
Ex ex_constant(Exprs *exprs, Kind kind, double value);
// A constant of the same kind and owner as `like`.
static inline Ex ex_like(Ex like, double value) { return ex_constant(like->owner, like->kind, value); }
// A dimension from 0 to MAX_ELEMENTS. Equal names give the same symbol; null gives a new one, named "?N".
Ex ex_symbol(Exprs *exprs, const char *name);
// The same with a range, if the symbol is new.
Ex ex_symbol_within(Exprs *exprs, const char *name, int64_t low, int64_t high);
// A new loop variable from 0 to extent - 1, or the constant 0 if `extent` is at most 1.
Ex ex_variable(Exprs *exprs, int64_t extent);
Ex ex_accumulator(Exprs *exprs);

// Whether `e` is an integer constant, and then its value. `value` may be null.
bool ex_known(Ex e, int64_t *value);
static inline bool ex_is(Ex e, int64_t value) { return e->op == EX_CONSTANT && !e->kind && e->integer == value; }
// The number of values that a result of ex_variable() takes.
static inline int64_t ex_extent(Ex variable) { return variable->high + 1; }

// Arithmetic on two operands of one kind, any kind. For integers ex_div() truncates, as in C.

Ex ex_add(Ex a, Ex b);
Ex ex_sub(Ex a, Ex b);
Ex ex_mul(Ex a, Ex b);
Ex ex_div(Ex a, Ex b);
Ex ex_min(Ex a, Ex b);
Ex ex_max(Ex a, Ex b);
Ex ex_less(Ex a, Ex b);
Ex ex_equal(Ex a, Ex b);
// A row of ops/scalar.h; `b` is null for one operand.
Ex ex_apply(ExprOp op, Ex a, Ex b);

// Integers with constants. A divisor is positive, and division rounds down.

Ex ex_plus(Ex a, int64_t b);
Ex ex_times(Ex a, int64_t b);
Ex ex_divide_by(Ex a, int64_t b);
Ex ex_modulo_by(Ex a, int64_t b);
Ex ex_clamp(Ex a, int64_t low, int64_t high);
// Whether 0 <= a < extent.
Ex ex_within(Ex a, int64_t extent);

// Conditions are integers that are 0 or 1.

Ex ex_not(Ex a);
Ex ex_and(Ex a, Ex b);
Ex ex_or(Ex a, Ex b);
Ex ex_select(Ex condition, Ex yes, Ex no);
static inline Ex ex_is_nan(Ex x) { return ex_not(ex_equal(x, x)); }

Ex ex_convert(Ex a, Kind kind);
// The value that a tensor of `type` would hold after ONNX's Cast of `a`.
Ex ex_cast(Ex a, Type type);
Ex ex_load(Exprs *exprs, Buffer *buffer, int count, const Ex *index);
// Combines `body` over results of ex_variable(). An empty range cannot be expressed: use ex_identity() for it.
Ex ex_reduce(Reduction reduction, Ex body, int count, const Ex *variables);
Ex ex_identity(Exprs *exprs, Reduction reduction, Kind kind);
// One step of a reduction.
Ex ex_combine(Reduction reduction, Ex a, Ex b);
Ex ex_check(Ex condition, Ex value, int fault);

// Row-major position of `index` in `dims`, and its inverse.
Ex ex_flatten(Exprs *exprs, int rank, const Ex *index, const int64_t *dims);
void ex_unflatten(Ex position, int rank, const int64_t *dims, Ex *index);

// Walking and rewriting

typedef VECTOR(Ex) ExList;

bool ex_uses(Ex e, Ex variable);
// Whether the integer `e` is `*factor` * `variable` plus something that does not depend on the variable.
bool ex_linear_in(Ex e, Ex variable, int64_t *factor);
// Whether the integer `e` is provably a multiple of `divisor`.
bool ex_multiple_of(Ex e, int64_t divisor);
// Every distinct expression in `roots` (nulls are skipped), each after its args and its limit.
ExList ex_nodes(Pool *pool, int count, const Ex *roots);
// Rebuilds `e` from the leaves up. `visit` gets each rebuilt expression that kept its operation, and returns it or its
// replacement.
Ex ex_rewrite(Ex e, Ex (*visit)(void *context, Ex e), void *context);
// Replaces the variables `from` by `to`, all at once. Constants in `from` are skipped.
Ex ex_substitute(Ex e, int count, const Ex *from, const Ex *to);
// A hash of `e` as a function of `variables`, by its structure alone, so it compares expressions of different Exprs.
const char *ex_fingerprint(Pool *pool, Ex e, int count, const Ex *variables);
// `e` as stable text, such as "2*batch + 1".
const char *ex_text(Pool *pool, Ex e);
// The name of an operation in capitals, as in ops/scalar.h.
const char *ex_op_name(ExprOp op);
