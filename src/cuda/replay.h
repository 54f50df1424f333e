// Runs parts of a finished run again, to time its steps or to look at one of its tensors.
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
Status replay_profile(Replay replay, Profile *profile);
Status replay_peek(Replay replay, size_t step, const Buffer *buffer, void *out);
