// A module for the tests, which fills the table of session/opaque/table.h with a second, private Stoker model. So any
// ONNX file can stand behind the table, on either device. It refuses whatever the table says that the core never does.
//
// Its plan is a Header, then the ranges of each profile's inputs, then the ONNX file; tests/opaque.py writes them too.
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "session/opaque/table.h"

enum { MAX_PORTS = 8, WORKSPACE_BYTES = 1000, FORMAT = 1 };
enum { REFUSES_CAPTURE = 1, FAILS_TO_RUN = 2, LAST_INPUT_ON_HOST = 4, HAS_FLOAT8 = 8 };

typedef struct {
    char start[32]; // by which the core knows a plan
    int64_t format, quirks, profiles, inputs;
} Header;

typedef int64_t Range[3][STOKER_MAX_RANK];

struct OpaqueEngine {
    stoker_model *model;
    Header header;
    const stoker_port *inputs, *outputs;
    size_t output_count;
    Range ranges[];
};

struct OpaqueContext {
    OpaqueEngine *engine;
    int profile;
    OpaqueRoom room;
    stoker_session *session;
    stoker_tensor prepared[MAX_PORTS];
    bool warm; // it has run since its shapes changed
};

static _Atomic(OpaqueSay *) say;
STOKER_API extern _Atomic long opaque_runs; // the calls of enqueue(), which tests read
_Atomic long opaque_runs;

static bool fail(const char *reason) {
    say(true, reason);
    return false;
}

static bool succeeded(stoker_status status) { return !status || fail(stoker_last_error()); }

static const char *start(OpaqueSay *listener) {
    say = listener;
    const char *release = getenv("OPAQUE_RELEASE");
    return release ? release : "Opaque 1";
}

static void adopt(void *, const char *path) { say(false, path); }

static bool compile(const OpaqueOrder *order) {
    const size_t start = sizeof(Header) + (order->range_count * sizeof(Range));
    char *plan = malloc(start + order->onnx_bytes);
    if (!plan) return fail("out of memory");
    memcpy(plan, &(Header){"ftrt", FORMAT, 0, 1, (int64_t)order->range_count}, sizeof(Header));
    for (size_t i = 0; i < order->range_count; i++)
        memcpy(plan + sizeof(Header) + (i * sizeof(Range)),
               (const char *)&order->ranges[i] + offsetof(OpaqueRange, least), sizeof(Range));
    memcpy(plan + start, order->onnx, order->onnx_bytes);
    order->deliver(order->user, plan, start + order->onnx_bytes);
    free(plan);
    return true;
}

static bool load_onnx(const char *onnx, size_t bytes, const char *device, stoker_model **model) {
    const int file = memfd_create("plan", 0);
    if (file < 0) return fail("no file");
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    const stoker_options options = {sizeof options, device, STOKER_PRECISION_EXACT, .threads = 1};
    const bool loaded =
        write(file, onnx, bytes) == (ssize_t)bytes && succeeded(stoker_model_load(path, &options, model));
    (void)close(file);
    return loaded;
}

static void unload(OpaqueEngine *engine) {
    stoker_model_destroy(engine->model);
    free(engine);
}

static OpaqueEngine *load(const void *plan, size_t bytes, const char *device, int *ports, int *profiles) {
    Header header = {};
    if (bytes >= sizeof header) memcpy(&header, plan, sizeof header);
    const size_t ranges = (size_t)(header.profiles * header.inputs) * sizeof(Range), start = sizeof header + ranges;
    OpaqueEngine *engine =
        header.format == FORMAT || fail("the plan is of another format") ? calloc(1, sizeof *engine + ranges) : nullptr;
    if (!engine) return nullptr;
    engine->header = header;
    memcpy(engine->ranges, (const char *)plan + sizeof header, ranges);
    if (!load_onnx((const char *)plan + start, bytes - start, device, &engine->model)) {
        unload(engine);
        return nullptr;
    }
    engine->inputs = stoker_model_inputs(engine->model, nullptr);
    engine->outputs = stoker_model_outputs(engine->model, &engine->output_count);
    *ports = (int)(header.inputs + (int64_t)engine->output_count);
    *profiles = (int)header.profiles;
    return engine;
}

// The outputs come first, so that a port's number is not its place.
static void describe(OpaqueEngine *engine, int index, OpaquePort *port) {
    const int input = index - (int)engine->output_count;
    const stoker_port *own = input < 0 ? &engine->outputs[index] : &engine->inputs[input];
    const Header *header = &engine->header;
    *port = (OpaquePort){own->name,
                         input < 0,
                         header->quirks & LAST_INPUT_ON_HOST && input + 1 == header->inputs,
                         header->quirks & HAS_FLOAT8 ? "float8" : nullptr,
                         own->type,
                         own->rank};
    memcpy(port->shape, own->shape, sizeof port->shape);
}

static void range(OpaqueEngine *engine, int profile, OpaqueRange *range) {
    int64_t input = 0;
    while (strcmp(engine->inputs[input].name, range->name) != 0) input++;
    memcpy((char *)range + offsetof(OpaqueRange, least), engine->ranges[(profile * engine->header.inputs) + input],
           sizeof(Range));
}

// It differs between profiles, so that the session's figures show which one is in use.
static size_t workspace_bytes(OpaqueEngine *, int profile) { return WORKSPACE_BYTES + (size_t)profile; }

static void close_context(OpaqueContext *context) {
    stoker_session_destroy(context->session);
    free(context);
}

static OpaqueContext *open_context(OpaqueEngine *engine, int profile, void *workspace, OpaqueRoom room, void *) {
    OpaqueContext *context = workspace || fail("no workspace") ? calloc(1, sizeof *context) : nullptr;
    if (!context) return nullptr;
    *context = (OpaqueContext){engine, profile, room};
    if (succeeded(stoker_session_create(engine->model, &context->session))) return context;
    close_context(context);
    return nullptr;
}

// The public interface marks an axis that the data decides only by its name.
static bool is_measured(const stoker_port *port, int axis) {
    return port->shape[axis] < 0 && strncmp(port->dim_names[axis], "at most", strlen("at most")) == 0;
}

static bool reshape(OpaqueContext *context, stoker_tensor *tensors) {
    const OpaqueEngine *engine = context->engine;
    const size_t outputs = engine->output_count, inputs = (size_t)engine->header.inputs;
    const Range *ranges = &engine->ranges[(size_t)context->profile * inputs];
    stoker_tensor given[MAX_PORTS];
    for (size_t i = 0; i < inputs; i++) {
        given[i] = tensors[outputs + i];
        if (!(engine->header.quirks & LAST_INPUT_ON_HOST) || i + 1 < inputs) given[i].data = nullptr;
        for (int axis = 0; axis < given[i].rank; axis++)
            if (given[i].shape[axis] < ranges[i][0][axis] || given[i].shape[axis] > ranges[i][2][axis])
                return fail("a shape is outside the profile");
    }
    context->warm = false;
    if (!succeeded(stoker_session_prepare(context->session, given, inputs, context->prepared, outputs))) return false;
    for (size_t i = 0; i < outputs; i++) {
        tensors[i].bytes = context->prepared[i].bytes;
        for (int axis = 0; axis < tensors[i].rank; axis++)
            tensors[i].shape[axis] = is_measured(&engine->outputs[i], axis) ? -1 : context->prepared[i].shape[axis];
    }
    return true;
}

static void *driver_call(const char *name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name); }

static bool run(const OpaqueContext *context, const stoker_tensor *inputs, stoker_tensor *outputs, void *stream,
                bool gpu) {
    const OpaqueEngine *engine = context->engine;
    const size_t count = (size_t)engine->header.inputs;
    if (engine->header.quirks & FAILS_TO_RUN) return fail("it never runs");
    if (!gpu) return succeeded(stoker_session_run(context->session, inputs, count, outputs, engine->output_count));
    static CUresult (*_Atomic is_capturing)(CUstream, CUstreamCaptureStatus *);
    static CUresult (*_Atomic exchange_mode)(CUstreamCaptureMode *);
    if (!exchange_mode) {
        is_capturing = driver_call("cuStreamIsCapturing");
        exchange_mode = driver_call("cuThreadExchangeStreamCaptureMode");
    }
    CUstreamCaptureStatus capturing;
    if (is_capturing(stream, &capturing) != CUDA_SUCCESS) return fail("no stream");
    if (capturing && (!context->warm || engine->header.quirks & REFUSES_CAPTURE)) return fail("it cannot be captured");
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED; // as the private session allocates for a capture
    (void)exchange_mode(&mode);
    bool measured = false; // only then does it wait
    for (size_t i = 0; i < engine->output_count; i++)
        for (int axis = 0; axis < outputs[i].rank; axis++) measured |= is_measured(&engine->outputs[i], axis);
    const bool ran = succeeded(stoker_session_set_stream(context->session, stream)) &&
                     succeeded((measured ? stoker_session_run : stoker_session_start)(context->session, inputs, count,
                                                                                      outputs, engine->output_count));
    (void)exchange_mode(&mode);
    return ran;
}

static bool enqueue(OpaqueContext *context, stoker_tensor *tensors, void *stream) {
    const size_t count = context->engine->output_count, all = count + (size_t)context->engine->header.inputs;
    stoker_tensor outputs[MAX_PORTS];
    opaque_runs++;
    for (size_t i = 0; i < count; i++) {
        outputs[i] = tensors[i];
        outputs[i].bytes = context->prepared[i].bytes;
        if (outputs[i].data) continue;
        // More than the bound, and more aligned than the rest, as an allocator may be asked for.
        outputs[i].data = context->room.reserve(context->room.user, (int)i, outputs[i].bytes + 4096, 1024);
        if (!outputs[i].data || (uintptr_t)outputs[i].data % 1024) return fail("no room");
    }
    for (size_t i = 0; i < all; i++)
        if (tensors[i].memory == STOKER_GPU && ((uintptr_t)tensors[i].data % 256 || (i >= count && !tensors[i].data)))
            return fail("an address is null or not aligned");
    if (!run(context, tensors + count, outputs, stream, tensors->memory == STOKER_GPU)) return false;
    for (size_t i = 0; i < count; i++) memcpy(tensors[i].shape, outputs[i].shape, sizeof tensors->shape);
    context->warm = true;
    return true;
}

const OpaqueModule stoker_opaque_module = {OPAQUE_VERSION, true,          start,    adopt,  compile,
                                           load,           unload,        describe, range,  workspace_bytes,
                                           open_context,   close_context, reshape,  enqueue};
