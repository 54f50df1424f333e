// The rules that elementwise operators share. A row gives its `types` and its `element`, and needs nothing else.
#pragma once

#include "graph/operators/rules.h"

// Broadcasts the first `count` inputs to an output of `type`.
Status elementwise_output(Node *node, size_t count, Type type);
// Defines the output from the first `count` inputs.
void elementwise_define(Lowering *lowering, const Node *node, size_t count);

// Shape rules for inputs of one type out of the row's `types`, and an output of that type or of bool.
Status elementwise_shape(Graph *graph, Node *node);
Status elementwise_test_shape(Graph *graph, Node *node);
Status elementwise_lower(Lowering *lowering, const Node *node);

// Rows. What follows the body sets other fields, such as `.variant = 1`.
#define ELEMENTWISE(name, inputs, attributes, type_set, ...)                                                           \
    {name,                                                                                                             \
     inputs,                                                                                                           \
     inputs,                                                                                                           \
     1,                                                                                                                \
     attributes,                                                                                                       \
     elementwise_shape,                                                                                                \
     elementwise_lower,                                                                                                \
     .types = (type_set),                                                                                              \
     .element = __VA_ARGS__}
#define ELEMENTWISE_TEST(name, inputs, attributes, type_set, ...)                                                      \
    {name,                                                                                                             \
     inputs,                                                                                                           \
     inputs,                                                                                                           \
     1,                                                                                                                \
     attributes,                                                                                                       \
     elementwise_test_shape,                                                                                           \
     elementwise_lower,                                                                                                \
     .types = (type_set),                                                                                              \
     .element = __VA_ARGS__}

static inline Ex ex_negative(Ex x) { return ex_less(x, ex_like(x, 0)); }
static inline Ex ex_unary(ExprOp op, Ex x) { return ex_apply(op, x, nullptr); }
static inline Ex ex_negate(Ex x) { return x->kind == INTEGER ? ex_times(x, -1) : ex_unary(EX_NEG, x); }
static inline Ex ex_absolute(Ex x) { return x->kind == INTEGER ? ex_max(x, ex_negate(x)) : ex_unary(EX_ABS, x); }
static inline Ex ex_as_real(Ex x) { return x->kind == INTEGER ? ex_convert(x, DOUBLE) : x; }
// A real to a constant power, without pow() where a product or a square root does the same.
Ex ex_power(Ex x, double exponent);
