// The CUDA driver, opened at run time: one binary runs with or without a GPU, and loading it starts no CUDA.
//
// cuda.h renames calls to their versioned symbols, such as cuMemAlloc to cuMemAlloc_v2. The table's fields and the
// names that are looked up both go through those macros, so they always agree with the prototypes.
#pragma once

#include <cuda.h>

#include "base/status.h"

#define DRIVER_CALLS(X)                                                                                                \
    X(cuInit)                                                                                                          \
    X(cuDriverGetVersion)                                                                                              \
    X(cuGetErrorString)                                                                                                \
    X(cuDeviceGetCount)                                                                                                \
    X(cuDeviceGet)                                                                                                     \
    X(cuDeviceGetName)                                                                                                 \
    X(cuDeviceGetAttribute)                                                                                            \
    X(cuDevicePrimaryCtxRetain)                                                                                        \
    X(cuDevicePrimaryCtxRelease)                                                                                       \
    X(cuCtxPushCurrent)                                                                                                \
    X(cuCtxPopCurrent)                                                                                                 \
    X(cuCtxGetDevice)                                                                                                  \
    X(cuThreadExchangeStreamCaptureMode)                                                                               \
    X(cuMemGetInfo)                                                                                                    \
    X(cuMemAlloc)                                                                                                      \
    X(cuMemFree)                                                                                                       \
    X(cuMemHostAlloc)                                                                                                  \
    X(cuMemFreeHost)                                                                                                   \
    X(cuMemcpyAsync)                                                                                                   \
    X(cuMemsetD32Async)                                                                                                \
    X(cuPointerGetAttributes)                                                                                          \
    X(cuStreamCreate)                                                                                                  \
    X(cuStreamDestroy)                                                                                                 \
    X(cuStreamSynchronize)                                                                                             \
    X(cuStreamWaitEvent)                                                                                               \
    X(cuStreamGetCtx)                                                                                                  \
    X(cuStreamBeginCapture)                                                                                            \
    X(cuStreamEndCapture)                                                                                              \
    X(cuStreamIsCapturing)                                                                                             \
    X(cuStreamGetCaptureInfo)                                                                                          \
    X(cuStreamUpdateCaptureDependencies)                                                                               \
    X(cuEventCreate)                                                                                                   \
    X(cuEventDestroy)                                                                                                  \
    X(cuEventRecord)                                                                                                   \
    X(cuEventSynchronize)                                                                                              \
    X(cuEventElapsedTime)                                                                                              \
    X(cuModuleLoadData)                                                                                                \
    X(cuModuleUnload)                                                                                                  \
    X(cuModuleGetFunction)                                                                                             \
    X(cuFuncGetAttribute)                                                                                              \
    X(cuFuncSetAttribute)                                                                                              \
    X(cuLaunchKernel)                                                                                                  \
    X(cuLaunchKernelEx)                                                                                                \
    X(cuGraphCreate)                                                                                                   \
    X(cuGraphDestroy)                                                                                                  \
    X(cuGraphAddKernelNode)                                                                                            \
    X(cuGraphAddChildGraphNode)                                                                                        \
    X(cuGraphKernelNodeSetParams)                                                                                      \
    X(cuGraphAddDependencies)                                                                                          \
    X(cuGraphInstantiate)                                                                                              \
    X(cuGraphExecDestroy)                                                                                              \
    X(cuGraphExecKernelNodeSetParams)                                                                                  \
    X(cuGraphLaunch)

enum { FIRST_WITH_FLOAT8 = 89, FIRST_WITH_DEPENDENT_LAUNCH = 90 }; // of the architectures

// For tables of entry points: a row as a field, and as its symbol's name.
#define CALL_FIELD(call) typeof(call) *(call);
#define CALL_SYMBOL(call) CALL_TEXT(call),
#define CALL_TEXT(symbol) #symbol

typedef struct {
    DRIVER_CALLS(CALL_FIELD)
} Driver;

// Filled by the first driver_load() that succeeds, and constant from then on.
extern Driver driver;

// Opens and initialises the driver, once in a process.
Status driver_load(void);
// Fails in a forked child of the process that did so.
Status driver_check_process(void);

// STOKER_OK for CUDA_SUCCESS; otherwise a failure that names `call` and gives the driver's reason.
Status driver_status(const char *call, CUresult result);

constexpr double MEBIBYTE = 1 << 20;
// Adds to the current message how much of the GPU's memory is free, if a context is current. Gives STOKER_NO_MEMORY.
Status driver_add_free_memory(void);

// Makes a driver call and gives its Status: `TRY(CU(cuStreamSynchronize, stream))`.
#define CU(call, ...) driver_status(#call, driver.call(__VA_ARGS__))

// Fills `table`, a struct of `count` function pointers, from a dlopen() handle. Returns the first missing symbol, or
// null.
const char *library_bind(void *library, size_t count, const char *const *symbols, void *table);

// Opens one of NVIDIA's libraries from the loader's path, or else from `folder`, where the build found it. Null, with
// the reason in dlerror(), if it is in neither.
void *library_open(const char *name, const char *folder);
