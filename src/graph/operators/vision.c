// The table of the picture operators, and those that follow a detector: from its head to candidates, and from the
// survivors of Suppress to rows in the picture's own pixels. vision.h gives their inputs and outputs.
#include "graph/operators/vision.h"

#include "graph/operators/rules.h"

Status vision_expect(Graph *graph, const Value *input, unsigned types, int rank, const int64_t *dims) {
    TRY(rule_type(input, types));
    int64_t found[MAX_RANK];
    bool fits = input->rank == rank && value_known_shape(input, found);
    for (int i = 0; fits && i < rank; i++) fits = dims[i] < 0 ? found[i] > 0 : found[i] == dims[i];
    if (fits) return STOKER_OK;
    return FAIL(STOKER_INVALID, "'%s' is %s, which is not this operator's layout", input->name,
                value_text(graph->pool, input));
}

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
    int64_t dims[MAX_RANK] = {};
    (void)value_known_shape(node->inputs.at[0], dims);
    const bool by_column = kind == STOKER_HEAD_YOLOV8;
    *head = (Head){(stoker_head)kind, .candidates = dims[by_column ? 2 : 1], .first_class = by_column ? 4 : 5,
                   .strides = node_attribute(node, "strides")};
    head->classes = dims[by_column ? 1 : 2] - head->first_class;
    if (head->classes < 1) return FAIL(STOKER_INVALID, "the head has no classes");
    return head->strides ? read_grids(node, head) : STOKER_OK;
}

static Status decode_head_shape(Graph *graph, Node *node) {
    TRY(vision_expect(graph, node->inputs.at[0], REAL_TYPES, 3, (int64_t[]){1, -1, -1}));
    if (!node_output(node, 0) || !node_output(node, 1) || !node_output(node, 2))
        return FAIL(STOKER_INVALID, "it must have three outputs");
    Head head;
    TRY(read_head(node, &head));
    const int64_t dims[] = {1, head.candidates, 4};
    value_set_shape(graph, node->outputs.at[0], STOKER_FLOAT32, 3, dims);
    value_set_shape(graph, node->outputs.at[1], STOKER_FLOAT32, 2, dims);
    value_set_shape(graph, node->outputs.at[2], STOKER_INT32, 2, dims);
    return STOKER_OK;
}

// One number of a candidate: the one in `column` plus `offset`, which may be null.
static Ex head_read(Lowering *lowering, const Head *head, Ex candidate, int column, Ex offset) {
    const Ex zero = ex_integer(lowering->exprs, 0), field = ex_plus(offset ? offset : zero, column);
    const bool by_column = head->kind == STOKER_HEAD_YOLOV8;
    const Ex index[] = {zero, by_column ? field : candidate, by_column ? candidate : field};
    return ex_convert(lower_read(lowering, lower_buffer(lowering, lowering->node->inputs.at[0]), index), FLOAT);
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

static Ex corner_of(Lowering *lowering, const Head *head, Ex candidate, Ex corner) {
    if (head->kind == STOKER_HEAD_END2END) return head_read(lowering, head, candidate, 0, corner);
    const Ex axis = ex_modulo_by(corner, 2);
    Ex centre = head_read(lowering, head, candidate, 0, axis), size = head_read(lowering, head, candidate, 2, axis);
    if (head->strides) {
        Ex stride = nullptr;
        const Ex cell = grid_cell(head, candidate, axis, &stride);
        centre = ex_mul(ex_add(centre, cell), stride);
        size = ex_mul(ex_apply(EX_EXP, size, nullptr), stride);
    }
    const Ex half = ex_select(ex_divide_by(corner, 2), ex_like(size, 0.5), ex_like(size, -0.5));
    return ex_add(centre, ex_mul(size, half));
}

static Ex best_class_score(Lowering *lowering, const Head *head, Ex candidate) {
    const Ex choice = ex_variable(lowering->exprs, head->classes);
    return ex_reduce(REDUCE_MAX, head_read(lowering, head, candidate, head->first_class, choice), 1, &choice);
}

static Ex score_of(Lowering *lowering, const Head *head, Ex candidate) {
    if (head->kind == STOKER_HEAD_END2END) return head_read(lowering, head, candidate, ROW_SCORE, nullptr);
    const Ex best = best_class_score(lowering, head, candidate);
    return head->kind == STOKER_HEAD_YOLOV8 ? best : ex_mul(best, head_read(lowering, head, candidate, 4, nullptr));
}

// The first of the best classes.
static Ex class_of(Lowering *lowering, const Head *head, Ex candidate) {
    if (head->kind == STOKER_HEAD_END2END)
        return ex_clamp(ex_convert(head_read(lowering, head, candidate, ROW_CLASS, nullptr), INTEGER), -1, INT32_MAX);
    const Domain each = lower_domain(lowering, 1, &head->candidates);
    Buffer *best = lower_map(lowering, STOKER_FLOAT32, &each, best_class_score(lowering, head, each.index[0]));
    const Ex choice = ex_variable(lowering->exprs, head->classes);
    const Ex is_best = ex_equal(head_read(lowering, head, candidate, head->first_class, choice),
                                lower_read(lowering, best, &candidate));
    const Ex last = ex_integer(lowering->exprs, head->classes - 1);
    return ex_reduce(REDUCE_MIN, ex_select(is_best, choice, last), 1, &choice);
}

static Status decode_head_lower(Lowering *lowering, const Node *node) {
    Head head;
    TRY(read_head(node, &head));
    Value *const *outputs = node->outputs.at;
    const Domain boxes = lower_domain_of(lowering, outputs[0]);
    lower_define(lowering, outputs[0], &boxes, corner_of(lowering, &head, boxes.index[1], boxes.index[2]));
    const Domain scores = lower_domain_of(lowering, outputs[1]);
    lower_define(lowering, outputs[1], &scores, score_of(lowering, &head, scores.index[1]));
    const Domain classes = lower_domain_of(lowering, outputs[2]);
    lower_define(lowering, outputs[2], &classes, class_of(lowering, &head, classes.index[1]));
    return STOKER_OK;
}

enum { IN_BOXES, IN_SCORES, IN_CLASSES, IN_KEPT, IN_COUNT, IN_MAPPING, LIST_INPUTS };

static Status list_detections_shape(Graph *graph, Node *node) {
    const unsigned reals = 1U << STOKER_FLOAT32, integers = 1U << STOKER_INT32;
    Value *const *inputs = node->inputs.at;
    TRY(vision_expect(graph, inputs[IN_BOXES], reals, 3, (int64_t[]){1, -1, 4}));
    int64_t dims[MAX_RANK] = {};
    (void)value_known_shape(inputs[IN_BOXES], dims);
    TRY(vision_expect(graph, inputs[IN_SCORES], reals, 2, dims));
    TRY(vision_expect(graph, inputs[IN_CLASSES], integers, 2, dims));
    TRY(vision_expect(graph, inputs[IN_KEPT], integers, 2, dims));
    TRY(vision_expect(graph, inputs[IN_COUNT], integers, 1, dims));
    TRY(vision_expect(graph, inputs[IN_MAPPING], reals, 1, (int64_t[]){MAPPING_FIELDS}));
    value_set_shape(graph, node->outputs.at[0], STOKER_FLOAT32, 2, (int64_t[]){dims[1], ROW_FIELDS});
    node->outputs.at[0]->dims[0] = rule_measured(node->outputs.at[0]->dims[0]);
    return STOKER_OK;
}

static Status list_detections_lower(Lowering *lowering, const Node *node) {
    Buffer *in[LIST_INPUTS];
    for (int i = 0; i < LIST_INPUTS; i++) in[i] = lower_buffer(lowering, node->inputs.at[i]);
    lower_measure(lowering, node->outputs.at[0]->dims[0], rule_read_single(lowering, in[IN_COUNT]));
    const Domain rows = lower_domain_of(lowering, node->outputs.at[0]);
    const Ex zero = ex_integer(lowering->exprs, 0), field = rows.index[1], axis = ex_modulo_by(field, 2);
    const Ex kept = lower_read(lowering, in[IN_KEPT], (Ex[]){zero, rows.index[0]});
    const Ex index[] = {zero, ex_clamp(kept, 0, rows.dims[0] - 1), ex_modulo_by(field, 4)};

    const Ex start = lower_read(lowering, in[IN_MAPPING], (Ex[]){ex_plus(axis, MAPPING_START)});
    const Ex ratio = lower_read(lowering, in[IN_MAPPING], (Ex[]){ex_plus(axis, MAPPING_RATIO)});
    const Ex size = lower_read(lowering, in[IN_MAPPING], (Ex[]){ex_plus(axis, MAPPING_SIZE)});
    const Ex corner = ex_div(ex_sub(lower_read(lowering, in[IN_BOXES], index), start), ratio);
    const Ex clipped = ex_min(ex_max(corner, ex_like(corner, 0)), size);
    const Ex rest = ex_select(ex_equal(field, ex_like(field, ROW_SCORE)), lower_read(lowering, in[IN_SCORES], index),
                              ex_convert(lower_read(lowering, in[IN_CLASSES], index), FLOAT));
    lower_define(lowering, node->outputs.at[0], &rows, ex_select(ex_within(field, ROW_SCORE), clipped, rest));
    return STOKER_OK;
}

const Operator vision_operators[] = {
    {"SamplePicture", 2, 2, 1, "width:i height:i taps:i lines:i planar:i", sample_picture_shape, sample_picture_lower,
     .domain = "stoker", .rigid = true},
    {"NormalisePixels", 1, 1, 1, "channels:I mean:F scale:F to:i channels_last:i", normalise_pixels_shape,
     normalise_pixels_lower, .domain = "stoker", .rigid = true},
    {"DecodeHead", 1, 1, 3, "head:i strides:I width:i height:i", decode_head_shape, decode_head_lower,
     .domain = "stoker", .rigid = true},
    {"ListDetections", LIST_INPUTS, LIST_INPUTS, 1, "", list_detections_shape, list_detections_lower,
     .domain = "stoker", .rigid = true},
    {},
};
