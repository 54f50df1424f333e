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
static Status build_tier(const BuildCall *call, Pool *scratch, Tier *tier, bool last) {
    CudaProgram *made = call->program;
    Builder builder;
    call->plan->usual_sizes = tier->sizes;
    TRY(builder_start(&builder, scratch, call->card, call->plan, call->progress));
    TRY(choose_recipes(&builder));
    keep_choices(call->pool, &builder, &made->program.derived);
    TRY(store_add_chosen(made->store, &builder));
    TRY(staging_add_kernels(made->store, &builder));
    // Like a failure to write the cache, one to prune it is not the build's.
    const Cache *cache = builder.compiler.cache;
    if (cache->grown) (void)cache_prune(scratch, cache->settings);
    tier->recipes = builder_all_chosen(call->pool, &builder);
    return last ? trace_write(&builder, made->store) : STOKER_OK;
}

static Status build_inside(void *context) {
    const BuildCall *call = context;
    CudaProgram *made = call->program;
    made->program = (Program){&call->card->device, call->plan};
    made->store = store_create(call->pool, call->card, nullptr);
    made->store->cubins = &made->program.derived;
    made->tiers = tiers_of(call->pool, call->plan);
    for (size_t i = 0; i < made->tiers.count; i++) {
        Pool *scratch = pool_child(call->scratch);
        TRY(build_tier(call, scratch, &made->tiers.at[i], i + 1 == made->tiers.count));
        pool_destroy(scratch);
    }
    made->program.weight_bytes = made->store->constant_bytes;
    made->program.model_bytes = made->store->constant_bytes + (made->store->allocations * ALLOCATION_SLACK);
    FOR_EACH (recipe, made->tiers.at[0].recipes) made->program.kernels += (*recipe)->launches.count;
    return STOKER_OK;
}

Status program_build(Pool *pool, Device *device, Plan *plan, Progress progress, Program **program) {
    if (plan->options.precision == STOKER_PRECISION_FP8 && ((Card *)device)->target.architecture < FIRST_WITH_FLOAT8)
        return FAIL(STOKER_UNSUPPORTED, "the precision fp8 needs compute capability 8.9 or later, which %s lacks",
                    device->detail);
    BuildCall call = {pool, pool_child(pool), (Card *)device, plan, progress, NEW(pool, CudaProgram)};
    const Status status = card_guarded(call.card, build_inside, &call);
    pool_destroy(call.scratch);
    *program = &call.program->program;
    return status;
}
