// Elementwise operators of one input: mathematical functions, activations and tests. Some activations take a bias or a
// gate too.
#include <math.h>
#include <string.h>

#include "graph/operators/elementwise.h"

static Ex setting(const Node *node, const char *name, float absent, Ex like) {
    return ex_like(like, node_real(node, name, absent));
}

static Ex scaled(Ex x, double factor) { return ex_mul(x, ex_like(x, factor)); }
static Ex shifted(Ex x, double offset) { return ex_add(x, ex_like(x, offset)); }
static Ex positive_part(Ex x) { return ex_max(x, ex_like(x, 0)); }
static Ex unit_clip(Ex x) { return ex_min(positive_part(x), ex_like(x, 1)); }

static Ex function(const Node *node, const Ex *x) { return ex_unary((ExprOp)node->op->variant, x[0]); }
static Ex absolute(const Node *, const Ex *x) { return ex_absolute(x[0]); }
static Ex negate(const Node *, const Ex *x) { return ex_negate(x[0]); }
static Ex reciprocal(const Node *, const Ex *x) { return ex_power(x[0], -1); }
static Ex logical_not(const Node *, const Ex *x) { return ex_not(x[0]); }
static Ex bitwise_not(const Node *, const Ex *x) { return ex_plus(ex_negate(x[0]), -1); }
static Ex is_nan(const Node *, const Ex *x) { return ex_is_nan(x[0]); }

static Ex is_infinite(const Node *node, const Ex *x) {
    Ex found = ex_integer(x[0]->owner, 0);
    if (node_integer(node, "detect_positive", 1)) found = ex_equal(x[0], ex_like(x[0], INFINITY));
    if (node_integer(node, "detect_negative", 1)) found = ex_or(found, ex_equal(x[0], ex_like(x[0], -INFINITY)));
    return found;
}

// Zero and NaN stay as they are.
static Ex sign(const Node *, const Ex *x) {
    Ex rest = ex_select(ex_negative(x[0]), ex_like(x[0], -1), x[0]);
    return ex_select(ex_less(ex_like(x[0], 0), x[0]), ex_like(x[0], 1), rest);
}

static Ex relu(const Node *, const Ex *x) { return positive_part(x[0]); }

static Ex leaky_relu(const Node *node, const Ex *x) {
    return ex_select(ex_negative(x[0]), scaled(x[0], node_real(node, "alpha", 0.01F)), x[0]);
}

static Ex thresholded_relu(const Node *node, const Ex *x) {
    return ex_select(ex_less(setting(node, "alpha", 1, x[0]), x[0]), x[0], ex_like(x[0], 0));
}

static Ex exponential_unit(Ex x, Ex exponent, float alpha) {
    return ex_select(ex_negative(x), scaled(ex_unary(EX_EXPM1, exponent), alpha), x);
}

static Ex elu(const Node *node, const Ex *x) { return exponential_unit(x[0], x[0], node_real(node, "alpha", 1)); }

static Ex celu(const Node *node, const Ex *x) {
    const float alpha = node_real(node, "alpha", 1);
    return exponential_unit(x[0], ex_div(x[0], ex_like(x[0], alpha)), alpha);
}

static Ex selu(const Node *node, const Ex *x) {
    Ex unit = exponential_unit(x[0], x[0], node_real(node, "alpha", 1.67326319F));
    return scaled(unit, node_real(node, "gamma", 1.05070102F));
}

static Ex hard_sigmoid(const Node *node, const Ex *x) {
    return unit_clip(shifted(scaled(x[0], node_real(node, "alpha", 0.2F)), node_real(node, "beta", 0.5F)));
}

static Ex hard_swish(const Node *, const Ex *x) { return ex_mul(x[0], unit_clip(shifted(scaled(x[0], 1.0 / 6), 0.5))); }

static Ex swish(const Node *node, const Ex *x) {
    return ex_mul(x[0], ex_unary(EX_SIGMOID, scaled(x[0], node_real(node, "alpha", 1))));
}

// log(1 + exp(x)), in a form that cannot overflow.
static Ex softplus(const Node *, const Ex *x) {
    Ex tail = ex_unary(EX_LOG1P, ex_unary(EX_EXP, ex_negate(ex_absolute(x[0]))));
    return ex_add(positive_part(x[0]), tail);
}

static Ex softsign(const Node *, const Ex *x) { return ex_div(x[0], shifted(ex_absolute(x[0]), 1)); }
static Ex mish(const Node *node, const Ex *x) { return ex_mul(x[0], ex_unary(EX_TANH, softplus(node, x))); }

static Status check_gelu(const Node *node) { return rule_choice(node, "approximate", "none tanh", &(int){}); }

static Ex gelu(const Node *node, const Ex *x) {
    if (strcmp(node_text(node, "approximate", node->op->variant ? "tanh" : "none"), "none") == 0)
        return ex_mul(scaled(x[0], 0.5), shifted(ex_unary(EX_ERF, scaled(x[0], M_SQRT1_2)), 1));
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    Ex cubic = ex_add(x[0], scaled(ex_power(x[0], 3), 0.044715));
    return ex_mul(x[0], ex_unary(EX_SIGMOID, scaled(cubic, 2 * sqrt(M_2_PI))));
}

static Ex biased_gelu(const Node *node, const Ex *x) { return gelu(node, (Ex[]){x[1] ? ex_add(x[0], x[1]) : x[0]}); }

static Ex quick_gelu(const Node *node, const Ex *x) {
    return ex_mul(x[0], ex_unary(EX_SIGMOID, scaled(x[0], node_real(node, "alpha", 1.702F))));
}

static Ex gated_gelu(const Node *node, const Ex *x) { return ex_mul(gelu(node, x), x[1]); }
static Ex gated_swish(const Node *node, const Ex *x) { return ex_mul(swish(node, x), x[1]); }

static Ex shrink(const Node *node, const Ex *x) {
    Ex real = ex_as_real(x[0]);
    Ex limit = setting(node, "lambd", 0.5F, real);
    Ex bias = setting(node, "bias", 0, real);
    Ex above = ex_select(ex_less(limit, real), ex_sub(real, bias), ex_like(real, 0));
    return ex_convert(ex_select(ex_less(real, ex_negate(limit)), ex_add(real, bias), above), x[0]->kind);
}

#define FUNCTION(name, op) ELEMENTWISE(name, 1, "", REAL_TYPES, function, .variant = (op))

const Operator unary_operators[] = {
    FUNCTION("Acos", EX_ACOS),
    FUNCTION("Acosh", EX_ACOSH),
    FUNCTION("Asin", EX_ASIN),
    FUNCTION("Asinh", EX_ASINH),
    FUNCTION("Atan", EX_ATAN),
    FUNCTION("Atanh", EX_ATANH),
    FUNCTION("Ceil", EX_CEIL),
    FUNCTION("Cos", EX_COS),
    FUNCTION("Cosh", EX_COSH),
    FUNCTION("Erf", EX_ERF),
    FUNCTION("Exp", EX_EXP),
    FUNCTION("Expm1", EX_EXPM1),
    FUNCTION("Floor", EX_FLOOR),
    FUNCTION("Log", EX_LOG),
    FUNCTION("Log1p", EX_LOG1P),
    FUNCTION("Round", EX_ROUND),
    FUNCTION("Sigmoid", EX_SIGMOID),
    FUNCTION("Sin", EX_SIN),
    FUNCTION("Sinh", EX_SINH),
    FUNCTION("Sqrt", EX_SQRT),
    FUNCTION("Tan", EX_TAN),
    FUNCTION("Tanh", EX_TANH),
    ELEMENTWISE("Abs", 1, "", NUMBER_TYPES, absolute),
    ELEMENTWISE("Neg", 1, "", NUMBER_TYPES, negate),
    ELEMENTWISE("Sign", 1, "", NUMBER_TYPES, sign),
    ELEMENTWISE("Reciprocal", 1, "", REAL_TYPES, reciprocal),
    ELEMENTWISE("Not", 1, "", BOOL_TYPE, logical_not),
    ELEMENTWISE("BitwiseNot", 1, "", EVERY_INTEGER, bitwise_not),
    ELEMENTWISE_TEST("IsNaN", 1, "", REAL_TYPES, is_nan),
    ELEMENTWISE_TEST("IsInf", 1, "detect_negative:i detect_positive:i", REAL_TYPES, is_infinite),
    ELEMENTWISE("Relu", 1, "", NUMBER_TYPES, relu),
    ELEMENTWISE("LeakyRelu", 1, "alpha:f", REAL_TYPES, leaky_relu),
    ELEMENTWISE("ThresholdedRelu", 1, "alpha:f", REAL_TYPES, thresholded_relu),
    ELEMENTWISE("Elu", 1, "alpha:f", REAL_TYPES, elu),
    ELEMENTWISE("Celu", 1, "alpha:f", REAL_TYPES, celu),
    ELEMENTWISE("Selu", 1, "alpha:f gamma:f", REAL_TYPES, selu),
    ELEMENTWISE("HardSigmoid", 1, "alpha:f beta:f", REAL_TYPES, hard_sigmoid),
    ELEMENTWISE("HardSwish", 1, "", REAL_TYPES, hard_swish),
    ELEMENTWISE("Swish", 1, "alpha:f", REAL_TYPES, swish),
    ELEMENTWISE("Softplus", 1, "", REAL_TYPES, softplus),
    ELEMENTWISE("Softsign", 1, "", REAL_TYPES, softsign),
    ELEMENTWISE("Mish", 1, "", REAL_TYPES, mish),
    ELEMENTWISE("Gelu", 1, "approximate:s", REAL_TYPES, gelu, .check = check_gelu),
    ELEMENTWISE("GeGLU", 2, "approximate:s", REAL_TYPES, gated_gelu, .check = check_gelu),
    ELEMENTWISE("SwiGLU", 2, "alpha:f", REAL_TYPES, gated_swish),
    ELEMENTWISE("Gelu", 1, "", REAL_TYPES, gelu, .domain = MICROSOFT_DOMAIN),
    ELEMENTWISE("BiasGelu", 2, "", REAL_TYPES, biased_gelu, .domain = MICROSOFT_DOMAIN),
    ELEMENTWISE("QuickGelu", 1, "alpha:f", REAL_TYPES, quick_gelu, .domain = MICROSOFT_DOMAIN),
    {"FastGelu", 1, 2, 1, "", elementwise_shape, elementwise_lower, .variant = 1, .domain = MICROSOFT_DOMAIN,
     .types = REAL_TYPES, .element = biased_gelu},
    ELEMENTWISE("Shrink", 1, "bias:f lambd:f", NUMBER_TYPES, shrink),
    {},
};
