// Stands in front of malloc() while the library runs a model with one float32 input, whose first axis is free.
//
//     allocations MODEL DEVICE host|gpu    prints the allocations of the first runs, and then of warm ones
//
// What the GPU's driver allocates for itself inside a launch is not counted, but a request for GPU memory is.
#include <stdatomic.h>
#include <stdio.h>

#include "stand_ins.h"
#include "stoker.h"

enum { MAX_OUTPUTS = 8, ROOM = 1 << 20 };

static atomic_bool watching, warm;
static atomic_long counted;

static bool is_the_drivers_own(void) {
    const char *call = entry_into("libcuda.so");
    return call && !strstr(call, "Alloc");
}

static bool may_allocate(void) {
    if (watching && !(warm && is_the_drivers_own())) counted++;
    return true;
}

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

int main(int argc, char **argv) {
    (void)is_the_drivers_own(); // the first backtrace() allocates
    if (argc != 4) return 2;
    const stoker_status status =
        count_allocations(argv[1], argv[2], strcmp(argv[3], "gpu") == 0 ? STOKER_GPU : STOKER_HOST);
    if (status) (void)fprintf(stderr, "%s\n", stoker_last_error());
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
