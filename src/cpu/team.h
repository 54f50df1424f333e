// What the steps of one run on the CPU share.
#pragma once

#include "base/workers.h"
#include "cpu/kernel.h"

// Memory that a step needs only while it runs.
typedef struct {
    size_t shared, each; // bytes for all workers together, and for each of them
} Scratch;

typedef struct {
    Workers *workers;
    Memory memory;
    char *shared, *own; // 64-byte aligned
    size_t own_bytes;   // for each worker
} Team;

static inline size_t aligned_bytes(size_t bytes) { return (size_t)round_up((int64_t)bytes, 64); }
static inline char *team_scratch(const Team *team, int worker) {
    return team->own + ((size_t)worker * team->own_bytes);
}

static inline void scratch_need(Scratch *scratch, size_t shared, size_t each) {
    if (shared > scratch->shared) scratch->shared = shared;
    if (each > scratch->each) scratch->each = aligned_bytes(each);
}
