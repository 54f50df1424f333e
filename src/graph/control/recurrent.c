// The attributes and shapes of RNN, GRU and LSTM.
#include "graph/control/recurrent.h"

#include <math.h>
#include <string.h>
#include <strings.h>

// The defaults are those of the operators of the same names. NAN stands for a setting that a function lacks.
static const Activation FUNCTIONS[] = {
    {"Sigmoid", NAN, NAN},  {"Tanh", NAN, NAN},          {"Relu", NAN, NAN},   {"Softsign", NAN, NAN},
    {"Softplus", NAN, NAN}, {"LeakyRelu", 0.01F, NAN},   {"Elu", 1, NAN},      {"ThresholdedRelu", 1, NAN},
    {"Affine", 1, 0},       {"HardSigmoid", 0.2F, 0.5F}, {"ScaledTanh", 1, 1},
};

Ex activation_apply(Activation activation, Ex x) {
    if (strcmp(activation.name, "Affine") == 0)
        return ex_add(ex_mul(x, ex_like(x, activation.alpha)), ex_like(x, activation.beta));
    if (strcmp(activation.name, "ScaledTanh") == 0)
        return ex_mul(ex_apply(EX_TANH, ex_mul(x, ex_like(x, activation.beta)), nullptr), ex_like(x, activation.alpha));
    Attribute settings[] = {{"alpha", ATTRIBUTE_REALS, 1, .reals = &activation.alpha},
                            {"beta", ATTRIBUTE_REALS, 1, .reals = &activation.beta}};
    const Node node = {.op = operator_find("", activation.name), .attributes = {settings, COUNT_OF(settings)}};
    return node.op->element(&node, &x);
}

// Each function that has the setting takes the next of the list.
static void take_setting(const Node *node, const char *name, size_t *taken, float *setting) {
    const Attribute *list = node_attribute(node, name);
    if (list && !isnan(*setting) && *taken < list->count) *setting = list->reals[(*taken)++];
}

static Status read_activations(const Node *node, Layer *layer) {
    const Attribute *given = node_attribute(node, "activations");
    const size_t each = (size_t)layer->cell + 1, count = each * (size_t)layer->directions;
    // RNN's default has two, whatever the direction.
    if (given && given->count != count && (layer->cell != CELL_RNN || given->count != 2))
        return FAIL(STOKER_INVALID, "there are %zu activations; expected %zu", given->count, count);
    size_t alphas = 0, betas = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = given ? given->texts[i] : i % each == 0 && layer->cell != CELL_RNN ? "Sigmoid" : "Tanh";
        size_t found = 0;
        while (found < COUNT_OF(FUNCTIONS) && strcasecmp(name, FUNCTIONS[found].name) != 0) found++;
        if (found == COUNT_OF(FUNCTIONS)) return FAIL(STOKER_UNSUPPORTED, "the activation '%s' is not supported", name);
        Activation *activation = &layer->activations[i / each][i % each];
        *activation = FUNCTIONS[found];
        take_setting(node, "activation_alpha", &alphas, &activation->alpha);
        take_setting(node, "activation_beta", &betas, &activation->beta);
    }
    return STOKER_OK;
}

Status layer_read(const Node *node, Layer *layer) {
    static const int64_t gates[] = {[CELL_RNN] = 1, [CELL_GRU] = 3, [CELL_LSTM] = 4};
    *layer = (Layer){node->op->variant, .gates = gates[node->op->variant]};
    TRY(rule_choice(node, "direction", "forward reverse bidirectional", &layer->direction));
    layer->directions = layer->direction == BIDIRECTIONAL ? 2 : 1;
    layer->batch_first = node_integer(node, "layout", 0) != 0;
    return read_activations(node, layer);
}

static Status check_layer(const Node *node) {
    TRY(rule_flag(node, "layout"));
    TRY(rule_flag(node, "input_forget"));
    TRY(rule_positive(node, "hidden_size"));
    const float clip = node_real(node, "clip", 1);
    if (!(clip > 0)) return FAIL(STOKER_INVALID, "clip is %g; expected more than 0", clip);
    return layer_read(node, &(Layer){});
}

// It accepts null.
static Status check_operand(Graph *graph, const Value *input, Type type, int rank, const Ex *dims) {
    if (!input) return STOKER_OK;
    TRY(rule_tensor(input, 1U << type, rank));
    for (int i = 0; i < rank; i++) {
        if (rule_same_dim(input->dims[i], dims[i], "", nullptr) == STOKER_OK) continue;
        Value expected = {};
        rule_output(&expected, type, rank, dims);
        return FAIL(STOKER_INVALID, "input '%s' is %s; expected %s", input->name, value_text(graph->pool, input),
                    value_text(graph->pool, &expected));
    }
    return STOKER_OK;
}

static Status shape_layer(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[LAYER_X], *r = node->inputs.at[LAYER_R];
    Layer layer;
    TRY(layer_read(node, &layer));
    TRY(rule_tensor(x, REAL_TYPES, 3));
    TRY(rule_tensor(r, REAL_TYPES, 3));
    const int64_t stated = node_integer(node, "hidden_size", 0);
    const Ex time = x->dims[layer.batch_first], batch = x->dims[!layer.batch_first];
    const Ex ways = ex_integer(graph->exprs, layer.directions);
    const Ex hidden = stated ? ex_integer(graph->exprs, stated) : r->dims[2], wide = ex_times(hidden, layer.gates);
    const Ex state[] = {layer.batch_first ? batch : ways, layer.batch_first ? ways : batch, hidden};
    const struct {
        int rank;
        const Ex *dims;
    } operands[] = {
        [LAYER_W] = {3, (Ex[]){ways, wide, x->dims[2]}},
        [LAYER_R] = {3, (Ex[]){ways, wide, hidden}},
        [LAYER_BIAS] = {2, (Ex[]){ways, ex_times(wide, 2)}},
        [LAYER_LENGTHS] = {1, &batch},
        [LAYER_H] = {3, state},
        [LAYER_C] = {3, state},
        [LAYER_PEEPHOLES] = {2, (Ex[]){ways, ex_times(hidden, 3)}},
    };
    for (size_t i = LAYER_W; i < COUNT_OF(operands); i++)
        TRY(check_operand(graph, node_input(node, i), i == LAYER_LENGTHS ? STOKER_INT32 : x->type, operands[i].rank,
                          operands[i].dims));
    rule_output(node_output(node, 0), x->type, 4,
                layer.batch_first ? (Ex[]){batch, time, ways, hidden} : (Ex[]){time, ways, batch, hidden});
    for (size_t i = 1; i < node->outputs.count; i++) rule_output(node->outputs.at[i], x->type, 3, state);
    return STOKER_OK;
}

#define LAYER(name, inputs, outputs, cell, more)                                                                       \
    {name,                                                                                                             \
     3,                                                                                                                \
     inputs,                                                                                                           \
     outputs,                                                                                                          \
     "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i layout:i" more,              \
     shape_layer,                                                                                                      \
     layer_lower,                                                                                                      \
     check_layer,                                                                                                      \
     .variant = (cell),                                                                                                \
     .any_outputs = true}

const Operator recurrent_operators[] = {
    LAYER("RNN", 6, 2, CELL_RNN, ""),
    LAYER("GRU", 6, 2, CELL_GRU, " linear_before_reset:i"),
    LAYER("LSTM", 8, 3, CELL_LSTM, " input_forget:i"),
    {},
};
