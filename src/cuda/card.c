#include "cuda/card.h"

#include <stdlib.h>
#include <string.h>

#include "image/raster.h"

enum { OLDEST_ARCHITECTURE = 75, NAME_BYTES = 256 };

// While any thread captures a graph, the driver refuses allocations and waits on every thread whose mode is not
// relaxed, and spoils the capture. Ours never touch a stream that is being captured.
static thread_local struct {
    int depth;
    CUstreamCaptureMode callers;
} entered;

static CUresult push_context(const Card *card) {
    const CUresult result = driver.cuCtxPushCurrent(card->context);
    if (result != CUDA_SUCCESS || entered.depth++) return result;
    entered.callers = CU_STREAM_CAPTURE_MODE_RELAXED;
    (void)driver.cuThreadExchangeStreamCaptureMode(&entered.callers);
    return result;
}

Status cuda_device_enter(Device *device) {
    TRY(driver_check_process());
    return driver_status("cuCtxPushCurrent", push_context((Card *)device)) ? STOKER_DEVICE : STOKER_OK;
}

void cuda_device_leave(Device *) {
    if (!--entered.depth) (void)driver.cuThreadExchangeStreamCaptureMode(&entered.callers);
    CUcontext left;
    (void)driver.cuCtxPopCurrent(&left);
}

Status card_guarded(Card *card, Status (*task)(void *context), void *context) {
    return IN_CONTEXT(card, guarded(task, context));
}

// Failures are ignored: nothing could be done about them, and the message of an earlier failure must survive.
static void release_held(void *resource) {
    Held *held = resource;
    if (push_context(held->card) != CUDA_SUCCESS) return;
    if (held->stream) {
        (void)driver.cuStreamSynchronize(held->stream);
        (void)driver.cuStreamDestroy(held->stream);
    }
    if (held->instance) (void)driver.cuGraphExecDestroy(held->instance);
    if (held->graph) (void)driver.cuGraphDestroy(held->graph);
    if (held->event) (void)driver.cuEventDestroy(held->event);
    if (held->module) (void)driver.cuModuleUnload(held->module);
    if (held->pinned) (void)driver.cuMemFreeHost(held->pinned);
    held_free(held);
    cuda_device_leave(&held->card->device);
}

Held *card_hold(Pool *pool, Card *card) {
    Held *held = NEW(pool, Held);
    held->card = card;
    pool_defer(pool, release_held, held);
    return held;
}

void held_free(Held *held) {
    const stoker_allocator *allocator = &held->card->allocator;
    if (held->memory && allocator->free) allocator->free(allocator->user, held->memory);
    if (held->memory && !allocator->free) (void)driver.cuMemFree((CUdeviceptr)held->memory);
    held->memory = nullptr;
}

static Status allocate_from_caller(Held *held, size_t bytes) {
    const stoker_allocator *allocator = &held->card->allocator;
    held->memory = bytes > SIZE_MAX / 2 ? nullptr : allocator->allocate(allocator->user, bytes + ALLOCATION_SLACK);
    if (!held->memory)
        return FAIL(STOKER_NO_MEMORY, "out of GPU memory: the allocator refused %.1f MiB", (double)bytes / MEBIBYTE);
    if ((uintptr_t)held->memory % STOKER_ALIGNMENT == 0) return STOKER_OK;
    held_free(held);
    return FAIL(STOKER_INVALID, "the allocator gave memory that is not aligned to %d bytes", STOKER_ALIGNMENT);
}

Status held_allocate(Held *held, size_t bytes) {
    held_free(held);
    if (held->card->allocator.allocate) return allocate_from_caller(held, bytes);
    CUdeviceptr address = 0;
    const CUresult result =
        bytes > SIZE_MAX / 2 ? CUDA_ERROR_OUT_OF_MEMORY : driver.cuMemAlloc(&address, bytes + ALLOCATION_SLACK);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        set_error("out of GPU memory: %.1f MiB were needed", (double)bytes / MEBIBYTE);
        return driver_add_free_memory();
    }
    TRY(driver_status("cuMemAlloc", result));
    held->memory = (void *)address;
    return STOKER_OK;
}

Status held_pin(Held *held, size_t bytes) {
    if (held->pinned) (void)driver.cuMemFreeHost(held->pinned);
    held->pinned = nullptr;
    void *pinned = nullptr;
    const CUresult result = driver.cuMemHostAlloc(&pinned, bytes + ALLOCATION_SLACK, CU_MEMHOSTALLOC_DEVICEMAP);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return FAIL(STOKER_NO_MEMORY, "out of pinned host memory: %.1f MiB were needed", (double)bytes / MEBIBYTE);
    TRY(driver_status("cuMemHostAlloc", result));
    held->pinned = pinned;
    return STOKER_OK;
}

Status held_grow(Held *held, Status (*allocate)(Held *held, size_t bytes), size_t bytes, size_t most, size_t *room) {
    if (bytes <= *room) return STOKER_OK;
    const size_t wanted = scratch_room_for(bytes) < most ? scratch_room_for(bytes) : most;
    *room = 0;
    TRY(allocate(held, wanted));
    *room = wanted;
    return STOKER_OK;
}

Status copy_queue(CUstream stream, void *to, const void *from, size_t bytes) {
    return bytes ? CU(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, stream) : STOKER_OK;
}

Status card_copy(Card *card, void *to, const void *from, size_t bytes) {
    TRY(copy_queue(card->copies, to, from, bytes));
    return CU(cuStreamSynchronize, card->copies);
}

Status kernel_queue(CUstream stream, const CUDA_KERNEL_NODE_PARAMS *kernel) {
    return CU(cuLaunchKernel, kernel->func, kernel->gridDimX, kernel->gridDimY, kernel->gridDimZ, kernel->blockDimX,
              kernel->blockDimY, kernel->blockDimZ, kernel->sharedMemBytes, stream, kernel->kernelParams, nullptr);
}

static Status read_wgmma(Target *target) {
    static const char *const modes[] = {[WGMMA_OFF] = "off", [WGMMA_TUNED] = "on", [WGMMA_ALWAYS] = "always"};
    const char *wanted = getenv("STOKER_WGMMA");
    if (!wanted || !*wanted) return STOKER_OK;
    for (size_t mode = 0; mode < COUNT_OF(modes); mode++) {
        if (strcmp(wanted, modes[mode]) != 0) continue;
        target->wgmma = target->architecture == HOPPER ? (Wgmma)mode : WGMMA_OFF;
        return STOKER_OK;
    }
    return FAIL(STOKER_INVALID, "STOKER_WGMMA is '%s', but must be off, on or always", wanted);
}

static Status describe(Pool *pool, Card *card) {
    char *name = NEW_ARRAY(pool, char, NAME_BYTES);
    TRY(CU(cuDeviceGetName, name, NAME_BYTES - 1, card->handle));
    card->device.name = pool_format(pool, "cuda:%d", card->ordinal);
    card->device.detail = name;

    int major, minor, multiprocessors, shared_bytes;
    TRY(CU(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card->handle));
    TRY(CU(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card->handle));
    TRY(CU(cuDeviceGetAttribute, &multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, card->handle));
    TRY(CU(cuDeviceGetAttribute, &shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, card->handle));
    card->target = (Target){(major * 10) + minor, multiprocessors, (size_t)shared_bytes};
    if (card->target.architecture < OLDEST_ARCHITECTURE)
        return FAIL(STOKER_DEVICE, "%s has compute capability %d.%d, and Stoker needs 7.5 or later", name, major,
                    minor);
    return read_wgmma(&card->target);
}

static void release_context(void *card) { (void)driver.cuDevicePrimaryCtxRelease(((Card *)card)->handle); }

static Status take_primary_context(Pool *pool, int ordinal, Card *card) {
    int count;
    TRY(CU(cuDeviceGetCount, &count));
    if (ordinal >= count) return FAIL(STOKER_DEVICE, "there is no GPU cuda:%d: the driver shows %d", ordinal, count);
    card->ordinal = ordinal;
    TRY(CU(cuDeviceGet, &card->handle, ordinal));
    TRY(describe(pool, card));
    // Whatever the reason, even memory, the caller's answer is that this GPU cannot be used.
    if (CU(cuDevicePrimaryCtxRetain, &card->context, card->handle) != STOKER_OK) return STOKER_DEVICE;
    pool_defer(pool, release_context, card);
    return STOKER_OK;
}

static Status take_callers_context(Pool *pool, int ordinal, Card *card) {
    TRY(IN_CONTEXT(card, CU(cuCtxGetDevice, &card->handle)));
    card->ordinal = card->handle; // the driver's handle of a device is its ordinal
    if (ordinal >= 0 && ordinal != card->ordinal)
        return FAIL(STOKER_INVALID, "the context is on cuda:%d, but the device is cuda:%d", card->ordinal, ordinal);
    return describe(pool, card);
}

Status card_open(Pool *pool, int ordinal, Card *card) {
    TRY(driver_load());
    TRY(card->context ? take_callers_context(pool, ordinal, card)
                      : take_primary_context(pool, ordinal < 0 ? 0 : ordinal, card));
    Held *held = card_hold(pool, card);
    TRY(IN_CONTEXT(card, CU(cuStreamCreate, &held->stream, CU_STREAM_NON_BLOCKING)));
    card->copies = held->stream;
    return STOKER_OK;
}
