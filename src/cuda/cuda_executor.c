// The executor's table. Each call enters the card's context, does its work and leaves again.
#include "cuda/cuda_executor.h"

#include "cuda/program.h"
#include "cuda/staging.h"
#include "cuda/stream.h"

typedef struct {
    Runner runner;
    CUstream stream;
    Places places;
    Staging *staging;
    Chain *chain;
} CudaRunner;

// Runners

typedef struct {
    Pool *pool;
    const CudaProgram *program;
    CudaRunner *runner;
} OpenCall;

static Status open_inside(void *context) {
    const OpenCall *call = context;
    const Plan *plan = call->program->program.plan;
    Card *card = call->program->store->card;
    CudaRunner *made = call->runner;
    Held *held = card_hold(call->pool, card);
    TRY(held_allocate(held, plan->arena_bytes));
    made->places = (Places){call->program->store, held->memory};
    TRY(staging_create(call->pool, card, plan, made->stream, &made->places, &made->staging));
    return chain_create(call->pool, &made->places, call->program->recipes, plan->steps.at, &made->chain);
}

static Status open_runner(Pool *pool, Program *program, const Stream *stream, Runner **runner) {
    OpenCall call = {pool, (CudaProgram *)program, NEW(pool, CudaRunner)};
    call.runner->runner.program = program;
    call.runner->stream = stream->handle;
    *runner = &call.runner->runner;
    return card_guarded((Card *)program->device, open_inside, &call);
}

static Status launch_and_wait(CudaRunner *runner, const Binding *inputs, const Binding *outputs) {
    TRY(staging_send(runner->staging, inputs, outputs));
    TRY(chain_rebind(runner->chain, &runner->places));
    TRY(chain_launch(runner->chain, runner->stream));
    TRY(staging_fetch(runner->staging, outputs));
    TRY(CU(cuStreamSynchronize, runner->stream));
    staging_deliver(runner->staging, outputs);
    return STOKER_OK;
}

static Status run(Runner *base, const Binding *inputs, const Binding *outputs, int *fault) {
    CudaRunner *runner = (CudaRunner *)base;
    Device *device = base->program->device;
    TRY(cuda_device_enter(device));
    *runner->places.fault = 0;
    const Status status = launch_and_wait(runner, inputs, outputs);
    // Copies that were queued before a failure still use the staging and the caller's memory.
    if (status != STOKER_OK) (void)driver.cuStreamSynchronize(runner->stream);
    *fault = *runner->places.fault;
    cuda_device_leave(device);
    return status;
}

// Memory

static Status allocate(Device *device, size_t bytes, void **pointer) {
    *pointer = nullptr;
    TRY(cuda_device_enter(device));
    const Status status = card_allocate(bytes, pointer);
    cuda_device_leave(device);
    return status;
}

static void release(Device *device, void *pointer) {
    if (cuda_device_enter(device) != STOKER_OK) return;
    card_free(&pointer);
    cuda_device_leave(device);
}

static Status copy(Device *device, void *to, const void *from, size_t bytes) {
    TRY(cuda_device_enter(device));
    const Status status = card_copy((Card *)device, to, from, bytes);
    cuda_device_leave(device);
    return status;
}

static const Executor EXECUTOR = {true,    program_build, open_runner, run,        allocate,
                                  release, copy,          stream_open, stream_wait};

Status cuda_device_open(Pool *pool, int ordinal, int threads, Device **device) {
    Card *card = NEW(pool, Card);
    card->device = (Device){&EXECUTOR, .threads = threads};
    TRY(card_open(pool, ordinal, card));
    *device = &card->device;
    return STOKER_OK;
}
