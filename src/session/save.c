// stoker_model_save(): a model's file and settings, with what its builds derived, as an engine file.
#include "engine/engine.h"
#include "session/internal.h"

typedef struct {
    const stoker_model *model;
    const char *path;
} Saving;

static void add_missing(Pool *pool, Entries *entries, Entries more) {
    FOR_EACH (entry, more)
        if (!entries_find(*entries, entry->key).at) PUSH(pool, *entries, *entry);
}

static Status save(Pool *pool, void *context) {
    const Saving *saving = context;
    const stoker_model *model = saving->model;
    Engine engine = *model->engine;
    engine.derived = (Entries){};
    for (const Build *build = model->builds; build; build = build->next)
        add_missing(pool, &engine.derived, build->program->derived);
    // What the file had for other shapes and other GPUs stays, and the kernels of pictures have joined that.
    add_missing(pool, &engine.derived, model->device->carried);
    return engine_write(pool, &engine, model->device->threads, saving->path);
}

Status stoker_model_save(const stoker_model *model, const char *path) {
    if (!model || !path) return missing_argument(__func__);
    if (is_plan(model))
        return FAIL(STOKER_UNSUPPORTED, "a TensorRT plan has no graph, so it cannot become an engine file of Stoker's");
    pthread_mutex_t *lock = (pthread_mutex_t *)&model->lock;
    (void)pthread_mutex_lock(lock);
    const Status status = with_scratch(save, &(Saving){model, path});
    (void)pthread_mutex_unlock(lock);
    return status;
}
