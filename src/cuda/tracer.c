// A kernel has no time of its own under dependent launch: it starts while others run, and an event or a profiler
// between two kernels would undo that. So a step's time is the difference between two real graphs, one with it and one
// without. Each timed launch follows one of the whole graph, which leaves the caches as a run finds them; by itself, a
// short graph would keep weights in L2 that a run must fetch from memory.
#include "cuda/tracer.h"

#include <math.h>
#include <string.h>

#include "base/timing.h"

enum { BUDGET_SECONDS = 5, FEWEST_ROUNDS = 3, MOST_RACES = 8 };

Status part_create(Pool *pool, const Tracer *tracer, const bool *chosen, Chain **chain) {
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

bool mark_ancestors(const Plan *plan, size_t step, bool *marks) {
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

Status time_steps(Tracer *tracer, Profile *profile) {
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
