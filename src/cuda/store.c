#include "cuda/store.h"

#include <stdlib.h>

// The part of a multiprocessor's L1 cache, in percent, that every kernel asks to have as shared memory. Kernels that
// ask for different parts cannot be on one multiprocessor together, which would undo dependent launch.
enum { SHARED_CARVE_OUT = CU_SHAREDMEM_CARVEOUT_MAX_SHARED };

enum { CONSTANT_ALIGNMENT = 256 };

Store *store_create(Pool *pool, Card *card, const Store *parent) {
    Store *store = NEW(pool, Store);
    *store = (Store){pool,
                     card,
                     parent,
                     .kernels = {pool, .by_text = true},
                     .constants = {pool},
                     .originals = {pool, .by_text = true}};
    return store;
}

const Kernel *store_kernel(const Store *store, const Launch *launch) {
    const Kernel *kernel = table_get(&store->kernels, launch->source);
    return kernel || !store->parent ? kernel : store_kernel(store->parent, launch);
}

void *store_constant(const Store *store, const Buffer *constant) {
    const Buffer *original = constant->data ? constant : table_get(&store->originals, recipe_constant_name(constant));
    void *address = original ? table_get(&store->constants, original) : nullptr;
    return address || !store->parent ? address : store_constant(store->parent, constant);
}

// Kernels

// A kernel that has its place in a store, and is yet to be loaded.
typedef struct {
    Held *held;
    Kernel *kernel;
    Bytes cubin;
} Module;

typedef VECTOR(Module) Modules;

static Status load_module(const Module *module) {
    Held *held = module->held;
    Kernel *kernel = module->kernel;
    TRY(CU(cuModuleLoadData, &held->module, module->cubin.at));
    TRY(CU(cuModuleGetFunction, &kernel->function, held->module, "run"));
    CUfunction function = kernel->function;
    TRY(CU(cuFuncGetAttribute, &kernel->registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
    TRY(CU(cuFuncGetAttribute, &kernel->most_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
    TRY(CU(cuFuncGetAttribute, &kernel->static_shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
    TRY(CU(cuFuncGetAttribute, &kernel->local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function));
    // Only a limit: a launch takes what it asks for.
    const int dynamic_bytes = (int)held->card->target.shared_bytes - kernel->static_shared_bytes;
    TRY(CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_bytes));
    return CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, SHARED_CARVE_OUT);
}

static Status load_modules(Modules modules) {
    FOR_EACH (module, modules) TRY(load_module(module));
    return STOKER_OK;
}

static Status find_modules(Pool *scratch, Store *store, Builder *builder, Recipes recipes, Modules *modules) {
    VECTOR(const char *) sources = {};
    FOR_EACH (recipe, recipes)
        FOR_EACH (launch, (*recipe)->launches) {
            if (store_kernel(store, launch)) continue;
            table_set(&store->kernels, launch->source, NEW(store->pool, Kernel));
            PUSH(scratch, sources, launch->source);
        }

    const Phase outer = builder_phase(builder, COMPILING);
    Entry *cubins = NEW_ARRAY(scratch, Entry, sources.count);
    TRY(compile_all(scratch, &builder->compiler, sources.count, sources.at, cubins));
    builder_phase(builder, outer);
    for (size_t i = 0; i < sources.count; i++) {
        PUSH(scratch, *modules,
             (Module){card_hold(store->pool, store->card), table_get(&store->kernels, sources.at[i]),
                      cubins[i].content});
        if (store->cubins) entries_keep(store->pool, store->cubins, cubins[i]);
    }
    return STOKER_OK;
}

Status store_add_kernels(Store *store, Builder *builder, Recipes recipes) {
    Pool *scratch = pool_child(builder->pool);
    Modules modules = {};
    TRY(find_modules(scratch, store, builder, recipes, &modules));
    const Phase outer = builder_phase(builder, LOADING);
    TRY(load_modules(modules));
    builder_phase(builder, outer);
    pool_destroy(scratch);
    return STOKER_OK;
}

bool store_can_launch(const Store *store, const Recipe *recipe) {
    FOR_EACH (launch, recipe->launches) {
        const Kernel *kernel = store_kernel(store, launch);
        if (launch->threads > (unsigned)kernel->most_threads) return false;
        if (launch->shared_bytes + (size_t)kernel->static_shared_bytes > store->card->target.shared_bytes) return false;
    }
    return true;
}

// Constants

// Constants are packed in batches, so the host never holds a second copy of a large model's weights. One allocation
// serves them all: it gets huge pages, and threads that map memory at once wait for each other.
enum { BATCH_BYTES = 64 << 20 };

typedef struct {
    const Store *store;
    Buffer **constants;
    char **staging;   // for each that has no data
    Workers *workers; // for one constant; in a job they are busy, and its thread works alone
} Upload;

static Status upload_constant(Pool *pool, void *context, size_t item) {
    const Upload *upload = context;
    const Buffer *constant = upload->constants[item];
    Card *card = upload->store->card;
    if (!constant->data) TRY(recipe_constant(pool, upload->workers, constant, upload->staging[item]));
    const void *content = constant->data ? constant->data : upload->staging[item];
    return IN_CONTEXT(card, card_copy(card, store_constant(upload->store, constant), content, buffer_bytes(constant)));
}

static Buffers missing_constants(Pool *pool, Store *store, Recipes recipes) {
    Buffers missing = {};
    Table seen = {pool};
    FOR_EACH (recipe, recipes)
        FOR_EACH (launch, (*recipe)->launches)
            FOR_EACH (argument, launch->arguments) {
                Buffer *buffer = *argument;
                if (buffer->role != BUFFER_CONSTANT || store_constant(store, buffer) || table_get(&seen, buffer))
                    continue;
                table_set(&seen, buffer, buffer);
                if (!buffer->data && table_get(&store->originals, recipe_constant_name(buffer))) continue;
                if (!buffer->data) table_set(&store->originals, recipe_constant_name(buffer), buffer);
                PUSH(pool, missing, buffer);
            }
    return missing;
}

static int largest_first(const void *a, const void *b) {
    const size_t first = buffer_bytes(*(Buffer *const *)a), second = buffer_bytes(*(Buffer *const *)b);
    return (first < second) - (first > second);
}

static size_t padded_bytes(const Buffer *constant) {
    return (size_t)round_up((int64_t)buffer_bytes(constant), CONSTANT_ALIGNMENT);
}

static size_t staged_bytes(const Buffer *constant) { return constant->data ? 0 : padded_bytes(constant); }

// A network's last layers are its largest, and one core would be left packing them. So the largest go first, and one
// that is more than a core's share gets them all.
static Status upload_constants(Pool *pool, const Store *store, Workers *workers, Buffers constants) {
    qsort((void *)constants.at, constants.count, sizeof(Buffer *), largest_first);
    size_t total = 0, room = 0;
    FOR_EACH (constant, constants) {
        total += staged_bytes(*constant);
        room = (size_t)max64((int64_t)room, (int64_t)staged_bytes(*constant));
    }
    room = (size_t)max64((int64_t)room, min64((int64_t)total, BATCH_BYTES));
    char *memory = pool_allocate(pool, room, 1);
    Upload upload = {store, constants.at, NEW_ARRAY(pool, char *, constants.count), workers};
    for (size_t left = constants.count, count; left; left -= count, upload.constants += count) {
        const size_t most = staged_bytes(*upload.constants) > total / (size_t)workers_count(workers) ? 1 : left;
        size_t used = 0;
        for (count = 0; count < most && used + staged_bytes(upload.constants[count]) <= room; count++) {
            upload.staging[count] = memory + used;
            used += staged_bytes(upload.constants[count]);
        }
        TRY(jobs_run(workers, (Progress){}, "", count, upload_constant, &upload));
    }
    return STOKER_OK;
}

Status store_add_constants(Store *store, Builder *builder, Recipes recipes) {
    const Buffers constants = missing_constants(builder->pool, store, recipes);
    if (!constants.count) return STOKER_OK;
    const Phase outer = builder_phase(builder, LOADING);
    size_t bytes = 0;
    FOR_EACH (constant, constants)
        if (__builtin_add_overflow(bytes, padded_bytes(*constant), &bytes)) bytes = SIZE_MAX;
    Held *held = card_hold(store->pool, store->card);
    TRY(held_allocate(held, bytes));
    store->constant_bytes += bytes;
    store->allocations++;

    char *next = held->memory;
    FOR_EACH (constant, constants) {
        table_set(&store->constants, *constant, next);
        next += padded_bytes(*constant);
    }
    Pool *scratch = pool_child(builder->pool);
    TRY(upload_constants(scratch, store, builder->compiler.workers, constants));
    pool_destroy(scratch);
    builder_phase(builder, outer);
    return STOKER_OK;
}

// Chosen recipes

static Status choose_what_launches(Store *store, Builder *builder, size_t step) {
    if (store_can_launch(store, builder_chosen(builder, step))) return STOKER_OK;
    Choice *choice = &builder->choices[step];
    choice->wanted = CANDIDATES;
    TRY(builder_generate(builder));
    for (choice->chosen = 0; choice->chosen < choice->recipes.count; choice->chosen++) {
        TRY(store_add_kernels(store, builder, (Recipes){&choice->recipes.at[choice->chosen], 1}));
        if (store_can_launch(store, builder_chosen(builder, step))) return STOKER_OK;
    }
    return FAIL(STOKER_UNSUPPORTED, "node '%s' needs more registers or shared memory than %s has",
                builder->plan->steps.at[step]->name, store->card->device.detail);
}

typedef struct {
    Store *store;
    Builder *builder;
    Recipes recipes;
    Modules modules;
} Loading;

static Status add_constants(void *context) {
    const Loading *loading = context;
    return store_add_constants(loading->store, loading->builder, loading->recipes);
}

// The driver loads kernels one at a time, so the weights are packed meanwhile. Only that half uses the pools.
static Status load_half(Pool *, void *context, size_t half) {
    const Loading *loading = context;
    Card *card = loading->store->card;
    return half ? IN_CONTEXT(card, load_modules(loading->modules)) : card_guarded(card, add_constants, context);
}

Status store_add_chosen(Store *store, Builder *builder) {
    Loading loading = {store, builder, builder_all_chosen(builder->pool, builder)};
    TRY(find_modules(builder->pool, store, builder, loading.recipes, &loading.modules));
    Workers *pair;
    TRY(workers_create(builder->pool, (int)min64(workers_count(builder->compiler.workers), 2), &pair));
    TRY(jobs_run(pair, (Progress){}, "", 2, load_half, &loading));
    for (size_t step = 0; step < builder->plan->steps.count; step++) TRY(choose_what_launches(store, builder, step));
    // Only a step whose choice has just changed can still lack its constants.
    return store_add_constants(store, builder, builder_all_chosen(builder->pool, builder));
}
