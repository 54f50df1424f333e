// Loading and destroying detectors and classifiers. Everything that a run needs, the kernels included, is made here.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "vision/vision.h"

// A smaller crop shows a model a few blurred pixels.
static constexpr double MIN_CROP = 0.01;

static Status check_options(const stoker_vision_options *options) {
    if (options->decoder > STOKER_DECODER_STOKER || options->fit > STOKER_FIT_CROP ||
        options->resize > STOKER_RESIZE_PILLOW_BICUBIC || options->channels > STOKER_CHANNELS_BGR ||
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

static Status open_lanes(stoker_vision *vision) {
    Device *device = model_device(vision->model);
    const stoker_decoder wanted = vision->assembly.options.decoder;
    if (wanted == STOKER_DECODER_NVJPEG && !vision->assembly.gpu)
        return FAIL(STOKER_INVALID, "nvJPEG needs a GPU, but the model is on the CPU");
    GpuDecoder *decoder = nullptr;
    if (vision->assembly.gpu && wanted != STOKER_DECODER_LIBJPEG) {
        const Status status = gpu_decoder_open(vision->pool, device, &decoder);
        if (wanted == STOKER_DECODER_NVJPEG) TRY(status);
    }
    TRY(workers_create(vision->pool, device->threads, &vision->workers));
    vision->lane_count = (size_t)min64(workers_count(vision->workers), MAX_LANES);
    for (size_t i = 0; i < 2 * vision->lane_count; i++)
        TRY(lane_open(vision->pool, &vision->assembly, device, decoder, &vision->lanes[i % 2][i / 2]));
    return STOKER_OK;
}

static stoker_tensor host_vector(int input, Type type, int rank, int64_t extent) {
    return (stoker_tensor){
        VISION_INPUT_NAMES[input], type, rank, {extent}, .bytes = (size_t)extent * stoker_type_size(type)};
}

static Status open_session(stoker_vision *vision) {
    const int64_t words = sampling_start(&vision->assembly.sampling, TABLE_COUNT, 0, 0);
    vision->inputs[INPUT_PICTURE] = host_vector(INPUT_PICTURE, STOKER_UINT8, 1, 1);
    vision->inputs[INPUT_SAMPLING] = host_vector(INPUT_SAMPLING, STOKER_INT32, 1, words);
    vision->inputs[INPUT_MAPPING] = host_vector(INPUT_MAPPING, STOKER_FLOAT32, 1, MAPPING_FIELDS);
    vision->inputs[INPUT_SCORE] = host_vector(INPUT_SCORE, STOKER_FLOAT32, 0, 1);
    vision->inputs[INPUT_IOU] = host_vector(INPUT_IOU, STOKER_FLOAT32, 0, 1);
    vision->inputs[INPUT_SCORE].data = &vision->score;
    vision->inputs[INPUT_IOU].data = &vision->iou;
    (void)stoker_model_inputs(vision->model, &vision->input_count);
    (void)stoker_model_outputs(vision->model, &vision->output_count);
    TRY(stoker_session_create(vision->model, &vision->session));
    TRY(stoker_session_prepare(vision->session, vision->inputs, vision->input_count, vision->outputs,
                               vision->output_count));
    for (stoker_tensor *output = vision->outputs; output < vision->outputs + vision->output_count; output++) {
        output->memory = STOKER_HOST;
        output->data = pool_allocate(vision->pool, output->bytes, 1);
    }
    return STOKER_OK;
}

static void close_model(void *resource) {
    stoker_vision *vision = resource;
    stoker_session_destroy(vision->session);
    stoker_model_destroy(vision->model);
    free(vision->findings.at);
    free(vision->verdicts.at);
}

typedef struct {
    const char *path;
    Assembly assembly;
    stoker_vision *vision;
} Loading;

// The dimensions that assemble() binds are an engine file's as well as the caller's.
static Status assemble_for_model(Graph *graph, const stoker_model *model, void *context) {
    Assembly *assembly = context;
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
    // Deferred first, so that it runs last: the lanes need the model's device until they are closed.
    pool_defer(pool, close_model, vision);

    const stoker_options *given = vision->assembly.options.model;
    TRY(model_load_edited(loading->path, given, assemble_for_model, &vision->assembly, &vision->model));
    TRY(open_lanes(vision));
    vision->assembly.options = (stoker_vision_options){}; // they point at the caller's memory
    if (vision->assembly.detects) TRY(stoker_detector_set_limits(vision, STOKER_DEFAULT_SCORE, STOKER_DEFAULT_IOU, 0));
    return open_session(vision);
}

static Status load(const char *path, const stoker_vision_options *options, bool detects, stoker_vision **vision) {
    *vision = nullptr;
    Loading loading = {path, {.detects = detects}};
    if (options && options->size < sizeof *options) return FAIL(STOKER_INVALID, "the size of the options is not set");
    if (options) loading.assembly.options = *options;
    TRY(check_options(&loading.assembly.options));
    loading.assembly.pool = pool_create();
    if (!loading.assembly.pool) return FAIL(STOKER_NO_MEMORY, "out of memory");
    const Status status = guarded(load_guarded, &loading);
    if (status == STOKER_OK)
        *vision = loading.vision;
    else
        pool_destroy(loading.assembly.pool);
    return status;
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
