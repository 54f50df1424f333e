// Instances are not tied to threads: there is a worker for each, but whoever submits to an idle lane may take one and
// save two changes of thread.
#include "serve/lane.h"

#include <math.h>
#include <string.h>
#include <time.h>

#include "serve/served.h"

// A caller that runs a job is deaf meanwhile, so it does so only where waking a worker would be a large part of the
// time.
static constexpr double QUICK_MS = 2;

struct Lane {
    Served *served;
    const LaneKind *kind;
    Task task;
    bool warm;
    pthread_t *workers;
    size_t worker_count;

    pthread_mutex_t lock; // of all below
    pthread_cond_t work, opened;
    size_t started, finished, instance_count; // workers that have begun and ended opening, and those that succeeded
    Failure failure;                          // of one that has not
    void **idle;
    size_t idle_count;
    Job *first, **end;
    size_t waiting;
    int64_t rows_waiting;
    double latest_ms, latest_bytes; // that a batch took, and had
    bool closing;
};

void lane_note_run(Job *first, const Job *end, const stoker_stats *stats, double decode_ms) {
    first->runs++;
    for (Job *job = first; job != end; job = job->next) {
        job->stage_ms[STAGE_DECODE] += decode_ms;
        job->stage_ms[STAGE_COPY_IN] += stats->copy_in_ms;
        job->stage_ms[STAGE_EXECUTE] += stats->execute_ms;
        job->stage_ms[STAGE_COPY_OUT] += stats->copy_out_ms;
    }
}

static void finish(Job *job) {
    job->server->running--;
    job->done(job);
}

static void finish_all(Job *jobs) {
    for (Job *next; jobs; jobs = next) {
        next = jobs->next;
        finish(jobs);
    }
}

// Small requests may have large replies, which pile up if they are not read, long after the requests were taken.
static bool may_start(Job *job, double now) {
    const double waited = job->stage_ms[STAGE_QUEUE] = now - job->queued_ms;
    if (job->cancelled || (job->timeout_us && waited * 1e3 > job->timeout_us) ||
        (job->deadline_ms > 0 && now > job->deadline_ms))
        return REFUSE(&job->failure, CODE_EXPIRED, "the request's timeout expired in the queue");
    return job_check_memory(job, 2);
}

// Finishes the jobs that may not start, and gives the rest.
static Job *drop_unwanted(Job *batch, double now) {
    for (Job **link = &batch, *job; (job = *link);) {
        if (may_start(job, now)) {
            link = &job->next;
            continue;
        }
        *link = job->next;
        finish(job);
    }
    return batch;
}

// It is called and returns with the lock held. The instance is idle again before a reply can bring the next request.
static void run_batch(Lane *lane, Job *batch) {
    void *instance = lane->idle[--lane->idle_count];
    if (lane->first && lane->idle_count) (void)pthread_cond_signal(&lane->work);
    (void)pthread_mutex_unlock(&lane->lock);
    const double start = cli_now_ms();
    batch = drop_unwanted(batch, start);
    size_t bytes = 0;
    if (batch) lane->kind->run(instance, batch);
    for (const Job *job = batch; job; job = job->next) {
        bytes += job->bytes;
        if (job->failure.code == CODE_INTERNAL) served_check_devices(lane->served);
    }

    (void)pthread_mutex_lock(&lane->lock);
    if (batch && !batch->failure.code) { // a refusal is quick for any model
        lane->latest_ms = cli_now_ms() - start;
        lane->latest_bytes = (double)bytes;
    }
    lane->idle[lane->idle_count++] = instance;
    if (lane->first) (void)pthread_cond_signal(&lane->work);
    (void)pthread_mutex_unlock(&lane->lock);
    finish_all(batch);
    (void)pthread_mutex_lock(&lane->lock);
}

// The oldest job, and those that can run with it.
static Job *take_batch(Lane *lane) {
    int64_t room = lane->kind->room(lane->served);
    Job *batch = nullptr, **end = &batch;
    for (Job **link = &lane->first, *job; (job = *link) && room > 0;) {
        if (batch && !(batch->rows && job->rows <= room && lane->kind->joins(batch, job))) {
            link = &job->next;
            continue;
        }
        *link = job->next;
        if (!*link) lane->end = link;
        *end = job;
        end = &job->next;
        room -= job->rows;
        lane->waiting--;
        lane->rows_waiting -= job->rows;
    }
    *end = nullptr;
    return batch;
}

// Waits for a batch to fill if the model's configuration says so, and gives whether it did.
static bool wait_for_more(Lane *lane) {
    enum { LOOK_EVERY_MS = 100 }; // for a stop
    const double now = cli_now_ms(), until = lane->first->queued_ms + (lane->served->config.delay_us / 1e3);
    if (!lane->first->rows || lane->rows_waiting >= lane->kind->room(lane->served) || now >= until ||
        lane->served->server->stopping)
        return false;
    const int64_t nanoseconds = (int64_t)(fmin(until, now + LOOK_EVERY_MS) * 1e6);
    (void)pthread_cond_clockwait(&lane->work, &lane->lock, CLOCK_MONOTONIC,
                                 &(struct timespec){nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000});
    return true;
}

static bool has_failed(const Lane *lane) { return lane->finished == lane->worker_count && !lane->instance_count; }

// With the lock held.
static void open_instance(Lane *lane) {
    const size_t device = lane->started++ % lane->served->device_count;
    (void)pthread_mutex_unlock(&lane->lock);
    Failure failure = {};
    void *instance = lane->kind->open(lane->served, lane->task, device, lane->warm, &failure);
    if (failure.code == CODE_INTERNAL) served_check_devices(lane->served);
    (void)pthread_mutex_lock(&lane->lock);
    lane->finished++;
    if (instance) {
        lane->idle[lane->idle_count++] = instance;
        lane->instance_count++;
    } else {
        lane->failure = failure;
    }
    (void)pthread_cond_broadcast(&lane->opened);
    if (lane->finished == lane->worker_count && lane->failure.code && lane->instance_count)
        cli_note("%s has only %zu of its instances: %s", lane->served->name, lane->instance_count, lane->failure.text);
    if (!has_failed(lane)) return;
    for (Job *job = lane->first; job; job = job->next) job->failure = lane->failure;
    finish_all(lane->first);
    lane->first = nullptr;
    lane->end = &lane->first;
    lane->waiting = 0;
    lane->rows_waiting = 0;
}

static void *work(void *context) {
    Lane *lane = context;
    (void)pthread_mutex_lock(&lane->lock);
    while (!lane->closing) {
        if (lane->started < lane->worker_count)
            open_instance(lane);
        else if (!lane->first || !lane->idle_count)
            (void)pthread_cond_wait(&lane->work, &lane->lock);
        else if (!wait_for_more(lane))
            run_batch(lane, take_batch(lane));
    }
    (void)pthread_mutex_unlock(&lane->lock);
    return nullptr;
}

Lane *lane_open(Served *served, Task task, bool warm) {
    const size_t count = served->device_count * (size_t)served->instances;
    Lane *lane = cli_need(malloc(sizeof *lane));
    *lane = (Lane){served,
                   task == TASK_TENSORS ? &TENSOR_LANE : &PICTURE_LANE,
                   task,
                   warm,
                   cli_need(calloc(count, sizeof *lane->workers)),
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .work = PTHREAD_COND_INITIALIZER,
                   .opened = PTHREAD_COND_INITIALIZER,
                   .idle = (void **)cli_need(calloc(count, sizeof *lane->idle)),
                   .end = &lane->first,
                   .latest_ms = INFINITY};
    (void)pthread_mutex_lock(&lane->lock);
    int error = 0;
    while (lane->worker_count < count &&
           !(error = pthread_create(&lane->workers[lane->worker_count], nullptr, work, lane)))
        lane->worker_count++;
    if (error) failure_set(&lane->failure, CODE_UNAVAILABLE, "cannot start a thread: %s", strerror(error));
    (void)pthread_mutex_unlock(&lane->lock);
    return lane;
}

bool lane_await(Lane *lane, Failure *failure) {
    (void)pthread_mutex_lock(&lane->lock);
    while (lane->finished < lane->worker_count) (void)pthread_cond_wait(&lane->opened, &lane->lock);
    *failure = lane->failure;
    (void)pthread_mutex_unlock(&lane->lock);
    return !failure->code;
}

void lane_close(Lane *lane) {
    if (!lane) return;
    (void)pthread_mutex_lock(&lane->lock);
    lane->closing = true;
    (void)pthread_cond_broadcast(&lane->work);
    (void)pthread_mutex_unlock(&lane->lock);
    for (size_t i = 0; i < lane->worker_count; i++) (void)pthread_join(lane->workers[i], nullptr);
    for (size_t i = 0; i < lane->idle_count; i++) lane->kind->close(lane->idle[i]);
    free((void *)lane->idle);
    free(lane->workers);
    free(lane);
}

static bool is_quick(const Lane *lane, const Job *job) {
    const double expected_ms = lane->latest_ms * fmax((double)job->bytes / (lane->latest_bytes + 1), 1);
    return !lane->first && lane->idle_count && !lane->served->config.delay_us && expected_ms < QUICK_MS &&
           lane->kind->is_ready(lane->idle[lane->idle_count - 1], job);
}

static bool admit(Lane *lane, Job *job, bool may_run) {
    // A lack of memory or of a file may have passed.
    if (has_failed(lane) && lane->worker_count && lane->failure.code != CODE_INVALID) {
        lane->started = lane->finished = 0;
        lane->failure = (Failure){};
        (void)pthread_cond_broadcast(&lane->work);
    }
    if (has_failed(lane)) return REFUSE(&job->failure, lane->failure.code, "%s", lane->failure.text);
    if (lane->waiting >= (size_t)job->server->max_queue)
        return REFUSE(&job->failure, CODE_BUSY, "the model's queue is full, with %zu requests", lane->waiting);
    job->server->running++;
    if (may_run && is_quick(lane, job)) {
        run_batch(lane, job);
        return true;
    }
    *lane->end = job;
    lane->end = &job->next;
    lane->waiting++;
    lane->rows_waiting += job->rows;
    if (lane->idle_count) (void)pthread_cond_signal(&lane->work);
    return true;
}

bool lane_submit(Lane *lane, Job *job, bool may_run) {
    job->next = nullptr;
    job->queued_ms = cli_now_ms();
    (void)pthread_mutex_lock(&lane->lock);
    const bool admitted = admit(lane, job, may_run);
    (void)pthread_mutex_unlock(&lane->lock);
    return admitted;
}

size_t lane_waiting(Lane *lane) {
    (void)pthread_mutex_lock(&lane->lock);
    const size_t waiting = lane->waiting;
    (void)pthread_mutex_unlock(&lane->lock);
    return waiting;
}
