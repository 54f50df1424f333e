// The table between the core and a module that runs whole models by means of its own, as TensorRT does. It is C and
// C++, and it is not public: a module serves the release of Stoker that it was built with.
//
// A module only translates. The core checks every shape against a profile before it gets here, owns all memory but the
// weights, and makes its device's CUDA context current for each call. A call that gives false or null has said why.
#pragma once

#include "stoker.h"

#define OPAQUE_ENTRY "stoker_opaque_module"
enum { OPAQUE_VERSION = 1 };

typedef struct OpaqueEngine OpaqueEngine;   // a loaded plan, which threads share
typedef struct OpaqueContext OpaqueContext; // the state of its runs in one profile

typedef struct {
    const char *name;
    bool output;
    bool on_host;        // an input whose values decide shapes
    const char *refusal; // null, or what keeps it from being a dense stoker_tensor, such as "of no known rank"
    stoker_type type;
    int rank;
    int64_t shape[STOKER_MAX_RANK]; // -1 where it varies
} OpaquePort;

// The shapes that a profile allows an input.
typedef struct {
    const char *name;
    int rank;
    int64_t least[STOKER_MAX_RANK], usual[STOKER_MAX_RANK], most[STOKER_MAX_RANK];
} OpaqueRange;

// An order for a plan of one profile.
typedef struct {
    const void *onnx;
    size_t onnx_bytes;
    const char *path; // absolute; external data lies beside it
    stoker_precision precision;
    const OpaqueRange *ranges;
    size_t range_count;
    void (*deliver)(void *user, const void *plan, size_t bytes);
    void *user;
} OpaqueOrder;

// Device memory for an output whose shape the data decides, or null.
typedef struct {
    void *(*reserve)(void *user, int port, size_t bytes, size_t alignment);
    void *user;
} OpaqueRoom;

// Any thread may call it.
typedef void OpaqueSay(bool error, const char *line);

typedef struct {
    int version; // OPAQUE_VERSION
    bool runs_on_cpu;
    // Comes first for each model. It gives the name and version of what runs the plans, such as "TensorRT 11.1.0".
    const char *(*start)(OpaqueSay *say);
    // Is told of each plugin library once the core has opened it, for good.
    void (*adopt)(void *library, const char *path);
    bool (*compile)(const OpaqueOrder *order);

    OpaqueEngine *(*load)(const void *plan, size_t bytes, const char *device, int *ports, int *profiles);
    void (*unload)(OpaqueEngine *engine);
    void (*describe)(OpaqueEngine *engine, int index, OpaquePort *port);
    // Fills in the shapes of the input that `range` names.
    void (*range)(OpaqueEngine *engine, int profile, OpaqueRange *range);
    size_t (*workspace_bytes)(OpaqueEngine *engine, int profile);

    // It may queue work on `stream`, which the core waits for.
    OpaqueContext *(*open)(OpaqueEngine *engine, int profile, void *workspace, OpaqueRoom room, void *stream);
    void (*close)(OpaqueContext *context);
    // These two take a tensor for each port. The first reads the inputs' shapes, and the data of those on the host. It
    // sets each output's shape, with -1 where the data decides, and for such an output the most `bytes` it can have.
    bool (*reshape)(OpaqueContext *context, stoker_tensor *tensors);
    // An output with no `data` goes to the context's room, and has its true shape when the call returns. On a GPU, all
    // other data is aligned to 256 bytes.
    bool (*enqueue)(OpaqueContext *context, stoker_tensor *tensors, void *stream);
} OpaqueModule;

// What a module defines. The core looks it up as OPAQUE_ENTRY.
#ifdef __cplusplus
extern "C"
#else
extern
#endif
    STOKER_API const OpaqueModule stoker_opaque_module;
