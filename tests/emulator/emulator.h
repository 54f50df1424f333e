// What the parts of the stand-in driver share.
//
// All work happens inside the call that asks for it, on the caller's thread, under one lock. A call that a GPU would
// refuse or punish says why on standard error and returns an error.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>

#include "device/machine.h"

// For tests: the device and pinned allocations that are not freed, and the depth of this thread's context stack.
long emulator_live_allocations(void);
long emulator_total_allocations(void);
long emulator_stream_waits(void);
long emulator_graph_launches(void);
int emulator_context_depth(void);
long emulator_context_references(void);
// If a test sets this, it is asked before each call that can fail. Any answer but success is then the call's.
extern CUresult (*emulator_mishap)(const char *call);
#pragma GCC visibility pop

#include <stdint.h>
#include <string.h>

enum { PAGE_BYTES = 4096, MAX_THREADS = 1024, DEFAULT_SHARED_BYTES = 48 << 10 };
enum { MAX_ARGUMENTS = 32764 / sizeof(void *) }; // since CUDA 12.1

static inline size_t whole(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// context.c

typedef struct {
    int architecture, multiprocessors;
    size_t shared_bytes;
} Card;

// The card that STOKER_EMULATE_ARCH chooses, or null.
const Card *card(void);
// Prints the reason and returns `result`.
[[gnu::format(printf, 2, 3)]] CUresult refuse(CUresult result, const char *format, ...);
// From 0 to `count` - 1, by STOKER_EMULATE_SEED.
unsigned random_below(unsigned count);

CUcontext current_context(void);

struct CUstream_st {
    CUcontext context;
    CUgraph capture; // null unless it is being captured
};

// The graph that a stream, which may be a default one, is being captured into, or null.
CUgraph capture_of(CUstream stream);
// Whether this thread may allocate or wait: not while any stream is being captured, unless its mode is relaxed.
bool may_synchronise(void);
void count_captures(int change);

int lock_driver(void);
void unlock_driver(const int *unused);

static inline CUresult mishap_in(const char *call) { return emulator_mishap ? emulator_mishap(call) : CUDA_SUCCESS; }

#define MAY_FAIL()                                                                                                     \
    const CUresult mishap = mishap_in(__func__);                                                                       \
    if (mishap != CUDA_SUCCESS) return mishap

// One of these starts every call that needs a context, and holds the lock until it returns. A release cannot fail.
#define ENTER_TO_RELEASE()                                                                                             \
    if (!emulator_context_depth()) return refuse(CUDA_ERROR_INVALID_CONTEXT, "%s: no context is current", __func__);   \
    [[gnu::cleanup(unlock_driver), maybe_unused]] const int lock = lock_driver()
#define ENTER()                                                                                                        \
    ENTER_TO_RELEASE();                                                                                                \
    MAY_FAIL()

// memory.c

typedef enum {
    REACH_NOTHING,   // host code, between calls
    REACH_CONSTANTS, // a kernel before wait_for_inputs(): it can only read, and only what the host copied in
    REACH_ALL
} Reach;

// Sets which device memory can be touched without a fault.
void memory_reach(Reach reach);
// Whether a kernel can be given this address.
bool memory_is_mapped(const void *address);
// Fills whole words with bits that are NaN in every real type, and huge as an integer.
void poison(void *memory, size_t bytes);
bool is_poisoned(const void *memory, size_t bytes);
// Whole pages between two that fault; null when there is no memory.
char *pages_map(size_t bytes);

// module.c

struct CUfunc_st {
    const Kernel *kernel;
    const char *source;
    size_t shared_limit; // dynamic
};

static inline size_t static_shared_bytes(const Kernel *kernel) {
    return (size_t)(kernel->static_shared_end - kernel->static_shared);
}

// A plugin's kernel knows nothing of dependent launch, so it must never start early.
static inline bool waits_by_itself(CUfunction function) { return strstr(function->source, "#include \"cuda/kernels/"); }

// block.c

typedef struct {
    CUfunction function;
    unsigned blocks, threads;
    size_t shared_bytes;
    void *arguments[MAX_ARGUMENTS];
} Launch;

CUresult launch_run(const Launch *wanted);
