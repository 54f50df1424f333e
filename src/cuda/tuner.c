// The tuner times recipes inside the chain, because a kernel's registers and shared memory decide how early the next
// one can start, and its time alone says nothing of that.
//
// Heats rank all of a class's recipes between one of its steps' neighbours. In the final, the best few take turns in
// the whole graph, where the caches are as cold as in a real run. Only one class's candidates have their constants on
// the card at a time.
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "cuda/rig.h"
#include "cuda/tuning.h"

// Times are in microseconds.
enum {
    HEAT_LENGTH = 80, // a heat's graph repeats its steps for about this long, so that its launch weighs little
    MOST_REPEATS = 8,
    HEAT_BUDGET = 15'000, // for a class
    FEWEST_HEAT_ROUNDS = 2,
    FINALISTS = 4,
    FINAL_LAUNCHES = 3,
    FINAL_BUDGET = 60'000,         // for a class
    ALL_FINALS_BUDGET = 6'000'000, // for a plan
    FEWEST_FINAL_ROUNDS = 4,       // with fewer the noise cannot be judged
};

// A recipe whose heat took this many times the winner's is no finalist.
static constexpr double HOPELESS = 1.25;
// A challenger must gain this many standard errors.
static constexpr double CONVINCING = 2;

typedef struct {
    size_t recipe;
    double time;
} Entrant;

typedef VECTOR(Entrant) Entrants;

typedef struct {
    Builder *builder;
    Contests contests;
    Pool *pool;
    Store *store; // every candidate's kernels, and the constants of the recipes that are or were chosen
    Rig rig;
    Entrants *entrants; // for each contest, the best first
} Tuner;

static int clamped(double value, int low, int high) { return (int)fmax(low, fmin(value, high)); }

static Recipe *recipe_of(const Tuner *tuner, size_t step, size_t index) {
    return tuner->builder->choices[step].recipes.at[index];
}

// Maps and products are safe on any data. A selection trusts what its own earlier steps wrote.
static bool runs_alone(const Step *step) { return step->kind != STEP_TOP_K && step->kind != STEP_NMS; }

static Entrants launchable(const Tuner *tuner, const Contest *contest) {
    Entrants entrants = {};
    for (size_t index = 0; index < contest->candidates; index++) {
        bool fits = true;
        FOR_EACH (step, contest->class->steps)
            fits = fits && store_can_launch(tuner->store, recipe_of(tuner, *step, index));
        if (fits) PUSH(tuner->pool, entrants, (Entrant){index});
    }
    return entrants;
}

static Status adopt(Tuner *tuner, const Class *class, size_t index) {
    Recipes recipes = {};
    FOR_EACH (step, class->steps) PUSH(tuner->pool, recipes, recipe_of(tuner, *step, index));
    builder_choose(tuner->builder, class, index);
    return store_add_constants(tuner->store, tuner->builder, recipes);
}

// The rig's places, with the entrants' constants for the class's first `steps` steps added until `pool` ends.
static Status places_for(Pool *pool, Tuner *tuner, const Class *class, size_t steps, Entrants entrants,
                         Places *places) {
    Recipes recipes = {};
    FOR_EACH (entrant, entrants)
        for (size_t i = 0; i < steps; i++) PUSH(pool, recipes, recipe_of(tuner, class->steps.at[i], entrant->recipe));
    Store *store = store_create(pool, tuner->store->card, tuner->store);
    *places = tuner->rig.places;
    places->store = store;
    return store_add_constants(store, tuner->builder, recipes);
}

// A first, rough time of the chosen recipes of some steps.
static Status estimate(Pool *pool, Tuner *tuner, Recipes recipes, Step *const *order, double *time) {
    Lap lap = {};
    TRY(chain_create(pool, &tuner->rig.places, recipes, order, &lap.chain));
    TRY(rig_race(&tuner->rig, 1, &lap, 3, 1));
    *time = fmax(lap_time(&lap), 1);
    return STOKER_OK;
}

// Heats

// A step between the last one that it waits for and the first one that waits for it, `repeats` times over.
static Recipes among_neighbours(Pool *pool, const Builder *builder, size_t step, Recipe *recipe, int repeats) {
    const Steps steps = builder->plan->steps;
    size_t before = SIZE_MAX, after = SIZE_MAX;
    FOR_EACH (earlier, steps.at[step]->after)
        if (runs_alone(steps.at[*earlier]) && (before == SIZE_MAX || *earlier > before)) before = *earlier;
    for (size_t later = step + 1; later < steps.count && after == SIZE_MAX; later++)
        FOR_EACH (earlier, steps.at[later]->after)
            if (*earlier == step && runs_alone(steps.at[later])) after = later;

    Recipes recipes = {};
    for (int i = 0; i < repeats; i++) {
        if (before != SIZE_MAX) PUSH(pool, recipes, builder_chosen(builder, before));
        PUSH(pool, recipes, recipe);
        if (after != SIZE_MAX) PUSH(pool, recipes, builder_chosen(builder, after));
    }
    return recipes;
}

static int by_time(const void *a, const void *b) {
    const Entrant *x = a, *y = b;
    if (x->time != y->time) return x->time < y->time ? -1 : 1;
    return (x->recipe > y->recipe) - (x->recipe < y->recipe);
}

static Status time_heat(Pool *pool, Tuner *tuner, const Class *class, Entrants entrants) {
    const Builder *builder = tuner->builder;
    const size_t step = class->steps.at[0];
    double once;
    TRY(estimate(pool, tuner, among_neighbours(pool, builder, step, builder_chosen(builder, step), 1), nullptr, &once));
    const int repeats = clamped(ceil(HEAT_LENGTH / once), 1, MOST_REPEATS);
    const double round = 2 * (double)entrants.count * repeats * once;

    Places places;
    TRY(places_for(pool, tuner, class, 1, entrants, &places));
    Lap *laps = NEW_ARRAY(pool, Lap, entrants.count);
    for (size_t i = 0; i < entrants.count; i++) {
        Recipe *recipe = recipe_of(tuner, step, entrants.at[i].recipe);
        TRY(chain_create(pool, &places, among_neighbours(pool, builder, step, recipe, repeats), nullptr,
                         &laps[i].chain));
    }
    TRY(rig_race(&tuner->rig, entrants.count, laps, clamped(HEAT_BUDGET / round, FEWEST_HEAT_ROUNDS, MOST_ROUNDS), 1));
    for (size_t i = 0; i < entrants.count; i++) {
        entrants.at[i].time = lap_time(&laps[i]) / repeats;
        class->timings[entrants.at[i].recipe].among_neighbours = entrants.at[i].time;
    }
    return STOKER_OK;
}

// Leaves the finalists in `entrants`, and chooses the first. A step that cannot run alone keeps the generator's order.
static Status run_heat(Tuner *tuner, const Class *class, Entrants *entrants) {
    if (entrants->count < 2) return STOKER_OK;
    if (runs_alone(tuner->builder->plan->steps.at[class->steps.at[0]])) {
        Pool *pool = pool_child(tuner->pool);
        TRY(time_heat(pool, tuner, class, *entrants));
        pool_destroy(pool);
        qsort(entrants->at, entrants->count, sizeof *entrants->at, by_time);
    }
    while (entrants->count > FINALISTS || entrants->at[entrants->count - 1].time > HOPELESS * entrants->at[0].time)
        entrants->count--;
    return adopt(tuner, class, entrants->at[0].recipe);
}

// Finals

static Status time_final(Pool *pool, Tuner *tuner, const Class *class, Entrants entrants, int rounds, size_t *winner) {
    Builder *builder = tuner->builder;
    Places places;
    TRY(places_for(pool, tuner, class, class->steps.count, entrants, &places));
    Lap laps[FINALISTS] = {};
    for (size_t i = 0; i < entrants.count; i++) {
        builder_choose(builder, class, entrants.at[i].recipe);
        TRY(chain_create(pool, &places, builder_all_chosen(pool, builder), builder->plan->steps.at, &laps[i].chain));
    }
    TRY(rig_race(&tuner->rig, entrants.count, laps, rounds, FINAL_LAUNCHES));

    double best_gain = 0;
    *winner = entrants.at[0].recipe;
    for (size_t i = 0; i < entrants.count; i++) {
        class->timings[entrants.at[i].recipe].in_whole_graph = lap_time(&laps[i]);
        double error;
        const double gain = lap_gain(&laps[i], &laps[0], &error);
        if (gain > CONVINCING * error && gain > best_gain) {
            best_gain = gain;
            *winner = entrants.at[i].recipe;
        }
    }
    return STOKER_OK;
}

// A graph too long for the budget has no finals. Its kernels are long too, or so many that no one of them matters, and
// the heats judge them well enough.
static Status run_final(Tuner *tuner, const Class *class, Entrants entrants, double whole_time) {
    if (entrants.count < 2) return STOKER_OK;
    const double budget = fmin(FINAL_BUDGET, ALL_FINALS_BUDGET / (double)tuner->contests.count);
    const int rounds = clamped(budget / ((double)entrants.count * (1 + FINAL_LAUNCHES) * whole_time), 0, MOST_ROUNDS);
    if (rounds < FEWEST_FINAL_ROUNDS) return STOKER_OK;
    Pool *pool = pool_child(tuner->pool);
    size_t winner;
    TRY(time_final(pool, tuner, class, entrants, rounds, &winner));
    pool_destroy(pool);
    return adopt(tuner, class, winner);
}

static Status time_whole(Tuner *tuner, double *time) {
    Pool *pool = pool_child(tuner->pool);
    TRY(estimate(pool, tuner, builder_all_chosen(pool, tuner->builder), tuner->builder->plan->steps.at, time));
    pool_destroy(pool);
    return STOKER_OK;
}

static Status run_contests(void *context) {
    Tuner *tuner = context;
    const Progress progress = tuner->builder->compiler.progress;
    const size_t count = tuner->contests.count;
    double whole_time;
    TRY(rig_create(tuner->pool, tuner->store, tuner->builder->plan, &tuner->rig));
    TRY(time_whole(tuner, &whole_time)); // leaves the network's own activations in the arena
    for (size_t i = 0; i < count; i++) {
        progress_report(progress, "tuning kernels", i, 2 * count);
        tuner->entrants[i] = launchable(tuner, &tuner->contests.at[i]);
        TRY(run_heat(tuner, tuner->contests.at[i].class, &tuner->entrants[i]));
    }
    TRY(time_whole(tuner, &whole_time));
    for (size_t i = 0; i < count; i++) {
        TRY(run_final(tuner, tuner->contests.at[i].class, tuner->entrants[i], whole_time));
        progress_report(progress, "tuning kernels", count + i + 1, 2 * count);
    }
    return STOKER_OK;
}

Status tune(Builder *builder, Contests contests) {
    Pool *pool = pool_child(builder->pool);
    Tuner tuner = {builder, contests, pool, store_create(pool, builder->card, nullptr),
                   .entrants = NEW_ARRAY(pool, Entrants, contests.count)};
    Recipes all = builder_all_chosen(pool, builder);
    FOR_EACH (contest, contests) {
        contest->class->timings = NEW_ARRAY(builder->pool, Timing, contest->candidates);
        contest->class->timing_count = contest->candidates;
        FOR_EACH (step, contest->class->steps)
            for (size_t i = 0; i < contest->candidates; i++) PUSH(pool, all, recipe_of(&tuner, *step, i));
    }
    TRY(store_add_kernels(tuner.store, builder, all));
    TRY(store_add_chosen(tuner.store, builder));

    // Two builds that tuned at once would time each other.
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const Phase outer = builder_phase(builder, TUNING);
    pthread_mutex_lock(&lock);
    const Status status = guarded(run_contests, &tuner);
    pthread_mutex_unlock(&lock);
    pool_destroy(pool);
    builder_phase(builder, outer);
    return status;
}
