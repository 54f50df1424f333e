// Brings the nodes of every opset to one form of each operator: that of the newest opset, widened where an old meaning
// has no modern spelling. Types and shapes are not known yet. What is malformed is left for operator_check() to report.
#include <string.h>

#include "graph/join.h"
#include "graph/operator.h"

// An attribute that a later opset made an input.
typedef struct {
    const char *type, *attribute;
    size_t input;
    AttributeKind kind;
    bool scalar;
} Move;

static const Move moves[] = {
    {"Clip", "min", 1, ATTRIBUTE_REALS, true},      {"Clip", "max", 2, ATTRIBUTE_REALS, true},
    {"Dropout", "ratio", 1, ATTRIBUTE_REALS, true}, {"Pad", "pads", 1, ATTRIBUTE_INTEGERS},
    {"Pad", "value", 2, ATTRIBUTE_REALS, true},     {"Slice", "starts", 1, ATTRIBUTE_INTEGERS},
    {"Slice", "ends", 2, ATTRIBUTE_INTEGERS},       {"Slice", "axes", 3, ATTRIBUTE_INTEGERS},
    {"Split", "split", 1, ATTRIBUTE_INTEGERS},      {"Squeeze", "axes", 1, ATTRIBUTE_INTEGERS},
    {"TopK", "k", 1, ATTRIBUTE_INTEGERS},           {"Unsqueeze", "axes", 1, ATTRIBUTE_INTEGERS},
    {"Upsample", "scales", 1, ATTRIBUTE_REALS},
};

static const Move reduction_axes = {nullptr, "axes", 1, ATTRIBUTE_INTEGERS};

static bool is(const Node *node, const char *type) { return strcmp(node->type, type) == 0; }

static void set_input(Graph *graph, Node *node, size_t i, Value *value) {
    while (node->inputs.count <= i) PUSH(graph->pool, node->inputs, nullptr);
    node->inputs.at[i] = value;
}

// Null unless the attribute holds numbers of that kind, and one alone for a scalar.
static Value *as_constant(Graph *graph, const Attribute *attribute, AttributeKind kind, bool scalar) {
    if (!attribute || attribute->kind != kind || (scalar && attribute->count != 1)) return nullptr;
    const int64_t count = (int64_t)attribute->count;
    const int rank = scalar ? 0 : 1;
    Value *constant = kind == ATTRIBUTE_REALS ? graph_constant(graph, STOKER_FLOAT32, rank, &count, attribute->reals)
                                              : graph_constant(graph, STOKER_INT64, rank, &count, attribute->integers);
    constant->name = attribute->name;
    return constant;
}

static void move_to_input(Graph *graph, Node *node, const Move *move) {
    const Attribute *attribute = node_attribute(node, move->attribute);
    Value *constant = as_constant(graph, attribute, move->kind, move->scalar);
    if (!constant || node_input(node, move->input)) return;
    // An empty optional list meant the same as none.
    if (attribute->count || is(node, "Pad") || is(node, "Unsqueeze")) set_input(graph, node, move->input, constant);
    node_remove_attribute(node, move->attribute);
}

// Null when Stoker cannot hold what the node spells.
static const Value *constant_of(Graph *graph, const Node *node) {
    static const Move spellings[] = {
        {.attribute = "value_float", .kind = ATTRIBUTE_REALS, .scalar = true},
        {.attribute = "value_floats", .kind = ATTRIBUTE_REALS},
        {.attribute = "value_int", .kind = ATTRIBUTE_INTEGERS, .scalar = true},
        {.attribute = "value_ints", .kind = ATTRIBUTE_INTEGERS},
    };
    const Attribute *attribute = node->attributes.at;
    if (node->attributes.count != 1) return nullptr;
    if (strcmp(attribute->name, "value") == 0 && attribute->kind == ATTRIBUTE_TENSOR)
        return attribute->tensor->data ? attribute->tensor : nullptr;
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (strcmp(attribute->name, spellings[i].attribute) == 0)
            return as_constant(graph, attribute, spellings[i].kind, spellings[i].scalar);
    return nullptr;
}

static bool fold_constant(Graph *graph, const Node *node) {
    Value *output = node_output(node, 0);
    const Value *constant = constant_of(graph, node);
    if (!constant || !output || node->outputs.count > 1 || node->inputs.count) return false;
    const char *name = output->name;
    *output = *constant;
    output->name = name;
    return true;
}

// Upsample, and Resize before opset 11, took (x, scales) and had one coordinate rule.
static void modernise_resize(Graph *graph, Node *node) {
    node->type = "Resize";
    if (node->inputs.count == 2) {
        set_input(graph, node, 2, node->inputs.at[1]);
        node->inputs.at[1] = nullptr;
    }
    node_set_text(graph, node, "coordinate_transformation_mode", "asymmetric");
    node_set_text(graph, node, "nearest_mode", "floor_if_enlarging");
}

// Before opset 13 these worked on all the axes from `axis` on, as one.
static void modernise_softmax(Graph *graph, Node *node) {
    const int64_t one = 1;
    if (!node_attribute(node, "axis")) node_set_integers(graph, node, "axis", 1, &one);
    node_set_integers(graph, node, "through_last_axis", 1, &one);
}

static void modernise(Graph *graph, Node *node) {
    for (size_t i = 0; i < COUNT_OF(moves); i++)
        if (is(node, moves[i].type)) move_to_input(graph, node, &moves[i]);
    if (strncmp(node->type, "Reduce", strlen("Reduce")) == 0) move_to_input(graph, node, &reduction_axes);
    if (is(node, "Upsample") || (is(node, "Resize") && node->opset < 11)) modernise_resize(graph, node);
    if ((is(node, "Softmax") || is(node, "LogSoftmax") || is(node, "Hardmax")) && node->opset < 13)
        modernise_softmax(graph, node);
    // mmcv's preprocessing for TensorRT writes its own operator without a domain.
    if (is(node, "NonMaxSuppression") && node->inputs.count == 2 && node_attribute(node, "iou_threshold"))
        node->domain = "mmcv";
    // The shape of the statistics says the same.
    if (is(node, "BatchNormalization") && node->opset < 9) node_remove_attribute(node, "spatial");
}

// Before opset 10, Dropout's mask had the type of its input.
static void cast_old_mask(Graph *graph, Node *dropout) {
    Value *mask = node_output(dropout, 1);
    if (!mask || !node_input(dropout, 0)) return;
    Value *inputs[] = {graph_value(graph, mask->name), dropout->inputs.at[0]};
    dropout->outputs.at[1] = inputs[0];
    inputs[0]->producer = dropout;
    Node *cast = graph_append(graph, "", "CastLike", COUNT_OF(inputs), inputs, 1);
    cast->outputs.at[0] = mask;
    mask->producer = cast;
}

static bool is_traced_index(const Value *value) {
    const Node *producer = value ? value->producer : nullptr;
    if (!producer) return false;
    if (is(producer, "TRTBatchedNMS")) return value != node_output(producer, 0);
    // Only mmcv's form for TensorRT has this attribute; the other gives int64 itself.
    return is(producer, "NonMaxSuppression") && node_attribute(producer, "max_output_boxes_per_class");
}

// The NMS plugins of mmdeploy and mmcv give int32, but the nodes after them were exported for int64. TensorRT 8 narrows
// every int64, so there the two meet.
static void widen_indices(Graph *graph, Node *reader) {
    FOR_EACH (input, reader->inputs) {
        if (!is_traced_index(*input)) continue;
        Node *cast = graph_append(graph, "", "Cast", 1, input, 1);
        node_set_integers(graph, cast, "to", 1, &(int64_t){STOKER_INT64});
        cast->name = reader->name; // for messages, which should name what is in the file
        cast->outputs.at[0]->name = (*input)->name;
        *input = cast->outputs.at[0];
    }
}

// A kernel can take only so many pointers, and fusing a step costs the square of its operands.
enum { MOST_OPERANDS = 64 };

static void narrow_to_tree(Graph *graph, Node *node) {
    if (node->captured || !(is(node, "Concat") || is(node, "Sum") || is(node, "Min") || is(node, "Max"))) return;
    Join join = {node->inputs.count, MOST_OPERANDS};
    while (join_next(&join) && join.inner) {
        Node *part = graph_append(graph, "", node->type, join.count, node->inputs.at + join.first, 1);
        part->name = node->name;
        part->opset = node->opset;
        FOR_EACH (attribute, node->attributes) PUSH(graph->pool, part->attributes, *attribute);
        node->inputs.at[join.to] = part->outputs.at[0];
    }
    node->inputs.count = join.total;
}

Status operator_normalise(Graph *graph, Node *node) {
    const bool standard = !*node->domain;
    if (standard && is(node, "Constant") && fold_constant(graph, node)) return STOKER_OK;
    if (standard) modernise(graph, node);
    if (!is(node, "Cast")) widen_indices(graph, node);
    if (standard) narrow_to_tree(graph, node);
    node->op = operator_find(node->domain, node->type);
    FOR_EACH (output, node->outputs)
        if (*output) (*output)->producer = node;
    PUSH(graph->pool, graph->nodes, node);
    if (standard && is(node, "Dropout") && node->opset < 10) cast_old_mask(graph, node);
    return STOKER_OK;
}
