// Follows the batch through a graph, from axis to axis. It errs only towards caution: an operator that is not listed
// here, or that works along the batch, ends the proof.
#include "passes/rows.h"

#include <string.h>

#include "graph/operators/rules.h"

// Where the rows of a value are: an element belongs to row (index[axis] / inner) % batch.
typedef struct {
    int axis;
    int64_t inner;
} Rows;

enum { MIXED = -1 };

// The axis of the outputs that an operand's axis becomes, with each index keeping its meaning; or MIXED.
typedef int AxisRule(const Node *node, size_t operand, int axis);

static int rank_of(const Node *node, size_t operand) { return node->inputs.at[operand]->rank; }

static int named_axis(const Node *node, int absent) {
    const int64_t axis = node_integer(node, "axis", absent);
    return (int)(axis < 0 ? axis + rank_of(node, 0) : axis);
}

static bool is_listed(Integers axes, int rank, int axis) {
    for (size_t i = 0; i < axes.count; i++)
        if (axes.at[i] == axis || axes.at[i] == axis - rank) return true;
    return false;
}

static bool read_list(const Node *node, size_t input, Integers *list) {
    return rule_integers(node->inputs.at[0]->dims[0]->owner, node_input(node, input), list);
}

static int broadcasts(const Node *node, size_t operand, int axis) {
    return axis + node->outputs.at[0]->rank - rank_of(node, operand);
}

static int by_image(const Node *, size_t, int axis) { return axis ? MIXED : 0; }

// MaxPool's indices count through the batch, and a batch norm in training measures it.
static int by_image_alone(const Node *node, size_t, int axis) {
    return axis || node_output(node, 1) || node_integer(node, "training_mode", 0) ? MIXED : 0;
}

static int beside_axis_or_first(const Node *node, size_t, int axis) {
    return axis == named_axis(node, 0) ? MIXED : axis;
}

static int beside_axis_or_last(const Node *node, size_t, int axis) {
    return axis == named_axis(node, -1) ? MIXED : axis;
}

static int before_axis(const Node *node, size_t, int axis) { return axis < named_axis(node, -1) ? axis : MIXED; }

static int quantises(const Node *node, size_t, int axis) {
    return value_count(node->inputs.at[1]) != 1 && axis == named_axis(node, 1) ? MIXED : axis;
}

static int transposes(const Node *node, size_t, int axis) {
    const Integers order = rule_attribute_list(node, "perm");
    for (size_t i = 0; i < order.count; i++)
        if (order.at[i] == axis) return (int)i;
    return order.count ? MIXED : rank_of(node, 0) - 1 - axis;
}

static int gathers(const Node *node, size_t operand, int axis) {
    const int along = named_axis(node, 0);
    if (operand) return along + axis;
    return axis == along ? MIXED : axis < along ? axis : axis + rank_of(node, 1) - 1;
}

static int multiplies(const Node *node, size_t operand, int axis) {
    if (rank_of(node, 0) < 2 || rank_of(node, 1) < 2) return MIXED;
    return axis < rank_of(node, operand) - 1 - (int)operand ? broadcasts(node, operand, axis) : MIXED;
}

static int multiplies_and_adds(const Node *node, size_t operand, int axis) {
    if (operand == 2) return broadcasts(node, operand, axis);
    return operand == 0 && axis == (node_integer(node, "transA", 0) != 0) ? 0 : MIXED;
}

static int reduces(const Node *node, size_t, int axis) {
    const int rank = rank_of(node, 0);
    Integers axes = {1, &(int64_t){named_axis(node, 0)}};
    if (strncmp(node->type, "Arg", 3) != 0 && !read_list(node, 1, &axes)) return MIXED;
    if (!axes.count || is_listed(axes, rank, axis)) return MIXED;
    int moved = axis;
    for (int i = 0; i < axis && !node_integer(node, "keepdims", 1); i++) moved -= is_listed(axes, rank, i);
    return moved;
}

// An axis that keeps its extent through the next three is still changed if it is reversed, shifted or resampled.

static int slices(const Node *node, size_t, int axis) {
    Integers axes, steps;
    if (!read_list(node, 3, &axes) || !read_list(node, 4, &steps)) return MIXED;
    for (size_t i = 0; i < steps.count; i++) {
        const Integers own = {1, axes.count ? &axes.at[i] : &(int64_t){(int64_t)i}};
        if (steps.at[i] != 1 && is_listed(own, rank_of(node, 0), axis)) return MIXED;
    }
    return axis;
}

static int pads(const Node *node, size_t, int axis) {
    Integers amounts, axes;
    if (!read_list(node, 1, &amounts) || !read_list(node, 3, &axes)) return MIXED;
    return (node_input(node, 3) ? is_listed(axes, rank_of(node, 0), axis) : amounts.at[axis] != 0) ? MIXED : axis;
}

static int resizes(const Node *node, size_t, int axis) {
    const Integers axes = rule_attribute_list(node, "axes");
    if (axes.count) return is_listed(axes, rank_of(node, 0), axis) ? MIXED : axis;
    if (strncmp(node_text(node, "coordinate_transformation_mode", ""), "tf_", 3) == 0) return MIXED;
    const Value *scales = node_input(node, 2);
    if (!scales || value_count(scales) == 0) return axis;
    return scales->data && element_real(scales->type, scales->data, axis) == 1 ? axis : MIXED;
}

static int softens(const Node *node, size_t operand, int axis) {
    return (node_integer(node, "through_last_axis", 0) ? before_axis : beside_axis_or_last)(node, operand, axis);
}

// What the operands after the first `operands` may be.
typedef enum { SETTINGS, WEIGHTS, SHAPES } Rest;

typedef struct {
    const char *types; // each between spaces
    AxisRule *rule;    // null for those that keep the order of the elements
    size_t operands;   // that may have rows
    Rest rest;
} Family;

static const Family ELEMENTWISE = {"", broadcasts, ANY_NUMBER};
static const Family FAMILIES[] = {
    {" Reshape Flatten Squeeze Unsqueeze Identity Dropout ", nullptr, 1, SHAPES},
    {" Expand Tile ", broadcasts, 1, SHAPES},
    {" ConstantOfShape ", broadcasts, 0, SHAPES},
    {" Conv ConvTranspose QLinearConv MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool GlobalLpPool LRN "
     "BatchNormalization InstanceNormalization GroupNormalization DepthToSpace SpaceToDepth ",
     by_image_alone, 1, WEIGHTS},
    {" GridSample Attention EfficientNMS_TRT ", by_image, 3},
    {" Concat GatherElements ", beside_axis_or_first, ANY_NUMBER},
    {" Split ", beside_axis_or_first, 1},
    {" TopK LpNormalization ", beside_axis_or_last, 1},
    {" Softmax LogSoftmax Hardmax ", softens, 1},
    {" LayerNormalization RMSNormalization ", before_axis, 1},
    {" QuantizeLinear DequantizeLinear ", quantises, 1},
    {" Transpose ", transposes, 1},
    {" Gather ", gathers, 2},
    {" MatMul ", multiplies, 2},
    {" Gemm ", multiplies_and_adds, 3},
    {" ReduceSum ReduceProd ReduceMin ReduceMax ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum "
     "ReduceLogSumExp ArgMax ArgMin ",
     reduces, 1},
    {" Slice ", slices, 1},
    {" Pad ", pads, 1},
    {" Resize ", resizes, 1, SHAPES},
};

// Following

typedef struct {
    Pool *pool;
    Ex batch;
    Table rows; // by Value
} Proof;

static const Family *family_of(const Proof *proof, const Node *node) {
    if (node->op->element) return &ELEMENTWISE;
    if (*node->domain && !node->op->any_domain && strcmp(node->domain, "stoker") != 0) return nullptr;
    const char *word = pool_format(proof->pool, " %s ", node->type);
    for (const Family *family = FAMILIES; family < FAMILIES + COUNT_OF(FAMILIES); family++)
        if (strstr(family->types, word)) return family;
    return nullptr;
}

static const Rows *rows_of(const Proof *proof, const Value *value) {
    return value ? table_get(&proof->rows, value) : nullptr;
}

// Whether its shape or its elements change with the size of the batch.
static bool varies(const Value *value) {
    if (!value) return false;
    for (int64_t i = 0; value->elements && i < value_count(value); i++)
        if (!ex_known(value->elements[i], nullptr)) return true;
    return !value_known_shape(value, nullptr);
}

// The number that `extent` is times the batch, or 0.
static int64_t times_batch(const Proof *proof, Ex extent) {
    int64_t factor = extent->op == EX_SUM ? extent->factors[0] : 1;
    if (ex_known(proof->batch, nullptr) && ex_known(extent, nullptr)) factor = extent->integer / proof->batch->integer;
    return extent == ex_times(proof->batch, factor) ? factor : 0;
}

// Whether the rows fit the value's shape, and no other extent changes with the batch.
static bool can_hold(const Proof *proof, const Value *value, Rows rows) {
    if (rows.axis < 0 || rows.axis >= value->rank) return false;
    for (int i = 0; i < value->rank; i++)
        if (i != rows.axis && (!ex_known(value->dims[i], nullptr) || value->dims[i]->integer < 1)) return false;
    const int64_t factor = times_batch(proof, value->dims[rows.axis]);
    return factor > 0 && factor % rows.inner == 0;
}

// The elements from one index of an axis to the next; those after it have known extents.
static int64_t stride_of(const Value *value, int axis) {
    int64_t stride = 1;
    for (int i = axis + 1; i < value->rank; i++) stride *= value->dims[i]->integer;
    return stride;
}

static bool follow_reshape(const Proof *proof, const Node *node, Rows *rows) {
    const Rows *given = rows_of(proof, node->inputs.at[0]);
    const Value *output = node->outputs.at[0];
    if (!given) return false;
    const int64_t distance = given->inner * stride_of(node->inputs.at[0], given->axis);
    for (int axis = 0; axis < output->rank; axis++) {
        if (!can_hold(proof, output, (Rows){axis, 1}) || distance % stride_of(output, axis)) continue;
        *rows = (Rows){axis, distance / stride_of(output, axis)};
        if (can_hold(proof, output, *rows)) return true;
    }
    return false;
}

// Whether a value with no rows is the same at every index of an axis, as an exporter's constant for a fixed batch is.
static bool is_uniform(const Value *value, int axis) {
    const int64_t extent = value->dims[axis]->integer;
    if (extent == 1 || !value->data) return extent == 1;
    const size_t step = (size_t)stride_of(value, axis) * stoker_type_size(value->type), block = step * (size_t)extent;
    const size_t bytes = (size_t)value_count(value) * stoker_type_size(value->type);
    for (size_t at = 0; at < bytes; at += block)
        if (memcmp((const char *)value->data + at, (const char *)value->data + at + step, block - step) != 0)
            return false;
    return true;
}

// Expand and its like make rows where they repeat one element for the batch.
static bool find_new_rows(const Proof *proof, const Node *node, Rows *rows) {
    const Value *output = node->outputs.at[0], *source = node->inputs.at[0];
    for (int axis = 0; axis < output->rank; axis++) {
        const int own = axis + source->rank - output->rank;
        *rows = (Rows){axis, 1};
        if (output->dims[axis] != proof->batch) continue;
        if (node_is(node, "ConstantOfShape") || (!varies(source) && (own < 0 || is_uniform(source, own)))) return true;
    }
    return false;
}

static bool follow_operands(const Proof *proof, const Node *node, const Family *family, Rows *rows) {
    const size_t count = (size_t)min64((int64_t)node->inputs.count, (int64_t)family->operands);
    *rows = (Rows){MIXED};
    for (size_t i = 0; i < count; i++) {
        const Value *operand = node->inputs.at[i];
        const Rows *given = rows_of(proof, operand);
        if (!given) continue;
        const Rows moved = {family->rule(node, i, given->axis), given->inner};
        if (rows->inner && (moved.axis != rows->axis || moved.inner != rows->inner)) return false;
        FOR_EACH (output, node->outputs)
            if (*output &&
                (!can_hold(proof, *output, moved) || (*output)->dims[moved.axis] != operand->dims[given->axis]))
                return false;
        *rows = moved;
    }
    for (size_t i = 0; i < count; i++) {
        const Value *operand = node->inputs.at[i];
        if (!operand || rows_of(proof, operand)) continue;
        if (varies(operand)) return false;
        for (int axis = 0; axis < operand->rank; axis++)
            if (family->rule(node, i, axis) == rows->axis && !is_uniform(operand, axis)) return false;
    }
    return rows->inner != 0;
}

static bool has_plain_rest(const Proof *proof, const Node *node, const Family *family) {
    for (size_t i = family->operands; i < node->inputs.count; i++) {
        const Value *operand = node->inputs.at[i];
        if (rows_of(proof, operand) || (family->rest != SHAPES && varies(operand))) return false;
        if (operand && family->rest == SETTINGS && operand->rank > 1) return false;
    }
    return true;
}

static bool follow(Proof *proof, const Node *node) {
    const Value *first = node->outputs.at[0];
    if (!first || first->rank < 0) return false; // its rule has not checked the node
    if (first->elements) return true;            // arithmetic on shapes, which is judged where it is used
    bool has_rows = false, changes = varies(node->guard);
    FOR_EACH (input, node->inputs) {
        has_rows |= rows_of(proof, *input) != nullptr;
        changes |= varies(*input);
    }
    const Family *family = family_of(proof, node);
    const bool repeats = family && family->rule == broadcasts && family->rest == SHAPES;
    Rows rows;
    if (has_rows) {
        if (!family || varies(node->guard) || !has_plain_rest(proof, node, family)) return false;
        if (!(family->rule ? follow_operands(proof, node, family, &rows) : follow_reshape(proof, node, &rows)))
            return false;
    } else if (!repeats || !find_new_rows(proof, node, &rows) || !can_hold(proof, first, rows)) {
        return !changes;
    }
    FOR_EACH (output, node->outputs)
        if (*output) table_set(&proof->rows, *output, pool_copy(proof->pool, &rows, 1, sizeof rows));
    return true;
}

const char *graph_mixes_rows(const Graph *graph) {
    static const Rows plain = {0, 1};
    Proof proof = {graph->pool, graph->inputs.at[0]->dims[0], {graph->pool}};
    FOR_EACH (input, graph->inputs) table_set(&proof.rows, *input, &plain);
    FOR_EACH (node, graph->nodes)
        if (!follow(&proof, *node))
            return pool_format(graph->pool, "node '%s' (%s) is not shown to keep the rows of a batch apart",
                               (*node)->name, (*node)->type);
    FOR_EACH (output, graph->outputs) {
        const Rows *rows = table_get(&proof.rows, *output);
        if (!rows || rows->axis || (*output)->dims[0] != proof.batch)
            return pool_format(graph->pool, "the output '%s' does not have a row for each of a batch", (*output)->name);
    }
    return nullptr;
}
