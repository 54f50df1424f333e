// Stands in front of malloc() while the library runs a model with one float32 input, whose first axis is free.
//
//     allocations count MODEL DEVICE host|gpu    prints the allocations of the first runs, and then of warm ones
//     allocations fail MODEL                     fails the first allocation, then the second, and so on; prints how
//     many
//
// What the GPU's driver allocates for itself inside a launch is not counted, but a request for GPU memory is.
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stoker.h"

#ifdef __SANITIZE_ADDRESS__
#define NEXT(name) __asm__("__interceptor_" #name)
#else
#define NEXT(name) __asm__("__libc_" #name)
#endif
// These run before the sanitizer is ready.
#define STAND_IN [[gnu::visibility("default"), gnu::no_sanitize("address", "undefined")]]

void *next_malloc(size_t size) NEXT(malloc);
void *next_calloc(size_t count, size_t size) NEXT(calloc);
void *next_realloc(void *memory, size_t size) NEXT(realloc);
void *next_memalign(size_t alignment, size_t size) NEXT(memalign);

enum { MAX_FRAMES = 64, MAX_OUTPUTS = 8, ROOM = 1 << 20 };

static atomic_bool watching, warm;
static atomic_long counted;
static long doomed = -1; // the allocation that fails

static bool is_the_drivers_own(void) {
    void *frames[MAX_FRAMES];
    bool in_driver = false;
    for (int i = backtrace(frames, MAX_FRAMES); i-- > 0;) {
        Dl_info place;
        if (!dladdr(frames[i], &place) || !strstr(place.dli_fname, "libcuda.so")) continue;
        if (place.dli_sname && strstr(place.dli_sname, "Alloc")) return false;
        in_driver = true;
    }
    return in_driver;
}

[[gnu::no_sanitize("address", "undefined")]] static bool may_allocate(void) {
    if (!watching) return true;
    // Only the main thread's allocations fail, since the sanitizer does not survive that while it starts a thread.
    if (doomed >= 0 ? gettid() != getpid() : warm && is_the_drivers_own()) return true;
    if (counted++ != doomed) return true;
    errno = ENOMEM;
    return false;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved ones.
STAND_IN void *malloc(size_t size) { return may_allocate() ? next_malloc(size) : nullptr; }
STAND_IN void *calloc(size_t count, size_t size) { return may_allocate() ? next_calloc(count, size) : nullptr; }
STAND_IN void *realloc(void *memory, size_t size) { return may_allocate() ? next_realloc(memory, size) : nullptr; }
STAND_IN void *aligned_alloc(size_t alignment, size_t size) {
    return may_allocate() ? next_memalign(alignment, size) : nullptr;
}
STAND_IN int posix_memalign(void **memory, size_t alignment, size_t size) {
    *memory = aligned_alloc(alignment, size);
    return *memory ? 0 : ENOMEM;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

typedef struct {
    stoker_model *model;
    stoker_session *session;
    stoker_memory memory;
    char *space; // for the input and each output, ROOM bytes apart
} Subject;

static stoker_status open_subject(const char *path, const char *device, Subject *subject) {
    static char host_space[(MAX_OUTPUTS + 1) * ROOM];
    const stoker_options options = {.size = sizeof options, .device = device, .threads = 3};
    stoker_status status = stoker_model_load(path, &options, &subject->model);
    if (!status) status = stoker_session_create(subject->model, &subject->session);
    if (status) return status;
    if (subject->memory == STOKER_HOST) {
        subject->space = host_space;
        return STOKER_OK;
    }
    status = stoker_gpu_allocate(subject->model, sizeof host_space, (void **)&subject->space);
    return status ? status : stoker_gpu_copy(subject->model, subject->space, host_space, sizeof host_space);
}

static void close_subject(const Subject *subject) {
    if (subject->memory == STOKER_GPU) stoker_gpu_free(subject->model, subject->space);
    stoker_session_destroy(subject->session);
    stoker_model_destroy(subject->model);
}

// Runs batches of 1 and 2. Each round has other addresses.
static stoker_status run_round(const Subject *subject, size_t round) {
    size_t count;
    const stoker_port *port = stoker_model_inputs(subject->model, nullptr);
    (void)stoker_model_outputs(subject->model, &count);
    stoker_tensor tensors[MAX_OUTPUTS + 1];
    for (size_t i = 0; i <= MAX_OUTPUTS; i++)
        tensors[i] = (stoker_tensor){port->name,
                                     port->type,
                                     port->rank,
                                     .memory = subject->memory,
                                     .data = subject->space + (i * ROOM) + (round * 256),
                                     .bytes = ROOM / 2};
    memcpy(tensors->shape, port->shape, sizeof port->shape);
    stoker_status status = STOKER_OK;
    for (tensors->shape[0] = 1; !status && tensors->shape[0] <= 2; tensors->shape[0]++)
        status = stoker_session_run(subject->session, tensors, 1, tensors + 1, count);
    return status;
}

static stoker_status count_allocations(const char *path, const char *device, stoker_memory memory) {
    Subject subject = {.memory = memory};
    stoker_status status = open_subject(path, device, &subject);
    watching = true;
    if (!status) status = run_round(&subject, 0);
    const long cold = atomic_exchange(&counted, 0);
    warm = true;
    for (size_t round = 0; !status && round < 5; round++) status = run_round(&subject, round);
    watching = false;
    printf("%ld %ld\n", cold, (long)counted);
    close_subject(&subject);
    return status;
}

static stoker_status use_once(const char *path) {
    Subject subject = {};
    char *json = nullptr;
    stoker_status status = stoker_inspect(path, &json);
    if (!status) status = open_subject(path, "cpu", &subject);
    if (!status) status = run_round(&subject, 0);
    close_subject(&subject);
    free(json);
    return status;
}

static stoker_status fail_allocations(const char *path) {
    // The first use opens libraries, whose own allocations are not ours to test.
    stoker_status status = use_once(path);
    while (!status && counted > doomed) {
        doomed++;
        counted = 0;
        watching = true;
        status = use_once(path);
        watching = false;
        if (status == STOKER_NO_MEMORY && counted > doomed) status = STOKER_OK;
    }
    printf("%ld\n", doomed);
    return status;
}

int main(int argc, char **argv) {
    (void)is_the_drivers_own(); // the first backtrace() allocates
    if (argc != 3 && argc != 5) return 2;
    const stoker_memory memory = argc == 5 && strcmp(argv[4], "gpu") == 0 ? STOKER_GPU : STOKER_HOST;
    const stoker_status status = argc == 5 ? count_allocations(argv[2], argv[3], memory) : fail_allocations(argv[2]);
    if (status) (void)fprintf(stderr, "%s\n", stoker_last_error());
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
