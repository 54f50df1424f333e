#include "cuda/compiler.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "cuda/driver.h"
#include "cuda/nvrtc_calls.h"
#include "cuda/recipe.h"

// The headers under ops/ and cuda/kernels/, from cmake/embed.cmake.
extern const int embedded_count;
extern const char *const embedded_names[];
extern const char *const embedded_texts[];

enum { LOG_SHOWN = 1200 }; // characters

static const char *const OPTIONS[] = {
    "-std=c++20",
    "-default-device", // the operator bodies are plain C, shared with the CPU
    "-minimal",        // no textures and no device runtime, which shortens every compile
    "-no-cache",       // NVRTC's own cache would start CUDA and keep a second copy
};

static struct {
    NVRTC_CALLS(CALL_FIELD)
} nvrtc;

static Status nvrtc_status(const char *call, nvrtcResult result) {
    if (result == NVRTC_SUCCESS) return STOKER_OK;
    return FAIL(result == NVRTC_ERROR_OUT_OF_MEMORY ? STOKER_NO_MEMORY : STOKER_DEVICE, "%s failed: %s", call,
                nvrtc.nvrtcGetErrorString(result));
}

#define NVRTC(call, ...) nvrtc_status(#call, nvrtc.call(__VA_ARGS__))

static Status open_nvrtc(void) {
    static const char *const symbols[] = {NVRTC_CALLS(CALL_SYMBOL)};
    void *library = library_open("libnvrtc.so.13", STOKER_NVRTC_DIR);
    if (!library)
        return FAIL(STOKER_DEVICE, "kernels must be compiled, but NVRTC 13 is not on the library path (%s)", dlerror());
    const char *missing = library_bind(library, COUNT_OF(symbols), symbols, &nvrtc);
    if (missing) return FAIL(STOKER_DEVICE, "libnvrtc.so.13 has no %s", missing);

    // NVRTC opens its second library by name alone, which finds one that is already open. It reports a missing one.
    int major, minor;
    char builtins[64];
    TRY(NVRTC(nvrtcVersion, &major, &minor));
    (void)snprintf(builtins, sizeof builtins, "libnvrtc-builtins.so.%d.%d", major, minor);
    (void)library_open(builtins, STOKER_NVRTC_DIR);
    return STOKER_OK;
}

static Status load_nvrtc(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    pthread_mutex_lock(&lock);
    const Status status = loaded ? STOKER_OK : open_nvrtc();
    loaded = status == STOKER_OK;
    pthread_mutex_unlock(&lock);
    return status;
}

Compiler compiler_for(int architecture, const char *card, Cache *cache, Workers *workers, Progress progress) {
    // CUDA_VERSION stands for NVRTC's, as asking NVRTC would load 100 MB that a warm cache does not need.
    Key key = key_with_number(key_with_text((Key){}, card), CUDA_VERSION);
    key = key_with_number(key_with_text(key, STOKER_VERSION), (uint64_t)architecture);
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++) key = key_with_text(key, OPTIONS[i]);
    for (int i = 0; i < embedded_count; i++)
        key = key_with_text(key_with_text(key, embedded_names[i]), embedded_texts[i]);
    return (Compiler){architecture, key, cache, workers, progress};
}

// A source that the cache lacks.
typedef struct {
    const char *source;
    Pool *pool; // for the cubin; the job's alone while it runs
    Entry *cubin;
} Miss;

typedef struct {
    Cache *cache;
    const char *options[COUNT_OF(OPTIONS) + 2];
    VECTOR(Miss) misses;
} Batch;

static void destroy_program(void *program) { (void)nvrtc.nvrtcDestroyProgram(program); }

static Status compile_failure(Pool *pool, nvrtcProgram program, nvrtcResult result) {
    if (result == NVRTC_ERROR_OUT_OF_MEMORY) return nvrtc_status("nvrtcCompileProgram", result);
    size_t size;
    TRY(NVRTC(nvrtcGetProgramLogSize, program, &size));
    char *log = NEW_ARRAY(pool, char, size + 1);
    TRY(NVRTC(nvrtcGetProgramLog, program, log));
    return FAIL(STOKER_DEVICE, "a generated kernel does not compile (%s): %.*s", nvrtc.nvrtcGetErrorString(result),
                LOG_SHOWN, log);
}

static Status compile_one(Pool *pool, void *context, size_t item) {
    const Batch *batch = context;
    const Miss *miss = &batch->misses.at[item];
    nvrtcProgram *program = NEW(pool, nvrtcProgram);
    TRY(NVRTC(nvrtcCreateProgram, program, miss->source, "kernel.cu", embedded_count, embedded_texts, embedded_names));
    pool_defer(pool, destroy_program, program);
    const nvrtcResult result = nvrtc.nvrtcCompileProgram(*program, COUNT_OF(batch->options), batch->options);
    if (result != NVRTC_SUCCESS) return compile_failure(pool, *program, result);

    size_t size;
    TRY(NVRTC(nvrtcGetCUBINSize, *program, &size));
    char *cubin = NEW_ARRAY(miss->pool, char, size);
    TRY(NVRTC(nvrtcGetCUBIN, *program, cubin));
    miss->cubin->content = (Bytes){(const unsigned char *)cubin, size};
    cache_write(pool, batch->cache, CACHE_KERNELS, *miss->cubin);
    return STOKER_OK;
}

Status compile_all(Pool *pool, const Compiler *compiler, size_t count, const char *const *sources, Entry *cubins) {
    Batch batch = {compiler->cache};
    for (size_t i = 0; i < count; i++) {
        const Key key = key_with_text(compiler->key, sources[i]);
        cubins[i] = (Entry){key, cache_read(pool, batch.cache, CACHE_KERNELS, key)};
        if (!cubins[i].content.at) PUSH(pool, batch.misses, (Miss){sources[i], pool_child(pool), &cubins[i]});
    }
    if (!batch.misses.count) return STOKER_OK;

    TRY(load_nvrtc());
    // Hopper's own instructions, such as wgmma, need the target with the suffix.
    const int architecture = compiler->architecture;
    batch.options[0] = pool_format(pool, "-arch=sm_%d%s", architecture, architecture == HOPPER ? "a" : "");
    // NVRTC would lift the limit for the whole process, and so for any child that another thread starts meanwhile.
    batch.options[1] = "-modify-stack-limit=false";
    memcpy((void *)&batch.options[2], (const void *)OPTIONS, sizeof OPTIONS);
    return jobs_run(compiler->workers, compiler->progress, "compiling kernels", batch.misses.count, compile_one,
                    &batch);
}
