// Where a run's microseconds go: for a profile, and for the report that STOKER_TRACE=FILE asks of a build.
#pragma once

#include "cuda/chain.h"
#include "cuda/program.h"

// A run that has ended, whose inputs are still in their places.
typedef struct {
    Pool *pool;
    const CudaProgram *program;
    const Places *places;
    const int64_t *sizes; // null if it has none
} Replay;

// The executor's `profile` and `peek`.
Status trace_profile(Replay replay, Profile *profile);
Status trace_peek(Replay replay, size_t step, const Buffer *buffer, void *out);

// Does nothing unless the variable is set. `store` holds the builder's chosen recipes.
Status trace_write(Builder *builder, const Store *store);
