#include "cuda/builder.h"

#include "base/timing.h"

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

void builder_want(Builder *builder, const Class *class, size_t first, size_t limit) {
    FOR_EACH (step, class->steps) {
        builder->choices[*step].first_wanted = first;
        builder->choices[*step].wanted = limit;
    }
}

static Status generate_step(Pool *, void *context, size_t step) {
    Builder *builder = context;
    Choice *choice = &builder->choices[step];
    const size_t first = choice->first_wanted, limit = choice->wanted;
    choice->first_wanted = choice->wanted = 0;
    bool missing = limit > choice->recipes.count;
    for (size_t i = first; i < limit && !missing; i++) missing = !choice->recipes.at[i];
    if (!missing) return STOKER_OK;
    if (!choice->workspace)
        choice->workspace = workspace_create(choice->pool, builder->plan, builder->plan->steps.at[step]);
    Recipes wider = {};
    Workspace *own = choice->workspace;
    Target target = builder->card->target;
    target.searches = (Searches){&builder->searched, choice->scratch};
    target.skipped = own->step->kind == STEP_PRODUCT ? first : 0;
    TRY(recipes_for_step(&own->plan, &target, own->step, limit, &wider));
    for (size_t i = 0; i < wider.count; i++) {
        if (i == choice->recipes.count) PUSH(choice->pool, choice->recipes, nullptr);
        if (!choice->recipes.at[i]) choice->recipes.at[i] = wider.at[i];
    }
    return STOKER_OK;
}

Status builder_generate(Builder *builder) {
    const Phase outer = builder_phase(builder, GENERATING);
    TRY(jobs_run(builder->compiler.workers, (Progress){}, "", builder->plan->steps.count, generate_step, builder));
    builder_phase(builder, outer);
    return STOKER_OK;
}

size_t class_count(const Builder *builder, const Class *class, size_t limit) {
    FOR_EACH (step, class->steps)
        if (builder->choices[*step].recipes.count < limit) limit = builder->choices[*step].recipes.count;
    return limit;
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
    for (size_t step = 0; step < plan->steps.count; step++)
        builder->choices[step] = (Choice){.pool = pool_child(plan->pool), .scratch = pool_child(pool), .wanted = 1};
    TRY(builder_generate(builder));

    Table classes = {pool, .by_text = true};
    for (size_t step = 0; step < plan->steps.count; step++) {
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
