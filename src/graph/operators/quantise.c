// The quantised operators. Their products are exact sums of integers.
#include "graph/operators/call.h"
#include "graph/operators/fold.h"
#include "graph/operators/product.h"

enum {
    BYTE_TYPES = 1U << STOKER_INT8 | 1U << STOKER_UINT8,
    QUANTISED_TYPES = BYTE_TYPES | 1U << STOKER_INT16 | 1U << STOKER_UINT16,
    INT32_TYPE = 1U << STOKER_INT32
};

// `x` is in steps of the scale. Ties go to the even number. A GPU rounds and converts in one instruction.
static Ex saturated(Ex x, Ex zero_point, Type type) {
    const Ex least = ex_convert(ex_sub(ex_integer(x->owner, type_min(type)), zero_point), x->kind);
    const Ex most = ex_convert(ex_sub(ex_integer(x->owner, type_max(type)), zero_point), x->kind);
    return ex_add(ex_convert(ex_unary(EX_ROUND, ex_min(ex_max(x, least), most)), INTEGER), zero_point);
}

// QuantizeLinear and DequantizeLinear

enum { DATA, SCALE, ZERO_POINT };

// The number 0 stands for no type here.
static Status check_optional_type(const Node *node, const char *name) {
    return node_integer(node, name, 0) ? rule_type_attribute(node, name) : STOKER_OK;
}

static Type type_or(const Node *node, const char *name, Type absent) {
    return node_integer(node, name, 0) ? (Type)node_integer(node, name, 0) : absent;
}

static Status check_linear(const Node *node) {
    TRY(check_optional_type(node, "output_dtype"));
    TRY(check_optional_type(node, "precision"));
    return rule_between(node, "block_size", 0, MAX_ELEMENTS);
}

// The precision fp8 has its own two operators, whose int8 elements are the bits of E4M3 floats.
static bool is_float8(const Node *node) { return node->op->variant; }

static bool is_single(const Value *parameter) { return parameter->rank <= 1 && value_count(parameter) == 1; }

// A scale or a zero point is for the whole tensor, for each place on an axis, or for each block of such places.
static Status check_granularity(const Node *node, const Value *parameter) {
    const Value *x = node->inputs.at[DATA];
    const int64_t block = node_integer(node, "block_size", 0);
    int axis = 0;
    if (!parameter || is_single(parameter)) return STOKER_OK;
    if (!block && x->rank < 2 && !node_attribute(node, "axis")) return rule_single(parameter);
    TRY(rule_axis(node_integer(node, "axis", 1), x->rank, &axis));
    if (!block) return rule_shaped(parameter, 1, &x->dims[axis]);
    Ex dims[MAX_RANK];
    for (int i = 0; i < x->rank; i++) dims[i] = i == axis ? ex_divide_up(x->dims[i], block) : x->dims[i];
    return rule_shaped(parameter, x->rank, dims);
}

static Status shape_linear(Node *node, Type type, unsigned allowed) {
    const Value *x = node->inputs.at[DATA];
    if (!(allowed >> type & 1U))
        return FAIL(STOKER_INVALID, "the output would be %s, which the operator does not give", stoker_type_name(type));
    TRY(check_granularity(node, node->inputs.at[SCALE]));
    TRY(check_granularity(node, node_input(node, ZERO_POINT)));
    rule_output(node->outputs.at[0], type, x->rank, x->dims);
    return STOKER_OK;
}

static Status shape_quantise(Graph *, Node *node) {
    const Value *zero_point = node_input(node, ZERO_POINT);
    const Type type = type_or(node, "output_dtype", zero_point ? zero_point->type : STOKER_UINT8);
    TRY(rule_type(node->inputs.at[DATA], REAL_TYPES | INT32_TYPE));
    TRY(rule_type(node->inputs.at[SCALE], REAL_TYPES | INT32_TYPE));
    TRY(rule_type(zero_point, 1U << type));
    return shape_linear(node, type, is_float8(node) ? 1U << STOKER_INT8 : QUANTISED_TYPES);
}

static Status shape_dequantise(Graph *, Node *node) {
    TRY(rule_type(node->inputs.at[DATA], is_float8(node) ? 1U << STOKER_INT8 : QUANTISED_TYPES | INT32_TYPE));
    TRY(rule_type(node->inputs.at[SCALE], REAL_TYPES));
    TRY(rule_same_type(node->inputs.at[DATA], node_input(node, ZERO_POINT)));
    return shape_linear(node, type_or(node, "output_dtype", node->inputs.at[SCALE]->type), REAL_TYPES);
}

// The scale or the zero point of the element at `at`.
static Ex read_parameter(Lowering *lowering, size_t input, const Domain *at) {
    Buffer *parameter = rule_input(lowering, input);
    if (!parameter) return ex_integer(lowering->exprs, 0);
    const int64_t given = node_integer(lowering->node, "axis", 1),
                  block = node_integer(lowering->node, "block_size", 0);
    if (parameter->length == 1 || given >= at->rank) return rule_read_single(lowering, parameter);
    const int axis = (int)floor_mod(given, at->rank);
    return block ? rule_read_at(lowering, parameter, at->index, axis, ex_divide_by(at->index[axis], block))
                 : lower_read(lowering, parameter, &at->index[axis]);
}

static Status lower_quantise(Lowering *lowering, const Node *node) {
    const Value *y = node->outputs.at[0];
    const Domain out = lower_domain_of(lowering, y);
    Type precision = type_or(node, "precision", node->inputs.at[SCALE]->type);
    if (!type_is_real(precision)) precision = STOKER_FLOAT64;
    const Ex x = ex_cast(lower_read(lowering, rule_input(lowering, DATA), out.index), precision);
    const Ex steps = ex_cast(ex_div(x, ex_cast(read_parameter(lowering, SCALE, &out), precision)), precision);
    lower_define(lowering, y, &out,
                 is_float8(node) ? ex_convert(ex_unary(EX_TO_E4M3, steps), INTEGER)
                                 : saturated(steps, read_parameter(lowering, ZERO_POINT, &out), y->type));
    return STOKER_OK;
}

static Status lower_dequantise(Lowering *lowering, const Node *node) {
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    const Ex x = lower_read(lowering, rule_input(lowering, DATA), out.index),
             scale = read_parameter(lowering, SCALE, &out);
    const Ex steps = is_float8(node) ? ex_unary(EX_FROM_E4M3, ex_convert(x, scale->kind))
                                     : ex_convert(ex_sub(x, read_parameter(lowering, ZERO_POINT, &out)), scale->kind);
    lower_define(lowering, node->outputs.at[0], &out, ex_mul(steps, scale));
    return STOKER_OK;
}

// DynamicQuantizeLinear

static Status shape_dynamic(Graph *, Node *node) {
    const Value *x = node->inputs.at[DATA];
    TRY(rule_type(x, 1U << STOKER_FLOAT32));
    rule_output(node->outputs.at[DATA], STOKER_UINT8, x->rank, x->dims);
    rule_output(node_output(node, SCALE), STOKER_FLOAT32, 0, nullptr);
    rule_output(node_output(node, ZERO_POINT), STOKER_UINT8, 0, nullptr);
    return STOKER_OK;
}

static Status lower_dynamic(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, DATA);
    const Ex zero = ex_constant(lowering->exprs, FLOAT, 0);
    const Ex least =
        ex_min(rule_read_single(lowering, fold_extreme(lowering, x, axes_from(0, x->rank), REDUCE_MIN)), zero);
    const Ex most =
        ex_max(rule_read_single(lowering, fold_extreme(lowering, x, axes_from(0, x->rank), REDUCE_MAX)), zero);
    const Ex range = ex_div(ex_sub(most, least), ex_like(zero, UINT8_MAX));
    Buffer *scales =
        lower_map(lowering, STOKER_FLOAT32, &(Domain){}, ex_select(ex_equal(most, least), ex_like(zero, 1), range));
    const Ex scale = rule_read_single(lowering, scales);
    Buffer *zero_points =
        lower_map(lowering, STOKER_UINT8, &(Domain){},
                  saturated(ex_negate(ex_div(least, scale)), ex_integer(lowering->exprs, 0), STOKER_UINT8));
    rule_deliver(lowering, SCALE, scales);
    rule_deliver(lowering, ZERO_POINT, zero_points);
    const Domain out = lower_domain_of(lowering, node->outputs.at[DATA]);
    lower_define(lowering, node->outputs.at[DATA], &out,
                 saturated(ex_div(lower_read(lowering, x, out.index), scale), rule_read_single(lowering, zero_points),
                           STOKER_UINT8));
    return STOKER_OK;
}

// The products. The QLinear ones have a scale and a zero point after each operand, and then those of the result.

enum { CONVOLVES = 1, REQUANTISES = 2 }; // the variant's flags
enum { RESULT_SCALE = 6, RESULT_ZERO_POINT, BIAS };

static bool has(const Node *node, unsigned flag) { return (unsigned)node->op->variant & flag; }

// Which input is the DATA, SCALE or ZERO_POINT of operand 0 or 1.
static size_t input_for(const Node *node, int operand, int part) {
    if (has(node, REQUANTISES)) return (3 * (size_t)operand) + (size_t)part;
    return part == SCALE ? SIZE_MAX : (size_t)operand + (size_t)part;
}

// The axis of an operand that a list of parameters runs along: the filters, the rows or the columns.
static int listed_axis(const Node *node, int operand, int rank) {
    return has(node, CONVOLVES) ? 0 : rank - 2 + operand;
}

static Status check_parameter(const Node *node, int operand, const Value *parameter) {
    const Value *x = node->inputs.at[input_for(node, operand, DATA)];
    if (!parameter || is_single(parameter)) return STOKER_OK;
    if (x->rank < 2 || node->outputs.at[0]->rank < node->inputs.at[input_for(node, !operand, DATA)]->rank ||
        node->inputs.at[input_for(node, !operand, DATA)]->rank < 2 || (has(node, CONVOLVES) && !operand))
        return rule_single(parameter);
    if (parameter->rank == 1 || has(node, CONVOLVES))
        return rule_shaped(parameter, 1, &x->dims[listed_axis(node, operand, x->rank)]);
    Value summed = *x;
    summed.dims[x->rank - 1 - operand] = ex_like(x->dims[0], 1);
    return rule_broadcasts_to(parameter, summed.rank, summed.dims);
}

static Status shape_product(Graph *graph, Node *node) {
    Value wide[2], *inputs[] = {&wide[0], &wide[1], node_input(node, BIAS)};
    for (int operand = 0; operand < 2; operand++) {
        wide[operand] = *node->inputs.at[input_for(node, operand, DATA)];
        TRY(rule_type(&wide[operand], BYTE_TYPES));
        TRY(rule_same_type(&wide[operand], node_input(node, input_for(node, operand, ZERO_POINT))));
        TRY(rule_type(node_input(node, input_for(node, operand, SCALE)), REAL_TYPES));
        wide[operand].type = STOKER_INT32;
    }
    TRY(rule_shape_as(graph, node, exact_product_rules(has(node, CONVOLVES)), COUNT_OF(inputs), inputs));
    for (int operand = 0; operand < 2; operand++)
        for (int part = SCALE; part <= ZERO_POINT; part++)
            TRY(check_parameter(node, operand, node_input(node, input_for(node, operand, part))));
    if (!has(node, REQUANTISES)) return STOKER_OK;
    TRY(rule_type(node->inputs.at[RESULT_SCALE], REAL_TYPES));
    TRY(rule_type(node->inputs.at[RESULT_ZERO_POINT], BYTE_TYPES));
    node->outputs.at[0]->type = node->inputs.at[RESULT_ZERO_POINT]->type;
    TRY(rule_single(node->inputs.at[RESULT_SCALE]));
    return rule_single(node->inputs.at[RESULT_ZERO_POINT]);
}

// An operand's parameter for a point of the operand or of the result. `axis` is the one that a list runs along.
static Ex parameter_at(Lowering *lowering, size_t input, const Domain *at, int axis) {
    Buffer *parameter = rule_input(lowering, input);
    if (!parameter) return ex_integer(lowering->exprs, 0);
    if (parameter->length == 1 || axis < 0) return rule_read_single(lowering, parameter);
    return parameter->rank == 1 ? lower_read(lowering, parameter, &at->index[axis])
                                : lower_read_broadcast(lowering, parameter, at->rank, at->index);
}

static Buffer *centred(Lowering *lowering, const Node *node, int operand) {
    Buffer *x = rule_input(lowering, input_for(node, operand, DATA));
    const Domain all = lower_domain_like(lowering, x);
    const Ex zero =
        parameter_at(lowering, input_for(node, operand, ZERO_POINT), &all, listed_axis(node, operand, all.rank));
    return lower_map(lowering, STOKER_INT32, &all, ex_sub(lower_read(lowering, x, all.index), zero));
}

static Status lower_product(Lowering *lowering, const Node *node) {
    Buffer *left = centred(lowering, node, 0), *sums = nullptr;
    TRY(exact_product_lower(lowering, has(node, CONVOLVES), left, centred(lowering, node, 1), &sums));
    if (!has(node, REQUANTISES)) {
        rule_deliver(lowering, 0, sums);
        return STOKER_OK;
    }
    const Value *y = node->outputs.at[0];
    const Domain out = lower_domain_of(lowering, y);
    Ex scales[2];
    for (int operand = 0; operand < 2; operand++) {
        const int axis = listed_axis(node, operand, out.rank) + has(node, CONVOLVES);
        scales[operand] = ex_convert(parameter_at(lowering, input_for(node, operand, SCALE), &out, axis), FLOAT);
    }
    const Ex result_scale = ex_convert(rule_read_single(lowering, rule_input(lowering, RESULT_SCALE)), FLOAT);
    Ex sum = lower_read(lowering, sums, out.index);
    if (node_input(node, BIAS)) sum = ex_add(sum, lower_read(lowering, rule_input(lowering, BIAS), &out.index[1]));
    const Ex steps = ex_mul(ex_convert(sum, FLOAT), ex_div(ex_mul(scales[0], scales[1]), result_scale));
    lower_define(lowering, y, &out,
                 saturated(steps, rule_read_single(lowering, rule_input(lowering, RESULT_ZERO_POINT)), y->type));
    return STOKER_OK;
}

const Operator quantising_operators[] = {
    // saturate bears only on 8-bit floats.
    {"QuantizeLinear", 2, 3, 1, "axis:i block_size:i output_dtype:i precision:i saturate:i", shape_quantise,
     lower_quantise, check_linear},
    {"DequantizeLinear", 2, 3, 1, "axis:i block_size:i output_dtype:i", shape_dequantise, lower_dequantise,
     check_linear},
    {"QuantizeLinear", 2, 3, 1, "axis:i output_dtype:i", shape_quantise, lower_quantise, check_linear,
     .domain = "stoker", .variant = true},
    {"DequantizeLinear", 2, 3, 1, "axis:i output_dtype:i", shape_dequantise, lower_dequantise, check_linear,
     .domain = "stoker", .variant = true},
    {"DynamicQuantizeLinear", 1, 1, 3, "", shape_dynamic, lower_dynamic},
    {"MatMulInteger", 2, 4, 1, "", shape_product, lower_product},
    {"ConvInteger", 2, 4, 1, CONVOLUTION_ATTRIBUTES, shape_product, lower_product, .variant = CONVOLVES},
    {"QLinearMatMul", 8, 8, 1, "", shape_product, lower_product, .variant = REQUANTISES},
    {"QLinearConv", 8, 9, 1, CONVOLUTION_ATTRIBUTES, shape_product, lower_product, .variant = CONVOLVES | REQUANTISES},
    {},
};
