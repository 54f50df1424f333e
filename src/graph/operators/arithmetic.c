// Elementwise operators of several inputs (arithmetic, comparisons, logic, bits, choices) and the casts.
#include "graph/operators/elementwise.h"

static bool is_uint64(const Node *node) { return node->inputs.at[0]->type == STOKER_UINT64; }

// An operand as a number in the same order, and back.
static Ex ordered(const Node *node, Ex x) {
    return is_uint64(node) ? ex_apply(EX_XOR, x, ex_integer(x->owner, INT64_MIN)) : x;
}

static Ex subtract(const Node *, const Ex *x) { return ex_sub(x[0], x[1]); }

static Ex divide(const Node *node, const Ex *x) {
    return is_uint64(node) ? ex_apply(EX_UNSIGNED_QUOTIENT, x[0], x[1]) : ex_div(x[0], x[1]);
}

static Ex combine_two(const Node *node, Reduction reduction, Ex a, Ex b) {
    if (reduction == REDUCE_SUM || reduction == REDUCE_PRODUCT) return ex_combine(reduction, a, b);
    a = ordered(node, a);
    return ordered(node, ex_combine(reduction, a, ordered(node, b)));
}

// In pairs, so that the depth stays small however many inputs there are.
static Ex combine_all(const Node *node, const Ex *x, size_t count) {
    if (count == 1) return x[0];
    const size_t half = (count + 1) / 2;
    Ex first = combine_all(node, x, half);
    return combine_two(node, (Reduction)node->op->variant, first, combine_all(node, x + half, count - half));
}

static Ex combine(const Node *node, const Ex *x) { return combine_all(node, x, node->inputs.count); }

static Ex mean(const Node *node, const Ex *x) {
    return divide(node, (Ex[]){combine(node, x), ex_like(x[0], (double)node->inputs.count)});
}

static Ex power(const Node *, const Ex *x) {
    if (x[0]->kind == INTEGER && x[1]->kind == INTEGER) return ex_apply(EX_POWER, x[0], x[1]);
    Ex base = ex_as_real(x[0]);
    Ex exponent = ex_convert(x[1], base->kind);
    Ex result = exponent->op == EX_CONSTANT ? ex_power(base, exponent->real) : ex_apply(EX_POW, base, exponent);
    return ex_convert(result, x[0]->kind);
}

static Status shape_power(Graph *, Node *node) {
    FOR_EACH (input, node->inputs) TRY(rule_type(*input, NUMBER_TYPES));
    return elementwise_output(node, 2, node->inputs.at[0]->type);
}

// The result has the sign of the dividend with fmod, and otherwise that of the divisor.
static Ex modulo(const Node *node, const Ex *x) {
    if (is_uint64(node)) return ex_select(ex_not(x[1]), x[1], ex_sub(x[0], ex_mul(divide(node, x), x[1])));
    const bool truncating = node_integer(node, "fmod", 0) != 0;
    if (!truncating && ex_known(x[1], nullptr) && x[1]->integer > 0) return ex_modulo_by(x[0], x[1]->integer);
    Ex rest = ex_apply(x[0]->kind == INTEGER ? EX_REMAINDER : EX_REM, x[0], x[1]);
    if (truncating) return rest;
    Ex wrong_sign = ex_select(ex_negative(x[1]), ex_less(ex_like(rest, 0), rest), ex_negative(rest));
    return ex_select(wrong_sign, ex_add(rest, x[1]), rest);
}

static Ex equal(const Node *, const Ex *x) { return ex_equal(x[0], x[1]); }

static Ex less(const Node *node, const Ex *x) {
    Ex first = ordered(node, x[0]);
    return ex_less(first, ordered(node, x[1]));
}

static Ex greater(const Node *node, const Ex *x) { return less(node, (Ex[]){x[1], x[0]}); }
// Not the negation of `greater`, because of NaN.
static Ex at_most(const Node *node, const Ex *x) { return ex_or(less(node, x), equal(node, x)); }
static Ex at_least(const Node *node, const Ex *x) { return ex_or(greater(node, x), equal(node, x)); }

static Ex both(const Node *, const Ex *x) { return ex_and(x[0], x[1]); }
static Ex either(const Node *, const Ex *x) { return ex_or(x[0], x[1]); }
static Ex differ(const Node *node, const Ex *x) { return ex_not(equal(node, x)); }
static Ex bitwise(const Node *node, const Ex *x) { return ex_apply((ExprOp)node->op->variant, x[0], x[1]); }

static Status check_shift(const Node *node) { return rule_choice(node, "direction", "LEFT RIGHT", &(int){}); }

static Ex unsigned_shift(Ex x, Ex bits) {
    return ex_apply(EX_UNSIGNED_QUOTIENT, x, ex_apply(EX_SHIFT_LEFT, ex_like(x, 1), bits));
}

static Ex shift(const Node *node, const Ex *x) {
    if (*node_text(node, "direction", "") == 'L') return ex_apply(EX_SHIFT_LEFT, x[0], x[1]);
    return is_uint64(node) ? unsigned_shift(x[0], x[1]) : ex_apply(EX_SHIFT_RIGHT, x[0], x[1]);
}

static Ex parametric_relu(const Node *, const Ex *x) { return ex_select(ex_negative(x[0]), ex_mul(x[0], x[1]), x[0]); }

static Ex where(const Node *, const Ex *x) { return ex_select(x[0], x[1], x[2]); }

static Status shape_where(Graph *, Node *node) {
    TRY(rule_type(node->inputs.at[0], BOOL_TYPE));
    TRY(rule_same_type(node->inputs.at[1], node->inputs.at[2]));
    return elementwise_output(node, 3, node->inputs.at[1]->type);
}

static Ex clip(const Node *node, const Ex *x) {
    Ex raised = x[1] ? combine_two(node, REDUCE_MAX, x[0], ex_convert(x[1], x[0]->kind)) : x[0];
    return x[2] ? combine_two(node, REDUCE_MIN, raised, ex_convert(x[2], x[0]->kind)) : raised;
}

static Status shape_clip(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(rule_type(x, EVERY_NUMBER));
    for (size_t i = 1; i < node->inputs.count; i++) TRY(rule_setting(x, node->inputs.at[i]));
    return elementwise_output(node, node->inputs.count, x->type);
}

// One with its top bit set is halved first. Its last bit is kept, since that decides a tie.
static Ex uint64_to_real(Ex x, Kind kind) {
    const Ex one = ex_like(x, 1), half = ex_convert(ex_or(unsigned_shift(x, one), ex_and(x, one)), kind);
    return ex_select(ex_negative(x), ex_add(half, half), ex_convert(x, kind));
}

// Defining the output wraps an integer, so that is not spelt out here, where it would hide a dimension's formula.
static Ex cast(const Node *node, const Ex *x) {
    const Type type = node->outputs.at[0]->type;
    if (is_uint64(node) && type_is_real(type)) return ex_cast(uint64_to_real(x[0], kind_of(type)), type);
    return x[0]->kind == INTEGER && INDEX_TYPES >> type & 1U ? x[0] : ex_cast(x[0], type);
}

static Status check_cast(const Node *node) { return rule_type_attribute(node, "to"); }

static Status shape_cast(Graph *, Node *node) {
    const Value *model = node_input(node, 1);
    return elementwise_output(node, 1, model ? model->type : (Type)node_integer(node, "to", 0));
}

static Status lower_cast(Lowering *lowering, const Node *node) {
    if (node->inputs.at[0]->type == node->outputs.at[0]->type)
        lower_bind(lowering, node->outputs.at[0], rule_input(lowering, 0));
    else
        elementwise_define(lowering, node, 1);
    return STOKER_OK;
}

#define VARIADIC(name, body, reduction)                                                                                \
    {name,                                                                                                             \
     1,                                                                                                                \
     ANY_NUMBER,                                                                                                       \
     1,                                                                                                                \
     "",                                                                                                               \
     elementwise_shape,                                                                                                \
     elementwise_lower,                                                                                                \
     .variant = (reduction),                                                                                           \
     .types = EVERY_NUMBER,                                                                                            \
     .element = (body)}

const Operator arithmetic_operators[] = {
    ELEMENTWISE("Add", 2, "", EVERY_NUMBER, combine, .variant = REDUCE_SUM),
    ELEMENTWISE("Sub", 2, "", EVERY_NUMBER, subtract),
    ELEMENTWISE("Mul", 2, "", EVERY_NUMBER, combine, .variant = REDUCE_PRODUCT),
    ELEMENTWISE("Div", 2, "", EVERY_NUMBER, divide),
    ELEMENTWISE("Mod", 2, "fmod:i", EVERY_NUMBER, modulo),
    ELEMENTWISE("PRelu", 2, "", NUMBER_TYPES, parametric_relu),
    {"Pow", 2, 2, 1, "", shape_power, elementwise_lower, .element = power},
    VARIADIC("Sum", combine, REDUCE_SUM),
    VARIADIC("Mean", mean, REDUCE_SUM),
    VARIADIC("Min", combine, REDUCE_MIN),
    VARIADIC("Max", combine, REDUCE_MAX),
    ELEMENTWISE_TEST("Equal", 2, "", ALL_TYPES | UINT64_TYPE, equal),
    ELEMENTWISE_TEST("Less", 2, "", EVERY_NUMBER, less),
    ELEMENTWISE_TEST("Greater", 2, "", EVERY_NUMBER, greater),
    ELEMENTWISE_TEST("LessOrEqual", 2, "", EVERY_NUMBER, at_most),
    ELEMENTWISE_TEST("GreaterOrEqual", 2, "", EVERY_NUMBER, at_least),
    ELEMENTWISE("And", 2, "", BOOL_TYPE, both),
    ELEMENTWISE("Or", 2, "", BOOL_TYPE, either),
    ELEMENTWISE("Xor", 2, "", BOOL_TYPE, differ),
    ELEMENTWISE("BitwiseAnd", 2, "", EVERY_INTEGER, bitwise, .variant = EX_AND),
    ELEMENTWISE("BitwiseOr", 2, "", EVERY_INTEGER, bitwise, .variant = EX_OR),
    ELEMENTWISE("BitwiseXor", 2, "", EVERY_INTEGER, bitwise, .variant = EX_XOR),
    ELEMENTWISE("BitShift", 2, "direction:s!", EVERY_INTEGER, shift, .check = check_shift),
    {"Where", 3, 3, 1, "", shape_where, elementwise_lower, .element = where},
    {"Clip", 1, 3, 1, "", shape_clip, elementwise_lower, .element = clip},
    // saturate and round_mode bear only on 8-bit floats.
    {"Cast", 1, 1, 1, "to:i! saturate:i round_mode:s", shape_cast, lower_cast, check_cast, .element = cast},
    {"CastLike", 2, 2, 1, "saturate:i round_mode:s", shape_cast, lower_cast, .element = cast},
    {},
};
