// Runs jobs of pictures on a detector or classifier, which itself decides whether they may share a run of the model.
#include <math.h>
#include <string.h>

#include "serve/served.h"

// A GPU decodes one half of so many while the model takes the other.
enum { GPU_CALL = 64, CPU_CALL = 8 };

typedef struct {
    stoker_vision *vision;
    bool detects;
    stoker_picture pictures[MAX_PICTURES];
    stoker_result results[MAX_PICTURES];
} Instance;

static int64_t room(const Served *served) {
    const int named = served->config.settings.max_batch;
    return named >= 0 ? min64(max64(named, 1), MAX_PICTURES) : served->gpu ? GPU_CALL : CPU_CALL;
}

static void close_instance(void *resource) {
    Instance *instance = resource;
    stoker_vision_destroy(instance->vision);
    free(instance);
}

// A size of batch is built when a call first fills it, and a smaller one is not built after a larger.
static stoker_status warm_up(Instance *instance, int64_t most) {
    static const uint8_t grey[] = {128, 128, 128};
    stoker_frame frames[GPU_CALL];
    for (int i = 0; i < GPU_CALL; i++) frames[i] = (stoker_frame){STOKER_FORMAT_RGB, STOKER_HOST, 1, 1, grey};
    stoker_status status = STOKER_OK;
    for (int64_t count = CPU_CALL; count <= GPU_CALL && !status; count *= GPU_CALL / CPU_CALL)
        status = stoker_vision_run_frames(instance->vision, frames, (size_t)min64(count, most), instance->results);
    return status;
}

static void *open_instance(Served *served, Task task, size_t device, bool warm, Failure *failure) {
    if (!served_check_files(served, failure)) return nullptr;
    const Settings *settings = &served->config.settings;
    const stoker_options model = served_options(served, device, false);
    stoker_vision_options options = {sizeof options, &model, settings->labels, .top = settings->top};
    (void)preparation_apply(&settings->preparation, &options); // the library says what is wrong
    Instance *instance = cli_need(calloc(1, sizeof *instance));
    instance->detects = task == TASK_DETECT;
    stoker_status status =
        (instance->detects ? stoker_detector_load : stoker_classifier_load)(served->path, &options, &instance->vision);
    if (!status) status = stoker_vision_set_timing(instance->vision, true);
    if (!status && warm && served->gpu) status = warm_up(instance, room(served));
    if (succeeded(failure, status) && served_check_files(served, failure)) return instance;
    close_instance(instance);
    return nullptr;
}

static bool joins(const Job *first, const Job *other) {
    const Limits *a = &first->limits, *b = &other->limits;
    return a->score == b->score && a->iou == b->iou && a->most == b->most;
}

// The library's results last only until the next call. Their labels last as long as the lane.
static bool keep_results(Job *job, const stoker_result *results) {
    job->results = job_allocate(job, (size_t)job->rows, sizeof *results);
    NEED(job->results);
    for (int64_t i = 0; i < job->rows; i++) {
        stoker_result *own = &job->results[i];
        *own = results[i];
        const size_t bytes = own->status ? strlen(own->error) + 1 : own->count * sizeof *own->findings;
        void *copy = job_allocate(job, bytes, 1);
        NEED(copy);
        if (own->status)
            own->error = memcpy(copy, own->error, bytes);
        else if (bytes)
            own->findings = memcpy(copy, own->findings, bytes);
    }
    return true;
}

[[gnu::nonnull]] static void run(void *resource, Job *batch) {
    Instance *instance = resource;
    size_t count = 0;
    for (const Job *job = batch; job; job = job->next)
        for (int64_t i = 0; i < job->rows; i++) instance->pictures[count++] = job->pictures[i];
    const Limits *limits = &batch->limits;
    if (instance->detects)
        (void)stoker_detector_set_limits(instance->vision, limits->score, limits->iou, (size_t)limits->most);

    const double start = cli_now_ms();
    const stoker_status status = stoker_vision_run(instance->vision, instance->pictures, count, instance->results);
    stoker_stats stats = {sizeof stats};
    if (!status && count && stoker_vision_stats(instance->vision, &stats) == STOKER_OK) {
        const double model_ms = stats.copy_in_ms + stats.execute_ms + stats.copy_out_ms;
        lane_note_run(batch, nullptr, &stats, fmax(cli_now_ms() - start - model_ms, 0));
    }
    const stoker_result *results = instance->results;
    for (Job *job = batch; job; results += job->rows, job = job->next)
        if (succeeded(&job->failure, status)) (void)keep_results(job, results);
}

const LaneKind PICTURE_LANE = {open_instance, close_instance, room, joins, run};
