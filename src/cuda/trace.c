#include "cuda/trace.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/tracer.h"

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
