// A guest's work in a runner, and its replay as a CUDA graph. All of it runs inside the context.
//
// A guest's launches can become a graph only by a capture, which another thread's device-wide wait would break, so it
// is for the guest to allow that. A graph holds addresses and shapes: it is made once those repeat, and dropped when
// they change.
#pragma once

#include "cuda/chain.h"

typedef struct Visits Visits;

Status visits_create(Pool *pool, Card *card, const Plan *plan, Guest *guest, Visits **visits);

// Queues the guest's work, and leaves its outputs in their places.
Status visits_run(Visits *visits, const Places *places, CUstream stream);
