// Recipes for bundles. The stages after the product are maps that each block runs on its own part, with the results
// between them in shared memory, as floats. One recipe runs the stages as kernels of their own instead.
#include "cuda/generate/map.h"
#include "cuda/generate/product.h"

enum {
    SEPARATE_PLACE = 3, // of that recipe among the others
    MAX_REPEATING_BLOCKS = 64,
    SHARED_ALIGNMENT = 128,
};

// A stage as one block sees it.
typedef struct {
    Step map;
    Mapping mapping;
    Stores stores;
} Stage;

// How the stages after the product run, for blocks of one size and one share of the channels.
typedef struct {
    int64_t blocks, width;
    int threads;
    Stage *stages; // by their places in the bundle; null if one does not fit
    Buffer **locals;
    double cost;
} Tail;

typedef struct {
    Plan *plan;
    const Target *target;
    const Step *bundle;
    Pool *pool;
    VECTOR(Tail) tails;
} Bundling;

// Where a block keeps the element that has `address` in the whole tensor.
static Ex local_address(const Bundling *b, const Tail *tail, Ex address) {
    if (!b->bundle->sliced) return address;
    const int64_t channels = tail->blocks * tail->width;
    return ex_add(ex_times(ex_divide_by(address, channels), tail->width), ex_modulo_by(address, tail->width));
}

static Stores stores_for(const Bundling *b, const Tail *tail, size_t place, Ex address) {
    const Step *stage = b->bundle->stages.at[place];
    Stores stores = {};
    if (place + 1 < b->bundle->stages.count)
        stores = (Stores){1, {tail->locals[place]}, {local_address(b, tail, address)}};
    if (stage->hidden) return stores;
    stores.buffers[stores.count] = stage->writes.at[0];
    stores.addresses[stores.count++] = address;
    return stores;
}

typedef struct {
    const Bundling *bundling;
    const Tail *tail;
} Localising;

static Ex localise_load(void *context, Ex e) {
    const Localising *l = context;
    const Buffers writes = l->bundling->bundle->writes;
    for (size_t i = 0; e->op == EX_LOAD && i + 1 < writes.count; i++)
        if (e->buffer == writes.at[i])
            return ex_load(e->owner, l->tail->locals[i], 1, (Ex[]){local_address(l->bundling, l->tail, e->args[0])});
    return e;
}

// The stage's last variable is divided between the blocks.
static bool plan_stage(Bundling *b, Tail *tail, size_t place) {
    Stage *stage = &tail->stages[place];
    Step *map = &stage->map;
    *map = step_as_map(b->bundle->stages.at[place]);
    const Ex whole = map->variables[map->rank - 1];
    const Ex block = ex_variable(whole->owner, tail->blocks), part = ex_variable(whole->owner, tail->width);
    const Ex channel = ex_add(ex_times(block, tail->width), part);
    for (int i = map->rank - 1; i > 0; i--) map->variables[i] = map->variables[i - 1];
    map->variables[0] = block;
    map->variables[map->rank++] = part;
    map->address = ex_substitute(map->address, 1, &whole, &channel);
    map->value = ex_rewrite(ex_substitute(map->value, 1, &whole, &channel), localise_load, &(Localising){b, tail});
    stage->stores = stores_for(b, tail, place, map->address);

    Mappings mappings = mappings_of(b->pool, b->target, map, tail->threads);
    if (!mappings.count) return false;
    stage->mapping = mappings_take(&mappings);
    tail->cost += stage->mapping.cost;
    return true;
}

// The place of that tail among those planned so far.
static size_t tail_for(Bundling *b, int64_t blocks, int64_t width, int threads) {
    for (size_t i = 0; i < b->tails.count; i++)
        if (b->tails.at[i].blocks == blocks && b->tails.at[i].threads == threads) return i;
    const size_t count = b->bundle->stages.count;
    Tail tail = {blocks, width, threads, NEW_ARRAY(b->pool, Stage, count), NEW_ARRAY(b->pool, Buffer *, count)};
    for (size_t i = 0; i + 1 < count; i++) {
        const int64_t length = b->bundle->writes.at[i]->length / (b->bundle->sliced ? blocks : 1);
        tail.locals[i] = buffer_create(b->plan->pool, STOKER_FLOAT32, 1, &length);
        tail.locals[i]->role = BUFFER_SHARED;
    }
    for (size_t i = 1; i < count && tail.stages; i++)
        if (!plan_stage(b, &tail, i)) tail.stages = nullptr;
    PUSH(b->pool, b->tails, tail);
    return b->tails.count - 1;
}

// The tail's buffers follow what the product and the reductions use. Returns the bytes of it all.
static size_t place_locals(const Bundling *b, const Tail *tail, const Tiling *t) {
    int64_t bytes = t->shared_bytes;
    for (size_t i = 1; i < b->bundle->stages.count; i++)
        bytes = max64(bytes, (int64_t)mapping_shared_bytes(&tail->stages[i].mapping));
    for (size_t i = 0; i + 1 < b->bundle->stages.count; i++) {
        tail->locals[i]->offset = (size_t)round_up(bytes, SHARED_ALIGNMENT);
        bytes = (int64_t)(tail->locals[i]->offset + buffer_bytes(tail->locals[i]));
    }
    return (size_t)bytes;
}

static void add_with_tail(Bundling *b, Tiling t, int64_t width, Tilings *tilings) {
    t.tail = tail_for(b, t.blocks, width, t.threads);
    const Tail *tail = &b->tails.at[t.tail];
    if (!tail->stages || place_locals(b, tail, &t) > b->target->shared_bytes) return;
    t.cost += tail->cost;
    PUSH(b->pool, *tilings, t);
}

static Tilings list_tilings(Bundling *b) {
    const Step *bundle = b->bundle;
    const Tilings heads =
        product_tilings(b->pool, b->plan, b->target, bundle->stages.at[0], bundle->sliced ? ALL_POSITIONS : EVERYTHING);
    Tilings tilings = {};
    FOR_EACH (head, heads) {
        if (bundle->sliced) {
            add_with_tail(b, *head, tiling_columns(head), &tilings);
            continue;
        }
        const int64_t columns = ex_extent(bundle->stages.at[1]->variables[OUT_COLUMN]);
        for (Tiling t = *head; t.blocks <= MAX_REPEATING_BLOCKS && t.blocks < columns;
             t.blocks++, t.cost += head->cost / 100)
            if (columns % t.blocks == 0) add_with_tail(b, t, columns / t.blocks, &tilings);
    }
    return tilings;
}

static Recipe *write_recipe(const Bundling *b, const Tiling *t) {
    const Tail *tail = &b->tails.at[t->tail];
    const size_t shared_bytes = place_locals(b, tail, t);
    Source *source = source_start(b->plan);
    Text label = {source->pool}, members = label, prepare = label, run = label;
    text_append(&label, "%lld of %s", (long long)t->blocks,
                product_write(source, t, stores_for(b, tail, 0, t->problem->step.address)));
    for (size_t i = 1; i < b->bundle->stages.count; i++) {
        const Stage *stage = &tail->stages[i];
        map_write(source, pool_format(source->pool, "Stage%zu", i), &stage->map, &stage->mapping, stage->stores);
        text_append(&members, "    Stage%zu stage%zu;\n", i, i);
        text_append(&prepare, " stage%zu.prepare(m);", i);
        text_append(&run, " __syncthreads(); stage%zu.run(m);\n", i);
        text_append(&label, ", map %dx%d by %dx%d", stage->mapping.lanes, stage->mapping.repeats,
                    stage->mapping.sharers, stage->mapping.neighbours);
    }
    text_append(
        &source->body,
        "struct Tail {\n%s    METHOD void prepare(Memory &m) {%s }\n    METHOD void run(Memory &m) {\n%s    }\n};\n\n"
        "#include \"cuda/kernels/product.cuh\"\n",
        members.at, prepare.at, run.at);
    return source_finish(source, label.at, t->blocks, t->threads, shared_bytes);
}

static Status add_separate(const Bundling *b, Recipes *recipes) {
    Pool *pool = b->plan->pool;
    Recipe *separate = NEW(pool, Recipe);
    separate->label = "separate kernels";
    FOR_EACH (stage, b->bundle->stages) {
        Recipes first = {};
        TRY(recipes_for_step(b->plan, b->target, *stage, 1, &first));
        PUSH(pool, separate->launches, first.at[0]->launches.at[0]);
    }
    PUSH(pool, *recipes, separate);
    return STOKER_OK;
}

Status bundle_recipes(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes) {
    Bundling b = {plan, target, step, pool_child(plan->pool)};
    Tilings tilings = list_tilings(&b);
    for (bool separated = false; recipes->count < limit && (tilings.count || !separated);) {
        if (tilings.count && recipes->count != SEPARATE_PLACE) {
            const Tiling tiling = tilings_take(&tilings);
            PUSH(plan->pool, *recipes, write_recipe(&b, &tiling));
        } else {
            TRY(add_separate(&b, recipes));
            separated = true;
        }
    }
    pool_destroy(b.pool);
    return STOKER_OK;
}
