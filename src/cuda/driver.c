#include "cuda/driver.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"

Driver driver;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t started_in; // the process that initialised the driver, or 0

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

Status driver_status(const char *call, CUresult result) {
    if (result == CUDA_SUCCESS) return STOKER_OK;
    const char *reason = nullptr;
    (void)driver.cuGetErrorString(result, &reason);
    return FAIL(result == CUDA_ERROR_OUT_OF_MEMORY ? STOKER_NO_MEMORY : STOKER_DEVICE, "%s failed: %s (CUDA error %d)",
                call, reason ? reason : "unknown error", (int)result);
}

// The library is never closed: the driver keeps threads and exit handlers of its own.
static Status start(void) {
    static const char *const symbols[] = {DRIVER_CALLS(CALL_SYMBOL)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) return FAIL(STOKER_DEVICE, "no NVIDIA driver was found (%s)", dlerror());
    const char *missing = library_bind(library, COUNT_OF(symbols), symbols, &driver);
    if (missing) return FAIL(STOKER_DEVICE, "the NVIDIA driver is too old for CUDA 13: it has no %s", missing);
    if (CU(cuInit, 0) != STOKER_OK) return FAIL(STOKER_DEVICE, "no GPU can be used: %s", stoker_last_error());
    started_in = getpid();
    return STOKER_OK;
}

Status driver_load(void) {
    pthread_mutex_lock(&lock);
    Status status = started_in ? STOKER_OK : start();
    if (status == STOKER_OK && started_in != getpid())
        status = FAIL(STOKER_DEVICE, "CUDA cannot be used in a forked child of a process that used it: spawn instead");
    pthread_mutex_unlock(&lock);
    return status;
}
