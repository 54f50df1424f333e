#include "cuda/program.h"

#include "cuda/staging.h"
#include "cuda/trace.h"
#include "cuda/tuning.h"

typedef struct {
    Pool *pool, *scratch;
    Card *card;
    Plan *plan;
    Progress progress;
    CudaProgram *program;
} BuildCall;

// Tuning leaves only its choices behind, so a cold build and a cached one load the program in the same way.
static Status build_inside(void *context) {
    const BuildCall *call = context;
    CudaProgram *made = call->program;
    Builder builder;
    TRY(builder_start(&builder, call->scratch, call->card, call->plan, call->progress));
    TRY(choose_recipes(&builder));
    made->program = (Program){&call->card->device, call->plan};
    keep_choices(call->pool, &builder, &made->program.derived);
    made->store = store_create(call->pool, call->card, nullptr);
    made->store->cubins = &made->program.derived;
    TRY(store_add_chosen(made->store, &builder));
    TRY(staging_add_kernels(made->store, &builder));
    // Like a failure to write the cache, one to prune it is not the build's.
    const Cache *cache = builder.compiler.cache;
    if (cache->grown) (void)cache_prune(call->scratch, cache->settings);
    made->recipes = builder_all_chosen(call->pool, &builder);
    made->program.weight_bytes = made->store->constant_bytes;
    FOR_EACH (recipe, made->recipes) made->program.kernels += (*recipe)->launches.count;
    return trace_write(&builder, made->store);
}

Status program_build(Pool *pool, Device *device, Plan *plan, Progress progress, Program **program) {
    BuildCall call = {pool, pool_child(pool), (Card *)device, plan, progress, NEW(pool, CudaProgram)};
    const Status status = card_guarded(call.card, build_inside, &call);
    pool_destroy(call.scratch);
    *program = &call.program->program;
    return status;
}
