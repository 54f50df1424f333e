// The executor's table. Each call enters the card's context, does its work and leaves again.
#include "cuda/cuda_executor.h"

#include "cuda/guest.h"
#include "cuda/program.h"
#include "cuda/replay.h"
#include "cuda/staging.h"
#include "cuda/stream.h"

typedef struct {
    Runner runner;
    Card *card;
    Stream *stream;
    Places places;
    Staging *staging;
    Pool *pool;
    Chain **chains; // for each tier; one of several is made when a run first needs it
    size_t tier;    // of the latest run
    Visits *visits; // null, or a guest's in place of the chains
} CudaRunner;

static Status build(Pool *pool, Device *device, Plan *plan, Progress progress, Program **program) {
    TRY(program_build(pool, device, plan, progress, program));
    (*program)->runner_bytes = plan->arena_bytes + ALLOCATION_SLACK + staging_most_bytes(plan);
    return STOKER_OK;
}

// Runners

typedef struct {
    Pool *pool;
    CudaRunner *runner;
    Guest *guest;
} OpenCall;

static Status open_plugins(Pool *pool, Card *card, Steps steps, Places *places) {
    places->plugins = NEW_ARRAY(pool, PluginCall *, steps.count);
    for (size_t i = 0; i < steps.count; i++) {
        const Step *step = steps.at[i];
        if (step->kind != STEP_PLUGIN) continue;
        VECTOR(void *) operands = {};
        FOR_EACH (buffer, step->reads) PUSH(pool, operands, place_of(places, *buffer));
        FOR_EACH (buffer, step->writes) PUSH(pool, operands, place_of(places, *buffer));
        TRY(plugin_call_open(pool, card, step, operands.at, &places->plugins[i]));
    }
    return STOKER_OK;
}

static Status open_chain(void *context) {
    CudaRunner *runner = context;
    const CudaProgram *program = (const CudaProgram *)runner->runner.program;
    Chain *chain;
    TRY(chain_create(runner->pool, &runner->places, program->tiers.at[runner->tier].recipes,
                     program->program.plan->steps.at, &chain));
    runner->chains[runner->tier] = chain;
    return STOKER_OK;
}

static Status open_inside(void *context) {
    const OpenCall *call = context;
    CudaRunner *made = call->runner;
    const Plan *plan = made->runner.program->plan;
    Card *card = made->card;
    if (call->guest) {
        TRY(staging_create(call->pool, card, plan, made->stream, &made->places, &made->staging));
        return visits_create(call->pool, card, plan, call->guest, &made->visits);
    }
    const CudaProgram *program = (const CudaProgram *)made->runner.program;
    Held *held = card_hold(call->pool, card);
    TRY(held_allocate(held, plan->arena_bytes));
    made->places = (Places){program->store, held->memory};
    TRY(staging_create(call->pool, card, plan, made->stream, &made->places, &made->staging));
    TRY(open_plugins(call->pool, card, plan->steps, &made->places));
    made->chains = NEW_ARRAY(call->pool, Chain *, program->tiers.count);
    return program->tiers.count > 1 ? STOKER_OK : open_chain(made);
}

static Status host(Pool *pool, Program *program, Stream *stream, Guest *guest, Runner **runner) {
    OpenCall call = {pool, NEW(pool, CudaRunner), guest};
    *call.runner = (CudaRunner){{program}, (Card *)program->device, stream, .pool = pool};
    *runner = &call.runner->runner;
    return card_guarded((Card *)program->device, open_inside, &call);
}

static Status open_runner(Pool *pool, Program *program, Stream *stream, Runner **runner) {
    return host(pool, program, stream, nullptr, runner);
}

static const int64_t *sizes_among(const Plan *plan, const Binding *inputs) {
    return plan->size_count ? inputs[plan->inputs.count - 1].data : nullptr;
}

static Status ready_chain(CudaRunner *runner, const Binding *inputs) {
    const Plan *plan = runner->runner.program->plan;
    const int64_t *sizes = runner->places.sizes = sizes_among(plan, inputs);
    runner->tier = tier_for(plan, ((const CudaProgram *)runner->runner.program)->tiers, sizes);
    if (!runner->chains[runner->tier]) TRY(guarded(open_chain, runner));
    Chain *chain = runner->chains[runner->tier];
    if (sizes) chain_resize(chain, sizes);
    return chain_rebind(chain, &runner->places);
}

static Status queue_run(CudaRunner *runner, Manner manner, const Binding *inputs, const Binding *outputs) {
    Stream *stream = runner->stream;
    TRY(stream_begin(stream, manner));
    TRY(staging_send(runner->staging, manner, inputs, outputs));
    if (!runner->visits) TRY(ready_chain(runner, inputs));
    TRY(stream_mark(stream, INPUTS_SENT));
    if (runner->visits)
        TRY(visits_run(runner->visits, &runner->places, stream->current));
    else
        TRY((manner == RUN_CAPTURED ? chain_capture : chain_launch)(runner->chains[runner->tier], stream->current));
    TRY(stream_mark(stream, KERNELS_DONE));
    TRY(staging_fetch(runner->staging, outputs));
    return stream_mark(stream, OUTPUTS_FETCHED);
}

static Status start_inside(CudaRunner *runner, Manner manner, const Binding *inputs, const Binding *outputs) {
    const Status status = queue_run(runner, manner, inputs, outputs);
    if (status == STOKER_OK) return stream_end(runner->stream);
    // Copies that were queued before the failure still use the staging and the caller's memory.
    if (manner != RUN_CAPTURED) (void)driver.cuStreamSynchronize(runner->stream->current);
    return status;
}

static Status start(Runner *base, Manner manner, const Binding *inputs, const Binding *outputs) {
    CudaRunner *runner = (CudaRunner *)base;
    return IN_CONTEXT(runner->card, start_inside(runner, manner, inputs, outputs));
}

static Status finish(Runner *base, const Binding *outputs, int *fault) {
    CudaRunner *runner = (CudaRunner *)base;
    TRY(IN_CONTEXT(runner->card, stream_drain(runner->stream)));
    if (outputs) staging_deliver(runner->staging, outputs);
    *fault = *runner->places.fault;
    *runner->places.fault = 0;
    return STOKER_OK;
}

static Replay replay_of(Pool *pool, Runner *runner, const Binding *inputs) {
    return (Replay){pool, (const CudaProgram *)runner->program, &((CudaRunner *)runner)->places,
                    sizes_among(runner->program->plan, inputs)};
}

static Status profile(Pool *pool, Runner *runner, const Binding *inputs, const Binding *, Profile *result) {
    return replay_profile(replay_of(pool, runner, inputs), result);
}

static Status peek(Pool *pool, Runner *runner, const Binding *inputs, size_t step, const Buffer *buffer, void *out) {
    return replay_peek(replay_of(pool, runner, inputs), step, buffer, out);
}

// Memory

static Status allocate(Device *device, size_t bytes, void **pointer) {
    Held held = {(Card *)device};
    const Status status = IN_CONTEXT(held.card, held_allocate(&held, bytes));
    *pointer = held.memory;
    return status;
}

static void release(Device *device, void *pointer) {
    if (cuda_device_enter(device) != STOKER_OK) return;
    held_free(&(Held){(Card *)device, pointer});
    cuda_device_leave(device);
}

static Status copy(Device *device, void *to, const void *from, size_t bytes) {
    Card *card = (Card *)device;
    return IN_CONTEXT(card, card_copy(card, to, from, bytes));
}

static const Executor EXECUTOR = {true,
                                  build,
                                  open_runner,
                                  start,
                                  finish,
                                  allocate,
                                  release,
                                  copy,
                                  stream_open,
                                  stream_use,
                                  stream_wait,
                                  stream_is_capturing,
                                  stream_catch_up,
                                  profile,
                                  peek,
                                  host,
                                  stream_catch_up_own};

Status cuda_device_open(Pool *pool, int ordinal, const stoker_options *options, Device **device) {
    Card *card = NEW(pool, Card);
    *card =
        (Card){{&EXECUTOR, .threads = options->threads}, .context = options->context, .allocator = options->allocator};
    TRY(card_open(pool, ordinal, card));
    *device = &card->device;
    return STOKER_OK;
}
