// A step with a pool and expressions of its own. Generating a step's recipes adds to both, so this is what lets threads
// generate those of different steps at once.
#pragma once

#include "plan/plan.h"

typedef struct {
    Plan plan; // the whole plan's, but for `pool` and `exprs`
    Step *step;
} Workspace;

// Copies the step's expressions into `pool`, and shares its buffers. Threads may call it at once, each with its own
// pool.
Workspace *workspace_create(Pool *pool, const Plan *plan, const Step *step);
