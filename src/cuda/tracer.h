// Graphs of some of a plan's steps, and the time that each step adds to a run.
#pragma once

#include "cuda/rig.h"
#include "plan/profile.h"

typedef struct {
    Rig *rig;
    const Plan *plan;
    Recipes recipes;
    Chain *whole;
    int rounds, races; // of one comparison
} Tracer;

// Marks all that `step` waits for, and tells whether that is every step before it.
bool mark_ancestors(const Plan *plan, size_t step, bool *marks);
// The graph of the chosen steps, which must include all that they wait for.
Status part_create(Pool *pool, const Tracer *tracer, const bool *chosen, Chain **chain);
// Fills the profile's `steps` and `total`.
Status time_steps(Tracer *tracer, Profile *profile);
