// How a run's inputs reach the kernels and its outputs reach the caller, with as few copies as their memory allows.
//
// Memory for a route is allocated when a binding first needs it, so a run with bindings like earlier ones allocates
// nothing. All copies go on one stream, which must be idle between runs.
#pragma once

#include "cuda/chain.h"

typedef struct Staging Staging;

// Sets the inputs, outputs and fault word of `places`, which must outlive it. The word is in pinned host memory.
Status staging_create(Pool *pool, Card *card, const Plan *plan, CUstream stream, Places *places, Staging **staging);

// Before the launch: gives every binding its place, and queues the inputs' copies.
Status staging_send(Staging *staging, const Binding *inputs, const Binding *outputs);
// After the launch: queues the outputs' copies.
Status staging_fetch(const Staging *staging, const Binding *outputs);
// After the wait: hands over the outputs that are in pinned memory.
void staging_deliver(const Staging *staging, const Binding *outputs);
