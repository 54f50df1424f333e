// What runs a plan. A device builds a program (weights and kernels, shared between threads), and a program opens
// runners (an arena, one run at a time). Each lives until the pool that it was made in is destroyed, and
// must not outlive what it was made from. All but `run`, `wait` and the memory calls need guarded().
#pragma once

#include "base/key.h"
#include "plan/plan.h"

typedef struct Executor Executor;

// An executor's own device, program, runner and stream start with these.
typedef struct {
    const Executor *executor;
    const char *name;   // "cpu" or "cuda:N"
    const char *detail; // the card's name
    int threads;        // as in stoker_options
    Entries carried;    // by the model's engine file; a build looks here before it looks in the cache
} Device;

typedef struct {
    Device *device;
    const Plan *plan;
    size_t kernels, weight_bytes;
    Entries derived; // what an engine file must carry for this build to compile and tune nothing
} Program;

typedef struct {
    Program *program;
} Runner;

// A GPU's queue of work, which the runners of one session share.
typedef struct {
    void *handle; // the driver's
} Stream;

// The memory of one of a plan's inputs or outputs, of any alignment. `bytes` is the buffer's size, or less if it is
// a bounded input.
typedef struct {
    void *data;
    size_t bytes;
    stoker_memory memory;
} Binding;

typedef struct {
    stoker_progress *report; // may be null
    void *user;
} Progress;

struct Executor {
    bool gpu;
    // May add to the plan's pool and Exprs, which must outlive the program.
    Status (*build)(Pool *pool, Device *device, Plan *plan, Progress progress, Program **program);
    Status (*open)(Pool *pool, Program *program, const Stream *stream, Runner **runner);
    // Runs and waits. `*fault` is 0 or the number of one of the plan's faults. A warm run allocates nothing.
    Status (*run)(Runner *runner, const Binding *inputs, const Binding *outputs, int *fault);
    // Null on the CPU, as its streams are.
    Status (*allocate)(Device *device, size_t bytes, void **pointer);
    void (*free)(Device *device, void *pointer);
    Status (*copy)(Device *device, void *to, const void *from, size_t bytes);
    Status (*open_stream)(Pool *pool, Device *device, Stream **stream);
    // Orders `stream` after the work that is now queued on the driver's stream `other`.
    Status (*wait)(Stream *stream, void *other);
};
