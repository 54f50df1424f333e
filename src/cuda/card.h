// A GPU's primary context, and the driver objects that pools hold in it.
//
// The context is pushed for the length of each call into the executor and popped again, so a caller's own CUDA state
// never changes. Whatever calls the driver below the executor's table runs inside the context.
#pragma once

#include "cuda/cuda_executor.h"
#include "cuda/driver.h"
#include "cuda/recipe.h"

typedef struct {
    Device device;
    int ordinal;
    Target target;
    CUdevice handle;
    CUcontext context;
    CUstream copies; // for card_copy(); threads share it
} Card;

// Every allocation has this many spare bytes, so that a wide load at a tensor's end stays inside it.
enum { ALLOCATION_SLACK = 256 };

Status card_open(Pool *pool, int ordinal, Card *card);

// guarded(task, context) inside the card's context, which is left again even when memory runs out.
Status card_guarded(Card *card, Status (*task)(void *context), void *context);

// Driver objects that are released with a pool. Create them in place, so that no allocation can fail in between.
typedef struct {
    Card *card;
    void *memory, *pinned;
    CUstream stream;
    CUevent event;
    CUmodule module;
    CUgraph graph;
    CUgraphExec instance;
} Held;

[[gnu::returns_nonnull]] Held *card_hold(Pool *pool, Card *card);

// These three free what `*memory` held, if anything. Kernels can address pinned memory by its host pointer.
Status card_allocate(size_t bytes, void **memory);
Status card_pin(size_t bytes, void **memory);
void card_free(void **memory);

static inline Status held_allocate(Held *held, size_t bytes) { return card_allocate(bytes, &held->memory); }

// Copies between any two kinds of memory. The first only queues the copy; the second waits for it.
Status copy_queue(CUstream stream, void *to, const void *from, size_t bytes);
Status card_copy(Card *card, void *to, const void *from, size_t bytes);
