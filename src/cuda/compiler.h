// Generated source to machine code, through NVRTC and the disk cache. It needs no GPU, and opens NVRTC only for a
// source that the cache lacks.
#pragma once

#include "cuda/jobs.h"
#include "engine/cache.h"

typedef struct {
    int architecture;
    Key key; // of everything but the source that a cubin depends on
    Cache *cache;
    Workers *workers;
    Progress progress;
} Compiler;

// `card` is the name of the card that the cubins are for.
Compiler compiler_for(int architecture, const char *card, Cache *cache, Workers *workers, Progress progress);

// Gives each source's cubin, in `pool`. A source that does not compile fails with the start of NVRTC's log.
Status compile_all(Pool *pool, const Compiler *compiler, size_t count, const char *const *sources, Entry *cubins);
