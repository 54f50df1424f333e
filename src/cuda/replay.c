#include "cuda/replay.h"

#include "cuda/tracer.h"

// Operations of one multiprocessor in a cycle, with dense operands. The driver does not tell them. GeForce cards reach
// half of the tensor cores' figures when they sum in float32.
static const struct {
    int architecture; // and later ones, up to the next row
    double operations[UNIT_COUNT];
} THROUGHPUTS[] = {
    {75, {128, 128, 1024, 2048}},    {80, {128, 1024, 2048, 4096}}, {86, {256, 512, 1024, 2048}},
    {87, {256, 1024, 2048, 4096}},   {88, {256, 512, 1024, 2048}},  {90, {256, 2048, 4096, 8192}},
    {100, {256, 4096, 8192, 16384}}, {120, {256, 512, 1024, 2048}},
};

// They stay unknown if the driver lacks a figure, as it may for memory that is shared with the host.
static void find_peaks(const Card *card, Profile *profile) {
    int kilohertz, memory_kilohertz, bus_bits;
    if (driver.cuDeviceGetAttribute(&kilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE, card->handle) ||
        driver.cuDeviceGetAttribute(&memory_kilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, card->handle) ||
        driver.cuDeviceGetAttribute(&bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, card->handle) ||
        kilohertz <= 0)
        return;
    profile->bytes_a_second = 2e3 * memory_kilohertz * bus_bits / 8; // two transfers a cycle
    size_t row = 0;
    while (row + 1 < COUNT_OF(THROUGHPUTS) && THROUGHPUTS[row + 1].architecture <= card->target.architecture) row++;
    for (int unit = 0; unit < UNIT_COUNT; unit++)
        profile->flops[unit] = THROUGHPUTS[row].operations[unit] * card->target.multiprocessors * kilohertz * 1e3;
}

typedef struct {
    Replay replay;
    Profile *profile;
    size_t step;
    const Buffer *buffer;
    void *out;
} ReplayCall;

static Status tracer_open(Replay replay, Tracer *tracer) {
    Held *held = card_hold(replay.pool, replay.program->store->card);
    TRY(CU(cuStreamCreate, &held->stream, CU_STREAM_NON_BLOCKING));
    Rig *rig = pool_copy(replay.pool, &(Rig){replay.pool, *replay.places, held->stream}, 1, sizeof *rig);
    rig->places.sizes = replay.sizes;
    const Plan *plan = replay.program->program.plan;
    const Tiers tiers = replay.program->tiers;
    *tracer = (Tracer){rig, plan, tiers.at[tier_for(plan, tiers, replay.sizes)].recipes};
    return STOKER_OK;
}

static Status profile_inside(void *context) {
    const ReplayCall *call = context;
    Tracer tracer;
    TRY(tracer_open(call->replay, &tracer));
    find_peaks(call->replay.program->store->card, call->profile);
    return time_steps(&tracer, call->profile);
}

Status replay_profile(Replay replay, Profile *profile) {
    return card_guarded(replay.program->store->card, profile_inside, &(ReplayCall){replay, profile});
}

static Status peek_inside(void *context) {
    const ReplayCall *call = context;
    Tracer tracer;
    TRY(tracer_open(call->replay, &tracer));
    bool *marks = NEW_ARRAY(call->replay.pool, bool, tracer.recipes.count);
    (void)mark_ancestors(tracer.plan, call->step, marks);
    marks[call->step] = true;
    Chain *chain;
    TRY(part_create(call->replay.pool, &tracer, marks, &chain));
    const Status status = chain_launch(chain, tracer.rig->stream);
    TRY(CU(cuStreamSynchronize, tracer.rig->stream));
    TRY(status);
    return card_copy(call->replay.program->store->card, call->out, place_of(call->replay.places, call->buffer),
                     buffer_bytes(call->buffer));
}

Status replay_peek(Replay replay, size_t step, const Buffer *buffer, void *out) {
    return card_guarded(replay.program->store->card, peek_inside, &(ReplayCall){replay, nullptr, step, buffer, out});
}
