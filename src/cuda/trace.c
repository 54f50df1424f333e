// A kernel has no time of its own under dependent launch: it starts while others run, and an event or a profiler
// between two kernels would undo that. So a step's time is the difference between two real graphs, one with it and one
// without. Each timed launch follows one of the whole graph, which leaves the caches as a run finds them; by itself, a
// short graph would keep weights in L2 that a run must fetch from memory.
#include "cuda/trace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/timing.h"
#include "cuda/rig.h"

enum { BUDGET_SECONDS = 5, FEWEST_ROUNDS = 3, MOST_RACES = 8 };

typedef struct {
    Rig *rig;
    const Plan *plan;
    Recipes recipes;
    Chain *whole;
    int rounds, races; // of one comparison
} Tracer;

// The graph of the chosen steps, which must include all that they wait for.
static Status part_create(Pool *pool, const Tracer *tracer, const bool *chosen, Chain **chain) {
    const size_t count = tracer->recipes.count;
    Places places = tracer->rig->places;
    PluginCall *const *plugins = places.plugins;
    places.plugins = NEW_ARRAY(pool, PluginCall *, count);
    Recipes recipes = {};
    Recipe *nothing = NEW(pool, Recipe);
    for (size_t i = 0; i < count; i++) {
        PUSH(pool, recipes, chosen[i] ? tracer->recipes.at[i] : nothing);
        if (chosen[i] && plugins) places.plugins[i] = plugins[i];
    }
    return chain_create(pool, &places, recipes, tracer->plan->steps.at, chain);
}

// What `step` adds to the graph of the steps in `others`.
static Status compare(const Tracer *tracer, bool *others, size_t step, double *gain, double *error) {
    Pool *pool = pool_child(tracer->rig->pool);
    Lap laps[] = {{.primer = tracer->whole}, {.primer = tracer->whole}};
    TRY(part_create(pool, tracer, others, &laps[0].chain));
    others[step] = true;
    TRY(part_create(pool, tracer, others, &laps[1].chain));
    double gains[MOST_RACES], errors[MOST_RACES];
    for (int race = 0; race < tracer->races; race++) {
        TRY(rig_race(tracer->rig, COUNT_OF(laps), laps, tracer->rounds, 1));
        gains[race] = lap_gain(&laps[0], &laps[1], &errors[race]);
    }
    *gain = median(tracer->races, gains);
    *error = median(tracer->races, errors) / sqrt(tracer->races);
    pool_destroy(pool);
    return STOKER_OK;
}

// Marks all that `step` waits for, and tells whether that is every step before it.
static bool mark_ancestors(const Plan *plan, size_t step, bool *marks) {
    memset(marks, 0, plan->steps.count * sizeof *marks);
    bool all = true;
    for (size_t i = step + 1; i-- > 0;) {
        const bool needed = i == step || marks[i];
        all &= needed;
        if (needed)
            FOR_EACH (earlier, plan->steps.at[i]->after) marks[*earlier] = true;
    }
    return all;
}

static Status time_step(const Tracer *tracer, size_t step, bool *marks, StepTime *time) {
    time->label = tracer->recipes.at[step]->label;
    const bool alone = mark_ancestors(tracer->plan, step, marks);
    TRY(compare(tracer, marks, step, &time->time, &time->error));
    time->added = time->time;
    if (alone) return STOKER_OK;
    for (size_t i = 0; i <= step; i++) marks[i] = i < step;
    return compare(tracer, marks, step, &time->added, &time->error);
}

static Status time_steps(Tracer *tracer, Profile *profile) {
    const size_t count = tracer->recipes.count;
    if (!count) return STOKER_OK;
    bool *marks = NEW_ARRAY(tracer->rig->pool, bool, count);
    for (size_t i = 0; i < count; i++) marks[i] = true;
    TRY(part_create(tracer->rig->pool, tracer, marks, &tracer->whole));
    Lap whole = {tracer->whole};
    TRY(rig_race(tracer->rig, 1, &whole, 1, 1)); // the first launch uploads the graph
    const double start = seconds_now();
    TRY(rig_race(tracer->rig, 1, &whole, FEWEST_ROUNDS, 1));
    // A round of a comparison is two whole graphs and two that are half as long on average.
    const double round_seconds = 3 * (seconds_now() - start) / (2 * FEWEST_ROUNDS);
    const double rounds = BUDGET_SECONDS / (round_seconds * (double)count);
    tracer->rounds = (int)fmax(fmin(rounds, MOST_ROUNDS), FEWEST_ROUNDS);
    tracer->races = (int)fmax(fmin(rounds / MOST_ROUNDS, MOST_RACES), 1);

    for (size_t step = 0; step < count; step++) TRY(time_step(tracer, step, marks, &profile->steps[step]));
    TRY(rig_race(tracer->rig, 1, &whole, tracer->rounds, 1));
    profile->total = lap_time(&whole);
    return STOKER_OK;
}

// Operations of one multiprocessor in a cycle, with dense operands. The driver does not tell them. GeForce cards reach
// half of the tensor cores' figures when they sum in float32.
static const struct {
    int architecture; // and later ones, up to the next row
    double operations[UNIT_COUNT];
} THROUGHPUTS[] = {
    {75, {128, 128, 1024}}, {80, {128, 1024, 2048}}, {86, {256, 512, 1024}},   {87, {256, 1024, 2048}},
    {88, {256, 512, 1024}}, {90, {256, 2048, 4096}}, {100, {256, 4096, 8192}}, {120, {256, 512, 1024}},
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

// Replays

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

Status trace_profile(Replay replay, Profile *profile) {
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

Status trace_peek(Replay replay, size_t step, const Buffer *buffer, void *out) {
    return card_guarded(replay.program->store->card, peek_inside, &(ReplayCall){replay, nullptr, step, buffer, out});
}

// The report on a build

static void describe_candidates(Text *text, const Builder *builder, const Choice *choice) {
    const Class *class = choice->class;
    for (size_t i = 0; i < class->timing_count; i++) {
        const Timing timing = class->timings[i];
        text_append(text, "    %c %2zu %-44s", i == choice->chosen ? '*' : ' ', i,
                    class_recipes(builder, class).at[i]->label);
        if (timing.among_neighbours > 0) text_append(text, " %8.2f us with its neighbours", timing.among_neighbours);
        if (timing.in_whole_graph > 0) text_append(text, " %8.2f us in the whole graph", timing.in_whole_graph);
        text_append(text, "\n");
    }
}

static void describe_step(Text *text, const Builder *builder, const Store *store, size_t index, double added,
                          double so_far) {
    const Step *step = builder->plan->steps.at[index];
    const Choice *choice = &builder->choices[index];
    const Recipe *recipe = builder_chosen(builder, index);
    text_append(text, "step %3zu  adds %6.2f us  to %8.2f us  %s  '%s'  after [", index, added, so_far, recipe->label,
                step->name);
    FOR_EACH (earlier, step->after) text_append(text, earlier == step->after.at ? "%zu" : " %zu", *earlier);
    text_append(text, "]  like step %zu\n", choice->class->steps.at[0]);
    FOR_EACH (launch, recipe->launches) {
        const Kernel *kernel = store_kernel(store, launch);
        text_append(text, "    %u blocks, %u threads, %d registers, %zu shared bytes, %d local bytes\n", launch->blocks,
                    launch->threads, kernel->registers, launch->shared_bytes + (size_t)kernel->static_shared_bytes,
                    kernel->local_bytes);
    }
    if (choice->class->steps.at[0] == index) describe_candidates(text, builder, choice);
}

static Status write_sources(Pool *pool, const char *path, size_t step, const Recipe *recipe) {
    for (size_t i = 0; i < recipe->launches.count; i++) {
        const char *source = recipe->launches.at[i].source;
        TRY(file_replace(pool_format(pool, "%s.%03zu.%zu.cu", path, step, i), source, strlen(source)));
    }
    return STOKER_OK;
}

Status trace_write(Builder *builder, const Store *store) {
    const char *path = getenv("STOKER_TRACE");
    if (!path || !*path) return STOKER_OK;
    builder_phase(builder, builder->phase); // brings the seconds up to date
    const double *seconds = builder->seconds;
    const Plan *plan = builder->plan;
    Text text = {builder->pool};
    text_append(&text, "%s: %zu steps in %zu classes\n", store->card->device.detail, plan->steps.count,
                builder->classes.count);
    text_append(&text, "generating %.2f s, compiling %.2f s, loading %.2f s, tuning %.2f s\n\n", seconds[GENERATING],
                seconds[COMPILING], seconds[LOADING], seconds[TUNING]);

    Rig rig;
    TRY(rig_create(builder->pool, store, plan, &rig));
    Profile profile = {NEW_ARRAY(builder->pool, StepTime, plan->steps.count)};
    TRY(time_steps(&(Tracer){&rig, plan, builder_all_chosen(builder->pool, builder)}, &profile));
    double so_far = 0;
    for (size_t step = 0; step < plan->steps.count; step++) {
        so_far += profile.steps[step].added;
        describe_step(&text, builder, store, step, profile.steps[step].added, so_far);
        if (builder->choices[step].class->steps.at[0] == step)
            TRY(write_sources(builder->pool, path, step, builder_chosen(builder, step)));
    }
    const char *steps = plan_text(builder->pool, plan);
    TRY(file_replace(pool_format(builder->pool, "%s.plan", path), steps, strlen(steps)));
    return file_replace(path, text.at, text.length);
}
