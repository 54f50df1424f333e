// A plan's kernels and weights on a card.
#pragma once

#include "cuda/store.h"

typedef struct {
    Program program;
    Store *store;
    Recipes recipes; // for each step
} CudaProgram;

// The executor's `build`.
Status program_build(Pool *pool, Device *device, Plan *plan, Progress progress, Program **program);
