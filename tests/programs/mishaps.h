// Makes one call of the main thread fail: an allocation, a call on a file, or a call to the emulator's driver.
#pragma once

#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cuda.h>

#include "stand_ins.h"
#include "stoker.h"

// In a famine, all allocations after the first to fail do so too.
typedef enum { ALLOCATION, FAMINE, FILE_CALL, DRIVER_CALL, GPU_MEMORY, KIND_COUNT } Kind;
static const char *const KIND_NAMES[] = {"allocation", "famine", "file", "driver", "gpu-memory"};

static struct {
    Kind kind;
    atomic_bool armed;
    long counted, doomed;
    const char *where; // null until the call has failed
} mishap;

static void mishap_arm(long doomed) {
    mishap.counted = 0;
    mishap.doomed = doomed;
    mishap.where = nullptr;
    mishap.armed = true;
}

// The sanitizer does not survive a failure while it starts a thread, so other threads are spared. So is what the
// stand-ins for NVIDIA's libraries do for themselves.
[[gnu::no_sanitize("address", "undefined")]] static bool strikes(Kind kind, const char *call) {
    if (!mishap.armed || kind != mishap.kind || gettid() != getpid() || (mishap.where && kind != FAMINE)) return false;
    if (mishap.counted++ < mishap.doomed) return false;
    if (kind < DRIVER_CALL && entry_into("/emulator/")) return false;
    mishap.where = call;
    errno = kind == FILE_CALL ? ENOSPC : ENOMEM;
    return true;
}

static bool may_allocate(void) { return !strikes(mishap.kind == FAMINE ? FAMINE : ALLOCATION, "malloc"); }

#define UNLESS_STRUCK(...) (strikes(FILE_CALL, __func__) ? -1 : syscall(__VA_ARGS__))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved ones.
STAND_IN int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    return (int)UNLESS_STRUCK(SYS_openat, AT_FDCWD, path, flags, mode);
}
STAND_IN ssize_t write(int file, const void *data, size_t bytes) { return UNLESS_STRUCK(SYS_write, file, data, bytes); }
STAND_IN ssize_t pread(int file, void *data, size_t bytes, off_t offset) {
    return UNLESS_STRUCK(SYS_pread64, file, data, bytes, offset);
}
STAND_IN int fsync(int) { return strikes(FILE_CALL, __func__) ? -1 : 0; }
STAND_IN int close(int file) { return syscall(SYS_close, file) || strikes(FILE_CALL, __func__) ? -1 : 0; }
STAND_IN int mkdir(const char *path, mode_t mode) { return (int)UNLESS_STRUCK(SYS_mkdirat, AT_FDCWD, path, mode); }
STAND_IN int rename(const char *from, const char *to) {
    return (int)UNLESS_STRUCK(SYS_renameat, AT_FDCWD, from, AT_FDCWD, to);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

typedef CUresult Hook(const char *call);

static CUresult driver_mishap(const char *call) {
    static const char *const allocating[] = {"MemAlloc", "StreamCreate", "ModuleLoad", "Instantiate", "Launch"};
    for (size_t i = 0; i < sizeof allocating / sizeof *allocating; i++)
        if (strstr(call, allocating[i]) && strikes(GPU_MEMORY, call)) return CUDA_ERROR_OUT_OF_MEMORY;
    return strikes(DRIVER_CALL, call) ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

// Null unless the emulator is loaded.
static void *emulator_symbol(const char *name) {
    void *emulator = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return emulator ? dlsym(emulator, name) : nullptr;
}

static long emulator_count(const char *name) {
    long (*count)(void) = (long (*)(void))emulator_symbol(name);
    return count ? count() : 0;
}

static bool mishaps_choose(const char *name) {
    (void)entry_into("");
    while (mishap.kind < KIND_COUNT && strcmp(name, KIND_NAMES[mishap.kind]) != 0) mishap.kind++;
    Hook **hook = (Hook **)emulator_symbol("emulator_mishap");
    if (hook) *hook = driver_mishap;
    return mishap.kind < (hook ? KIND_COUNT : DRIVER_CALL);
}

static bool mishap_explains(stoker_status status, const char *error) {
    switch (mishap.kind) {
    case FILE_CALL: return status == STOKER_IO && strstr(error, strerrordesc_np(ENOSPC));
    case DRIVER_CALL: return (status == STOKER_DEVICE || status == STOKER_NO_MEMORY) && strstr(error, "failed");
    case GPU_MEMORY:
        return status == STOKER_NO_MEMORY && strstr(error, "are free") &&
               (!strstr(mishap.where, "Alloc") || strstr(error, "were needed"));
    default: return status == STOKER_NO_MEMORY && strstr(error, "memory");
    }
}
