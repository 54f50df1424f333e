// Loading and destroying detectors and classifiers. All that a lone picture needs, the kernels included, is made here.
#include <math.h>

#include "session/internal.h"
#include "vision/vision.h"

// A smaller crop shows a model a few blurred pixels.
static constexpr double MIN_CROP = 0.01;

static Status check_options(const stoker_vision_options *options) {
    if (options->decoder > STOKER_DECODER_STOKER || options->fit > STOKER_FIT_CROP ||
        options->resize > STOKER_RESIZE_OPENCV_BICUBIC || options->channels > STOKER_CHANNELS_BGR ||
        options->head > STOKER_HEAD_END2END)
        return FAIL(STOKER_INVALID, "a decoder, fit, resize, channel order or head is none of its enum's values");
    if (options->crop != 0 && !(options->crop >= MIN_CROP && options->crop <= 1))
        return FAIL(STOKER_INVALID, "the crop must be from %g to 1", MIN_CROP);
    if (options->crop != 0 && options->fit && options->fit != STOKER_FIT_CROP)
        return FAIL(STOKER_INVALID, "a crop is given, but the fit is not 'crop'");
    if (options->top < 0) return FAIL(STOKER_INVALID, "the number of top classes is negative");
    for (int i = 0; i < 3; i++)
        if ((options->mean && !isfinite(options->mean[i])) || (options->scale && !isfinite(options->scale[i])))
            return FAIL(STOKER_INVALID, "the mean and the scale must be finite");
    return STOKER_OK;
}

static void close_model(void *resource) {
    stoker_vision *vision = resource;
    stoker_session_destroy(vision->session);
    stoker_model_destroy(vision->model);
}

typedef struct {
    const char *path;
    Assembly assembly;
    stoker_vision *vision;
} Loading;

// The dimensions that assemble() binds are an engine file's as well as the caller's.
static Status assemble_for_model(Graph *graph, const stoker_model *model, void *context) {
    Assembly *assembly = context;
    const bool opaque = graph->nodes.count == 1 && strcmp(graph->nodes.at[0]->type, OPAQUE_NODE) == 0;
    if (opaque && !assembly->detects)
        return FAIL(STOKER_UNSUPPORTED, "a classifier cannot run on TensorRT, which hides whether the model ends in a "
                                        "softmax; load the ONNX file with Stoker's executor");
    stoker_options *options = NEW(graph->pool, stoker_options);
    options->dims = stoker_model_dims(model, &options->dim_count);
    assembly->options.model = options;
    return assemble(graph, model_device(model), assembly);
}

static Status load_guarded(void *context) {
    Loading *loading = context;
    Pool *pool = loading->assembly.pool;
    stoker_vision *vision = loading->vision = NEW(pool, stoker_vision);
    vision->pool = pool;
    vision->assembly = loading->assembly;
    // Deferred first, so that it runs last: all else needs the model's device until it is closed.
    pool_defer(pool, close_model, vision);

    const stoker_options *given = vision->assembly.options.model;
    TRY(model_load_edited(loading->path, given, assemble_for_model, &vision->assembly, &vision->model));
    vision->device = model_device(vision->model);
    TRY(workers_create(pool, vision->device->threads, &vision->workers));
    TRY(waves_open(vision));
    vision->assembly.options = (stoker_vision_options){}; // they point at the caller's memory
    if (vision->assembly.detects) TRY(stoker_detector_set_limits(vision, STOKER_DEFAULT_SCORE, STOKER_DEFAULT_IOU, 0));
    return inference_open(vision);
}

static Status load(const char *path, const stoker_vision_options *options, bool detects, stoker_vision **vision) {
    if (vision) *vision = nullptr;
    if (!path || !vision) return missing_argument(detects ? "stoker_detector_load" : "stoker_classifier_load");
    Loading loading = {path, {.detects = detects}};
    TRY(SIZED_READ(stoker_vision_options, &loading.assembly.options, options));
    TRY(check_options(&loading.assembly.options));
    TRY(in_new_pool(&loading.assembly.pool, load_guarded, &loading));
    *vision = loading.vision;
    return STOKER_OK;
}

stoker_status stoker_detector_load(const char *path, const stoker_vision_options *options, stoker_vision **vision) {
    return load(path, options, true, vision);
}

stoker_status stoker_classifier_load(const char *path, const stoker_vision_options *options, stoker_vision **vision) {
    return load(path, options, false, vision);
}

void stoker_vision_destroy(stoker_vision *vision) {
    if (vision) pool_destroy(vision->pool);
}

const stoker_model *stoker_vision_model(const stoker_vision *vision) { return vision->model; }

void *stoker_vision_stream(const stoker_vision *vision) { return stoker_session_stream(vision->session); }

stoker_status stoker_vision_wait(stoker_vision *vision, void *stream) {
    return stoker_session_wait(vision->session, stream);
}

stoker_status stoker_detector_set_limits(stoker_vision *vision, float score, float iou, size_t max_detections) {
    if (!vision->assembly.detects) return FAIL(STOKER_INVALID, "a classifier has no detection limits");
    if (!(score >= 0 && score <= 1 && iou >= 0 && iou <= 1))
        return FAIL(STOKER_INVALID, "the score and IoU thresholds must be from 0 to 1");
    vision->score = score;
    // An end-to-end model has chosen its boxes, and no overlap is above 1.
    vision->iou = vision->assembly.head == STOKER_HEAD_END2END ? 1 : iou;
    vision->max_detections = max_detections;
    return STOKER_OK;
}
