// Maps on the host: an expression stored at all of its points, by as many workers as its size repays.
#pragma once

#include "cpu/team.h"

// It leaves out the rows and lanes that lie beyond a size that varies.
typedef struct {
    Kernel kernel;
    const Kernel *outer_limit, *lane_limit; // null, or what computes that size
} LimitedKernel;

// Kernels for separate parts of the points.
typedef struct {
    LimitedKernel *at;
    size_t count, room;
    size_t scratch_bytes; // for each worker
} HostMap;

// With an `address` in the source it builds expressions, to give each arm of a concatenation a kernel of its own.
HostMap host_map_compile(Pool *pool, const KernelSource *source);

void host_map_run(const HostMap *map, Team *team, void *out);
// Compiles and runs a map that reads constants alone, in a child of `pool`.
void host_map_evaluate(Pool *pool, Workers *workers, const KernelSource *source, void *out);
