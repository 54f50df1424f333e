// TopK, NonMaxSuppression, and Suppress, which is the detector's NMS. Each lowers to one step of ops/selection.h, with
// maps around it where an operand needs another type or order of axes.
#include "graph/operators/selection.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { FLOAT32_TYPE = 1U << STOKER_FLOAT32 };

// Accepts null, for an omitted input.
static Status check_single(const Value *input, unsigned types) {
    TRY(rule_type(input, types));
    return rule_single(input);
}

// NMS works on whole buffers, so one whose size varies gets `filler` wherever it has nothing.
static Buffer *filled(Lowering *lowering, Buffer *buffer, double filler) {
    if (!buffer_varies(buffer)) return buffer;
    const Domain all = lower_domain(lowering, buffer->rank, buffer->dims);
    Ex value = lower_read(lowering, buffer, all.index), inside = ex_integer(lowering->exprs, 1);
    for (int i = 0; i < all.rank; i++)
        inside = ex_and(inside, ex_less(all.index[i], lower_extent(lowering, buffer, i)));
    return lower_map(lowering, buffer->type, &all, ex_select(inside, value, ex_like(value, filler)));
}

// Settings for the rows along the last axis of `rows`.
static Status select_from(Lowering *lowering, const Buffer *rows, int64_t most, Selection **selection) {
    const int64_t length = rows->dims[rows->rank - 1];
    if (length > MAX_SELECTION_LENGTH)
        return FAIL(STOKER_UNSUPPORTED, "it selects among %" PRId64 " elements; the limit is %d", length,
                    MAX_SELECTION_LENGTH);
    *selection = NEW(lowering->pool, Selection);
    **selection = (Selection){.rows = rows->length / length, .length = (int)length, .most = (int)most};
    return STOKER_OK;
}

static Buffer *add_write(Lowering *lowering, Step *step, Type type, int rank, const int64_t *dims) {
    Buffer *buffer = buffer_create(lowering->pool, type, rank, dims);
    PUSH(lowering->pool, step->writes, buffer);
    return buffer;
}

static void add_scratch(Lowering *lowering, Step *step) {
    const Selection *selection = step->settings;
    int64_t dims[] = {1, 1};
    if (selection->length > SHARED_ELEMENTS) {
        dims[0] = min64(selection->rows, MAX_SCRATCH_SLOTS);
        dims[1] =
            selection_slot_bytes(selection->length, step->kind == STEP_NMS, step->reads.at[0]->type != STOKER_FLOAT32);
    }
    add_write(lowering, step, STOKER_UINT8, 2, dims);
}

// TopK

static Status check_top_k(const Node *node) { return rule_flag(node, "largest"); }

static Status shape_top_k(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0], *k = node->inputs.at[1];
    int axis = 0;
    TRY(rule_type(x, NUMBER_TYPES));
    TRY(check_single(k, 1U << STOKER_INT64));
    TRY(rule_axis(node_integer(node, "axis", -1), x->rank, &axis));

    ExList given;
    Ex dims[MAX_RANK];
    for (int i = 0; i < x->rank; i++) dims[i] = x->dims[i];
    dims[axis] = rule_list(graph->exprs, k, &given) ? given.at[0] : rule_measured(x->dims[axis]);
    const Ex no_rows = ex_not(ex_product(graph->exprs, x->rank, dims));
    ex_assume(ex_or(no_rows, ex_not(ex_less(x->dims[axis], dims[axis]))));
    if (dims[axis]->high < 0 || (dims[axis]->low > x->dims[axis]->high && !ex_is(no_rows, 1)))
        return FAIL(STOKER_INVALID, "K is %s, and the axis has %s elements", ex_text(graph->pool, dims[axis]),
                    ex_text(graph->pool, x->dims[axis]));
    rule_output(node_output(node, 0), x->type, x->rank, dims);
    rule_output(node_output(node, 1), STOKER_INT64, x->rank, dims);
    return STOKER_OK;
}

// `from` as `type`, with `axis` and the last axis exchanged.
static Buffer *exchange_with_last(Lowering *lowering, Buffer *from, int axis, Type type) {
    const int last = from->rank - 1;
    if (axis == last && type == from->type) return from;
    const Domain source = lower_domain_like(lowering, from);
    Domain exchanged = source;
    exchanged.dims[axis] = source.dims[last];
    exchanged.dims[last] = source.dims[axis];
    exchanged.index[axis] = source.index[last];
    exchanged.index[last] = source.index[axis];
    return lower_map(lowering, type, &exchanged, lower_read(lowering, from, source.index));
}

Status selection_top_k(Lowering *lowering, Buffer *x, int axis, int64_t most, bool smallest, Buffer **results) {
    static const Type computed_as[] = {[INTEGER] = STOKER_INT64, [FLOAT] = STOKER_FLOAT32, [DOUBLE] = STOKER_FLOAT64};
    Buffer *rows = exchange_with_last(lowering, x, axis, computed_as[kind_of(x->type)]);
    if (rows->limit) rows = rule_copy(lowering, rows); // the step may read every row within the bounds
    Selection *selection = nullptr;
    TRY(select_from(lowering, rows, most, &selection));
    selection->smallest = smallest;
    const Ex length = lower_extent(lowering, x, axis);
    Buffer *counted = ex_known(length, nullptr) ? lower_constant(lowering, STOKER_INT32, 0, nullptr, &selection->length)
                                                : lower_map(lowering, STOKER_INT32, &(Domain){},
                                                            ex_min(length, ex_like(length, selection->length)));

    int64_t dims[MAX_RANK];
    for (int i = 0; i < rows->rank; i++) dims[i] = i == rows->rank - 1 ? selection->most : rows->dims[i];
    Step *step = lower_step(lowering, STEP_TOP_K);
    step->settings = selection;
    PUSH(lowering->pool, step->reads, rows);
    PUSH(lowering->pool, step->reads, counted);
    add_write(lowering, step, rows->type, rows->rank, dims);
    add_write(lowering, step, STOKER_INT64, rows->rank, dims);
    add_scratch(lowering, step);
    for (size_t i = TOP_K_VALUES; i <= TOP_K_INDICES; i++)
        results[i] = exchange_with_last(lowering, step->writes.at[i], axis, step->writes.at[i]->type);
    return STOKER_OK;
}

static Status lower_top_k(Lowering *lowering, const Node *node) {
    Buffer *x = lower_buffer(lowering, node->inputs.at[0]);
    int axis = 0;
    TRY(rule_axis(node_integer(node, "axis", -1), x->rank, &axis));
    const Ex k = node->outputs.at[0]->dims[axis];
    if (!rule_list(lowering->exprs, node->inputs.at[1], &(ExList){})) {
        const Ex given = rule_read_single(lowering, rule_input(lowering, 1));
        lower_require(lowering, ex_inside(given, ex_plus(lower_extent(lowering, x, axis), 1)),
                      "K is negative or above the length of the axis");
        lower_measure(lowering, k, given);
    }
    if (!x->length) return x->dims[axis] || ex_is(k, 0) ? STOKER_OK : FAIL(STOKER_INVALID, "the axis is empty");

    Buffer *results[2];
    TRY(selection_top_k(lowering, x, axis, min64(ex_bound(k), x->dims[axis]), !node_integer(node, "largest", 1),
                        results));
    for (size_t i = TOP_K_VALUES; i <= TOP_K_INDICES; i++) {
        const Value *output = node_output(node, i);
        if (!output) continue;
        const Domain out = lower_domain_of(lowering, output);
        Buffer *selected = rule_converted(lowering, results[i], output->type);
        if (value_known_shape(output, nullptr) && !buffer_varies(x))
            lower_bind(lowering, output, selected);
        else
            lower_define(lowering, output, &out, lower_read(lowering, selected, out.index));
    }
    return STOKER_OK;
}

// NMS

// Checks boxes[images, length, 4] against scores[images, ..., length].
static Status check_boxes(Graph *graph, const Value *boxes, const Value *scores, int score_rank, Ex *images,
                          Ex *length) {
    TRY(rule_tensor(boxes, FLOAT32_TYPE, 3));
    TRY(rule_tensor(scores, FLOAT32_TYPE, score_rank));
    TRY(rule_same_dim(boxes->dims[2], ex_integer(graph->exprs, 4), "the numbers given and needed for a box", nullptr));
    TRY(rule_same_dim(boxes->dims[0], scores->dims[0], "the batches of the boxes and the scores", images));
    return rule_same_dim(boxes->dims[1], scores->dims[score_rank - 1], "the counts of boxes and scores", length);
}

Buffer *selection_threshold(Lowering *lowering, float value) {
    return lower_constant(lowering, STOKER_FLOAT32, 0, nullptr, pool_copy(lowering->pool, &value, 1, sizeof value));
}

Status selection_suppress(Lowering *lowering, const Suppression *job, Buffers *results) {
    static const int64_t no_limit = INT64_MAX;
    Selection *selection = nullptr;
    TRY(select_from(lowering, job->scores, job->most, &selection));
    selection->rows_per_image = job->boxes ? selection->rows / job->boxes->dims[0] : selection->rows;
    selection->iou_rule = job->iou_rule;
    selection->centred = job->centred;
    selection->by_class = job->classes;
    selection->thresholded = job->score_threshold;
    selection->packed = job->packed;

    Buffer *const operands[] = {
        [NMS_SCORES] = job->scores,
        [NMS_BOXES] = job->boxes,
        [NMS_CLASSES] = job->classes,
        [NMS_SCORE_THRESHOLD] = job->score_threshold,
        [NMS_IOU_THRESHOLD] = job->boxes ? job->iou_threshold : selection_threshold(lowering, INFINITY),
        [NMS_LIMIT] = job->limit ? job->limit : lower_constant(lowering, STOKER_INT64, 0, nullptr, &no_limit),
    };
    Step *step = lower_step(lowering, STEP_NMS);
    step->settings = selection;
    for (size_t i = 0; i < COUNT_OF(operands); i++)
        PUSH(lowering->pool, step->reads, operands[i] ? operands[i] : selection_threshold(lowering, 0));
    const int64_t dims[] = {selection->rows, selection->most};
    add_write(lowering, step, STOKER_INT32, 2, dims);
    add_write(lowering, step, STOKER_INT32, 1, dims);
    add_scratch(lowering, step);
    if (job->packed) {
        add_write(lowering, step, STOKER_INT64, 2, (int64_t[]){dims[0] * dims[1], 3});
        add_write(lowering, step, STOKER_INT64, 0, nullptr);
    }
    *results = step->writes;
    return STOKER_OK;
}

enum { ONNX_BOXES, ONNX_SCORES, ONNX_LIMIT, ONNX_IOU_THRESHOLD, ONNX_SCORE_THRESHOLD };

static const char *const BAD_IOU_THRESHOLD = "iou_threshold must be from 0 to 1";

static Status check_nms(const Node *node) { return rule_flag(node, "center_point_box"); }

// The most boxes that one class of one image can keep.
static Ex most_per_class(Exprs *exprs, const Node *node, Ex length) {
    ExList limit;
    if (!rule_list(exprs, node_input(node, ONNX_LIMIT), &limit)) return length;
    return limit.count ? ex_min(length, ex_clamp(limit.at[0], 0, MAX_ELEMENTS)) : ex_integer(exprs, 0);
}

static Status shape_nms(Graph *graph, Node *node) {
    const Value *scores = node->inputs.at[ONNX_SCORES], *iou = node_input(node, ONNX_IOU_THRESHOLD);
    Ex images = nullptr, length = nullptr;
    TRY(check_boxes(graph, node->inputs.at[ONNX_BOXES], scores, 3, &images, &length));
    TRY(check_single(node_input(node, ONNX_LIMIT), 1U << STOKER_INT64));
    TRY(check_single(node_input(node, ONNX_SCORE_THRESHOLD), FLOAT32_TYPE));
    TRY(check_single(iou, FLOAT32_TYPE));
    const double threshold = iou && iou->data ? element_real(iou->type, iou->data, 0) : 0;
    if (!(threshold >= 0 && threshold <= 1)) return FAIL(STOKER_INVALID, "%s; it is %g", BAD_IOU_THRESHOLD, threshold);

    const Ex bound = ex_mul(ex_mul(images, scores->dims[1]), most_per_class(graph->exprs, node, length));
    Value *output = node_output(node, 0);
    rule_output(output, STOKER_INT64, 2, (Ex[]){rule_measured(bound), ex_integer(graph->exprs, 3)});
    return STOKER_OK;
}

// A threshold that arrives with the inputs is checked on the device.
static Buffer *checked_iou_threshold(Lowering *lowering, const Value *input) {
    Buffer *given = lower_buffer(lowering, input);
    if (!input || input->data) return given;
    const Domain single = lower_domain_of(lowering, input);
    const Ex threshold = lower_read(lowering, given, single.index);
    const Ex outside = ex_or(ex_less(threshold, ex_like(threshold, 0)), ex_less(ex_like(threshold, 1), threshold));
    const Ex in_range = ex_and(ex_not(outside), ex_equal(threshold, threshold));
    return lower_map(lowering, STOKER_FLOAT32, &single,
                     ex_check(in_range, threshold, lower_fault(lowering, BAD_IOU_THRESHOLD)));
}

// Scores in the same order, of which each passes a threshold of minus infinity.
static Buffer *above_minus_infinity(Lowering *lowering, Buffer *scores) {
    const Domain all = lower_domain_like(lowering, scores);
    const Ex score = lower_read(lowering, scores, all.index), raised = ex_max(score, ex_like(score, -FLT_MAX));
    return lower_map(lowering, STOKER_FLOAT32, &all,
                     ex_select(ex_equal(score, score), raised, ex_like(score, INFINITY)));
}

static Status lower_nms(Lowering *lowering, const Node *node) {
    const Value *output = node->outputs.at[0];
    Buffer *scores = lower_buffer(lowering, node->inputs.at[ONNX_SCORES]);
    Buffer *score_threshold = rule_input(lowering, ONNX_SCORE_THRESHOLD);
    if (!score_threshold && buffer_varies(scores)) {
        score_threshold = selection_threshold(lowering, -INFINITY); // for the fillers alone
        scores = above_minus_infinity(lowering, scores);
    }
    Buffer *boxes = rule_input(lowering, ONNX_BOXES);
    if (buffer_varies(boxes) || buffer_varies(scores)) {
        const Domain all =
            lower_domain_over(3, (Ex[]){lower_extent(lowering, scores, 0), lower_extent(lowering, scores, 2),
                                        ex_integer(lowering->exprs, 4)});
        scores = filled(lowering, scores, -INFINITY);
        boxes = filled(lowering, lower_map(lowering, STOKER_FLOAT32, &all, lower_read(lowering, boxes, all.index)), 0);
    }
    const Ex most = most_per_class(lowering->exprs, node, ex_integer(lowering->exprs, scores->dims[2]));
    const Suppression job = {
        .scores = scores,
        .boxes = boxes,
        .score_threshold = score_threshold,
        .iou_threshold = checked_iou_threshold(lowering, node_input(node, ONNX_IOU_THRESHOLD)),
        .limit = rule_input(lowering, ONNX_LIMIT),
        .most = most->high,
        .centred = node_integer(node, "center_point_box", 0),
        .packed = true,
    };
    Buffers results;
    TRY(selection_suppress(lowering, &job, &results));
    lower_measure(lowering, output->dims[0], rule_read_single(lowering, results.at[NMS_TOTAL]));
    lower_bind(lowering, output, results.at[NMS_TRIPLES]);
    return STOKER_OK;
}

// Suppress: NMS in which every box has one score and one class, with no limit, and with any IoU threshold.
// Its outputs are NMS_KEPT and NMS_COUNTS, a row an image.

enum { SUPPRESS_BOXES, SUPPRESS_SCORES, SUPPRESS_CLASSES, SUPPRESS_SCORE_THRESHOLD, SUPPRESS_IOU_THRESHOLD };

static Status shape_suppress(Graph *graph, Node *node) {
    Value *const *inputs = node->inputs.at;
    Ex dims[2];
    TRY(check_boxes(graph, inputs[SUPPRESS_BOXES], inputs[SUPPRESS_SCORES], 2, &dims[0], &dims[1]));
    TRY(rule_tensor(inputs[SUPPRESS_CLASSES], 1U << STOKER_INT32, 2));
    for (int i = 0; i < 2; i++)
        TRY(rule_same_dim(dims[i], inputs[SUPPRESS_CLASSES]->dims[i], "the shapes of scores and classes", &dims[i]));
    TRY(check_single(inputs[SUPPRESS_SCORE_THRESHOLD], FLOAT32_TYPE));
    TRY(check_single(inputs[SUPPRESS_IOU_THRESHOLD], FLOAT32_TYPE));
    rule_output(node_output(node, NMS_KEPT), STOKER_INT32, 2, dims);
    rule_output(node_output(node, NMS_COUNTS), STOKER_INT32, 1, dims);
    return STOKER_OK;
}

static Status lower_suppress(Lowering *lowering, const Node *node) {
    Buffer *scores = rule_input(lowering, SUPPRESS_SCORES);
    if (!scores->length) {
        const Value *counts = node->outputs.at[NMS_COUNTS];
        const Domain images = lower_domain_of(lowering, counts);
        lower_define(lowering, counts, &images, ex_integer(lowering->exprs, 0));
        return STOKER_OK;
    }
    const Suppression job = {
        .scores = scores,
        .boxes = rule_input(lowering, SUPPRESS_BOXES),
        .classes = rule_input(lowering, SUPPRESS_CLASSES),
        .score_threshold = rule_input(lowering, SUPPRESS_SCORE_THRESHOLD),
        .iou_threshold = rule_input(lowering, SUPPRESS_IOU_THRESHOLD),
        .most = scores->dims[1],
    };
    Buffers results;
    TRY(selection_suppress(lowering, &job, &results));
    for (size_t i = NMS_KEPT; i <= NMS_COUNTS; i++)
        if (node_output(node, i)) lower_bind(lowering, node_output(node, i), results.at[i]);
    return STOKER_OK;
}

const Operator selection_operators[] = {
    {"TopK", 2, 2, 2, "axis:i largest:i sorted:i", shape_top_k, lower_top_k, check_top_k},
    {"NonMaxSuppression", 2, 5, 1, "center_point_box:i", shape_nms, lower_nms, check_nms},
    {"Suppress", 5, 5, 2, "", shape_suppress, lower_suppress, .domain = "stoker", .rigid = true},
    {},
};
