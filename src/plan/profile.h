// A run's time, step by step, and the least work that each step must do.
#pragma once

#include "plan/plan.h"

// The device's units that do a step's arithmetic.
typedef enum { UNIT_SCALAR, UNIT_TF32, UNIT_FP16, UNIT_INT8, UNIT_COUNT } Unit;

// In microseconds. The first two differ only where steps run side by side.
typedef struct {
    double time;       // from the end of the steps that it waits for to its own end
    double added;      // what it makes a run of all the steps before it longer by
    double error;      // the standard error of `added`; 0 if it is not known
    const char *label; // of its kernels, or null
} StepTime;

typedef struct {
    StepTime *steps;
    double total;                             // microseconds
    double bytes_a_second, flops[UNIT_COUNT]; // the device's peaks; 0 if they are not known
} Profile;

typedef struct {
    double bytes;                  // each element that it loads or stores, once
    double operations[UNIT_COUNT]; // on reals; a multiplication and its addition are two
} StepWork;

// `sizes` are those of the run. A size that the data decides counts at its bound.
StepWork step_work(Pool *pool, const Plan *plan, Step *step, const int64_t *sizes);
