// A team of threads for parallel loops.
#pragma once

#include "base/pool.h"

typedef struct Workers Workers;

enum { MAX_WORKERS = 64 };

// A team of `count` threads, the caller's included, that ends with `pool`. 0 means every core that the process may use.
// A count above MAX_WORKERS is lowered to it. The threads start with the first loop that has work for them.
Status workers_create(Pool *pool, int count, Workers **workers);
int workers_count(const Workers *workers);

// Calls task(context, item, worker) for each item below `items` and waits. `worker` is below workers_count(), and no
// two of these calls with the same one overlap. Once the threads have started it allocates nothing. The caller works
// alone if the team is null or busy with another loop.
void workers_run(Workers *workers, size_t items, void (*task)(void *context, size_t item, int worker), void *context);
