// The picture operators: from the pixels of a canvas to a model's input, from a detector's head to candidates, and from
// the survivors of Suppress to rows. vision.h gives their inputs and outputs.
#include "graph/operators/vision.h"

#include "graph/operators/rules.h"

// Refuses an input of another type or rank. All of its extents but the batch must be known and positive.
static Status expect_rows(Graph *graph, const Value *input, unsigned types, int rank) {
    TRY(rule_tensor(input, types, rank));
    for (int i = 1; i < rank; i++)
        if (!ex_known(input->dims[i], nullptr) || input->dims[i]->integer < 1)
            return FAIL(STOKER_INVALID, "'%s' is %s, which is not this operator's layout", input->name,
                        value_text(graph->pool, input));
    return STOKER_OK;
}

// Pixels

static int channel_axis(const Node *node) { return node_integer(node, "channels_last", 0) ? 3 : 1; }

static Status normalise_pixels_shape(Graph *graph, Node *node) {
    const Value *pixels = node->inputs.at[0];
    TRY(expect_rows(graph, pixels, 1U << STOKER_INT32, 3));
    const Attribute *channels = node_attribute(node, "channels"), *mean = node_attribute(node, "mean"),
                    *scale = node_attribute(node, "scale");
    if (!channels || !mean || !scale || !channels->count || channels->count > 3 || mean->count != channels->count ||
        scale->count != channels->count)
        return FAIL(STOKER_INVALID, "'channels', 'mean' and 'scale' must have the same length, from 1 to 3");
    for (size_t i = 0; i < channels->count; i++)
        if (channels->integers[i] < 0 || channels->integers[i] > CHANNEL_GREY)
            return FAIL(STOKER_INVALID, "'channels' must be from 0 to %d", CHANNEL_GREY);
    const int64_t type = node_integer(node, "to", STOKER_FLOAT32);
    if (kind_of(type) != FLOAT && type != STOKER_UINT8)
        return FAIL(STOKER_INVALID, "'to' must be float32, float16, bfloat16 or uint8");
    const Ex *dims = pixels->dims, count = ex_integer(graph->exprs, (int64_t)channels->count);
    const Ex first[] = {dims[0], count, dims[1], dims[2]}, last[] = {dims[0], dims[1], dims[2], count};
    rule_output(node->outputs.at[0], (Type)type, 4, channel_axis(node) == 1 ? first : last);
    return STOKER_OK;
}

// Grey is ITU-R 601 luma, as Pillow computes it.
static Ex channel_of(Ex pixel, int64_t channel) {
    if (channel != CHANNEL_GREY) return ex_modulo_by(ex_divide_by(pixel, INT64_C(1) << (8 * channel)), 256);
    static const int factors[] = {19595, 38470, 7471};
    Ex sum = ex_like(pixel, 1 << 15);
    for (int i = 0; i < 3; i++) sum = ex_add(sum, ex_times(channel_of(pixel, i), factors[i]));
    return ex_divide_by(sum, 1 << 16);
}

static Status normalise_pixels_lower(Lowering *lowering, const Node *node) {
    const Value *output = node->outputs.at[0];
    const Domain out = lower_domain_of(lowering, output);
    const int axis = channel_axis(node), y = axis == 1 ? 2 : 1;
    const Ex pixel =
        lower_read(lowering, rule_input(lowering, 0), (Ex[]){out.index[0], out.index[y], out.index[y + 1]});
    const int64_t *channels = node_attribute(node, "channels")->integers;
    const float *mean = node_attribute(node, "mean")->reals, *scale = node_attribute(node, "scale")->reals;
    Ex result = nullptr;
    for (int64_t i = out.dims[axis] - 1; i >= 0; i--) {
        Ex value = channel_of(pixel, channels[i]);
        if (output->type != STOKER_UINT8) {
            value = ex_convert(value, FLOAT);
            value = ex_mul(ex_sub(value, ex_like(value, mean[i])), ex_like(value, scale[i]));
        }
        result = result ? ex_select(ex_equal(out.index[axis], ex_integer(lowering->exprs, i)), value, result) : value;
    }
    lower_define(lowering, output, &out, result);
    return STOKER_OK;
}

// Heads

typedef struct {
    stoker_head kind;
    int64_t candidates, classes;
    int first_class;          // the column of class 0
    const Attribute *strides; // of the grids that the boxes are relative to; null if they are in pixels already
    int size[2];              // of the canvas, for `strides`
} Head;

static Status read_grids(const Node *node, Head *head) {
    for (int axis = 0; axis < 2; axis++)
        head->size[axis] = (int)min64(max64(node_integer(node, axis ? "height" : "width", 0), 0), MAX_CANVAS_SIDE);
    int64_t cells = 0;
    for (size_t i = 0; i < head->strides->count; i++) {
        if (head->strides->integers[i] < 1) return FAIL(STOKER_INVALID, "'strides' must be positive");
        cells += grid_cells(head->size, head->strides->integers[i]);
    }
    return cells == head->candidates ? STOKER_OK : FAIL(STOKER_INVALID, "the grids do not have a cell a candidate");
}

static Status read_head(const Node *node, Head *head) {
    const int64_t kind = node_integer(node, "head", 0);
    if (kind < STOKER_HEAD_YOLOV5 || kind > STOKER_HEAD_END2END) return FAIL(STOKER_INVALID, "'head' names no head");
    const Ex *dims = node->inputs.at[0]->dims;
    const bool by_column = kind == STOKER_HEAD_YOLOV8;
    *head = (Head){(stoker_head)kind, .candidates = dims[by_column ? 2 : 1]->integer, .first_class = by_column ? 4 : 5,
                   .strides = node_attribute(node, "strides")};
    head->classes = dims[by_column ? 1 : 2]->integer - head->first_class;
    if (head->classes < 1) return FAIL(STOKER_INVALID, "the head has no classes");
    return head->strides ? read_grids(node, head) : STOKER_OK;
}

static Status decode_head_shape(Graph *graph, Node *node) {
    TRY(expect_rows(graph, node->inputs.at[0], REAL_TYPES, 3));
    if (!node_output(node, 0) || !node_output(node, 1) || !node_output(node, 2))
        return FAIL(STOKER_INVALID, "it must have three outputs");
    Head head;
    TRY(read_head(node, &head));
    const Ex dims[] = {node->inputs.at[0]->dims[0], ex_integer(graph->exprs, head.candidates),
                       ex_integer(graph->exprs, 4)};
    rule_output(node->outputs.at[0], STOKER_FLOAT32, 3, dims);
    rule_output(node->outputs.at[1], STOKER_FLOAT32, 2, dims);
    rule_output(node->outputs.at[2], STOKER_INT32, 2, dims);
    return STOKER_OK;
}

// One number of a candidate: the one in `column` plus `offset`, which may be null. Here and below, a candidate is two
// indices: its picture and its place.
static Ex head_read(Lowering *lowering, const Head *head, const Ex *candidate, int column, Ex offset) {
    const Ex field = offset ? ex_plus(offset, column) : ex_integer(lowering->exprs, column);
    const bool by_column = head->kind == STOKER_HEAD_YOLOV8;
    const Ex index[] = {candidate[0], by_column ? field : candidate[1], by_column ? candidate[1] : field};
    return ex_convert(lower_read(lowering, rule_input(lowering, 0), index), FLOAT);
}

// Candidates are the cells of each grid in turn, row by row. Gives a candidate's cell along `axis`, and its stride.
static Ex grid_cell(const Head *head, Ex candidate, Ex axis, Ex *stride) {
    Ex cell = nullptr;
    int64_t start = 0;
    for (size_t i = 0; i < head->strides->count; i++) {
        const int64_t step = head->strides->integers[i], columns = ceil_div(head->size[0], step);
        const Ex place = ex_plus(candidate, -start), earlier = ex_less(place, ex_like(place, 0));
        const Ex here = ex_select(axis, ex_divide_by(place, columns), ex_modulo_by(place, columns));
        const Ex size = ex_constant(candidate->owner, FLOAT, (double)step);
        cell = i ? ex_select(earlier, cell, here) : here;
        *stride = i ? ex_select(earlier, *stride, size) : size;
        start += grid_cells(head->size, step);
    }
    return ex_convert(cell, FLOAT);
}

static Ex corner_of(Lowering *lowering, const Head *head, const Ex *candidate, Ex corner) {
    if (head->kind == STOKER_HEAD_END2END) return head_read(lowering, head, candidate, 0, corner);
    const Ex axis = ex_modulo_by(corner, 2);
    Ex centre = head_read(lowering, head, candidate, 0, axis), size = head_read(lowering, head, candidate, 2, axis);
    if (head->strides) {
        Ex stride = nullptr;
        const Ex cell = grid_cell(head, candidate[1], axis, &stride);
        centre = ex_mul(ex_add(centre, cell), stride);
        size = ex_mul(ex_apply(EX_EXP, size, nullptr), stride);
    }
    const Ex half = ex_select(ex_divide_by(corner, 2), ex_like(size, 0.5), ex_like(size, -0.5));
    return ex_add(centre, ex_mul(size, half));
}

static Ex best_class_score(Lowering *lowering, const Head *head, const Ex *candidate) {
    const Ex choice = ex_variable(lowering->exprs, head->classes);
    return ex_reduce(REDUCE_MAX, head_read(lowering, head, candidate, head->first_class, choice), 1, &choice);
}

static Ex score_of(Lowering *lowering, const Head *head, const Ex *candidate) {
    if (head->kind == STOKER_HEAD_END2END) return head_read(lowering, head, candidate, ROW_SCORE, nullptr);
    const Ex best = best_class_score(lowering, head, candidate);
    return head->kind == STOKER_HEAD_YOLOV8 ? best : ex_mul(best, head_read(lowering, head, candidate, 4, nullptr));
}

// The first of the best classes.
static Ex class_of(Lowering *lowering, const Head *head, const Ex *candidate) {
    if (head->kind == STOKER_HEAD_END2END)
        return ex_clamp(ex_convert(head_read(lowering, head, candidate, ROW_CLASS, nullptr), INTEGER), -1, INT32_MAX);
    const Domain each = lower_domain_of(lowering, lowering->node->outputs.at[1]);
    Buffer *best = lower_map(lowering, STOKER_FLOAT32, &each, best_class_score(lowering, head, each.index));
    const Ex choice = ex_variable(lowering->exprs, head->classes);
    const Ex is_best = ex_equal(head_read(lowering, head, candidate, head->first_class, choice),
                                lower_read(lowering, best, candidate));
    const Ex last = ex_integer(lowering->exprs, head->classes - 1);
    return ex_reduce(REDUCE_MIN, ex_select(is_best, choice, last), 1, &choice);
}

static Status decode_head_lower(Lowering *lowering, const Node *node) {
    Head head;
    TRY(read_head(node, &head));
    Value *const *outputs = node->outputs.at;
    const Domain boxes = lower_domain_of(lowering, outputs[0]);
    lower_define(lowering, outputs[0], &boxes, corner_of(lowering, &head, boxes.index, boxes.index[2]));
    const Domain scores = lower_domain_of(lowering, outputs[1]);
    lower_define(lowering, outputs[1], &scores, score_of(lowering, &head, scores.index));
    const Domain classes = lower_domain_of(lowering, outputs[2]);
    lower_define(lowering, outputs[2], &classes, class_of(lowering, &head, classes.index));
    return STOKER_OK;
}

// Rows

enum { IN_BOXES, IN_SCORES, IN_CLASSES, IN_KEPT, LIST_INPUTS };

static Status list_detections_shape(Graph *graph, Node *node) {
    Value *const *inputs = node->inputs.at;
    TRY(expect_rows(graph, inputs[IN_BOXES], 1U << STOKER_FLOAT32, 3));
    const Ex *dims = inputs[IN_BOXES]->dims;
    TRY(rule_same_dim(dims[2], ex_integer(graph->exprs, 4), "the numbers given and needed for a box", nullptr));
    for (int i = IN_SCORES; i < LIST_INPUTS; i++) {
        TRY(rule_type(inputs[i], 1U << (i == IN_SCORES ? STOKER_FLOAT32 : STOKER_INT32)));
        TRY(rule_shaped(inputs[i], 2, dims));
    }
    TRY(rule_between(node, "most", 1, dims[1]->integer));
    const Ex most = ex_integer(graph->exprs, node_integer(node, "most", dims[1]->integer));
    rule_output(node->outputs.at[0], STOKER_FLOAT32, 3, (Ex[]){dims[0], most, ex_integer(graph->exprs, ROW_FIELDS)});
    return STOKER_OK;
}

static Status list_detections_lower(Lowering *lowering, const Node *node) {
    Buffer *in[LIST_INPUTS];
    for (size_t i = 0; i < LIST_INPUTS; i++) in[i] = rule_input(lowering, i);
    const Domain rows = lower_domain_of(lowering, node->outputs.at[0]);
    const Ex field = rows.index[2], kept = lower_read(lowering, in[IN_KEPT], rows.index);
    const Ex index[] = {rows.index[0], ex_clamp(kept, 0, in[IN_KEPT]->dims[1] - 1), ex_modulo_by(field, 4)};
    const Ex rest = ex_select(ex_equal(field, ex_like(field, ROW_SCORE)), lower_read(lowering, in[IN_SCORES], index),
                              ex_convert(lower_read(lowering, in[IN_CLASSES], index), FLOAT));
    lower_define(lowering, node->outputs.at[0], &rows,
                 ex_select(ex_within(field, ROW_SCORE), lower_read(lowering, in[IN_BOXES], index), rest));
    return STOKER_OK;
}

const Operator vision_operators[] = {
    {"NormalisePixels", 1, 1, 1, "channels:I mean:F scale:F to:i channels_last:i", normalise_pixels_shape,
     normalise_pixels_lower, .domain = "stoker", .rigid = true},
    {"DecodeHead", 1, 1, 3, "head:i strides:I width:i height:i", decode_head_shape, decode_head_lower,
     .domain = "stoker", .rigid = true},
    {"ListDetections", LIST_INPUTS, LIST_INPUTS, 1, "most:i", list_detections_shape, list_detections_lower,
     .domain = "stoker", .rigid = true},
    {},
};
