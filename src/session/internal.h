// What the files of the session layer share: the model, and its builds.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/sized.h"
#include "graph/wants.h"
#include "session/model.h"

// How many builds a session stays ready for, and how many a model keeps when none is in use.
enum { CACHED_BUILDS = 8 };

// Dimensions past the rank are zero, as are the strides of a dense tensor, so shapes compare as bytes.
typedef struct {
    int64_t rank, strided, dims[MAX_RANK], strides[MAX_RANK];
} Shape;

// The elements of a small input, dense and then zeros. With its dimensions, it is a constant of a build.
typedef struct {
    bool known;
    int64_t rank, dims[MAX_RANK], data[MAX_WANTED_ELEMENTS];
} Content;

// What builds have found out about an input's elements. It only ever moves on in this order.
typedef enum {
    INTEREST_NONE,
    INTEREST_WISHED,
    INTEREST_LOST, // they were wished for, but differ too often to be worth a build each time
    INTEREST_NEEDED
} Interest;

// What a run needs of a build.
typedef struct {
    stoker_precision precision;
    const Shape *shapes;   // of the inputs; that of a bounded input is its bound
    const size_t *outputs; // by their places among the model's
    size_t output_count;
    const Content *contents; // of the inputs
} Demand;

// The model as a program. Only `users` and `next` ever change.
typedef struct Build {
    Pool *pool; // holds the build itself
    Demand demand;
    // Null if it is specialised to the demand's shapes. Else it is flexible, and serves each axis of each input from
    // `least` to `demand.shapes`.
    const Shape *least;
    const struct OpaqueProfile *profile; // null unless the model is opaque
    const Graph *graph;
    Program *program;
    size_t users;
    struct Build *next;
} Build;

// Shapes that get a specialised build. Sessions read the list with no lock.
typedef struct Favourite {
    const Shape *shapes;
    const struct Favourite *next;
} Favourite;

// All before `lock` is constant once the model is loaded.
struct stoker_model {
    Pool *pool; // holds the model itself
    atomic_size_t references;
    const struct Engine *engine; // the file's contents, with the precision and dimensions that are in force
    const Graph *graph;
    const stoker_port *inputs, *outputs;
    Table input_ports;     // stoker_port by name
    Table ranges;          // stoker_dim by name
    struct Opaque *opaque; // null unless a module runs it whole; see opaque/opaque.h
    Device *device;
    const char *device_detail;
    stoker_precision precision;
    Progress progress;
    pthread_mutex_t lock;
    Build *builds; // the latest used first
    _Atomic(const Favourite *) favourites;
    bool rigid;                   // a flexible build has failed
    _Atomic(Interest) *interests; // for each input
    atomic_uint lessons;          // how often one of those has changed
};

// Whether its file is a TensorRT plan.
bool is_plan(const stoker_model *model);

// Checks the caller's options, which may be null, and gives them at this version's size.
Status options_read(const stoker_options *given, stoker_options *options);
// `*detail` names the card, or says why "auto" took the CPU.
Status device_open(Pool *pool, const stoker_options *options, Device **device, const char **detail);

// Describes inputs or outputs of `graph`. What was not inferred is filled in from the file's declarations.
const stoker_port *ports_describe(const Graph *graph, Values values);

// shapes.c

Status no_such_port(const char *role, const char *name, const stoker_port *ports, size_t count);
// Checks the caller's inputs by name and type, and lists them and their shapes in the model's order.
Status inputs_read(const stoker_model *model, const stoker_tensor *given, size_t count, const stoker_tensor **inputs,
                   Shape *shapes);
// Checks shapes against the file and the ranges.
Status shapes_check(Pool *pool, const stoker_model *model, const Shape *shapes);
static inline bool shapes_equal(const stoker_model *model, const Shape *a, const Shape *b) {
    return memcmp(a, b, model->graph->inputs.count * sizeof *a) == 0;
}
// Such as " x[1..8,3], y[2]", with a space first.
const char *shapes_text(Pool *pool, const stoker_model *model, const Shape *least, const Shape *most);
// The range of an axis of an input, or null.
const stoker_dim *range_of(const stoker_model *model, const Value *input, int axis);

// contents.c

// Reads the inputs that builds are interested in, once `stream` has caught up; it may be null. One that has no data
// stays unknown, as do all during a capture, since its replays would not look again.
Status contents_read(const stoker_model *model, const stoker_tensor *const *inputs, const Shape *shapes, Stream *stream,
                     bool captured, Content *contents);
// Whether `given` has all that `fixed` has.
bool contents_match(size_t count, const Content *fixed, const Content *given);
// Makes constants of the known ones, in a copy of the model's graph.
void contents_apply(const stoker_model *model, const Content *contents, Graph *graph);
// After a build of `graph` has failed with `status`: notes which inputs it wanted. If `lessons` has then changed, the
// caller should read the contents again and make another attempt.
Status contents_learn(stoker_model *model, const Graph *graph, Status status);
// Before a new build, under the lock.
void contents_review(stoker_model *model, const Content *contents);

// build.c

// `least` is null for a specialised build.
Status build_create(stoker_model *model, const Demand *demand, const Shape *least, Build **build);
// Whether a build is right for a demand. For a flexible one it sets `sizes`, of the plan's `size_count`.
bool build_serves(const Build *build, const Demand *demand, int64_t *sizes);
// Whether it would be, but for the shapes.
bool build_is_kin(const Build *build, const Demand *demand);

// builds.c

bool is_favourite(const stoker_model *model, const Shape *shapes);
// The build for a demand, which is made if the model has none. It lasts until build_release(). `sizes` is scratch, with
// room for every axis of the inputs.
Status build_acquire(stoker_model *model, const Demand *demand, int64_t *sizes, Build **build);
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
