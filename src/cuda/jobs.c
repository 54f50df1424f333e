#include "cuda/jobs.h"

#include <pthread.h>
#include <stdio.h>

typedef struct {
    Job *job;
    void *context;
    Progress progress;
    const char *task;
    size_t items;
    pthread_mutex_t lock; // for the rest, and so that one thread reports at a time
    size_t done;
    Status status;
    char message[MESSAGE_BYTES];
} Loop;

typedef struct {
    const Loop *loop;
    size_t item;
} Call;

static Status call_job(Pool *pool, void *context) {
    const Call *call = context;
    return call->loop->job(pool, call->loop->context, call->item);
}

static void run_item(void *context, size_t item, int worker) {
    (void)worker;
    Loop *loop = context;
    pthread_mutex_lock(&loop->lock);
    const bool stopped = loop->status != STOKER_OK;
    pthread_mutex_unlock(&loop->lock);
    if (stopped) return;

    const Status status = with_scratch(call_job, &(Call){loop, item});

    pthread_mutex_lock(&loop->lock);
    if (status == STOKER_OK) {
        progress_report(loop->progress, loop->task, ++loop->done, loop->items);
    } else if (loop->status == STOKER_OK) {
        loop->status = status;
        (void)snprintf(loop->message, sizeof loop->message, "%s", stoker_last_error());
    }
    pthread_mutex_unlock(&loop->lock);
}

Status jobs_run(Workers *workers, Progress progress, const char *task, size_t items, Job *job, void *context) {
    Loop loop = {job, context, progress, task, items, PTHREAD_MUTEX_INITIALIZER};
    progress_report(progress, task, 0, items);
    workers_run(workers, items, run_item, &loop);
    pthread_mutex_destroy(&loop.lock);
    return loop.status == STOKER_OK ? STOKER_OK : FAIL(loop.status, "%s", loop.message);
}
