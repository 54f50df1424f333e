// Maps on a GPU. A thread takes a vector of lanes along one variable and a few repeats along another, which then share
// their loads, as the outputs of a depthwise convolution do. Long reductions are shared between threads.
// In a row map those threads share the row's points too, and each reduces the elements that it then finishes.
#pragma once

#include "cuda/generate/emit.h"

enum {
    MAX_REPEATS = 7,
    MAX_UNROLLED_TRIPS = 64,
    SHARED_TRIPS = 16, // a shorter reduction is always one thread's
};

typedef struct {
    int vector, lanes;       // the place of a variable, and how many of its values a thread takes
    int repeated, repeats;   // the same
    int sharers, neighbours; // as in kernels/across.cuh
    int threads;
    int64_t blocks;
    bool by_rows;           // lanes and repeats are both along the row, and the sharers take turns at its vectors
    bool staged;            // it is a stage of a bundle, whose first variable is the block's number
    int constant_registers; // for what is loaded before the wait
    double cost;            // in clock cycles
} Mapping;

typedef VECTOR(Mapping) Mappings;

// The ways to run a map. With `stage_threads` not 0 it is a stage in blocks of that size, and there may be none.
Mappings mappings_of(Pool *pool, const Target *target, const Step *step, int stage_threads);
// Removes and returns the one to try next: the cheapest, with a handicap for each that is like one taken before.
Mapping mappings_take(Mappings *mappings);

// The points that threads take, each with its lanes and repeats.
int64_t mapping_points(const Step *step, const Mapping *mapping);
// What its shared reductions need, from the start of shared memory.
size_t mapping_shared_bytes(const Mapping *mapping);
// Whether `e` is a reduction that stands in no other's loop and is long enough to share.
bool is_shareable(const Step *step, Ex e);

// Adds a struct of that name to the source. Its prepare() goes before the wait, and its run() after.
void map_write(Source *source, const char *name, const Step *step, const Mapping *mapping, Stores stores);
