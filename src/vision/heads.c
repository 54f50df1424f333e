// What follows the model. A layout is accepted only if the input's size accounts for its number of candidates, since a
// wrong reading gives boxes that look plausible.
#include <string.h>

#include "vision/assemble.h"

static const struct {
    const char *name, *layout;
} HEADS[] = {
    [STOKER_HEAD_YOLOV5] = {"yolov5", "[1,N,5+classes] with three candidates a grid cell"},
    [STOKER_HEAD_YOLOV8] = {"yolov8", "[1,4+classes,N] with one candidate a grid cell"},
    [STOKER_HEAD_YOLOX] = {"yolox", "[1,N,5+classes] with one candidate a grid cell"},
    [STOKER_HEAD_END2END] = {"end2end", "[1,N,6]"},
};

typedef struct {
    size_t count;
    int64_t strides[4];
} Pyramid;

// The usual one, then the P6, P2 and tiny variants.
static const Pyramid PYRAMIDS[] = {{3, {8, 16, 32}}, {4, {8, 16, 32, 64}}, {4, {4, 8, 16, 32}}, {2, {16, 32}}};

// The pyramid whose grids make this many candidates, or null.
static const Pyramid *pyramid_of(const Canvas *canvas, int64_t candidates, int a_cell) {
    for (const Pyramid *pyramid = PYRAMIDS; pyramid < PYRAMIDS + COUNT_OF(PYRAMIDS); pyramid++) {
        int64_t cells = 0;
        for (size_t i = 0; i < pyramid->count; i++) cells += grid_cells(canvas->size, pyramid->strides[i]);
        if (cells * a_cell == candidates) return pyramid;
    }
    return nullptr;
}

static bool head_fits(stoker_head head, const Canvas *canvas, const int64_t *dims) {
    if (head == STOKER_HEAD_YOLOV8) return dims[1] > 4 && pyramid_of(canvas, dims[2], 1);
    if (head == STOKER_HEAD_END2END) return dims[1] > 0 && dims[2] == ROW_FIELDS;
    return dims[2] > 5 && pyramid_of(canvas, dims[1], head == STOKER_HEAD_YOLOV5 ? 3 : 1);
}

// YOLOX's shape is never proof: YOLOv6 and transposed YOLOv8 exports have it too.
static stoker_head infer_head(const Canvas *canvas, const int64_t *dims) {
    if (head_fits(STOKER_HEAD_YOLOX, canvas, dims)) return STOKER_HEAD_AUTO;
    const bool v5 = head_fits(STOKER_HEAD_YOLOV5, canvas, dims), v8 = head_fits(STOKER_HEAD_YOLOV8, canvas, dims);
    if (v5 != v8) return v5 ? STOKER_HEAD_YOLOV5 : STOKER_HEAD_YOLOV8;
    return !v5 && head_fits(STOKER_HEAD_END2END, canvas, dims) ? STOKER_HEAD_END2END : STOKER_HEAD_AUTO;
}

// Whether the value has a row a picture and its other extents are known. `dims` gets the shape for one picture.
static bool row_shape(const Assembly *assembly, const Value *value, int64_t *dims) {
    bool known = value->rank > 0 && value->dims[0] == assembly->rows;
    dims[0] = 1;
    for (int i = 1; known && i < value->rank; i++) known = ex_known(value->dims[i], &dims[i]);
    return known;
}

static Status choose_head(Graph *graph, Assembly *assembly, const Value *output, int64_t *dims) {
    const Canvas *canvas = &assembly->canvas;
    const char *found = pool_format(graph->pool, "the output '%s' is %s for an input of %d x %d", output->name,
                                    value_text(graph->pool, output), canvas->size[AXIS_X], canvas->size[AXIS_Y]);
    const bool usable = output->rank == 3 && type_is_real(output->type) && row_shape(assembly, output, dims);
    const stoker_head asked = assembly->options.head;
    assembly->head = asked || !usable ? asked : infer_head(canvas, dims);
    if (usable && assembly->head && head_fits(assembly->head, canvas, dims)) return STOKER_OK;
    if (asked) return FAIL(STOKER_INVALID, "%s, but the head %s is %s", found, HEADS[asked].name, HEADS[asked].layout);
    if (usable && head_fits(STOKER_HEAD_YOLOX, canvas, dims))
        return FAIL(STOKER_INVALID,
                    "%s, as in YOLOX and in other families; if it is YOLOX, name the head (--head yolox)", found);
    return FAIL(STOKER_UNSUPPORTED, "%s, which is not clearly the layout of yolov5, yolov8, yolox or end2end", found);
}

static bool is_one_of(const Node *node, size_t count, const char *const *types) {
    for (size_t i = 0; node && i < count; i++)
        if (strcmp(node->type, types[i]) == 0) return true;
    return false;
}

#define IS_ONE_OF(node, ...) is_one_of(node, COUNT_OF(((const char *[]){__VA_ARGS__})), (const char *[]){__VA_ARGS__})

// The node that computed a value, before any that only rearranged it.
static const Node *origin_of(const Value *value) {
    while (IS_ONE_OF(value->producer, "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Cast"))
        value = value->producer->inputs.at[0];
    return value->producer;
}

// Whether an Exp stands between the last convolutions and `output`: YOLOX can be exported with its boxes decoded.
static bool decodes_itself(Graph *graph, const Value *output) {
    Table feeds = {graph->pool};
    table_set(&feeds, output, output);
    for (size_t i = graph->nodes.count; i-- > 0;) {
        Node *node = graph->nodes.at[i];
        bool needed = false;
        FOR_EACH (result, node->outputs) needed |= *result && table_get(&feeds, *result);
        if (!needed || IS_ONE_OF(node, "Conv")) continue;
        if (IS_ONE_OF(node, "Exp")) return true;
        FOR_EACH (input, node->inputs)
            if (*input) table_set(&feeds, *input, *input);
    }
    return false;
}

// Early YOLOv5 exports also give their three raw grids, of rank 5. Any other output holds results that would be lost.
static Status check_one_output(const Graph *graph) {
    bool alone = true;
    for (size_t i = 1; i < graph->outputs.count; i++) alone &= graph->outputs.at[i]->rank == 5;
    if (alone) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "the model has %zu outputs, but yolov5, yolov8, yolox and end2end have one",
                graph->outputs.count);
}

static Value *append_with_integer(Graph *graph, const char *type, Value *input, const char *name, int64_t integer) {
    Node *node = graph_append(graph, "", type, 1, &input, 1);
    node_set_integers(graph, node, name, 1, &integer);
    return node->outputs.at[0];
}

// As Suppress takes them.
typedef struct {
    Value *boxes, *scores, *classes;
    int64_t count; // of one picture
} Candidates;

static Status decode_output(Graph *graph, Assembly *assembly, Candidates *candidates) {
    TRY(check_one_output(graph));
    Value *output = graph->outputs.at[0];
    int64_t dims[MAX_RANK] = {};
    TRY(choose_head(graph, assembly, output, dims));
    const stoker_head head = assembly->head;
    if (head != STOKER_HEAD_END2END)
        assembly->classes = (size_t)(head == STOKER_HEAD_YOLOV8 ? dims[1] - 4 : dims[2] - 5);

    Node *decode = graph_append(graph, "stoker", "DecodeHead", 1, &output, 3);
    node_set_integers(graph, decode, "head", 1, &(int64_t){head});
    if (head == STOKER_HEAD_YOLOX && !decodes_itself(graph, output)) {
        const Pyramid *pyramid = pyramid_of(&assembly->canvas, dims[1], 1);
        node_set_integers(graph, decode, "strides", pyramid->count, pyramid->strides);
        node_set_integers(graph, decode, "width", 1, &(int64_t){assembly->canvas.size[AXIS_X]});
        node_set_integers(graph, decode, "height", 1, &(int64_t){assembly->canvas.size[AXIS_Y]});
    }
    *candidates = (Candidates){decode->outputs.at[0], decode->outputs.at[1], decode->outputs.at[2],
                               dims[head == STOKER_HEAD_YOLOV8 ? 2 : 1]};
    return STOKER_OK;
}

enum { PLUGIN_BOXES = 1, PLUGIN_SCORES, PLUGIN_CLASSES }; // outputs of EfficientNMS_TRT

// The EfficientNMS_TRT node whose results are all that the model gives, or null.
static const Node *final_plugin(const Graph *graph) {
    const Node *plugin = origin_of(graph->outputs.at[0]);
    if (!IS_ONE_OF(plugin, "EfficientNMS_TRT")) return nullptr;
    for (size_t i = 1; i < graph->outputs.count; i++)
        if (origin_of(graph->outputs.at[i]) != plugin) return nullptr;
    for (size_t i = PLUGIN_BOXES; i <= PLUGIN_CLASSES; i++)
        if (!node_output(plugin, i)) return nullptr;
    return plugin;
}

// The plugin passes on boxes in any unit and order of axes. TensorFlow's detectors give it anchors and put y first, and
// YOLOX, known by its Exp, wants other pixels.
static bool follows_yolo(Graph *graph, const Canvas *canvas, const Node *plugin, int64_t candidates) {
    return !node_input(plugin, 2) && (pyramid_of(canvas, candidates, 1) || pyramid_of(canvas, candidates, 3)) &&
           !decodes_itself(graph, plugin->inputs.at[0]);
}

// Its rows after the last detection have a score of 0, which is above no threshold.
static Status read_plugin(Graph *graph, Assembly *assembly, const Node *plugin, Candidates *candidates) {
    const stoker_head asked = assembly->options.head;
    const Value *given = plugin->inputs.at[1];
    int64_t dims[MAX_RANK] = {};
    if (asked && asked != STOKER_HEAD_END2END)
        return FAIL(STOKER_INVALID, "the model ends in EfficientNMS_TRT, so its head is end2end, not %s",
                    HEADS[asked].name);
    if (!row_shape(assembly, given, dims))
        return FAIL(STOKER_UNSUPPORTED, "the scores of EfficientNMS_TRT are %s, which is not a row a picture",
                    value_text(graph->pool, given));
    if (!asked && !follows_yolo(graph, &assembly->canvas, plugin, dims[1]))
        return FAIL(STOKER_INVALID,
                    "the model ends in EfficientNMS_TRT, but is not clearly a YOLO that takes RGB from 0 "
                    "to 1; if its boxes are x1, y1, x2, y2 in pixels, name the head (--head end2end)");
    assembly->head = STOKER_HEAD_END2END;
    assembly->classes = (size_t)dims[2];
    Value *const *results = plugin->outputs.at;
    candidates->boxes = append_with_integer(graph, "Cast", results[PLUGIN_BOXES], "to", STOKER_FLOAT32);
    candidates->scores = append_with_integer(graph, "Cast", results[PLUGIN_SCORES], "to", STOKER_FLOAT32);
    candidates->classes = results[PLUGIN_CLASSES];
    candidates->count = results[PLUGIN_SCORES]->dims[1]->integer;
    return STOKER_OK;
}

// So many rows are still a small output, which kernels write straight to the host.
enum { FIRST_ROWS = 300 };

static void list_detections(Graph *graph, const Candidates *found, Value *kept, int64_t most) {
    Value *const survivors[] = {found->boxes, found->scores, found->classes, kept};
    Node *list = graph_append(graph, "stoker", "ListDetections", COUNT_OF(survivors), survivors, 1);
    node_set_integers(graph, list, "most", 1, &most);
    PUSH(graph->pool, graph->outputs, list->outputs.at[0]);
}

Status append_detection(Graph *graph, Assembly *assembly) {
    const char *task = graph_property(graph, "task");
    if (task && strcmp(task, "detect") != 0)
        return FAIL(STOKER_UNSUPPORTED, "the model's task is '%s', not 'detect'", task);
    const Node *plugin = final_plugin(graph);
    Candidates found = {};
    TRY(plugin ? read_plugin(graph, assembly, plugin, &found) : decode_output(graph, assembly, &found));

    Value *score = vision_input(graph, INPUT_SCORE, STOKER_FLOAT32, 0, &assembly->rows);
    Value *iou = vision_input(graph, INPUT_IOU, STOKER_FLOAT32, 0, &assembly->rows);
    Value *const operands[] = {found.boxes, found.scores, found.classes, score, iou};
    Value *const *kept = graph_append(graph, "stoker", "Suppress", COUNT_OF(operands), operands, 2)->outputs.at;
    const int64_t first = assembly->gpu ? min64(found.count, FIRST_ROWS) : found.count;
    graph->outputs = (Values){};
    list_detections(graph, &found, kept[0], first);
    PUSH(graph->pool, graph->outputs, kept[1]);
    if (first < found.count) list_detections(graph, &found, kept[0], found.count);
    return STOKER_OK;
}

// A softmax, also spelt out, or the independent scores of a model with several labels a picture.
static bool is_probability(const Value *value) {
    const Node *origin = origin_of(value);
    if (IS_ONE_OF(origin, "Div")) return IS_ONE_OF(origin_of(origin->inputs.at[0]), "Exp");
    if (IS_ONE_OF(origin, "Exp")) return IS_ONE_OF(origin_of(origin->inputs.at[0]), "LogSoftmax");
    return IS_ONE_OF(origin, "Softmax", "Sigmoid");
}

Status append_classification(Graph *graph, Assembly *assembly) {
    if (graph->outputs.count != 1)
        return FAIL(STOKER_UNSUPPORTED, "the model has %zu outputs, but a classifier has one", graph->outputs.count);
    Value *output = graph->outputs.at[0];
    int64_t dims[MAX_RANK] = {}, classes = 1;
    const bool known = ex_is(assembly->rows, 1) ? value_known_shape(output, dims) : row_shape(assembly, output, dims);
    for (int i = 0; known && i < output->rank; i++) classes = max64(classes, dims[i]);
    if (!known || !type_is_real(output->type) || element_count(output->rank, dims) != classes || classes > INT32_MAX)
        return FAIL(STOKER_UNSUPPORTED, "the output '%s' is %s, but a classifier gives one real number a class",
                    output->name, value_text(graph->pool, output));
    assembly->classes = (size_t)classes;

    Value *shape = graph_constant(graph, STOKER_INT64, 1, &(int64_t){2}, (int64_t[]){-1, classes});
    Node *flat = graph_append(graph, "", "Reshape", 2, (Value *[]){output, shape}, 1);
    Value *scores = append_with_integer(graph, "Cast", flat->outputs.at[0], "to", STOKER_FLOAT32);
    // The softmax of a lone logit is always 1; such a model means the odds of its one class.
    if (!is_probability(output))
        scores = classes == 1 ? graph_append(graph, "", "Sigmoid", 1, &scores, 1)->outputs.at[0]
                              : append_with_integer(graph, "Softmax", scores, "axis", 1);
    const int64_t top = min64(assembly->options.top ? assembly->options.top : STOKER_DEFAULT_TOP, classes);
    Value *count = graph_constant(graph, STOKER_INT64, 1, &(int64_t){1}, &top);
    graph->outputs = graph_append(graph, "", "TopK", 2, (Value *[]){scores, count}, 2)->outputs;
    return STOKER_OK;
}
