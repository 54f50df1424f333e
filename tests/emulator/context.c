// The stand-in driver's one device, its context, streams and events.
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "emulator.h"

struct CUctx_st {
    atomic_int references;
};

struct CUstream_st {
    char unused;
};

struct CUevent_st {
    bool timed, recorded;
};

static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st primary;
static thread_local int depth;
static unsigned seed;
static atomic_long stream_waits;

const Card *card(void) {
    static const Card cards[] = {{90, 132, 227 << 10}, {80, 108, 163 << 10}, {75, 40, 64 << 10}};
    const char *wanted = getenv("STOKER_EMULATE_ARCH");
    for (size_t i = 0; i < sizeof cards / sizeof *cards; i++)
        if (!wanted || strtol(wanted, nullptr, 10) == cards[i].architecture) return &cards[i];
    return nullptr;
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
long emulator_stream_waits(void) { return stream_waits; }

[[gnu::constructor]] static void read_seed(void) {
    const char *text = getenv("STOKER_EMULATE_SEED");
    seed = text ? (unsigned)strtoul(text, nullptr, 10) : 0;
}

CUresult cuInit(unsigned) {
    return card() ? CUDA_SUCCESS : refuse(CUDA_ERROR_NO_DEVICE, "STOKER_EMULATE_ARCH must be 75, 80 or 90");
}

// The real NVRTC asks whichever driver is loaded for its private cache, and crashes if this call is missing.
CUresult cuGetExportTable(const void **, const CUuuid *) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused by the emulator; see standard error";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = 0;
    return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

// Caches are keyed by the name, so it holds all else that decides what a compilation gives.
CUresult cuDeviceGetName(char *name, int room, CUdevice) {
    const char *checked = getenv("STOKER_EMULATE_NVRTC");
    const int length = snprintf(name, (size_t)room, "Emulated sm_%d (%s%s)", card()->architecture, DEVICE_HEADERS_HASH,
                                checked && *checked == '0' ? ", unchecked" : "");
    return length < room ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = card()->architecture / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = card()->architecture % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = card()->multiprocessors; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = (int)card()->shared_bytes; break;
    default: return refuse(CUDA_ERROR_NOT_SUPPORTED, "device attribute %d is not emulated", attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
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
    if (context != &primary || !primary.references)
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "a context that is not retained is pushed");
    depth++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER();
    if (context) *context = &primary;
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = depth ? &primary : nullptr;
    return CUDA_SUCCESS;
}

// Handles come from malloc(), so LeakSanitizer finds those that are never destroyed.

CUresult cuStreamCreate(CUstream *stream, unsigned) {
    ENTER();
    *stream = malloc(sizeof **stream);
    return *stream ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamDestroy(CUstream stream) {
    ENTER();
    if (!stream) return refuse(CUDA_ERROR_INVALID_HANDLE, "the null stream is destroyed");
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream) {
    ENTER();
    return CUDA_SUCCESS;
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
    ENTER();
    if (!event) return refuse(CUDA_ERROR_INVALID_HANDLE, "the null event is destroyed");
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream) {
    ENTER();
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
