// The part of DLPack 1.x that Stoker uses, declared from its specification: https://dmlc.github.io/dlpack/latest/
#pragma once

#include <stdint.h>

enum { DL_MAJOR = 1, DL_MINOR = 0 };
enum { DL_CUDA = 2 };                                                       // a device type
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 }; // type codes

typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} DLDataType;

typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides; // in elements; null for a dense tensor
    uint64_t byte_offset;
} DLTensor;

// In a capsule named "dltensor", from before 1.0.
typedef struct DLManagedTensor {
    DLTensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensor *self);
} DLManagedTensor;

// In a capsule named "dltensor_versioned".
typedef struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;

enum { DL_READ_ONLY = 1, DL_IS_COPIED = 2 }; // flags

// In a capsule named "dlpack_exchange_api", which is a tensor type's `__dlpack_c_exchange_api__`. Its calls give 0, or
// else raise.
typedef struct {
    uint32_t major, minor;
    void *older, *allocate;
    int (*take)(void *object, DLManagedTensorVersioned **tensor); // with no ordering of streams
    void *give, *view;
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} DLPackExchangeAPI;
