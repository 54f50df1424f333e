// What a model has done, for Triton's statistics and for Prometheus.
#pragma once

#include "serve/job.h"

enum { BUCKETS = 16 };

typedef struct {
    uint64_t requests, failures, refusals; // the last are those of the failures that were sent away for now
    uint64_t rows, runs;
    double failed_ms, stage_ms[STAGES]; // the stages are of requests that succeeded
    uint64_t buckets[STAGES][BUCKETS];
    int64_t latest_ms; // since 1970
} Counts;

typedef struct {
    pthread_mutex_t lock;
    Counts counts;
} Tally;

void tally_add(Tally *tally, const Job *job);
Counts tally_read(Tally *tally);

// Those of all models, in Prometheus' text format.
void tally_write_metrics(Server *server, Buffer *text);
