#include "cuda/builder.h"

#include <time.h>

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec / 1e9);
}

Phase builder_phase(Builder *builder, Phase phase) {
    const double now = seconds_now();
    const Phase ended = builder->phase;
    builder->seconds[ended] += now - builder->phase_start;
    builder->phase = phase;
    builder->phase_start = now;
    return ended;
}

Key recipe_key(const Recipe *recipe) {
    Key key = {};
    FOR_EACH (launch, recipe->launches) {
        const uint64_t shape[] = {launch->blocks, launch->threads, launch->shared_bytes};
        key = key_with_bytes(key_with_text(key, launch->source), shape, sizeof shape);
    }
    return key;
}

Status builder_widen_step(Builder *builder, size_t step, size_t limit) {
    Recipes *recipes = &builder->choices[step].recipes;
    if (recipes->count >= limit) return STOKER_OK;
    const Phase outer = builder_phase(builder, GENERATING);
    Recipes wider = {};
    TRY(recipes_for_step(builder->plan, &builder->card->target, builder->plan->steps.at[step], limit, &wider));
    if (wider.count > recipes->count) *recipes = wider;
    builder_phase(builder, outer);
    return STOKER_OK;
}

Status builder_widen(Builder *builder, const Class *class, size_t limit, size_t *count) {
    *count = limit;
    FOR_EACH (step, class->steps) {
        TRY(builder_widen_step(builder, *step, *count));
        const size_t made = builder->choices[*step].recipes.count;
        if (made < *count) *count = made;
    }
    return STOKER_OK;
}

void builder_choose(Builder *builder, const Class *class, size_t index) {
    FOR_EACH (step, class->steps) builder->choices[*step].chosen = index;
}

Recipes builder_all_chosen(Pool *pool, const Builder *builder) {
    Recipes chosen = {};
    for (size_t step = 0; step < builder->plan->steps.count; step++) PUSH(pool, chosen, builder_chosen(builder, step));
    return chosen;
}

Status builder_start(Builder *builder, Pool *pool, Card *card, Plan *plan, Progress progress) {
    *builder = (Builder){pool, card, plan, .phase = LOADING, .phase_start = seconds_now()};
    Workers *workers;
    TRY(workers_create(pool, card->device.threads, &workers));
    Cache *cache;
    TRY(cache_open(pool, card->device.carried, &cache));
    builder->compiler = compiler_for(card->target.architecture, card->device.detail, cache, workers, progress);
    cache->work = builder->compiler.key;
    builder->choices = NEW_ARRAY(pool, Choice, plan->steps.count);

    Table classes = {pool, .by_text = true};
    for (size_t step = 0; step < plan->steps.count; step++) {
        TRY(builder_widen_step(builder, step, 1));
        const Key key = recipe_key(builder_chosen(builder, step));
        const char *name = key_text(pool, key);
        Class *class = table_get(&classes, name);
        if (!class) {
            class = NEW(pool, Class);
            class->key = key;
            cache->work = key_with_bytes(cache->work, &key, sizeof key);
            table_set(&classes, name, class);
            PUSH(pool, builder->classes, class);
        }
        PUSH(pool, class->steps, step);
        builder->choices[step].class = class;
    }
    return STOKER_OK;
}
