#include "cuda/rig.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/timing.h"

enum {
    PATTERN_ELEMENTS = 1 << 16,
    // Integer inputs are all 1, so whatever they describe of a bounded input lies at its very start.
    MOST_BOUNDED_BYTES = 16 << 20,
    ARENA_WORD = 0x3c233c23, // about 0.01 as a float32, and about 1 as two float16
};

// Made-up data

// Zeros would run faster than real data. Reals spread around a half, which also suits thresholds and scales; 1 is a
// harmless index, size or divisor.
static void *make_pattern(Pool *pool, Type type) {
    char *pattern = pool_allocate(pool, PATTERN_ELEMENTS, stoker_type_size(type));
    for (size_t i = 0; i < PATTERN_ELEMENTS; i++) {
        if (type_is_real(type))
            element_set_real(type, pattern, (int64_t)i, 0.25 + (fmod((double)(i + 1) * M_SQRT2, 1) / 2));
        else
            pattern[i * stoker_type_size(type)] = 1;
    }
    return pattern;
}

// Each fill is awaited, since the next allocation may fail, and a caller's allocator must get back only idle memory.

static Status fill_input(Rig *rig, Type type, char *memory, size_t bytes) {
    Pool *scratch = pool_child(rig->pool);
    size_t filled = (size_t)min64((int64_t)bytes, PATTERN_ELEMENTS * (int64_t)stoker_type_size(type));
    TRY(card_copy(rig->places.store->card, memory, make_pattern(scratch, type), filled));
    pool_destroy(scratch);
    for (; filled < bytes; filled *= 2) {
        const size_t more = (size_t)min64((int64_t)filled, (int64_t)(bytes - filled));
        TRY(copy_queue(rig->stream, memory + filled, memory, more));
    }
    return CU(cuStreamSynchronize, rig->stream);
}

static Status allocate_filled(Rig *rig, size_t bytes, void **memory) {
    Held *held = card_hold(rig->pool, rig->places.store->card);
    TRY(held_allocate(held, bytes));
    *memory = held->memory;
    TRY(CU(cuMemsetD32Async, (CUdeviceptr)*memory, ARENA_WORD, (bytes / sizeof(int)) + 1, rig->stream));
    return CU(cuStreamSynchronize, rig->stream);
}

Status rig_create(Pool *pool, const Store *store, const Plan *plan, Rig *rig) {
    Held *held = card_hold(pool, store->card);
    TRY(CU(cuStreamCreate, &held->stream, CU_STREAM_NON_BLOCKING));
    TRY(held_allocate(held, sizeof(int)));
    *rig = (Rig){
        pool, {store, .fault = held->memory, .sizes = plan->size_count ? plan->usual_sizes : nullptr}, held->stream};
    Places *places = &rig->places;

    void *arena;
    TRY(allocate_filled(rig, plan->arena_bytes, &arena));
    places->arena = arena;
    places->outputs = NEW_ARRAY(pool, void *, plan->outputs.count);
    for (size_t i = 0; i < plan->outputs.count; i++)
        TRY(allocate_filled(rig, buffer_bytes(plan->outputs.at[i]), &places->outputs[i]));
    places->inputs = NEW_ARRAY(pool, void *, plan->inputs.count);
    for (size_t i = 0; i < plan->inputs.count; i++) {
        const Buffer *input = plan->inputs.at[i];
        const bool cut = input->bounded && buffer_bytes(input) > MOST_BOUNDED_BYTES;
        const size_t bytes = cut ? MOST_BOUNDED_BYTES : buffer_bytes(input);
        Held *own = card_hold(pool, store->card);
        TRY(held_allocate(own, bytes));
        places->inputs[i] = own->memory;
        const bool of_sizes = places->sizes && i + 1 == plan->inputs.count;
        TRY(of_sizes ? card_copy(store->card, own->memory, places->sizes, bytes)
                     : fill_input(rig, input->type, own->memory, bytes));
    }
    return STOKER_OK;
}

// The stopwatch

static Status make_events(Rig *rig, size_t count) {
    while (rig->events.count < count) {
        Held *held = card_hold(rig->pool, rig->places.store->card);
        TRY(CU(cuEventCreate, &held->event, CU_EVENT_DEFAULT));
        PUSH(rig->pool, rig->events, held->event);
    }
    return STOKER_OK;
}

// All of a race is queued before any of it is awaited, so the card does not wait for the host between launches.
static Status queue_race(const Rig *rig, size_t count, const Lap *laps, int rounds, int launches) {
    const CUevent *event = rig->events.at;
    for (int round = 0; round < rounds; round++)
        for (size_t i = 0; i < count; i++) {
            TRY(chain_launch(laps[i].primer ? laps[i].primer : laps[i].chain, rig->stream));
            TRY(CU(cuEventRecord, *event++, rig->stream));
            for (int launch = 0; launch < launches; launch++) TRY(chain_launch(laps[i].chain, rig->stream));
            TRY(CU(cuEventRecord, *event++, rig->stream));
        }
    return CU(cuStreamSynchronize, rig->stream);
}

Status rig_race(Rig *rig, size_t count, Lap *laps, int rounds, int launches) {
    assert(rounds > 0 && rounds <= MOST_ROUNDS);
    TRY(make_events(rig, 2 * count * (size_t)rounds));
    const Status status = queue_race(rig, count, laps, rounds, launches);
    if (status != STOKER_OK) {
        (void)driver.cuStreamSynchronize(rig->stream); // the caller is about to free what is queued
        return status;
    }
    const CUevent *event = rig->events.at;
    for (int round = 0; round < rounds; round++)
        for (size_t i = 0; i < count; i++, event += 2) {
            float milliseconds;
            TRY(CU(cuEventElapsedTime, &milliseconds, event[0], event[1]));
            laps[i].times[round] = 1000.0 * milliseconds / launches;
            laps[i].rounds = rounds;
        }
    return STOKER_OK;
}

double lap_time(const Lap *lap) {
    Lap copy = *lap;
    return median(copy.rounds, copy.times);
}

double lap_gain(const Lap *lap, const Lap *other, double *error) {
    // For normal noise, the standard error of a median is this many median deviations over the root of the count.
    constexpr double ERROR_PER_DEVIATION = 1.86;
    double gains[MOST_ROUNDS] = {};
    for (int round = 0; round < lap->rounds; round++) gains[round] = other->times[round] - lap->times[round];
    const double gain = median(lap->rounds, gains);
    for (int round = 0; round < lap->rounds; round++) gains[round] = fabs(gains[round] - gain);
    *error = ERROR_PER_DEVIATION * median(lap->rounds, gains) / sqrt(lap->rounds);
    return gain;
}
