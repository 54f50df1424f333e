// Places in the arena for buffers whose lifetimes are known.
#pragma once

#include "base/pool.h"

// A buffer's claim on the arena.
typedef struct {
    size_t bytes;       // a multiple of ARENA_ALIGNMENT
    size_t first, last; // the steps that write it and that read it last
    size_t offset;
} Lease;

typedef struct {
    Lease *leases;
    size_t count;
    size_t steps; // above every `last`
    // If giving memory of `earlier` to `later` would make a step wait that otherwise need not: by how many steps the
    // awaited one can be late before the whole plan is. Else SIZE_MAX. It is asked about every pair of leases with
    // separate lifetimes, so leave it null for large plans.
    size_t (*slack)(const void *context, size_t earlier, size_t later);
    const void *context;
} Arena;

// The largest sum of leases that is alive at once.
size_t arena_live_bytes(Pool *pool, const Arena *arena);

// Sets the offsets, so that leases that are alive together do not overlap, and returns the arena's size. It searches
// for a size within 1.25 times arena_live_bytes(), and spends that margin on avoiding waits. Some sets of lifetimes
// have no such placement; then the smallest one found is kept.
size_t arena_place(Pool *pool, const Arena *arena);
