// The context that a model works in, and the driver objects that pools hold in it.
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
    stoker_allocator allocator; // with no functions, the driver allocates
    CUstream copies;            // for card_copy(); threads share it
} Card;

// Every allocation has this many spare bytes, so that a wide load at a tensor's end stays inside it.
enum { ALLOCATION_SLACK = 256 };

// `ordinal` is -1 for any GPU: the first, or that of `card->context` if the caller has handed one over.
Status card_open(Pool *pool, int ordinal, Card *card);

static inline Status card_left(Card *card, Status status) {
    cuda_device_leave(&card->device);
    return status;
}

// The Status of `call`, which is made inside the card's context and must not allocate from a pool.
#define IN_CONTEXT(card, call) (cuda_device_enter(&(card)->device) ? STOKER_DEVICE : card_left(card, call))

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

// These three free what the holder had, if anything; no queued work may use that. Kernels can address pinned memory by
// its host pointer.
Status held_allocate(Held *held, size_t bytes);
Status held_pin(Held *held, size_t bytes);
void held_free(Held *held);
// Has one of the first two make `*room` at least `bytes`. Freeing waits for the whole device, so it adds half as much
// again, up to `most`.
Status held_grow(Held *held, Status (*allocate)(Held *held, size_t bytes), size_t bytes, size_t most, size_t *room);

// Copies between any two kinds of memory. The first only queues the copy; the second waits for it.
Status copy_queue(CUstream stream, void *to, const void *from, size_t bytes);
Status card_copy(Card *card, void *to, const void *from, size_t bytes);

Status kernel_queue(CUstream stream, const CUDA_KERNEL_NODE_PARAMS *kernel);
