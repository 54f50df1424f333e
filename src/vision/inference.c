// Takes pictures that are on the device through the model, in batches.
//
// Each size of batch has kernels of its own, so a lone picture runs as fast as in a model with no batch. Building them
// takes seconds, so there are few sizes, and each is built only once a call could fill it.
#include <stdlib.h>
#include <string.h>

#include "base/timing.h"
#include "session/session.h"
#include "vision/vision.h"

enum {
    MIDDLE_BATCH = 8,
    LEAST_FILL = 3, // a GPU runs a batch of which this part is used sooner than it runs those pictures one by one
};

// Memory

static void close_inference(void *resource) {
    stoker_vision *vision = resource;
    Scratch *on_device[] = {&vision->sent, &vision->table, &vision->canvases, &vision->output_memory[OUTPUT_ALL_ROWS]};
    for (size_t i = 0; i < COUNT_OF(on_device); i++) device_scratch_free(vision->device, on_device[i]);
    for (int i = 0; i < OUTPUT_ALL_ROWS; i++) free(vision->output_memory[i].at);
    free(vision->fetched.at);
    free(vision->records.at);
    free(vision->findings.at);
}

static Status bind_memory(stoker_vision *vision, int64_t rows) {
    stoker_tensor *canvases = &vision->inputs[INPUT_CANVAS];
    canvases->shape[0] = rows;
    canvases->bytes = (size_t)element_count(canvases->rank, canvases->shape) * sizeof(int32_t);
    TRY(device_scratch_reserve(vision->device, &vision->canvases, canvases->bytes));
    canvases->data = vision->canvases.at;
    for (size_t i = 0; i < vision->output_count; i++) {
        stoker_tensor *output = &vision->outputs[i];
        Scratch *memory = &vision->output_memory[i];
        output->shape[0] = rows;
        output->bytes = (size_t)element_count(output->rank, output->shape) * stoker_type_size(output->type);
        output->memory = i == OUTPUT_ALL_ROWS ? STOKER_GPU : STOKER_HOST;
        TRY(i == OUTPUT_ALL_ROWS ? device_scratch_reserve(vision->device, memory, output->bytes)
                                 : scratch_reserve(memory, output->bytes, 1));
        output->data = memory->at;
    }
    return STOKER_OK;
}

// Sizes of batch

static Status add_batch_size(stoker_vision *vision, int64_t rows) {
    vision->inputs[INPUT_CANVAS].shape[0] = rows;
    TRY(stoker_model_specialise(vision->model, vision->inputs, vision->input_count));
    TRY(stoker_session_prepare(vision->session, vision->inputs, vision->input_count, vision->outputs,
                               vision->output_count));
    TRY(bind_memory(vision, rows));
    vision->batch_sizes[vision->batch_size_count++] = rows;
    return STOKER_OK;
}

static int64_t largest_batch(const stoker_vision *vision) { return vision->batch_sizes[vision->batch_size_count - 1]; }

size_t inference_prepare(stoker_vision *vision, size_t count) {
    Batching *batching = &vision->assembly.batching;
    if (batching->mixes && count >= MIDDLE_BATCH && !vision->explained) {
        device_log(vision->device, STOKER_LOG_WARNING, "pictures run one by one, as %s", batching->mixes);
        vision->explained = true;
    }
    const int64_t wanted = batching->asked || count >= (size_t)batching->most ? batching->most
                           : count >= MIDDLE_BATCH                            ? MIDDLE_BATCH
                                                                              : 1;
    // An engine on a machine with no compiler, or a card with little memory, can still run what it has.
    if (wanted > largest_batch(vision) && add_batch_size(vision, wanted) != STOKER_OK) {
        device_log(vision->device, STOKER_LOG_WARNING, "pictures cannot run in batches of %d: %s", (int)wanted,
                   stoker_last_error());
        batching->most = largest_batch(vision);
    }
    return batching->mixes ? 1 : (size_t)largest_batch(vision);
}

// The rows of the next run, when `left` pictures are waiting.
static int64_t choose_batch(const stoker_vision *vision, int64_t left) {
    const int64_t worth = vision->assembly.gpu && left > 1 ? LEAST_FILL * left : left;
    int64_t chosen = vision->batch_sizes[0];
    for (int i = 1; i < MAX_BATCH_SIZES && vision->batch_sizes[i]; i++)
        if (chosen < left && vision->batch_sizes[i] <= worth) chosen = vision->batch_sizes[i];
    return chosen;
}

Status inference_open(stoker_vision *vision) {
    const Assembly *assembly = &vision->assembly;
    const int *size = assembly->canvas.size;
    pool_defer(vision->pool, close_inference, vision);
    vision->samplings = NEW_ARRAY(vision->pool, Sampling, (size_t)assembly->batching.most);
    vision->ways_back = pool_allocate(vision->pool, (size_t)assembly->batching.most, sizeof *vision->ways_back);
    if (assembly->gpu) TRY(resizer_open(vision->pool, vision->device, &assembly->canvas, &vision->resizer));

    vision->inputs[INPUT_CANVAS] = (stoker_tensor){VISION_INPUT_NAMES[INPUT_CANVAS],
                                                   STOKER_INT32,
                                                   3,
                                                   {1, size[AXIS_Y], size[AXIS_X]},
                                                   assembly->gpu ? STOKER_GPU : STOKER_HOST};
    for (int i = INPUT_SCORE; i <= INPUT_IOU; i++)
        vision->inputs[i] = (stoker_tensor){VISION_INPUT_NAMES[i], STOKER_FLOAT32, .bytes = sizeof(float),
                                            .data = i == INPUT_SCORE ? &vision->score : &vision->iou};
    (void)stoker_model_inputs(vision->model, &vision->input_count);
    (void)stoker_model_outputs(vision->model, &vision->output_count);
    TRY(stoker_session_create(vision->model, &vision->session));
    TRY(add_batch_size(vision, assembly->batching.least));
    (void)inference_prepare(vision, 1);
    return STOKER_OK;
}

// Running

// The rows that no picture has repeat the last one.
static Status fill_canvases(stoker_vision *vision, const Wave *part, size_t rows) {
    const Canvas *canvas = &vision->assembly.canvas;
    size_t words = 0;
    for (size_t i = 0; i < rows; i++) {
        const Subject *subject = &part->subjects[i < part->subject_count ? i : part->subject_count - 1];
        vision->samplings[i].frame = subject->frame;
        canvas_place(canvas, subject->size, &vision->samplings[i], &words, vision->ways_back[i]);
        if (words > INT32_MAX) return FAIL(STOKER_UNSUPPORTED, "the picture is too long to resize");
    }
    TRY(device_scratch_reserve(vision->device, &vision->table, words * sizeof(int32_t)));
    if (vision->resizer) {
        TRY(device_scratch_reserve(vision->device, &vision->sent, rows * sizeof(Sampling)));
        const ResizeJob job = {vision->samplings,   rows,       vision->sent.at, vision->table.at,
                               vision->canvases.at, part->ready};
        return resizer_start(vision->resizer, vision->session->stream, &job);
    }
    const size_t pixels = (size_t)canvas->size[AXIS_X] * (size_t)canvas->size[AXIS_Y];
    for (size_t i = 0; i < rows; i++)
        canvas_fill(canvas, &vision->samplings[i], vision->workers, vision->table.at,
                    (int32_t *)vision->canvases.at + (i * pixels));
    return STOKER_OK;
}

static Status run_timed(stoker_vision *vision) {
    const double start = seconds_now();
    TRY(stoker_session_run(vision->session, vision->inputs, vision->input_count, vision->outputs,
                           vision->output_count));
    const Stream *stream = vision->session->stream;
    if (!stream) vision->milliseconds[1] += (seconds_now() - start) * 1e3;
    for (int i = 0; stream && stream->timed && i < 3; i++) vision->milliseconds[i] += stream->milliseconds[i];
    return STOKER_OK;
}

static Status run_model(stoker_vision *vision, const Wave *part, int64_t rows) {
    TRY(bind_memory(vision, rows));
    Status status = fill_canvases(vision, part, (size_t)rows);
    if (status == STOKER_OK) status = run_timed(vision);
    // Kernels that were queued before a failure still read the pictures.
    if (status != STOKER_OK && vision->resizer) TRY(vision->device->executor->catch_up(vision->session->stream));
    return status;
}

// After a run of several pictures has failed, each runs alone, so that only the one at fault fails.
static Status run_batch(stoker_vision *vision, const Wave *part, int64_t rows) {
    const Status ran = run_model(vision, part, rows);
    for (size_t i = 0; i < part->subject_count; i++) {
        Status status = ran;
        if (ran == STOKER_OK) {
            status = result_read(vision, &part->subjects[i], i);
        } else if (ran != STOKER_DEVICE && part->subject_count > 1) {
            const Wave alone = {.subjects = &part->subjects[i], .subject_count = 1, .ready = part->ready};
            status = run_batch(vision, &alone, vision->batch_sizes[0]);
        }
        if (status == STOKER_DEVICE) return status;
        if (status != STOKER_OK) result_fail(vision, part->subjects[i].place, status, stoker_last_error());
    }
    return STOKER_OK;
}

Status inference_run(stoker_vision *vision, const Wave *wave) {
    Wave part = *wave;
    for (size_t left = wave->subject_count; left; left -= part.subject_count, part.subjects += part.subject_count) {
        const int64_t rows = choose_batch(vision, (int64_t)left);
        part.subject_count = vision->assembly.batching.mixes ? 1 : (size_t)min64(rows, (int64_t)left);
        TRY(run_batch(vision, &part, rows));
    }
    return STOKER_OK;
}

stoker_status stoker_vision_set_timing(stoker_vision *vision, int on) {
    if (!vision) return missing_argument(__func__);
    return vision->session->stream ? stoker_session_set_timing(vision->session, on) : STOKER_OK;
}

stoker_status stoker_vision_stats(const stoker_vision *vision, stoker_stats *stats) {
    if (!vision || !stats) return missing_argument(__func__);
    stoker_stats figures = {sizeof figures};
    TRY(stoker_session_stats(vision->session, &figures));
    figures.copy_in_ms = vision->milliseconds[0];
    figures.execute_ms = vision->milliseconds[1];
    figures.copy_out_ms = vision->milliseconds[2];
    return SIZED_WRITE(stoker_stats, stats, &figures);
}
