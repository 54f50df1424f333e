// What the files of the session layer share: the model, and its builds for particular input shapes.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "session/model.h"

// How many sets of input shapes a session stays ready for, and how many builds a model keeps when none is in use.
enum { CACHED_SHAPES = 8 };

// Dimensions past the rank are zero, so shapes compare as bytes.
typedef struct {
    int64_t rank, dims[MAX_RANK];
} Shape;

// The model, specialised to one set of input shapes and one precision. Only `users` and `next` ever change.
typedef struct Build {
    Pool *pool; // holds the build itself
    stoker_precision precision;
    const Shape *shapes; // of the inputs; that of a bounded input is its bound
    const Graph *graph;
    Program *program;
    const stoker_tensor *outputs; // as stoker_session_prepare() describes them
    size_t users;
    struct Build *next;
} Build;

// All but `builds` is constant once the model is loaded.
struct stoker_model {
    Pool *pool; // holds the model itself
    atomic_size_t references;
    const struct Engine *engine; // the file's contents, with the precision and dimensions that are in force
    const Graph *graph;
    const stoker_port *inputs, *outputs;
    Table input_ports; // stoker_port by name
    Table ranges;      // stoker_dim by name
    Device *device;
    const char *device_detail;
    stoker_precision precision;
    Progress progress;
    pthread_mutex_t lock;
    Build *builds; // under `lock`; the latest used first
};

// Checks the caller's options, which may be null, and gives them at this version's size.
Status options_read(const stoker_options *given, stoker_options *options);
Status model_open_device(stoker_model *model, const stoker_options *options);

// Describes inputs or outputs of `graph`. What was not inferred is filled in from the file's declarations.
const stoker_port *ports_describe(const Graph *graph, Values values);

bool build_matches(const Build *build, const Shape *shapes, stoker_precision precision);
// The build for these shapes, which is made if the model has none. It lasts until build_release().
Status build_acquire(stoker_model *model, const Shape *shapes, stoker_precision precision, Build **build);
void build_release(stoker_model *model, Build *build);

static inline Status missing_argument(const char *function) {
    return FAIL(STOKER_INVALID, "%s: an argument that is needed is NULL", function);
}

// Sets `*pool` to a new pool and runs a task under guarded(). If that fails, the pool is destroyed again.
static inline Status in_new_pool(Pool **pool, Status (*task)(void *context), void *context) {
    *pool = pool_create();
    const Status status = *pool ? guarded(task, context) : FAIL(STOKER_NO_MEMORY, "out of host memory");
    if (status) pool_destroy(*pool);
    return status;
}
