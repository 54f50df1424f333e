// The queue of one model for one task, and the instances that serve it. Whatever is waiting when an instance comes free
// is its next batch, so batches grow with the load and an idle lane delays nothing.
#pragma once

#include "serve/job.h"

typedef struct Lane Lane;

// What a lane does with its jobs. An instance is used by one thread at a time.
typedef struct {
    // Null after a failure. With `warm` it also builds what full batches will need.
    void *(*open)(struct Served *served, Task task, size_t device, bool warm, Failure *failure);
    void (*close)(void *instance);
    // The rows that a batch may have now.
    int64_t (*room)(const struct Served *served);
    bool (*joins)(const Job *first, const Job *other);
    // Whether it would run a lone job with nothing to build or wait for.
    bool (*is_ready)(void *instance, const Job *job);
    // Gives each job of a list its results or its failure, and its times.
    void (*run)(void *instance, Job *batch);
} LaneKind;

extern const LaneKind TENSOR_LANE, PICTURE_LANE;

// Its instances open in the background, and jobs wait for them.
Lane *lane_open(struct Served *served, Task task, bool warm);
// Waits for them, and fails if any has.
bool lane_await(Lane *lane, Failure *failure);
// No job may be left.
void lane_close(Lane *lane);
// False if the job has failed at once. Otherwise its done() follows.
bool lane_submit(Lane *lane, Job *job, bool may_run);
size_t lane_waiting(Lane *lane);

// For the kinds: adds the times of a run to the jobs from `first` up to `end`.
void lane_note_run(Job *first, const Job *end, const stoker_stats *stats, double decode_ms);
