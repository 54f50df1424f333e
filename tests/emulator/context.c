// The stand-in driver's one device, its contexts, streams and events.
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "emulator.h"

enum { MAX_DEPTH = 64 };

struct CUctx_st {
    atomic_int references;
};

struct CUevent_st {
    bool timed, recorded;
};

static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st primary;
static thread_local CUcontext stack[MAX_DEPTH];
static thread_local int depth;
static thread_local CUstreamCaptureMode capture_mode;
static atomic_int captures;
static unsigned seed;
static atomic_long stream_waits;
CUresult (*emulator_mishap)(const char *call);

const Card *card(void) {
    static const Card cards[] = {
        {90, 132, 227 << 10}, {75, 40, 64 << 10}, {80, 108, 163 << 10}, {89, 58, 99 << 10}, {120, 170, 99 << 10}};
    const char *wanted = getenv("STOKER_EMULATE_ARCH");
    for (size_t i = 0; i < sizeof cards / sizeof *cards; i++)
        if (!wanted || strtol(wanted, nullptr, 10) == cards[i].architecture) return &cards[i];
    return nullptr;
}

static int multiprocessors(void) {
    const char *wanted = getenv("STOKER_EMULATE_MULTIPROCESSORS");
    return wanted ? (int)strtol(wanted, nullptr, 10) : card()->multiprocessors;
}

CUresult refuse(CUresult result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    dprintf(2, "emulator: ");
    vdprintf(2, format, arguments);
    dprintf(2, "\n");
    va_end(arguments);
    return result;
}

unsigned random_below(unsigned count) { return (unsigned)rand_r(&seed) % count; }

int lock_driver(void) { return pthread_mutex_lock(&driver_lock); }
void unlock_driver(const int *) { pthread_mutex_unlock(&driver_lock); }

int emulator_context_depth(void) { return depth; }
long emulator_context_references(void) { return primary.references; }
long emulator_stream_waits(void) { return stream_waits; }

[[gnu::constructor]] static void read_seed(void) {
    const char *text = getenv("STOKER_EMULATE_SEED");
    seed = text ? (unsigned)strtoul(text, nullptr, 10) : 0;
}

CUresult cuInit(unsigned) {
    return card() ? CUDA_SUCCESS : refuse(CUDA_ERROR_NO_DEVICE, "STOKER_EMULATE_ARCH must be 75, 80, 89, 90 or 120");
}

CUresult cuDriverGetVersion(int *version) {
    const char *wanted = getenv("STOKER_EMULATE_VERSION");
    *version = wanted ? (int)strtol(wanted, nullptr, 10) : CUDA_VERSION;
    return CUDA_SUCCESS;
}

// The real NVRTC asks whichever driver is loaded for its private cache, and crashes if this call is missing.
CUresult cuGetExportTable(const void **, const CUuuid *) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused by the emulator; see standard error";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    MAY_FAIL();
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    MAY_FAIL();
    *device = 0;
    return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

// Caches are keyed by the name, so it holds all else that decides what a compilation gives.
CUresult cuDeviceGetName(char *name, int room, CUdevice) {
    MAY_FAIL();
    const char *checked = getenv("STOKER_EMULATE_NVRTC");
    const int length = snprintf(name, (size_t)room, "Emulated sm_%d (%s%s)", card()->architecture, DEVICE_HEADERS_HASH,
                                checked && *checked == '0' ? ", unchecked" : "");
    return length < room ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    MAY_FAIL();
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = card()->architecture / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = card()->architecture % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = multiprocessors(); break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = (int)card()->shared_bytes; break;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: *value = 1'980'000; break;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *value = 2'619'000; break;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: *value = 5120; break;
    default: return refuse(CUDA_ERROR_NOT_SUPPORTED, "device attribute %d is not emulated", attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
    MAY_FAIL();
    primary.references++;
    *context = &primary;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
    if (!primary.references) return refuse(CUDA_ERROR_INVALID_CONTEXT, "the context is released once too often");
    primary.references--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    if (!context || !context->references || depth == MAX_DEPTH)
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "a context that is not retained is pushed, or one too many");
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER_TO_RELEASE();
    if (context) *context = current_context();
    depth--;
    return CUDA_SUCCESS;
}

CUcontext current_context(void) { return depth ? stack[depth - 1] : nullptr; }

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER();
    *device = 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *, unsigned, CUdevice) {
    *context = malloc(sizeof **context);
    if (!*context) return CUDA_ERROR_OUT_OF_MEMORY;
    (*context)->references = 1;
    return cuCtxPushCurrent(*context);
}

CUresult cuCtxDestroy(CUcontext context) {
    if (current_context() == context) depth--;
    free(context);
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    const CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

bool may_synchronise(void) { return !captures || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED; }
void count_captures(int change) { captures += change; }

static bool is_default(CUstream stream) { return (uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD; }
CUgraph capture_of(CUstream stream) { return is_default(stream) ? nullptr : stream->capture; }

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    ENTER();
    *context = is_default(stream) ? current_context() : stream->context;
    return CUDA_SUCCESS;
}

// Handles come from malloc(), so LeakSanitizer finds those that are never destroyed.

CUresult cuStreamCreate(CUstream *stream, unsigned) {
    ENTER();
    *stream = malloc(sizeof **stream);
    if (!*stream) return CUDA_ERROR_OUT_OF_MEMORY;
    **stream = (struct CUstream_st){current_context()};
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    ENTER_TO_RELEASE();
    if (!stream) return refuse(CUDA_ERROR_INVALID_HANDLE, "the null stream is destroyed");
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER();
    if (capture_of(stream) || !may_synchronise())
        return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a wait during a capture");
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER();
    return event->recorded ? CUDA_SUCCESS : refuse(CUDA_ERROR_INVALID_HANDLE, "an event was never recorded");
}

CUresult cuStreamWaitEvent(CUstream, CUevent event, unsigned) {
    ENTER();
    if (!event->recorded) return refuse(CUDA_ERROR_INVALID_HANDLE, "a wait for an event that was never recorded");
    stream_waits++;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER();
    *event = calloc(1, sizeof **event);
    if (!*event) return CUDA_ERROR_OUT_OF_MEMORY;
    (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    ENTER_TO_RELEASE();
    if (!event) return refuse(CUDA_ERROR_INVALID_HANDLE, "the null event is destroyed");
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER();
    if (capture_of(stream)) return refuse(CUDA_ERROR_NOT_SUPPORTED, "captured events are not emulated");
    event->recorded = true;
    return CUDA_SUCCESS;
}

// Random times make the tuner choose every kind of recipe.
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER();
    if (!start->timed || !end->timed || !start->recorded || !end->recorded)
        return refuse(CUDA_ERROR_INVALID_HANDLE, "an event has no time");
    *milliseconds = 0.1F + (0.001F * (float)random_below(100));
    return CUDA_SUCCESS;
}
