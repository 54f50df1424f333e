// com.microsoft's products: with transposes or an activation joined to them, or with weights of a few bits.
#include <string.h>

#include "graph/operators/call.h"
#include "graph/operators/product.h"

// FusedMatMul. MatMul's own rules read alpha, transA and transB.

static bool moves_first_axis(const Node *node, size_t operand) {
    return node->inputs.at[operand]->rank > 2 && node_integer(node, operand ? "transBatchB" : "transBatchA", 0);
}

// The first axis goes behind the others of the batch.
static int64_t source_axis(int rank, int axis) { return axis == rank - 1 ? axis : (axis + 1) % (rank - 1); }

static Status shape_transposing(Graph *graph, Node *node) {
    Value moved[] = {*node->inputs.at[0], *node->inputs.at[1]};
    for (size_t operand = 0; operand < 2; operand++)
        for (int i = 0; moves_first_axis(node, operand) && i < moved[operand].rank; i++)
            moved[operand].dims[i] = node->inputs.at[operand]->dims[source_axis(moved[operand].rank, i)];
    return rule_shape_as(graph, node, operator_find("", "MatMul"), 2, (Value *[]){&moved[0], &moved[1]});
}

static Status lower_transposing(Lowering *lowering, const Node *node) {
    Call product = {"MatMul", {rule_input(lowering, 0), rule_input(lowering, 1)}, .inherits = true};
    for (size_t operand = 0; operand < 2; operand++) {
        Buffer **x = &product.inputs[operand];
        int64_t order[MAX_RANK];
        if (!moves_first_axis(node, operand)) continue;
        for (int i = 0; i < (*x)->rank; i++) order[i] = source_axis((*x)->rank, i);
        TRY(rule_call(lowering,
                      &(Call){"Transpose", {*x}, {{"perm", ATTRIBUTE_INTEGERS, (size_t)(*x)->rank, .integers = order}}},
                      x));
    }
    return rule_delegate(lowering, &product);
}

// FusedConv and FusedGemm

enum { RESIDUAL = 3 };

static const char *plain_type(const Node *node) { return node->op->name + strlen("Fused"); }

static Status check_activated(const Node *node) {
    const Attribute *given = node_attribute(node, "activation_params");
    if (strcmp(node_text(node, "activation", ""), "Clip") == 0 && (!given || given->count != 2))
        return FAIL(STOKER_INVALID, "Clip needs two activation_params");
    return rule_choice(node, "activation",
                       "Relu LeakyRelu Sigmoid Tanh HardSigmoid HardSwish Clip Elu Softplus Softsign ThresholdedRelu",
                       &(int){});
}

static Status shape_activated(Graph *graph, Node *node) {
    const Value *y = node->outputs.at[0];
    TRY(rule_type(node->inputs.at[0], REAL_TYPES));
    TRY(rule_shape_as(graph, node, operator_find("", plain_type(node)),
                      (size_t)min64((int64_t)node->inputs.count, RESIDUAL), node->inputs.at));
    TRY(rule_same_type(y, node_input(node, RESIDUAL)));
    return rule_shaped(node_input(node, RESIDUAL), y->rank, y->dims);
}

static Status lower_activated(Lowering *lowering, const Node *node) {
    static const char *const names[][2] = {{"alpha", "activation_alpha"}, {"beta", "activation_beta"}};
    Call activation = {node_text(node, "activation", "Identity")};
    Buffer **y = activation.inputs, *residual = rule_input(lowering, RESIDUAL);
    TRY(rule_call(lowering,
                  &(Call){plain_type(node),
                          {rule_input(lowering, 0), rule_input(lowering, 1), rule_input(lowering, 2)},
                          .inherits = true},
                  y));
    if (residual) TRY(rule_call(lowering, &(Call){"Add", {*y, residual}}, y));
    const Attribute *list = node_attribute(node, "activation_params");
    for (size_t i = 0, count = 0; i < COUNT_OF(names); i++) {
        const Attribute *named = node_attribute(node, names[i][1]);
        const float *value = named ? named->reals : list && list->reals && i < list->count ? list->reals + i : nullptr;
        if (value && strcmp(activation.type, "Clip") == 0)
            activation.inputs[1 + i] = lower_constant(lowering, STOKER_FLOAT32, 0, nullptr, value);
        else if (value)
            activation.attributes[count++] = (Attribute){names[i][0], ATTRIBUTE_REALS, 1, .reals = value};
    }
    return rule_delegate(lowering, &activation);
}

// MatMulNBits. Each column's weights are a row of codes, with a scale and a zero point for each block of them.

enum { CODES = 1, SCALES, ZERO_POINTS, GROUP_INDICES, BIAS };

typedef struct {
    int64_t bits, block, rows, columns;
    int64_t blocks; // of a column
} Coding;

static Coding coding_of(const Node *node) {
    const int64_t block = node_integer(node, "block_size", 1), rows = node_integer(node, "K", 1);
    return (Coding){node_integer(node, "bits", 4), block, rows, node_integer(node, "N", 1), ceil_div(rows, block)};
}

static Status check_coded(const Node *node) {
    TRY(rule_positive(node, "K"));
    TRY(rule_positive(node, "N"));
    TRY(rule_positive(node, "block_size"));
    const Coding c = coding_of(node);
    if ((c.bits != 2 && c.bits != 4 && c.bits != 8) || c.block % 8)
        return FAIL(STOKER_UNSUPPORTED, "bits must be 2, 4 or 8, and block_size a multiple of 8");
    if (node_input(node, GROUP_INDICES) || node_integer(node, "weight_prepacked", 0))
        return FAIL(STOKER_UNSUPPORTED, "g_idx and weight_prepacked are not supported");
    return STOKER_OK;
}

// The elements that a column has of an input. Older files have these inputs flat.
static int64_t per_column(const Node *node, size_t input) {
    const Coding c = coding_of(node);
    const int64_t count = input == CODES ? c.blocks * c.block : c.blocks;
    return node->inputs.at[input]->type == STOKER_UINT8 ? ceil_div(count * c.bits, 8) : count;
}

static Status shape_coded(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    Value *y = node->outputs.at[0];
    const Coding c = coding_of(node);
    TRY(rule_type(x, REAL_TYPES));
    TRY(rule_least_rank(x, 1));
    TRY(rule_same_dim(x->dims[x->rank - 1], ex_integer(graph->exprs, c.rows), "the input's last axis and K", nullptr));
    rule_output(y, x->type, x->rank, x->dims);
    y->dims[y->rank - 1] = ex_integer(graph->exprs, c.columns);
    for (size_t i = CODES; i <= ZERO_POINTS && node_input(node, i); i++) {
        const Value *input = node->inputs.at[i];
        TRY(rule_type(input, (i == CODES ? 0 : 1U << x->type) | (i == SCALES ? 0 : 1U << STOKER_UINT8)));
        TRY(rule_same_dim(ex_product(graph->exprs, input->rank, input->dims),
                          ex_times(y->dims[y->rank - 1], per_column(node, i)),
                          "the elements that the weights have and need", nullptr));
    }
    TRY(rule_same_type(x, node_input(node, BIAS)));
    return rule_shaped(node_input(node, BIAS), 1, &y->dims[y->rank - 1]);
}

// Number `place` of a column. In a uint8 input it is a code.
static Ex read_column(Lowering *lowering, size_t input, Ex column, Ex place) {
    const Coding c = coding_of(lowering->node);
    Buffer *table = rule_reshape(lowering, rule_input(lowering, input),
                                 lower_domain(lowering, 2, (int64_t[]){c.columns, per_column(lowering->node, input)}));
    if (table->type != STOKER_UINT8) return lower_read(lowering, table, (Ex[]){column, place});
    const Ex bit = ex_times(place, c.bits), byte = lower_read(lowering, table, (Ex[]){column, ex_divide_by(bit, 8)});
    return ex_modulo_by(ex_apply(EX_SHIFT_RIGHT, byte, ex_modulo_by(bit, 8)), INT64_C(1) << c.bits);
}

static Status lower_coded(Lowering *lowering, const Node *node) {
    Buffer *y = rule_input(lowering, 0);
    const Coding c = coding_of(node);
    const Domain all = lower_domain(lowering, 2, (int64_t[]){c.rows, c.columns});
    const Ex column = all.index[1], block = ex_divide_by(all.index[0], c.block);
    const Ex scale = read_column(lowering, SCALES, column, block),
             code = read_column(lowering, CODES, column, all.index[0]);
    const Ex zero = node_input(node, ZERO_POINTS) ? read_column(lowering, ZERO_POINTS, column, block)
                                                  : ex_integer(lowering->exprs, INT64_C(1) << (c.bits - 1));
    Buffer *weights = lower_map(lowering, y->type, &all,
                                ex_mul(ex_sub(ex_convert(code, scale->kind), ex_convert(zero, scale->kind)), scale));
    TRY(rule_call(lowering, &(Call){"MatMul", {y, weights}}, &y));
    return rule_delegate(lowering,
                         &(Call){node_input(node, BIAS) ? "Add" : "Identity", {y, rule_input(lowering, BIAS)}});
}

const Operator microsoft_product_operators[] = {
    {"FusedMatMul", 2, 2, 1, "alpha:f transA:i transB:i transBatchA:i transBatchB:i", shape_transposing,
     lower_transposing, .domain = MICROSOFT_DOMAIN},
    {"FusedConv", 2, 4, 1, CONVOLUTION_ATTRIBUTES " activation:s activation_params:F", shape_activated, lower_activated,
     check_activated, .domain = MICROSOFT_DOMAIN},
    {"FusedGemm", 2, 3, 1, "alpha:f beta:f transA:i transB:i activation:s activation_alpha:f activation_beta:f",
     shape_activated, lower_activated, check_activated, .domain = MICROSOFT_DOMAIN},
    // accuracy_level only allows less precision.
    {"MatMulNBits", 3, 6, 1, "K:i! N:i! accuracy_level:i bits:i block_size:i! weight_prepacked:i", shape_coded,
     lower_coded, check_coded, .domain = MICROSOFT_DOMAIN},
    {},
};
