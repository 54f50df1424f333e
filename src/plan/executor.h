// What runs a plan. A device builds a program (weights and kernels, shared between threads), and a program opens
// runners (an arena, one run at a time). Each lives until the pool that it was made in is destroyed, and
// must not outlive what it was made from. Only the calls that take a pool need guarded().
#pragma once

#include "base/key.h"
#include "plan/profile.h"

typedef struct Executor Executor;

// An executor's own device, program, runner and stream start with these.
typedef struct {
    const Executor *executor;
    const char *name;   // "cpu" or "cuda:N"
    const char *detail; // the card's name
    int threads;        // as in stoker_options
    Entries carried;    // by the model's engine file; a build looks here before it looks in the cache
    stoker_log *log;    // may be null
    void *log_user;
} Device;

[[gnu::format(printf, 3, 4)]] void device_log(const Device *device, stoker_level level, const char *format, ...);

typedef struct {
    Device *device;
    const Plan *plan;
    size_t kernels, weight_bytes;
    size_t model_bytes, runner_bytes; // the most GPU memory that it holds, and that each of its runners does
    Entries derived;                  // what an engine file must carry for this build to compile and tune nothing
} Program;

typedef struct {
    Program *program;
} Runner;

// A GPU's queue of work, which the runners of one session share.
typedef struct {
    void *own, *current; // the driver's; the second is where runs go
    bool timed;
    float milliseconds[3]; // of the latest run: its copies in, its kernels and its copies out
} Stream;

// What follows a start: a finish at once, anything, or the launches of a graph that the caller is capturing.
typedef enum { RUN_AWAITED, RUN_QUEUED, RUN_CAPTURED } Manner;

// The memory of one of a plan's inputs or outputs, of any alignment. `bytes` is the buffer's size, or less if the
// buffer is bounded or has a limit.
typedef struct {
    void *data;
    size_t bytes;
    stoker_memory memory;
} Binding;

// Work that is not Stoker's own, which a GPU's runner does in place of a plan's steps.
typedef struct Guest {
    // Queues it on the driver's `stream`, given where the plan's inputs and outputs are. It may lower the `bytes` of
    // the run's output bindings.
    Status (*run)(struct Guest *guest, void *const *inputs, void *const *outputs, void *stream);
    void *user;
    Binding *apart;  // for each output: empty, or the GPU memory in which the run has left it instead
    bool replayable; // a capture of one run may stand for later ones with the same addresses
    bool changed;    // in more than addresses, since the last run; the runner clears it
} Guest;

enum { GUEST_ALIGNMENT = 256 }; // of those addresses, none of which is null

typedef struct {
    stoker_progress *report; // may be null
    void *user;
} Progress;

static inline void progress_report(Progress progress, const char *task, size_t done, size_t total) {
    if (progress.report && total) progress.report(progress.user, task, done, total);
}

struct Executor {
    bool gpu;
    // May add to the plan's pool and Exprs, which must outlive the program.
    Status (*build)(Pool *pool, Device *device, Plan *plan, Progress progress, Program **program);
    Status (*open)(Pool *pool, Program *program, Stream *stream, Runner **runner);
    // The CPU does the whole run here. A warm one allocates nothing.
    Status (*start)(Runner *runner, Manner manner, const Binding *inputs, const Binding *outputs);
    // Waits for what was started, and completes the latest run's `outputs` unless they are null. `*fault` is 0, or the
    // number of one of the plan's faults that arose since the last finish.
    Status (*finish)(Runner *runner, const Binding *outputs, int *fault);
    // Null on the CPU, as its streams are.
    Status (*allocate)(Device *device, size_t bytes, void **pointer);
    void (*free)(Device *device, void *pointer);
    Status (*copy)(Device *device, void *to, const void *from, size_t bytes);
    Status (*open_stream)(Pool *pool, Device *device, Stream **stream);
    Status (*use)(Stream *stream, void *handle);
    // Orders later runs after the driver's event `other`, or after the work that is now queued on its stream `other`.
    Status (*wait)(Stream *stream, void *other, bool is_event);
    Status (*is_capturing)(Stream *stream, bool *capturing);
    // Waits until all that a run on the stream would come after is done.
    Status (*catch_up)(Stream *stream);
    // Times each step of the run that has just finished with these bindings, by running it many times more.
    Status (*profile)(Pool *pool, Runner *runner, const Binding *inputs, const Binding *outputs, Profile *profile);
    // After such a run, does it again up to one step, and copies a buffer that this writes to `out`. Null on the CPU.
    Status (*peek)(Pool *pool, Runner *runner, const Binding *inputs, size_t step, const Buffer *buffer, void *out);
    // As `open`, for a program whose plan has only inputs and outputs. No run of it may be captured. Null on the CPU.
    Status (*host)(Pool *pool, Program *program, Stream *stream, Guest *guest, Runner **runner);
    // As catch_up(), but for the stream's own handle alone, so any thread may call it during a run.
    Status (*catch_up_own)(Stream *stream);
};
