#include "passes/quantise.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "ops/scalar.h"
#include "passes/passes.h"

// With fewer channels or columns a product waits for memory, and a layer so thin is often the most sensitive.
enum { FEWEST_CHANNELS = 16 };
// Of the weights whose rounding errors are made to cancel, at a cost that grows faster than their number.
enum { MOST_TOGETHER = 256 };
enum { MOST_MOVES = 4 };

int quantisable_axis(const Node *node) {
    const Value *x = node_input(node, 0), *weights = node_input(node, 1);
    if (!x || x->data || !weights || !weights->data || weights->rank < 2 || !value_count(weights)) return -1;
    if (kind_of(weights->type) != FLOAT) return -1;
    if (weights->dims[0]->integer < FEWEST_CHANNELS || weights->dims[1]->integer < FEWEST_CHANNELS) return -1;
    if (node_is(node, "Conv")) return 0;
    if (node_is(node, "Gemm")) return node_integer(node, "transB", 0) ? 0 : 1;
    return node_is(node, "MatMul") && weights->rank == 2 ? 1 : -1;
}

static Value *byte_constant(Graph *graph, Type type, int64_t value) {
    return graph_constant(graph, type, 0, nullptr, &value); // little-endian
}

static Value *append_linear(Graph *graph, const char *type, Value *const *inputs, int64_t axis, Type result,
                            bool float8) {
    Node *node = graph_append(graph, float8 ? "stoker" : "", type, 3, inputs, 1);
    node_set_integers(graph, node, "axis", 1, &axis);
    node_set_integers(graph, node, "output_dtype", 1, (int64_t[]){result});
    return node->outputs.at[0];
}

// The bytes are made before a change of shape, so that the kernel that computes the values can store them.
static Value *bytes_of(Graph *graph, Value *x, Value *scale, Value *zero_point, bool float8, int moves) {
    const Node *move = moves ? x->producer : nullptr;
    if (!move || !(node_is(move, "Reshape") || node_is(move, "Transpose") || node_is(move, "Flatten")))
        return append_linear(graph, "QuantizeLinear", (Value *[]){x, scale, zero_point}, 0, zero_point->type, float8);
    Value *bytes = bytes_of(graph, move->inputs.at[0], scale, zero_point, float8, moves - 1);
    Node *copy = graph_append(graph, "", move->type, move->inputs.count, move->inputs.at, 1);
    copy->inputs.at[0] = bytes;
    copy->guard = move->guard;
    FOR_EACH (attribute, move->attributes) PUSH(graph->pool, copy->attributes, *attribute);
    return copy->outputs.at[0];
}

static Value *quantise_tensor(Graph *graph, Value *x, const Quantum *quantum) {
    Value *scale = graph_constant(graph, STOKER_FLOAT32, 0, nullptr, &quantum->scale);
    Value *zero_point = byte_constant(graph, quantum->type, quantum->zero_point);
    Value *bytes = bytes_of(graph, x, scale, zero_point, quantum->float8, MOST_MOVES);
    return append_linear(graph, "DequantizeLinear", (Value *[]){bytes, scale, zero_point}, 0, x->type, quantum->float8);
}

// Neighbouring inputs are alike, and after a ReLU all are positive, so errors that add up to nothing mostly cancel.
// Rounds to nearest, and then the closest calls the other way until their sum is within half a step (Guo and others'
// SQuant). It leaves each error in `steps`.
static void round_together(int64_t count, float *steps, int8_t *bytes, int64_t stride) {
    double excess = 0;
    for (int64_t i = 0; i < count; i++) {
        bytes[i * stride] = (int8_t)rintf(steps[i]);
        excess += steps[i] = (float)bytes[i * stride] - steps[i];
    }
    const int way = excess > 0 ? 1 : -1;
    for (long left = labs(lrint(excess)); left > 0; left--) {
        int64_t closest = 0;
        for (int64_t i = 1; i < count; i++)
            if (steps[i] * (float)way > steps[closest] * (float)way) closest = i;
        bytes[closest * stride] = (int8_t)(bytes[closest * stride] - way);
        steps[closest] = 0;
    }
}

// Each column's largest weight becomes the largest byte. One that is not finite leaves the weights as they are.
static Value *quantise_weights(Graph *graph, Value *weights, int axis, bool float8) {
    int64_t dims[MAX_RANK];
    (void)value_known_shape(weights, dims);
    const int64_t columns = dims[axis], depth = value_count(weights) / columns, stride = axis ? columns : 1;
    const int64_t taps = element_count(weights->rank - 2, dims + 2);
    const int64_t together = min64(taps > 1 ? taps : depth, MOST_TOGETHER);
    int8_t *bytes = NEW_ARRAY(graph->pool, int8_t, (size_t)(columns * depth));
    float *scales = NEW_ARRAY(graph->pool, float, (size_t)(columns + depth)), *steps = scales + columns;
    for (int64_t column = 0; column < columns; column++) {
        const int64_t first = axis ? column : column * depth;
        float largest = 0;
        for (int64_t i = 0; i < depth; i++) {
            steps[i] = (float)element_real(weights->type, weights->data, first + (i * stride));
            if (!isfinite(steps[i])) return weights;
            largest = fmaxf(largest, fabsf(steps[i]));
        }
        scales[column] = fmaxf(largest / (float8 ? E4M3_MAX : INT8_MAX), FLT_MIN);
        for (int64_t i = 0; i < depth; i++) steps[i] /= scales[column];
        for (int64_t i = 0; i < depth && float8; i++) bytes[first + (i * stride)] = (int8_t)e4m3_of(steps[i]);
        for (int64_t i = 0; i < depth && !float8; i += together)
            round_together(min64(together, depth - i), steps + i, bytes + first + (i * stride), stride);
    }
    Value *rounded = graph_value(graph, weights->name);
    value_set_shape(graph, rounded, STOKER_INT8, weights->rank, dims);
    rounded->data = bytes;
    Value *const inputs[] = {rounded, graph_constant(graph, STOKER_FLOAT32, 1, &columns, scales), nullptr};
    return append_linear(graph, "DequantizeLinear", inputs, axis, weights->type, float8);
}

typedef struct {
    Graph *graph;
    Table quanta;   // by name
    Table replaced; // by the Value that each stands for
} Quantiser;

static Value *quantised_input(Quantiser *q, Value *x) {
    const Quantum *quantum = x && !x->data && type_is_real(x->type) ? table_get(&q->quanta, x->name) : nullptr;
    if (!quantum) return x;
    if (!table_get(&q->replaced, x)) table_set(&q->replaced, x, quantise_tensor(q->graph, x, quantum));
    return table_get(&q->replaced, x);
}

static void quantise_operands(Quantiser *q, Node *node) {
    const Value *first = node_input(node, 0);
    const int axis = quantisable_axis(node);
    FOR_EACH (input, node->inputs) *input = quantised_input(q, *input);
    if (axis >= 0 && node->inputs.at[0] != first)
        node->inputs.at[1] = quantise_weights(q->graph, node->inputs.at[1], axis,
                                              ((Quantum *)table_get(&q->quanta, first->name))->float8);
}

static bool starts_at_least_int8(const Node *node) {
    const Value *zero_point = node_input(node, 2);
    return zero_point && zero_point->data && zero_point->type == STOKER_INT8 && value_count(zero_point) == 1 &&
           element_integer(STOKER_INT8, zero_point->data, 0) == INT8_MIN;
}

// Int8 with a zero point of -128 is uint8 with none, and kernels copy padding fastest when it is zeros.
static void make_unsigned(Quantiser *q, Node *node) {
    const Value *x = node_input(node, 0);
    if (!node_is(node, "DequantizeLinear") || !starts_at_least_int8(node)) return;
    if (!x->producer || !node_is(x->producer, "QuantizeLinear") || !starts_at_least_int8(x->producer)) return;
    if (node_attribute(x->producer, "precision")) return;
    node->inputs.at[2] = byte_constant(q->graph, STOKER_UINT8, 0);
    if (!table_get(&q->replaced, x)) {
        Value *const inputs[] = {x->producer->inputs.at[0], x->producer->inputs.at[1], node->inputs.at[2]};
        table_set(&q->replaced, x, append_linear(q->graph, "QuantizeLinear", inputs, 0, STOKER_UINT8, false));
    }
    node->inputs.at[0] = table_get(&q->replaced, x);
}

Status graph_quantise(Graph *graph, Quanta quanta) {
    Pool *scratch = pool_child(graph->pool);
    Quantiser q = {graph, {scratch, true}, {scratch}};
    FOR_EACH (quantum, quanta) table_set(&q.quanta, quantum->name, quantum);
    const Nodes nodes = graph->nodes;
    graph->nodes = (Nodes){};
    FOR_EACH (node, nodes) {
        make_unsigned(&q, *node);
        quantise_operands(&q, *node);
        PUSH(graph->pool, graph->nodes, *node);
    }
    pool_destroy(scratch);
    graph->keeps_bytes = true;
    return graph_simplify(graph);
}

static Status note_scales(void *found, Node *node) {
    *(bool *)found |= node_is(node, "DequantizeLinear");
    return STOKER_OK;
}

bool graph_is_quantised(const Graph *graph) {
    bool found = false;
    (void)nodes_visit(graph->nodes, note_scales, &found);
    return found;
}

Status check_scales(const Graph *graph, Quanta quanta, bool float8) {
    const char *wanted = float8 ? "fp8" : "int8";
    if (quanta.count && quanta.at[0].float8 != float8)
        return FAIL(STOKER_INVALID, "the engine is calibrated for %s, not %s; see 'stoker build --calibrate'",
                    float8 ? "int8" : "fp8", wanted);
    if (quanta.count || (!float8 && graph_is_quantised(graph))) return STOKER_OK;
    return FAIL(STOKER_INVALID,
                "the precision %s needs scales, but the model %sis not calibrated; see 'stoker build --calibrate'",
                wanted, float8 ? "" : "has no DequantizeLinear nodes and ");
}
