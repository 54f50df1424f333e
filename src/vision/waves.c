// Runs the pictures of a call in waves. While the model takes one wave, the next is decoded or copied to the device.
#include "vision/vision.h"

enum {
    GPU_WAVE = 32, // pictures: enough to fill the decoder's kernels
    CPU_WAVE = 8,
    WAVE_BYTES = 64 << 20, // of files; large photos would otherwise take all of a GPU's memory
};

static void close_waves(void *resource) {
    stoker_vision *vision = resource;
    for (int i = 0; i < 2; i++) device_scratch_free(vision->device, &vision->waves[i].copies);
}

Status waves_open(stoker_vision *vision) {
    Pool *pool = vision->pool;
    pool_defer(pool, close_waves, vision);
    TRY(workers_create(pool, (int)min64(workers_count(vision->workers), 2), &vision->pair));
    Decoder *decoder;
    TRY(decoder_open(pool, vision->device, vision->assembly.options.decoder, vision->workers, &decoder));
    for (Wave *wave = vision->waves; wave < vision->waves + 2; wave++) {
        TRY(batch_open(pool, decoder, &wave->files));
        wave->subjects = NEW_ARRAY(pool, Subject, (size_t)vision->assembly.batching.most + GPU_WAVE);
    }
    return STOKER_OK;
}

enum { LEAVING, ARRIVING, STAGES };

typedef struct {
    stoker_vision *vision;
    const stoker_picture *files; // one of these two is null
    const stoker_frame *frames;
    size_t count, wave_size;
    Wave *waves[STAGES];
    Verdict verdicts[STAGES];
} Call;

// Makes the wave's subjects those of its files that decoded, and fails the others.
static void list_files(const stoker_vision *vision, Wave *wave, bool only_revised) {
    wave->subject_count = 0;
    for (size_t i = 0; i < wave->count; i++) {
        const Decoded *item = batch_item(wave->files, i);
        const Raster *raster = &item->raster;
        const Subject subject = {{raster->data, .pitch = 3LL * raster->size[AXIS_X], .format = FORMAT_RGB},
                                 {raster->size[AXIS_X], raster->size[AXIS_Y]},
                                 item->decoder,
                                 wave->start + i};
        if (item->verdict.status != STOKER_OK)
            result_fail(vision, subject.place, item->verdict.status, item->verdict.message);
        else if (!only_revised || item->revised)
            wave->subjects[wave->subject_count++] = subject;
    }
}

static Status bring(const Call *call, Wave *wave) {
    wave->subject_count = 0;
    wave->ready = nullptr;
    wave->decoding = false;
    if (!call->files) return frames_bring(call->vision, call->frames, call->count, wave);
    TRY(batch_start(wave->files, call->files + wave->start, wave->count));
    wave->decoding = true;
    wave->ready = batch_stream(wave->files);
    list_files(call->vision, wave, false);
    return STOKER_OK;
}

// A wave that does not fit in memory is halved, down to one picture.
static Status arrive(const Call *call, Wave *wave) {
    const size_t most = (size_t)min64((int64_t)call->wave_size, (int64_t)(call->count - wave->start));
    wave->count = 0;
    for (size_t bytes = 0; wave->count < most && bytes < WAVE_BYTES; wave->count++)
        if (call->files) bytes += call->files[wave->start + wave->count].bytes;
    Status status = bring(call, wave);
    while (status == STOKER_NO_MEMORY && wave->count > 1) {
        wave->count /= 2;
        status = bring(call, wave);
    }
    return status;
}

// With the model idle, a picture that does not fit has no one else to blame.
static Status arrive_alone(const Call *call, Wave *wave, size_t start) {
    wave->start = start;
    const Status status = arrive(call, wave);
    if (status != STOKER_NO_MEMORY) return status;
    wave->subject_count = 0;
    result_fail(call->vision, wave->start, status, stoker_last_error());
    return STOKER_OK;
}

// The model follows the decoder on the GPU with no wait between them, so what the decoder takes back is run again.
static Status leave(const Call *call, Wave *wave) {
    TRY(inference_run(call->vision, wave));
    if (!wave->decoding) return STOKER_OK;
    wave->decoding = false;
    TRY(batch_finish(wave->files));
    list_files(call->vision, wave, true);
    return inference_run(call->vision, wave);
}

static void work(void *context, size_t stage, int) {
    Call *call = context;
    verdict_record(&call->verdicts[stage], (stage == LEAVING ? leave : arrive)(call, call->waves[stage]));
}

static Status run_waves(Call *call) {
    Wave *wave = &call->vision->waves[0], *next = &call->vision->waves[1];
    TRY(arrive_alone(call, wave, 0));
    while (wave->start + wave->count < call->count) {
        next->start = wave->start + wave->count;
        call->waves[LEAVING] = wave;
        call->waves[ARRIVING] = next;
        workers_run(call->vision->pair, STAGES, work, call);
        const Verdict *verdict = &call->verdicts[call->verdicts[LEAVING].status ? LEAVING : ARRIVING];
        if (verdict == &call->verdicts[ARRIVING] && verdict->status == STOKER_NO_MEMORY) {
            TRY(arrive_alone(call, wave, next->start)); // into the memory that has just come free
            continue;
        }
        TRY(verdict_raise(verdict));
        wave = next;
        next = call->waves[LEAVING];
    }
    return leave(call, wave);
}

static Status run(Call *call, stoker_result *results) {
    stoker_vision *vision = call->vision;
    if (!vision || (call->count && (!results || !(call->files || call->frames))))
        return FAIL(STOKER_INVALID, "a detector or classifier was run with a null");
    if (!call->count) return STOKER_OK;
    TRY(results_open(vision, results, call->count));
    const int64_t least = vision->assembly.gpu ? GPU_WAVE : min64(workers_count(vision->workers), CPU_WAVE);
    call->wave_size = (size_t)round_up(least, (int64_t)inference_prepare(vision, call->count));
    const Status status = run_waves(call);
    // After a failure, the decoder may still be reading the caller's files.
    for (Wave *wave = vision->waves; wave < vision->waves + 2; wave++) {
        if (wave->decoding) (void)batch_finish(wave->files);
        wave->decoding = false;
    }
    if (status == STOKER_OK) results_close(vision, call->count);
    return status;
}

stoker_status stoker_vision_run(stoker_vision *vision, const stoker_picture *pictures, size_t count,
                                stoker_result *results) {
    return run(&(Call){vision, .files = pictures, .count = count}, results);
}

stoker_status stoker_vision_run_frames(stoker_vision *vision, const stoker_frame *frames, size_t count,
                                       stoker_result *results) {
    return run(&(Call){vision, .frames = frames, .count = count}, results);
}

void stoker_vision_trim(stoker_vision *vision) {
    for (int i = 0; vision && i < 2; i++) batch_trim(vision->waves[i].files);
}
