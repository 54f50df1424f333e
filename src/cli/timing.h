// The timing loop of `bench` and `trtexec`. Each call gives an exit status.
#pragma once

#include "job.h"

enum { MAX_RUNS = 10'000'000 };

// The times of one run, in milliseconds.
typedef struct {
    double start;                                // since the warm-up began
    double wall;                                 // of the run and its wait
    double queueing, copy_in, compute, copy_out; // only with `in_parts`
} Sample;

typedef struct {
    Job *job;      // ready to run
    bool on_gpu;   // where inputs and outputs are; it is cleared if the model is on the CPU
    bool in_parts; // which costs each run a few microseconds
    double warm_up_ms;
    // Timing goes on until both are reached, or else MAX_RUNS.
    double least_ms;
    int least_runs;

    stoker_tensor *tensors; // what a run is given: the inputs, and then the outputs
    size_t warm_up_runs;
    Sample *samples;
    size_t runs;
} Timing;

// Warms up with at least one run, times the runs, and leaves the last one's outputs in the job.
int timing_run(Timing *timing);
// The result of stoker_session_profile() for the same tensors.
int timing_profile(const Timing *timing, json_t **profile);
void timing_free(Timing *timing);

// One figure of every run, in ascending order. Free it with free().
double *timing_sorted(const Timing *timing, double (*figure)(const Sample *sample));
double sorted_median(const double *sorted, size_t count);
// The greatest figure that is left when those above `percent` of them are taken away.
double sorted_percentile(const double *sorted, size_t count, double percent);
