#include "cuda/driver.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

enum { OLDEST_VERSION = 13000 };

Driver driver;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool started, forked; // `forked` is set in a child before it has a second thread

void *library_open(const char *name, const char *folder) {
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (library) return library;
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

const char *library_bind(void *library, size_t count, const char *const *symbols, void *table) {
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i]);
        if (!address) return symbols[i];
        memcpy((char *)table + (i * sizeof address), (const void *)&address, sizeof address);
    }
    return nullptr;
}

static void note_fork(void) { forked = true; }

Status driver_check_process(void) {
    if (!forked) return STOKER_OK;
    return FAIL(STOKER_DEVICE, "CUDA cannot be used in a forked child of a process that used it: spawn instead");
}

Status driver_add_free_memory(void) {
    size_t available, total;
    if (driver.cuMemGetInfo(&available, &total) != CUDA_SUCCESS) return STOKER_NO_MEMORY;
    return FAIL(STOKER_NO_MEMORY, "%s, and %.1f of %.1f MiB are free", stoker_last_error(),
                (double)available / MEBIBYTE, (double)total / MEBIBYTE);
}

Status driver_status(const char *call, CUresult result) {
    if (result == CUDA_SUCCESS) return STOKER_OK;
    const char *reason = nullptr;
    (void)driver.cuGetErrorString(result, &reason);
    set_error("%s failed: %s (CUDA error %d)", call, reason ? reason : "unknown error", (int)result);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? driver_add_free_memory() : STOKER_DEVICE;
}

// The library is never closed: the driver keeps threads and exit handlers of its own.
static Status start(void) {
    static const char *const symbols[] = {DRIVER_CALLS(CALL_SYMBOL)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) return FAIL(STOKER_DEVICE, "no NVIDIA driver was found (%s)", dlerror());
    const char *missing = library_bind(library, COUNT_OF(symbols), symbols, &driver);
    if (missing) return FAIL(STOKER_DEVICE, "the NVIDIA driver is too old for CUDA 13: it has no %s", missing);
    // Those of CUDA 12.8 and 12.9 have every call, but are not made for the kernels of NVRTC 13.
    int version = 0;
    if (driver.cuDriverGetVersion(&version) == CUDA_SUCCESS && version < OLDEST_VERSION)
        return FAIL(STOKER_DEVICE, "the NVIDIA driver is too old for CUDA 13: it is for %d.%d; install 580 or later",
                    version / 1000, version % 1000 / 10);
    const CUresult result = driver.cuInit(0);
    // This is the driver's answer in a child whose parent used CUDA through another library.
    const char *hint = result == CUDA_ERROR_NOT_INITIALIZED ? "; if this is a forked child, spawn instead" : "";
    if (driver_status("cuInit", result))
        return FAIL(STOKER_DEVICE, "no GPU can be used: %s%s", stoker_last_error(), hint);
    if (pthread_atfork(nullptr, nullptr, note_fork)) return no_host_memory();
    started = true;
    return STOKER_OK;
}

Status driver_load(void) {
    TRY(driver_check_process());
    pthread_mutex_lock(&lock);
    const Status status = started ? STOKER_OK : start();
    pthread_mutex_unlock(&lock);
    return status;
}
