// A plan's kernels and weights on a card.
#pragma once

#include "cuda/store.h"
#include "cuda/tiers.h"

typedef struct {
    Program program;
    Store *store;
    Tiers tiers;
} CudaProgram;

// The executor's `build`.
Status program_build(Pool *pool, Device *device, Plan *plan, Progress progress, Program **program);
