// Kernels: an expression compiled for the block interpreter, which stores it at every point of some variables.
//
// The points form a table. Its lanes are the values of one of the last variables, and its rows those of all the others,
// in row-major order. A kernel is immutable, so any number of threads may run parts of one.
#pragma once

#include <stdatomic.h>

#include "plan/executor.h"

// Where a run's buffers are.
typedef struct {
    char *arena;
    const Binding *inputs, *outputs;
    atomic_int fault; // that of a check that failed, or 0
} Memory;

Binding memory_of(const Memory *memory, const Buffer *buffer);

typedef struct {
    Ex value;
    int rank;
    const Ex *variables;
    Type type;              // of the elements stored
    Ex address;             // where each goes; if null,
    const int64_t *strides; // the variables' factors in that address
    bool epilogue;          // it may use the accumulator, and its lanes are the last variable however short that is
    bool skips;             // as a map, it may leave out the points beyond a variable's limit
} KernelSource;

typedef struct {
    int64_t rows, lanes;
    double cost; // roughly the operations for one point
    size_t scratch_bytes;
    const struct Code *code;
    Ex outer, lane; // null, or the rows' slowest variable and that of the lanes
} Kernel;

// A part of a kernel's table.
typedef struct {
    int64_t row, rows, lane, lanes;
    const float *sums; // an epilogue's accumulators, from the part's first point
    int64_t pitch;     // elements from one of their rows to the next
} Tile;

// Builds no expressions.
Kernel kernel_compile(Pool *pool, const KernelSource *source);

// `scratch` is 64-byte aligned, and `out` need not be aligned at all. It allocates nothing.
void kernel_run(const Kernel *kernel, Memory *memory, Tile tile, void *out, void *scratch);
