#include "cuda/card.h"

enum { OLDEST_ARCHITECTURE = 75, NAME_BYTES = 256 };
static constexpr double MEBIBYTE = 1 << 20;

Status cuda_device_enter(Device *device) {
    TRY(driver_check_process());
    return CU(cuCtxPushCurrent, ((Card *)device)->context);
}

void cuda_device_leave(Device *device) {
    (void)device;
    CUcontext left;
    (void)driver.cuCtxPopCurrent(&left);
}

Status card_guarded(Card *card, Status (*task)(void *context), void *context) {
    TRY(cuda_device_enter(&card->device));
    const Status status = guarded(task, context);
    cuda_device_leave(&card->device);
    return status;
}

// Failures are ignored: nothing could be done about them, and the message of an earlier failure must survive.
static void release_held(void *resource) {
    Held *held = resource;
    if (driver.cuCtxPushCurrent(held->card->context) != CUDA_SUCCESS) return;
    if (held->stream) {
        (void)driver.cuStreamSynchronize(held->stream);
        (void)driver.cuStreamDestroy(held->stream);
    }
    if (held->instance) (void)driver.cuGraphExecDestroy(held->instance);
    if (held->graph) (void)driver.cuGraphDestroy(held->graph);
    if (held->event) (void)driver.cuEventDestroy(held->event);
    if (held->module) (void)driver.cuModuleUnload(held->module);
    if (held->pinned) (void)driver.cuMemFreeHost(held->pinned);
    card_free(&held->memory);
    cuda_device_leave(&held->card->device);
}

Held *card_hold(Pool *pool, Card *card) {
    Held *held = NEW(pool, Held);
    held->card = card;
    pool_defer(pool, release_held, held);
    return held;
}

void card_free(void **memory) {
    if (*memory) (void)driver.cuMemFree((CUdeviceptr)*memory);
    *memory = nullptr;
}

Status card_allocate(size_t bytes, void **memory) {
    card_free(memory);
    CUdeviceptr address = 0;
    const CUresult result =
        bytes > SIZE_MAX / 2 ? CUDA_ERROR_OUT_OF_MEMORY : driver.cuMemAlloc(&address, bytes + ALLOCATION_SLACK);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        size_t available, total;
        TRY(CU(cuMemGetInfo, &available, &total));
        return FAIL(STOKER_NO_MEMORY, "out of GPU memory: %.1f MiB were needed, and %.1f of %.1f MiB are free",
                    (double)bytes / MEBIBYTE, (double)available / MEBIBYTE, (double)total / MEBIBYTE);
    }
    TRY(driver_status("cuMemAlloc", result));
    *memory = (void *)address;
    return STOKER_OK;
}

Status card_pin(size_t bytes, void **memory) {
    if (*memory) (void)driver.cuMemFreeHost(*memory);
    *memory = nullptr;
    void *pinned = nullptr;
    const CUresult result = driver.cuMemHostAlloc(&pinned, bytes + ALLOCATION_SLACK, CU_MEMHOSTALLOC_DEVICEMAP);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return FAIL(STOKER_NO_MEMORY, "out of pinned host memory: %.1f MiB were needed", (double)bytes / MEBIBYTE);
    TRY(driver_status("cuMemHostAlloc", result));
    *memory = pinned;
    return STOKER_OK;
}

Status copy_queue(CUstream stream, void *to, const void *from, size_t bytes) {
    return bytes ? CU(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, stream) : STOKER_OK;
}

Status card_copy(Card *card, void *to, const void *from, size_t bytes) {
    TRY(copy_queue(card->copies, to, from, bytes));
    return CU(cuStreamSynchronize, card->copies);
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
    return STOKER_OK;
}

static void release_context(void *card) { (void)driver.cuDevicePrimaryCtxRelease(((Card *)card)->handle); }

Status card_open(Pool *pool, int ordinal, Card *card) {
    TRY(driver_load());
    int count;
    TRY(CU(cuDeviceGetCount, &count));
    if (ordinal < 0 || ordinal >= count)
        return FAIL(STOKER_DEVICE, "there is no GPU cuda:%d: the driver shows %d", ordinal, count);
    card->ordinal = ordinal;
    TRY(CU(cuDeviceGet, &card->handle, ordinal));
    TRY(describe(pool, card));
    // Whatever the reason, even memory, the caller's answer is that this GPU cannot be used.
    if (CU(cuDevicePrimaryCtxRetain, &card->context, card->handle) != STOKER_OK) return STOKER_DEVICE;
    pool_defer(pool, release_context, card);

    Held *held = card_hold(pool, card);
    TRY(cuda_device_enter(&card->device));
    const Status status = CU(cuStreamCreate, &held->stream, CU_STREAM_NON_BLOCKING);
    cuda_device_leave(&card->device);
    card->copies = held->stream;
    return status;
}
