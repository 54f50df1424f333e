// The CPU executor. It also computes constants for the passes and for the CUDA executor.
#pragma once

#include "plan/executor.h"

Status cpu_device_open(Pool *pool, int threads, Device **device);

// Stores `value` at every point of `variables` in the dense row-major array `out` of `type`. Its loads are flat and
// read constants alone. `workers` may be null. It keeps its scratch memory in a child of `pool`, and builds no
// expressions, so several threads may evaluate expressions of one Exprs, each with its own pool.
Status cpu_evaluate(Pool *pool, Workers *workers, Ex value, int rank, const Ex *variables, Type type, void *out);
