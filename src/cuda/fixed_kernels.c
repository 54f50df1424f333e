#include "cuda/fixed_kernels.h"

#include "cuda/compiler.h"

typedef struct {
    Pool *pool;
    Card *card;
    size_t count;
    const char *const *sources;
    bool saved;
    CUfunction *functions;
} Loading;

static Status load(Pool *scratch, void *context) {
    const Loading *loading = context;
    Device *device = &loading->card->device;
    Workers *workers;
    TRY(workers_create(scratch, device->threads, &workers));
    Cache *cache;
    TRY(cache_open(scratch, device->carried, &cache));
    const Compiler compiler =
        compiler_for(loading->card->target.architecture, device->detail, cache, workers, (Progress){});
    Entry *cubins = NEW_ARRAY(scratch, Entry, loading->count);
    TRY(compile_all(scratch, &compiler, loading->count, loading->sources, cubins));
    for (size_t i = 0; i < loading->count; i++) {
        Held *held = card_hold(loading->pool, loading->card);
        TRY(CU(cuModuleLoadData, &held->module, cubins[i].content.at));
        TRY(CU(cuModuleGetFunction, &loading->functions[i], held->module, "run"));
        if (loading->saved && !entries_find(device->carried, cubins[i].key).at)
            entries_keep(loading->pool, &device->carried, cubins[i]);
    }
    return STOKER_OK;
}

Status fixed_kernels_load(Pool *pool, Card *card, size_t count, const char *const *sources, bool saved,
                          CUfunction *functions) {
    return with_scratch(load, &(Loading){pool, card, count, sources, saved, functions});
}
