// The stand-in driver's modules: each is a shared object for the host with one kernel, named "run".
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "emulator.h"
#include "image.h"

struct CUmod_st {
    void *library;
    struct CUfunc_st function;
    char source[];
};

static void *open_object(const void *object, size_t bytes) {
    char path[] = P_tmpdir "/stoker-kernel-XXXXXX";
    const int file = mkstemp(path);
    if (file < 0) return nullptr;
    const bool written = write(file, object, bytes) == (ssize_t)bytes;
    close(file);
    void *library = written ? dlopen(path, RTLD_NOW) : nullptr;
    unlink(path);
    return library;
}

CUresult cuModuleLoadData(CUmodule *module, const void *data) {
    ENTER();
    Image image;
    memcpy(&image, data, sizeof image);
    if (image.magic != IMAGE_MAGIC) return refuse(CUDA_ERROR_INVALID_IMAGE, "a cubin is not the stand-in NVRTC's");
    if (image.architecture != card()->architecture)
        return refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "a cubin is for sm_%d", (int)image.architecture);

    const char *object = (const char *)data + sizeof image;
    const char *source = object + image.object_bytes;
    const size_t source_bytes = strlen(source) + 1;
    CUmodule loaded = malloc(sizeof *loaded + source_bytes);
    if (!loaded) return CUDA_ERROR_OUT_OF_MEMORY;
    loaded->library = open_object(object, image.object_bytes);
    if (!loaded->library) {
        free(loaded);
        return refuse(CUDA_ERROR_INVALID_IMAGE, "a kernel does not load: %s", dlerror());
    }
    memcpy(loaded->source, source, source_bytes);
    const Kernel *kernel = dlsym(loaded->library, "machine_kernel");
    loaded->function = (struct CUfunc_st){kernel, loaded->source, DEFAULT_SHARED_BYTES - static_shared_bytes(kernel)};
    *module = loaded;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER_TO_RELEASE();
    if (!module) return refuse(CUDA_ERROR_INVALID_HANDLE, "the null module is unloaded");
    dlclose(module->library);
    free(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER();
    *function = &module->function;
    return strcmp(name, "run") == 0 ? CUDA_SUCCESS : refuse(CUDA_ERROR_NOT_FOUND, "no kernel is named %s", name);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    ENTER();
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = MAX_THREADS; break;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: *value = 64; break;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = (int)static_shared_bytes(function->kernel); break;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: *value = 0; break;
    default: return refuse(CUDA_ERROR_NOT_SUPPORTED, "function attribute %d is not emulated", attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    ENTER();
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value >= -1 && value <= 100)
        return CUDA_SUCCESS;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value < 0 ||
        (size_t)value + static_shared_bytes(function->kernel) > card()->shared_bytes)
        return refuse(CUDA_ERROR_INVALID_VALUE, "function attribute %d cannot be %d", attribute, value);
    function->shared_limit = (size_t)value;
    return CUDA_SUCCESS;
}
