// Parallel loops whose items allocate, can fail, and take long enough to report on.
#pragma once

#include "base/workers.h"
#include "plan/executor.h"

// `pool` is the item's own and ends with it.
typedef Status Job(Pool *pool, void *context, size_t item);

// Runs `job` for each item below `items`, and reports under the name `task`. After a failure no further item starts,
// and its status and message become the caller's.
Status jobs_run(Workers *workers, Progress progress, const char *task, size_t items, Job *job, void *context);
