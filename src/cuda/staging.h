// How a run's inputs reach the kernels and its outputs reach the caller, with as few copies as their memory allows.
//
// Memory for a route is allocated when a binding first needs it, so a run with bindings like earlier ones allocates
// nothing. Staging that an earlier run may still use is touched only after stream_drain().
#pragma once

#include "cuda/chain.h"
#include "cuda/stream.h"

typedef struct Staging Staging;

// Sets the inputs, outputs and fault word of `places`, which must outlive it. The word is in pinned host memory.
// If `places` has no store they are a guest's: every tensor is then in GPU memory, aligned to GUEST_ALIGNMENT.
Status staging_create(Pool *pool, Card *card, const Plan *plan, Stream *stream, Places *places, Staging **staging);

// Adds what the inputs of the builder's plan may need to the store, which `places` must then have.
Status staging_add_kernels(Store *store, Builder *builder);

// The most GPU memory that one holds.
size_t staging_most_bytes(const Plan *plan);

// Before the launch: gives every binding its place, and queues the inputs' copies.
Status staging_send(Staging *staging, Manner manner, const Binding *inputs, const Binding *outputs);
// After the launch: queues the outputs' copies.
Status staging_fetch(const Staging *staging, const Binding *outputs);
// After the wait: hands over the outputs that are in pinned memory.
void staging_deliver(const Staging *staging, const Binding *outputs);
