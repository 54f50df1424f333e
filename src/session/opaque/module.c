// Finding the module and calling it. Neither it nor a plugin is ever closed, since TensorRT keeps pointers into both
// for the life of the process.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cuda/cuda_executor.h"
#include "graph/plugin.h"
#include "session/opaque/opaque.h"

// Of the call that this thread is making. What the module says on threads of its own is dropped.
static thread_local struct {
    const Device *device;
    char errors[MESSAGE_BYTES / 2];
} listener;

static void hear(bool error, const char *line) {
    const size_t length = strlen(listener.errors);
    if (error)
        (void)snprintf(listener.errors + length, sizeof listener.errors - length, "%s%s", length ? "; " : "", line);
    else if (listener.device)
        device_log(listener.device, STOKER_LOG_WARNING, "%s", line);
}

Status opaque_enter(const Opaque *opaque) {
    if (opaque->device->executor->gpu) TRY(cuda_device_enter(opaque->device));
    listener.device = opaque->device;
    *listener.errors = 0;
    return STOKER_OK;
}

Status opaque_leave(const Opaque *opaque, bool succeeded, Status failure, const char *task) {
    listener.device = nullptr;
    if (opaque->device->executor->gpu) cuda_device_leave(opaque->device);
    if (succeeded) return STOKER_OK;
    return FAIL(failure, "%s could not %s%s%s", opaque->release, task, *listener.errors ? ": " : "", listener.errors);
}

// It lies beside the library, unless the environment names it.
static const char *module_path(Pool *pool) {
    const char *named = secure_getenv("STOKER_TENSORRT_MODULE");
    if (named && *named) return named;
    static const char anchor;
    Dl_info self;
    const char *slash = dladdr(&anchor, &self) ? strrchr(self.dli_fname, '/') : nullptr;
    return pool_format(pool, "%.*s/libstoker-tensorrt.so", slash ? (int)(slash - self.dli_fname) : 0,
                       slash ? self.dli_fname : "");
}

static Status open_module(Pool *pool, const OpaqueModule **module) {
    const char *path = module_path(pool);
    if (access(path, F_OK) != 0)
        return FAIL(
            STOKER_UNSUPPORTED,
            "Stoker's TensorRT module is not at %s; install NVIDIA's package tensorrt-dev and build Stoker again",
            path);
    void *library = dlopen(local_library(pool, path), RTLD_NOW | RTLD_LOCAL);
    if (!library) return FAIL(STOKER_IO, "cannot load Stoker's TensorRT module: %s", dlerror());
    *module = dlsym(library, OPAQUE_ENTRY);
    if (*module && (*module)->version == OPAQUE_VERSION) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "%s is not the TensorRT module of Stoker %s", path, stoker_version());
}

static Status open_plugin(Pool *pool, Opaque *opaque, const char *path) {
    if (!path) return FAIL(STOKER_INVALID, "the path of a plugin is NULL");
    const char *local = local_library(pool, path);
    TRY(opaque_enter(opaque));
    void *library = dlopen(local, RTLD_NOW | RTLD_LOCAL);
    if (library)
        opaque->module->adopt(library, local);
    else
        hear(true, dlerror());
    TRY(opaque_leave(opaque, library, STOKER_IO, "load a plugin"));
    Pool *scratch = pool_child(pool);
    Bytes content;
    TRY(file_read(scratch, path, SIZE_MAX, &content));
    opaque->key = key_with_bytes(opaque->key, content.at, content.size);
    pool_destroy(scratch);
    return STOKER_OK;
}

Status opaque_open(Pool *pool, const stoker_options *options, Opaque **opaque, const char **device_detail) {
    Opaque *made = *opaque = NEW(pool, Opaque);
    TRY(open_module(pool, &made->module));
    *listener.errors = 0;
    made->release = made->module->start(hear);
    if (!made->release) return FAIL(STOKER_UNSUPPORTED, "%s", listener.errors);
    TRY(device_open(pool, options, &made->device, device_detail));
    if (!made->device->executor->gpu && !made->module->runs_on_cpu)
        return FAIL(STOKER_DEVICE, "%s needs a GPU, but the device is the CPU%s%s", made->release,
                    **device_detail ? ": " : "", *device_detail);
    made->may_capture = options->may_capture;
    made->key = key_with_text(key_with_text((Key){}, stoker_version()), made->release);
    for (size_t i = 0; i < options->plugin_count; i++) TRY(open_plugin(pool, made, options->plugins[i]));
    return STOKER_OK;
}
