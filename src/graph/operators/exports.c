// The NMS plugins that models are exported with for TensorRT: NVIDIA's, mmdeploy's and mmcv's. Each rule turns its
// operator's attributes into the terms of detections.h, and lays the results out in its own way.
#include <inttypes.h>
#include <math.h>

#include "graph/operators/detections.h"

enum { BOXES, SCORES, ANCHORS };
enum { PLUGIN_TYPES = 1U << STOKER_FLOAT32 | 1U << STOKER_FLOAT16 };

// Checks

// `flags` ends with null. The default of `iou_name` is always valid.
static Status check_plugin(const Node *node, const char *iou_name, const char *const *flags) {
    TRY(rule_plugin(node));
    for (; *flags; flags++) TRY(rule_flag(node, *flags));
    const float iou = node_real(node, iou_name, 0);
    return iou >= 0 ? STOKER_OK : FAIL(STOKER_INVALID, "%s is %g; expected 0 or more", iou_name, iou);
}

static Status check_last_dim(Graph *graph, const Value *boxes) {
    return rule_same_dim(boxes->dims[boxes->rank - 1], ex_integer(graph->exprs, 4),
                         "the numbers given and needed for a box", nullptr);
}

// Checks the boxes, of `box_rank`, against the scores, as detections.h wants them.
static Status check_inputs(Graph *graph, const Node *node, int box_rank, Ex *images) {
    const Value *boxes = node->inputs.at[BOXES], *scores = node->inputs.at[SCORES];
    TRY(rule_tensor(boxes, PLUGIN_TYPES, box_rank));
    TRY(rule_tensor(scores, PLUGIN_TYPES, scores->rank == 4 ? 4 : 3));
    TRY(check_last_dim(graph, boxes));
    if (scores->rank == 4)
        TRY(rule_same_dim(scores->dims[3], ex_integer(graph->exprs, 1), "the scores given and needed for a class",
                          nullptr));
    if (box_rank == 4 && !ex_is(boxes->dims[2], 1))
        TRY(rule_same_dim(boxes->dims[2], scores->dims[2], "the classes of the boxes and the scores", nullptr));
    TRY(rule_same_dim(boxes->dims[1], scores->dims[1], "the counts of boxes and scores", nullptr));
    return rule_same_dim(boxes->dims[0], scores->dims[0], "the batches of the boxes and the scores", images);
}

static Status check_class_count(Graph *graph, const Node *node, const char *name) {
    return rule_same_dim(ex_integer(graph->exprs, node_integer(node, name, 0)), node->inputs.at[SCORES]->dims[2],
                         pool_format(graph->pool, "%s and the classes of the scores", name), nullptr);
}

// Outputs

// What an output holds for each image, or for each of its detections.
typedef enum { COUNT, CORNERS, SCORE, CORNERS_AND_SCORE, CLASS, BOX_NUMBER, NO_MORE } Content;

typedef struct {
    const Content *contents; // of each output, and then NO_MORE
    bool sigmoid;            // the scores come in as logits
    bool clipped;            // the corners go out between 0 and 1
    int absent;              // the class and box number after the last detection; corners and scores are 0 there
} Layout;

static const Content NVIDIA_CONTENTS[] = {COUNT, CORNERS, SCORE, CLASS, NO_MORE};

static void shape_nvidia_outputs(Graph *graph, Node *node, Ex images, int64_t kept, int count_rank, Type class_type) {
    const Type type = node->inputs.at[BOXES]->type;
    const Ex dims[] = {images, ex_integer(graph->exprs, kept), ex_integer(graph->exprs, 4)};
    rule_output(node_output(node, 0), STOKER_INT32, count_rank, (Ex[]){images, ex_integer(graph->exprs, 1)});
    rule_output(node_output(node, 1), type, 3, dims);
    rule_output(node_output(node, 2), type, 2, dims);
    rule_output(node_output(node, 3), class_type, 2, dims);
}

static Ex describe(Lowering *lowering, const Search *search, const Layout *layout, Content content, Detection detection,
                   Ex field) {
    const Candidate candidate = detection.candidate;
    if (content == CLASS) return candidate.class;
    if (content == BOX_NUMBER) {
        const int64_t *dims = search->geometry.boxes->dims; // where classes have their own boxes, those count too
        return dims[2] == 1 ? candidate.box : ex_add(ex_times(candidate.class, dims[1]), candidate.box);
    }
    const Ex score = layout->sigmoid ? ex_apply(EX_SIGMOID, detection.score, nullptr) : detection.score;
    if (content == SCORE) return score;
    Ex corner = geometry_corner(lowering, &search->geometry, candidate, field);
    if (layout->clipped) corner = ex_min(ex_max(corner, ex_like(corner, 0)), ex_like(corner, 1));
    return ex_select(ex_within(field, 4), corner, score);
}

static Status lower_search(Lowering *lowering, const Node *node, Search search, const Layout *layout) {
    search.geometry.boxes = rule_input(lowering, BOXES);
    search.geometry.anchors = rule_input(lowering, ANCHORS);
    search.scores = rule_input(lowering, SCORES);
    Shortlist found;
    TRY(detections_find(lowering, &search, &found));
    for (size_t i = 0; layout->contents[i] != NO_MORE; i++) {
        const Value *output = node_output(node, i);
        if (!output) continue;
        const Domain out = lower_domain_of(lowering, output);
        if (layout->contents[i] == COUNT) {
            lower_define(lowering, output, &out, lower_read(lowering, found.counts, out.index));
            continue;
        }
        const Detection detection = detections_at(lowering, &search, &found, out.index[0], out.index[1]);
        const Ex value = describe(lowering, &search, layout, layout->contents[i], detection, out.index[2]);
        const Ex padding = ex_like(value, value->kind == INTEGER ? layout->absent : 0);
        lower_define(lowering, output, &out, ex_select(detection.present, value, padding));
    }
    return STOKER_OK;
}

// A threshold that `limit` itself is above.
static float just_below(float limit) { return nextafterf(limit, -INFINITY); }

// EfficientNMS_TRT

enum { EFFICIENT_CONSIDERED = 5000, EFFICIENT_KEPT = 100 }; // the plugin's own cap, and its default

static Status check_efficient(const Node *node) {
    TRY(check_plugin(node, "iou_threshold",
                     (const char *[]){"score_activation", "class_agnostic", "box_coding", nullptr}));
    if (node_real(node, "iou_threshold", 1) == 0) return FAIL(STOKER_INVALID, "iou_threshold is 0; expected more");
    return rule_positive(node, "max_output_boxes");
}

static Status shape_efficient(Graph *graph, Node *node) {
    const Value *boxes = node->inputs.at[BOXES], *anchors = node_input(node, ANCHORS);
    Ex images = nullptr;
    TRY(check_inputs(graph, node, boxes->rank == 4 ? 4 : 3, &images));
    if (anchors) {
        TRY(rule_tensor(anchors, PLUGIN_TYPES, 3));
        TRY(check_last_dim(graph, anchors));
        TRY(rule_same_dim(anchors->dims[1], boxes->dims[1], "the counts of anchors and boxes", nullptr));
        if (!ex_is(anchors->dims[0], 1))
            TRY(rule_same_dim(anchors->dims[0], images, "the batches of the anchors and the boxes", nullptr));
    }
    shape_nvidia_outputs(graph, node, images, node_integer(node, "max_output_boxes", EFFICIENT_KEPT), 2, STOKER_INT32);
    return STOKER_OK;
}

static Status lower_efficient(Lowering *lowering, const Node *node) {
    const Layout layout = {NVIDIA_CONTENTS, .sigmoid = node_integer(node, "score_activation", 0)};
    float least = node_real(node, "score_threshold", 0.5F);
    if (layout.sigmoid) least = least > 0 ? logf(least / (1 - least)) : -INFINITY;
    // The plugin compares in the scores' own type.
    least = (float)ex_cast(ex_constant(lowering->exprs, FLOAT, least), node->inputs.at[SCORES]->type)->real;
    const int64_t kept = node_integer(node, "max_output_boxes", EFFICIENT_KEPT);
    const Search search = {
        .geometry = {.centred = node_integer(node, "box_coding", 0), .any_order = true},
        .score_threshold = just_below(least),
        .iou_threshold = just_below(node_real(node, "iou_threshold", 0.5F)),
        .background = node_integer(node, "background_class", -1),
        .pooled = true,
        .agnostic = node_integer(node, "class_agnostic", 0),
        // The plugin's cap shapes its results, so it holds, unless it would deny the rows that the model asks for.
        .considered = kept > EFFICIENT_CONSIDERED ? INT64_MAX : EFFICIENT_CONSIDERED,
        .kept = kept,
    };
    return lower_search(lowering, node, search, &layout);
}

// BatchedNMS_TRT and BatchedNMSDynamic_TRT. The variant is the rank of the counts.

static Status check_batched(const Node *node) {
    TRY(check_plugin(node, "iouThreshold",
                     (const char *[]){"shareLocation", "isNormalized", "clipBoxes", "caffeSemantics", nullptr}));
    TRY(rule_positive(node, "topK"));
    return rule_positive(node, "keepTopK");
}

static Status shape_batched(Graph *graph, Node *node) {
    enum { HALF_FRACTION_BITS = 10 };
    const Value *boxes = node->inputs.at[BOXES], *scores = node->inputs.at[SCORES];
    Ex images = nullptr;
    TRY(check_inputs(graph, node, 4, &images));
    TRY(check_class_count(graph, node, "numClasses"));
    const Ex wanted = node_integer(node, "shareLocation", 0) ? ex_integer(graph->exprs, 1) : scores->dims[2];
    TRY(rule_same_dim(boxes->dims[2], wanted, "the boxes given for a place and those that shareLocation needs",
                      nullptr));
    // Nowhere else does the plugin look at it.
    const int64_t bits = node_integer(node, "scoreBits", 0);
    if (scores->type == STOKER_FLOAT16 && bits > 0 && bits <= HALF_FRACTION_BITS)
        return FAIL(STOKER_UNSUPPORTED, "scoreBits is %" PRId64 "; float16 scores are only sorted whole, as with 16",
                    bits);
    shape_nvidia_outputs(graph, node, images, node_integer(node, "keepTopK", 0), node->op->variant, boxes->type);
    return STOKER_OK;
}

static Status lower_batched(Lowering *lowering, const Node *node) {
    const Layout layout = {NVIDIA_CONTENTS, .clipped = node_integer(node, "clipBoxes", 1), .absent = -1};
    const IouRule in_pixels = node_integer(node, "caffeSemantics", 1) ? IOU_CAFFE : IOU_PIXEL_AREAS;
    const Search search = {
        .geometry = {.any_order = true},
        .score_threshold = node_real(node, "scoreThreshold", 0),
        .iou_threshold = node_real(node, "iouThreshold", 0),
        .iou_rule = node_integer(node, "isNormalized", 1) ? IOU_PLAIN : in_pixels,
        .background = node_integer(node, "backgroundLabelId", 0),
        .considered = node_integer(node, "topK", 0),
        .kept = node_integer(node, "keepTopK", 0),
    };
    return lower_search(lowering, node, search, &layout);
}

// mmdeploy's TRTBatchedNMS. Its IoU is the same for both values of is_normalized.

static Status check_mmdeploy(const Node *node) {
    TRY(check_plugin(node, "iou_threshold", (const char *[]){"is_normalized", "clip_boxes", "return_index", nullptr}));
    if (node_output(node, 2) && !node_integer(node, "return_index", 0))
        return FAIL(STOKER_INVALID, "a third output needs return_index=1");
    return rule_positive(node, "keep_topk");
}

static Status shape_mmdeploy(Graph *graph, Node *node) {
    Ex dims[] = {nullptr, ex_integer(graph->exprs, node_integer(node, "keep_topk", 0)), ex_integer(graph->exprs, 5)};
    TRY(check_inputs(graph, node, 4, &dims[0]));
    TRY(check_class_count(graph, node, "num_classes"));
    rule_output(node_output(node, 0), node->inputs.at[BOXES]->type, 3, dims);
    rule_output(node_output(node, 1), STOKER_INT32, 2, dims);
    rule_output(node_output(node, 2), STOKER_INT32, 2, dims);
    return STOKER_OK;
}

static Status lower_mmdeploy(Lowering *lowering, const Node *node) {
    static const Content contents[] = {CORNERS_AND_SCORE, CLASS, BOX_NUMBER, NO_MORE};
    const Layout layout = {contents, .clipped = node_integer(node, "clip_boxes", 1), .absent = -1};
    const int64_t considered = node_integer(node, "topk", 0);
    const Search search = {
        .score_threshold = node_real(node, "score_threshold", 0),
        .iou_threshold = node_real(node, "iou_threshold", 0),
        .background = node_integer(node, "background_label_id", 0),
        .considered = considered > 0 ? considered : INT64_MAX,
        .kept = node_integer(node, "keep_topk", 0),
    };
    return lower_search(lowering, node, search, &layout);
}

// mmcv's NonMaxSuppression. For TensorRT it has ONNX's inputs and triples, padded with -1. For ONNX Runtime it takes
// boxes[boxes, 4] and scores[boxes], and gives just the numbers of those that it keeps.

static Status check_mmcv(const Node *node) {
    return check_plugin(node, "iou_threshold", (const char *[]){"center_point_box", "offset", nullptr});
}

static Ex mmcv_most(const Node *node, Ex length) {
    const int64_t limit = node_integer(node, "max_output_boxes_per_class", 0);
    return limit > 0 ? ex_min(length, ex_integer(length->owner, limit)) : length;
}

static Status shape_mmcv(Graph *graph, Node *node) {
    const Value *boxes = node->inputs.at[BOXES], *scores = node->inputs.at[SCORES];
    const bool plain = boxes->rank == 2;
    TRY(rule_tensor(boxes, PLUGIN_TYPES, plain ? 2 : 3));
    TRY(rule_tensor(scores, PLUGIN_TYPES, plain ? 1 : 3));
    TRY(check_last_dim(graph, boxes));
    Ex length = nullptr, images = nullptr;
    TRY(rule_same_dim(boxes->dims[boxes->rank - 2], scores->dims[scores->rank - 1], "the counts of boxes and scores",
                      &length));
    const Ex most = mmcv_most(node, length);
    Value *output = node->outputs.at[0];
    if (plain) {
        rule_output(output, STOKER_INT64, 1, (Ex[]){rule_measured(most)});
        return STOKER_OK;
    }
    TRY(rule_same_dim(boxes->dims[0], scores->dims[0], "the batches of the boxes and the scores", &images));
    const Ex dims[] = {ex_mul(ex_mul(images, scores->dims[1]), most), ex_integer(graph->exprs, 3)};
    rule_output(output, STOKER_INT32, 2, dims);
    return STOKER_OK;
}

static Status suppress_mmcv(Lowering *lowering, const Node *node, Buffers *results) {
    Buffer *boxes = rule_input(lowering, BOXES), *scores = rule_input(lowering, SCORES);
    const int64_t length = scores->dims[scores->rank - 1], dims[] = {boxes->length / length / 4, length, 4};
    const Geometry geometry = {rule_reshape(lowering, boxes, lower_domain(lowering, 3, dims)),
                               .centred = node_integer(node, "center_point_box", 0),
                               .inclusive = node_integer(node, "offset", 0)};
    const Domain corners = lower_domain(lowering, 3, dims), all = lower_domain(lowering, scores->rank, scores->dims);
    const Candidate candidate = {corners.index[0], corners.index[1]};
    const float least = node_real(node, "score_threshold", 0);
    if (scores->type != STOKER_FLOAT32)
        scores = lower_map(lowering, STOKER_FLOAT32, &all, lower_read(lowering, scores, all.index));
    const Suppression job = {
        .scores = scores,
        .boxes = lower_map(lowering, STOKER_FLOAT32, &corners,
                           geometry_outline(lowering, &geometry, candidate, corners.index[2])),
        .score_threshold = least > 0 ? selection_threshold(lowering, just_below(least)) : nullptr,
        .iou_threshold = selection_threshold(lowering, node_real(node, "iou_threshold", 0)),
        .most = mmcv_most(node, ex_integer(lowering->exprs, length))->integer,
        .packed = true,
    };
    return selection_suppress(lowering, &job, results);
}

static Status lower_mmcv(Lowering *lowering, const Node *node) {
    Buffers results;
    TRY(suppress_mmcv(lowering, node, &results));
    const Value *output = node->outputs.at[0];
    lower_measure(lowering, output->dims[0], rule_read_single(lowering, results.at[NMS_TOTAL]));
    const Domain out = lower_domain_of(lowering, output);
    const Ex row = out.index[0], column = out.rank == 2 ? out.index[1] : ex_integer(lowering->exprs, 2);
    const Ex number = lower_read(lowering, results.at[NMS_TRIPLES], (Ex[]){row, column});
    const Ex present = ex_less(row, rule_read_single(lowering, results.at[NMS_TOTAL]));
    lower_define(lowering, output, &out, ex_select(present, number, ex_like(number, -1)));
    return STOKER_OK;
}

static constexpr char BATCHED_ATTRIBUTES[] =
    PLUGIN_ATTRIBUTES "shareLocation:i! backgroundLabelId:i! numClasses:i! topK:i! keepTopK:i! scoreThreshold:f! "
                      "iouThreshold:f! isNormalized:i clipBoxes:i scoreBits:i caffeSemantics:i";

const Operator export_operators[] = {
    {"EfficientNMS_TRT", 2, 3, 4,
     PLUGIN_ATTRIBUTES "score_threshold:f iou_threshold:f max_output_boxes:i background_class:i score_activation:i "
                       "class_agnostic:i box_coding:i",
     shape_efficient, lower_efficient, check_efficient, .rigid = true, .any_domain = true},
    {"BatchedNMS_TRT", 2, 2, 4, BATCHED_ATTRIBUTES, shape_batched, lower_batched, check_batched, .variant = 1,
     .rigid = true, .any_domain = true},
    {"BatchedNMSDynamic_TRT", 2, 2, 4, BATCHED_ATTRIBUTES, shape_batched, lower_batched, check_batched, .variant = 2,
     .rigid = true, .any_domain = true},
    {"TRTBatchedNMS", 2, 2, 3,
     PLUGIN_ATTRIBUTES "background_label_id:i num_classes:i! topk:i keep_topk:i! score_threshold:f iou_threshold:f "
                       "is_normalized:i clip_boxes:i return_index:i",
     shape_mmdeploy, lower_mmdeploy, check_mmdeploy, .rigid = true, .any_domain = true},
    {"NonMaxSuppression", 2, 2, 1,
     PLUGIN_ATTRIBUTES "center_point_box:i max_output_boxes_per_class:i iou_threshold:f score_threshold:f offset:i",
     shape_mmcv, lower_mmcv, check_mmcv, .domain = "mmcv", .rigid = true},
    {},
};
