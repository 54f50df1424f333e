// What stands before the model: it fixes the input's shape, settles each choice that the caller left open, and feeds
// the input from a picture.
#include "vision/assemble.h"

#include <stdlib.h>
#include <string.h>

#include "graph/operators/rules.h"
#include "passes/passes.h"
#include "passes/rows.h"

const char *const VISION_INPUT_NAMES[INPUT_COUNT] = {"canvas", "score", "iou"};

enum { DEFAULT_DETECTOR_SIDE = 640, DEFAULT_CLASSIFIER_SIDE = 224 };
// A batch that the user leaves open has about this many pixels, which fills a GPU.
enum { BATCH_PIXELS = 16 << 20, MAX_OPEN_BATCH = 64, MAX_BATCH = 4096 };

const char *graph_property(const Graph *graph, const char *key) {
    for (size_t i = 0; i < graph->metadata.count; i++)
        if (strcmp(graph->metadata.at[i].key, key) == 0) return graph->metadata.at[i].value;
    return nullptr;
}

Value *vision_input(Graph *graph, int input, Type type, int rank, const Ex *dims) {
    Value *value = graph_value(graph, VISION_INPUT_NAMES[input]);
    rule_output(value, type, rank, dims);
    PUSH(graph->pool, graph->inputs, value);
    return value;
}

typedef struct {
    Value *value;
    bool channels_last;
    int64_t channels;
} PictureInput;

static bool is_channel_count(Ex dim) { return ex_is(dim, 3) || ex_is(dim, 1); }

static Status find_input(Graph *graph, PictureInput *input) {
    if (graph->inputs.count != 1)
        return FAIL(STOKER_UNSUPPORTED, "the model has %zu inputs, but a model of pictures has one",
                    graph->inputs.count);
    Value *value = graph->inputs.at[0];
    const char *text = value_text(graph->pool, value);
    if (kind_of(value->type) != FLOAT && value->type != STOKER_UINT8)
        return FAIL(STOKER_UNSUPPORTED, "the input '%s' is %s; a picture is float32, float16, bfloat16 or uint8",
                    value->name, text);
    const Ex *dims = value->dims;
    const bool channels_last = value->rank == 4 && !is_channel_count(dims[1]) && is_channel_count(dims[3]);
    if (value->rank != 4 || !(channels_last || is_channel_count(dims[1]) || !ex_known(dims[1], nullptr)))
        return FAIL(STOKER_UNSUPPORTED, "the input '%s' is %s; a picture is [N,C,H,W] or [N,H,W,C] with C 3 or 1",
                    value->name, text);
    *input = (PictureInput){value, channels_last, ex_is(dims[channels_last ? 3 : 1], 1) ? 1 : 3};
    return STOKER_OK;
}

// Ultralytics' `imgsz` is "[height, width]", or one number for both.
static int64_t default_side(const Graph *graph, const Assembly *assembly, int axis) {
    const char *stated = graph_property(graph, "imgsz");
    if (stated) {
        char *rest;
        const int64_t height = strtoll(stated + strspn(stated, "[( "), &rest, 10);
        const int64_t width = *rest == ',' ? strtoll(rest + 1, nullptr, 10) : height;
        if (height > 0 && width > 0) return axis == AXIS_X ? width : height;
    }
    return assembly->detects ? DEFAULT_DETECTOR_SIDE : DEFAULT_CLASSIFIER_SIDE;
}

// `*range` becomes `dim` if that is of the batch.
static Status apply_dim(const stoker_dim *dim, const Value *value, int64_t *dims, const stoker_dim **range) {
    bool found = false;
    for (int i = 0; dim->name && i < value->rank; i++) {
        if (value->dims[i]->op != EX_SYMBOL || strcmp(value->dims[i]->name, dim->name) != 0) continue;
        found = true;
        if (i > 0)
            dims[i] = dim->opt;
        else
            *range = dim;
    }
    if (found) return STOKER_OK;
    return FAIL(STOKER_INVALID, "the model has no free dimension named '%s'", dim->name ? dim->name : "");
}

// `range` is the user's, or null.
static Batching open_batching(const Assembly *assembly, const stoker_dim *range) {
    if (range && range->opt > 1) return (Batching){1, range->opt, true};
    const int64_t pixels = (int64_t)assembly->canvas.size[AXIS_X] * assembly->canvas.size[AXIS_Y];
    int64_t most = assembly->gpu ? MAX_OPEN_BATCH : 1;
    while (most > 1 && most * pixels > BATCH_PIXELS) most /= 2;
    return (Batching){1, range ? max64(min64(most, range->max), 1) : most};
}

// The batch stays free only if pictures may share a run.
static Status bind_batch(Graph *graph, Assembly *assembly, Value *input, const stoker_dim *range) {
    Batching *batching = &assembly->batching;
    int64_t fixed;
    *batching = ex_known(input->dims[0], &fixed) ? (Batching){fixed, fixed} : open_batching(assembly, range);
    if (batching->most < 1 || batching->most > MAX_BATCH)
        return FAIL(STOKER_UNSUPPORTED, "the batch must be from 1 to %d", MAX_BATCH);
    if (batching->most > 1) {
        TRY(graph_simplify(graph));
        const char *mixes = graph_mixes_rows(graph);
        if (mixes) batching->mixes = pool_format(assembly->pool, "%s", mixes);
    }
    if (batching->mixes) batching->most = batching->least;
    if (batching->least == batching->most) input->dims[0] = ex_integer(graph->exprs, batching->most);
    assembly->rows = input->dims[0];
    return graph_simplify(graph);
}

static Status bind_input(Graph *graph, Assembly *assembly, const PictureInput *input) {
    const int y = input->channels_last ? 1 : 2, x = y + 1, channel = input->channels_last ? 3 : 1;
    int64_t dims[MAX_RANK] = {};
    dims[channel] = input->channels;
    if (!ex_known(input->value->dims[y], &dims[y])) dims[y] = default_side(graph, assembly, AXIS_Y);
    if (!ex_known(input->value->dims[x], &dims[x])) dims[x] = default_side(graph, assembly, AXIS_X);
    const stoker_options *model = assembly->options.model;
    const stoker_dim *range = nullptr;
    for (size_t i = 0; model && i < model->dim_count; i++) TRY(apply_dim(&model->dims[i], input->value, dims, &range));
    if (dims[channel] != input->channels) return FAIL(STOKER_UNSUPPORTED, "a free channel count can only be 3");
    if (min64(dims[x], dims[y]) < 1 || max64(dims[x], dims[y]) > MAX_CANVAS_SIDE)
        return FAIL(STOKER_UNSUPPORTED, "the input's height and width must be from 1 to %d", MAX_CANVAS_SIDE);
    assembly->canvas.size[AXIS_X] = (int)dims[x];
    assembly->canvas.size[AXIS_Y] = (int)dims[y];
    for (int i = 1; i < 4; i++) input->value->dims[i] = ex_integer(graph->exprs, dims[i]);
    return bind_batch(graph, assembly, input->value, range);
}

// How a family of models was trained.
typedef struct {
    stoker_fit fit;
    double crop;
    stoker_resize resize;
    stoker_channels channels;
    float mean[3], scale[3];
} Convention;

static Convention convention_of(const Graph *graph, const Assembly *assembly) {
    constexpr float unit = 1.0F / 255;
    if (assembly->head == STOKER_HEAD_YOLOX)
        return (Convention){STOKER_FIT_CORNER, 1, STOKER_RESIZE_OPENCV, STOKER_CHANNELS_BGR, {}, {1, 1, 1}};
    if (assembly->detects)
        return (Convention){STOKER_FIT_LETTERBOX, 1, STOKER_RESIZE_OPENCV, STOKER_CHANNELS_RGB, {}, {unit, unit, unit}};
    const char *task = graph_property(graph, "task");
    if (task && strcmp(task, "classify") == 0) // Ultralytics' classifiers
        return (Convention){STOKER_FIT_CROP, 1, STOKER_RESIZE_PILLOW, STOKER_CHANNELS_RGB, {}, {unit, unit, unit}};
    // torchvision's, for ImageNet
    return (Convention){STOKER_FIT_CROP,
                        0.875,
                        STOKER_RESIZE_PILLOW,
                        STOKER_CHANNELS_RGB,
                        {0.485F * 255, 0.456F * 255, 0.406F * 255},
                        {unit / 0.229F, unit / 0.224F, unit / 0.225F}};
}

static void reverse(float values[3]) {
    const float first = values[0];
    values[0] = values[2];
    values[2] = first;
}

static Convention with_options(Convention chosen, const stoker_vision_options *options) {
    if (options->crop > 0) {
        chosen.fit = STOKER_FIT_CROP;
        chosen.crop = options->crop;
    }
    if (options->fit) chosen.fit = options->fit;
    if (options->resize) chosen.resize = options->resize;
    if (options->channels && options->channels != chosen.channels) {
        chosen.channels = options->channels;
        reverse(chosen.mean);
        reverse(chosen.scale);
    }
    for (int i = 0; i < 3 && (options->mean || options->scale); i++) {
        chosen.mean[i] = options->mean ? options->mean[i] : 0;
        chosen.scale[i] = options->scale ? options->scale[i] : 1;
    }
    return chosen;
}

static void describe_normalisation(Graph *graph, Node *node, const PictureInput *input, const Convention *chosen) {
    const bool bgr = chosen->channels == STOKER_CHANNELS_BGR;
    const int64_t channels[] = {input->channels == 1 ? CHANNEL_GREY : bgr ? 2 : 0, 1, bgr ? 0 : 2};
    const size_t count = (size_t)input->channels;
    node_set_integers(graph, node, "channels", count, channels);
    node_set_reals(graph, node, "mean", count, chosen->mean);
    node_set_reals(graph, node, "scale", count, chosen->scale);
    node_set_integers(graph, node, "to", 1, &(int64_t){input->value->type});
    node_set_integers(graph, node, "channels_last", 1, &(int64_t){input->channels_last});
}

// The model's input becomes the output of a new node, which goes first.
static void prepend_canvas(Graph *graph, const PictureInput *input, const Convention *chosen) {
    const Ex *dims = input->value->dims;
    const int y = input->channels_last ? 1 : 2;
    Value *canvas = vision_input(graph, INPUT_CANVAS, STOKER_INT32, 3, (Ex[]){dims[0], dims[y], dims[y + 1]});
    const Nodes rest = graph->nodes;
    graph->nodes = (Nodes){};
    Node *normalise = graph_append(graph, "stoker", "NormalisePixels", 1, &canvas, 0);
    describe_normalisation(graph, normalise, input, chosen);
    PUSH(graph->pool, normalise->outputs, input->value);
    input->value->producer = normalise;
    for (size_t i = 0; i < rest.count; i++) PUSH(graph->pool, graph->nodes, rest.at[i]);
}

static Status find_labels(const Graph *graph, Assembly *assembly) {
    if (assembly->options.labels)
        return labels_read(assembly->pool, assembly->options.labels, assembly->classes, &assembly->labels);
    assembly->labels = labels_from_metadata(assembly->pool, graph_property(graph, "names"));
    if (!assembly->labels.count || !assembly->classes || assembly->labels.count == assembly->classes) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "the model's metadata names %zu classes, but its output reads as %zu",
                assembly->labels.count, assembly->classes);
}

Status assemble(Graph *graph, const Device *device, void *context) {
    Assembly *assembly = context;
    assembly->gpu = device->executor->gpu;
    const stoker_vision_options *options = &assembly->options;
    PictureInput input = {};
    TRY(find_input(graph, &input));
    if (input.value->type == STOKER_UINT8 && (options->mean || options->scale))
        return FAIL(STOKER_INVALID, "the input '%s' is uint8, so it takes no mean or scale", input.value->name);
    TRY(bind_input(graph, assembly, &input));

    graph->inputs = (Values){};
    TRY(assembly->detects ? append_detection(graph, assembly) : append_classification(graph, assembly));
    TRY(find_labels(graph, assembly));

    const Convention chosen = with_options(convention_of(graph, assembly), options);
    assembly->canvas.fit = chosen.fit;
    assembly->canvas.crop = chosen.crop;
    assembly->canvas.resize = chosen.resize;
    prepend_canvas(graph, &input, &chosen);
    return STOKER_OK;
}
