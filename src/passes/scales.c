// Folds what scales and shifts each channel of a convolution's result into its weights and bias.
//
// A chain of such nodes is gathered into one scale and shift in double precision, so the weights are copied and rounded
// once. The convolution takes over the chain's last output, which leaves the chain unused.
#include <math.h>

#include "passes/passes.h"

// The most that rounding may change the folded weights or bias by, as a relative L2 error. Float16 stays below it
// unless they overflow or sink into its subnormal numbers; the chain is then left as it is.
static constexpr double MAX_ROUNDING = 1e-3;

typedef struct {
    int64_t channels;
    double *scale, *shift; // the chain computes scale * (the convolution without its bias) + shift
} Affine;

static double constant_at(const Value *constant, int64_t i) { return element_real(constant->type, constant->data, i); }

static bool is_channel_list(const Value *value, int64_t channels) {
    return value && value->data && value->rank == 1 && ex_is(value->dims[0], channels);
}

static bool gather_batch_norm(const Node *node, const Value *x, Affine *affine) {
    if (node->inputs.at[0] != x) return false;
    for (size_t i = 1; i <= 4; i++)
        if (!is_channel_list(node_input(node, i), affine->channels)) return false;
    const Value *gamma = node->inputs.at[1], *beta = node->inputs.at[2];
    const Value *mean = node->inputs.at[3], *variance = node->inputs.at[4];
    const double epsilon = node_real(node, "epsilon", 1e-5F);
    for (int64_t c = 0; c < affine->channels; c++) {
        const double factor = constant_at(gamma, c) / sqrt(constant_at(variance, c) + epsilon);
        affine->scale[c] *= factor;
        affine->shift[c] = ((affine->shift[c] - constant_at(mean, c)) * factor) + constant_at(beta, c);
    }
    return true;
}

// Whether `constant`, broadcast against `x`, leaves its shape alone and varies along the channels at most.
static bool is_per_channel(const Value *constant, const Value *x, int64_t channels) {
    if (!constant->data || constant->rank > x->rank) return false;
    const int channel_axis = constant->rank - x->rank + 1;
    for (int i = 0; i < constant->rank; i++)
        if (!ex_is(constant->dims[i], 1) && !(i == channel_axis && ex_is(constant->dims[i], channels))) return false;
    return true;
}

static bool gather_arithmetic(const Node *node, const Value *x, Affine *affine) {
    const Value *constant = node->inputs.at[node->inputs.at[0] == x];
    if (!is_per_channel(constant, x, affine->channels)) return false;
    const bool multiplies = node_is(node, "Mul"), uniform = value_count(constant) == 1;
    for (int64_t c = 0; c < affine->channels; c++) {
        const double operand = constant_at(constant, uniform ? 0 : c);
        if (multiplies) affine->scale[c] *= operand;
        affine->shift[c] = multiplies ? affine->shift[c] * operand : affine->shift[c] + operand;
    }
    return true;
}

// Adds `node`, which reads `x`, to the chain if it is of the right kind.
static bool gather(const Node *node, const Value *x, Affine *affine) {
    const Value *output = node_output(node, 0);
    if (!output || output->type != x->type) return false;
    if (node_is(node, "BatchNormalization"))
        return !node_integer(node, "training_mode", 0) && gather_batch_norm(node, x, affine);
    return (node_is(node, "Mul") || node_is(node, "Add")) && gather_arithmetic(node, x, affine);
}

// The loop over all of a model's weights makes no call for float32.
static inline double load_real(Type type, const void *data, int64_t i) {
    return type == STOKER_FLOAT32 ? ((const float *)data)[i] : element_real(type, data, i);
}

static inline void store_real(Type type, void *data, int64_t i, double value) {
    if (type == STOKER_FLOAT32)
        ((float *)data)[i] = (float)value;
    else
        element_set_real(type, data, i, value);
}

// A constant like `model` whose row `c` is that of `model` times factors[c]; with no data in `model`, factors[c]
// itself. Null if the type cannot hold it.
static Value *scale_rows(Graph *graph, const Value *model, const double *factors) {
    const int64_t count = value_count(model), rows = model->dims[0]->integer, row_length = count / rows;
    void *data = pool_allocate(graph->pool, (size_t)count, stoker_type_size(model->type));
    double norm = 0, error = 0;
    for (int64_t row = 0, i = 0; row < rows; row++) {
        for (int64_t column = 0; column < row_length; column++, i++) {
            const double exact = factors[row] * (model->data ? load_real(model->type, model->data, i) : 1);
            store_real(model->type, data, i, exact);
            const double lost = load_real(model->type, data, i) - exact;
            norm += exact * exact;
            error += lost * lost;
        }
    }
    if (!isfinite(error) || error > MAX_ROUNDING * MAX_ROUNDING * norm) return nullptr;
    Value *scaled = pool_copy(graph->pool, model, 1, sizeof *model);
    scaled->data = data;
    return scaled;
}

static bool scales_anything(const Affine *affine) {
    for (int64_t c = 0; c < affine->channels; c++)
        if (affine->scale[c] != 1) return true;
    return false;
}

static void fold_chain(Graph *graph, Pool *scratch, const Table *sole_readers, Node *conv) {
    Value *weights = conv->inputs.at[1], *bias = node_input(conv, 2), *last = node_output(conv, 0);
    if (!last || !type_is_real(last->type) || last->rank < 0) return;
    if (!weights->data || !type_is_real(weights->type) || value_count(weights) == 0 || (bias && !bias->data)) return;
    const int64_t channels = weights->dims[0]->integer;
    Affine affine = {channels, NEW_ARRAY(scratch, double, (size_t)channels),
                     NEW_ARRAY(scratch, double, (size_t)channels)};
    for (int64_t c = 0; c < channels; c++) {
        affine.scale[c] = 1;
        affine.shift[c] = bias ? constant_at(bias, c) : 0;
    }
    for (const Node *next; (next = table_get(sole_readers, last)) && gather(next, last, &affine);)
        last = next->outputs.at[0];
    if (last == conv->outputs.at[0]) return;

    Value bias_shape = {.name = pool_format(graph->pool, "%s:bias", conv->name)};
    value_set_shape(graph, &bias_shape, weights->type, 1, &channels);
    bias = scale_rows(graph, &bias_shape, affine.shift);
    if (scales_anything(&affine)) weights = scale_rows(graph, weights, affine.scale);
    if (!weights || !bias) return;
    conv->inputs.count = 1;
    PUSH(graph->pool, conv->inputs, weights);
    PUSH(graph->pool, conv->inputs, bias);
    conv->outputs.at[0] = last;
    last->producer = conv;
}

// For each value that is read once, and is no output of the graph, the node that reads it.
static Table find_sole_readers(Pool *scratch, const Graph *graph) {
    Table readers = {scratch}, seen = {scratch};
    FOR_EACH (node, graph->nodes) {
        FOR_EACH (input, (*node)->inputs) {
            if (!*input) continue;
            table_set(&readers, *input, table_get(&seen, *input) ? nullptr : *node);
            table_set(&seen, *input, *input);
        }
    }
    FOR_EACH (output, graph->outputs) table_set(&readers, *output, nullptr);
    return readers;
}

void graph_fold_scales(Graph *graph) {
    Pool *scratch = pool_child(graph->pool);
    const Table sole_readers = find_sole_readers(scratch, graph);
    FOR_EACH (node, graph->nodes)
        if (node_is(*node, "Conv")) fold_chain(graph, scratch, &sole_readers, *node);
    pool_destroy(scratch);
}
