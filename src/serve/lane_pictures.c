// Runs jobs of pictures on a detector or classifier, which itself decides whether they may share a run of the model.
#include <math.h>
#include <string.h>

#include "serve/served.h"

// A GPU decodes one half of so many while the model takes the other.
enum { GPU_CALL = 64, CPU_CALL = 8 };

typedef struct {
    Job *job;
    int64_t row;
} Place;

typedef struct {
    const Served *served;
    stoker_vision *vision;
    bool detects;
    size_t kept; // its part of the server's `pixel_bytes`: the library's memory stays as large as the largest call

    // Of the next call.
    size_t count, bytes;
    stoker_picture pictures[MAX_PICTURES];
    Place places[MAX_PICTURES];
    stoker_result results[MAX_PICTURES];
} Instance;

static int64_t room(const Served *served) {
    const int named = served->config.settings.max_batch;
    return named >= 0 ? min64(max64(named, 1), MAX_PICTURES) : served->gpu ? GPU_CALL : CPU_CALL;
}

static void free_pixels(Instance *instance) {
    stoker_vision_trim(instance->vision);
    instance->served->server->pixel_bytes -= instance->kept;
    instance->kept = 0;
}

static void close_instance(void *resource) {
    Instance *instance = resource;
    free_pixels(instance);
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
    instance->served = served;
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

// A call of several pictures may build a size of batch.
static bool is_ready(void *, const Job *job) {
    return job->rows == 1 && memory_held(job->server) + job->bytes <= memory_limit(job->server);
}

// The library's results last only until the next call. Their labels last as long as the lane.
static void keep_result(Place place, const stoker_result *result) {
    stoker_result *own = &place.job->results[place.row];
    *own = *result;
    const size_t bytes = own->status ? strlen(own->error) + 1 : own->count * sizeof *own->findings;
    void *copy = job_allocate(place.job, bytes, 1);
    if (copy && own->status)
        own->error = memcpy(copy, own->error, bytes);
    else if (copy && bytes)
        own->findings = memcpy(copy, own->findings, bytes);
}

static void call(Instance *instance) {
    const Place *places = instance->places;
    const size_t count = instance->count;
    const double start = cli_now_ms();
    const stoker_status status = stoker_vision_run(instance->vision, instance->pictures, count, instance->results);
    stoker_stats stats = {sizeof stats};
    if (!status && stoker_vision_stats(instance->vision, &stats) == STOKER_OK) {
        const double model_ms = stats.copy_in_ms + stats.execute_ms + stats.copy_out_ms;
        lane_note_run(places->job, places[count - 1].job->next, &stats, fmax(cli_now_ms() - start - model_ms, 0));
    }
    for (size_t i = 0; i < count; i++)
        if (succeeded(&places[i].job->failure, status)) keep_result(places[i], &instance->results[i]);
}

// Calls that take the server past its limit go one at a time, since their jobs have been accepted.
static void call_within_memory(Instance *instance) {
    static pthread_mutex_t overdraft = PTHREAD_MUTEX_INITIALIZER;
    Server *server = instance->served->server;
    const size_t more = instance->bytes > instance->kept ? instance->bytes - instance->kept : 0;
    instance->kept += more;
    server->pixel_bytes += more;
    const bool overdraws = more && memory_held(server) > memory_limit(server);
    if (overdraws) (void)pthread_mutex_lock(&overdraft);
    call(instance);
    if (!memory_may_be_kept(server)) free_pixels(instance);
    if (overdraws) (void)pthread_mutex_unlock(&overdraft);
    instance->count = instance->bytes = 0;
}

// Large pictures are divided among several calls, so that all of a lane's instances may keep their memory.
[[gnu::nonnull]] static void run(void *resource, Job *batch) {
    Instance *instance = resource;
    const Served *served = instance->served;
    const size_t share = memory_limit(served->server) / (2 * served->device_count * (size_t)served->instances);
    const Limits *limits = &batch->limits;
    if (instance->detects)
        (void)stoker_detector_set_limits(instance->vision, limits->score, limits->iou, (size_t)limits->most);
    for (Job *job = batch; job; job = job->next) {
        job->results = job_allocate(job, (size_t)job->rows, sizeof *job->results);
        for (int64_t row = 0; row < job->rows && !job->failure.code; row++) {
            if (instance->count && instance->bytes + job->pixel_bytes[row] > share) call_within_memory(instance);
            instance->pictures[instance->count] = job->pictures[row];
            instance->places[instance->count++] = (Place){job, row};
            instance->bytes += job->pixel_bytes[row];
        }
    }
    if (instance->count) call_within_memory(instance);
}

const LaneKind PICTURE_LANE = {open_instance, close_instance, room, joins, is_ready, run};
