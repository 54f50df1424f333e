// A team of threads for parallel loops.
#pragma once

#include "base/pool.h"

typedef struct Workers Workers;

// A team of `count` threads, the caller's included, that ends with `pool`. 0 means every core that the process may use.
Status workers_create(Pool *pool, int count, Workers **workers);
int workers_count(const Workers *workers);

// Calls task(context, item, worker) for each item below `items` and waits. `worker` is below workers_count(), and no
// two calls with the same one overlap. It allocates nothing. One thread at a time may use a team; a null team is the
// caller alone.
void workers_run(Workers *workers, size_t items, void (*task)(void *context, size_t item, int worker), void *context);
