// Bundles a small product with the steps after it, where a kernel would cost those more than their work does.
//
// If they treat each channel by itself, as depthwise convolutions and pools do, a block can take a slice of the
// channels through all of them. If the product is one short row, as in a squeeze-and-excitation, every block can
// compute it.
#include "plan/stages.h"

enum {
    MAX_POSITIONS = 256,        // of a sliced stage
    MAX_SLICED_INPUT = 1 << 15, // elements; every block reads them all
    SLICE = 8,
    FEWEST_SLICES = 24,
    MAX_STAGES = 4,
    MAX_REPEATED_COLUMNS = 64,
    MAX_REPEATED_WEIGHTS = 1 << 16,
};

typedef struct {
    Plan *plan;
    Pool *pool;
    Table readers; // for each buffer, the places of the steps that read it
} Bundler;

typedef VECTOR(size_t) Places;

static Places *readers_of(Bundler *b, const Buffer *buffer) {
    Places *places = table_get(&b->readers, buffer);
    if (!places) table_set(&b->readers, buffer, places = NEW(b->pool, Places));
    return places;
}

static bool holds(Buffers buffers, const Buffer *buffer) {
    FOR_EACH (each, buffers)
        if (*each == buffer) return true;
    return false;
}

// Whether `address` is `channel` plus a multiple of the channels that does not depend on it.
static bool keeps_channel(Ex address, Ex channel) {
    const Ex rest = ex_sub(address, channel);
    return !address->has_load && !ex_uses(rest, channel) && ex_multiple_of(rest, ex_extent(channel));
}

static bool is_channelwise(Bundler *b, const Step *bundle, const Step *step, int64_t channels) {
    if (step->kind == STEP_PRODUCT ? !product_is_thin(step) : step->kind != STEP_MAP) return false;
    const Step map = step_as_map(step);
    if (!map.rank || map.rank == MAX_RANK || points_of(map.rank - 1, map.variables) > MAX_POSITIONS) return false;
    const Ex channel = map.variables[map.rank - 1];
    if (ex_extent(channel) != channels || !keeps_channel(map.address, channel)) return false;
    if (map.writes.at[0]->length > channels * MAX_POSITIONS) return false;
    const ExList loads = loads_of(b->pool, map.value);
    FOR_EACH (load, loads) {
        if (inner_trips(&map, *load) > MAX_POSITIONS) return false;
        if (holds(bundle->writes, (*load)->buffer) && !keeps_channel((*load)->args[0], channel)) return false;
    }
    return true;
}

static bool is_one_row(const Step *step) {
    return step->kind == STEP_PRODUCT && points_of(OUT_COLUMN, step->variables) == 1 &&
           points_of(2, step->product.b_variables + B_TAP_Y) == 1;
}

static bool can_follow(Bundler *b, const Step *bundle, const Step *step) {
    if (step_varies(step)) return false;
    FOR_EACH (read, step->reads)
        if ((*read)->role != BUFFER_CONSTANT && !holds(bundle->writes, *read)) return false;
    if (kind_of(step->writes.at[0]->type) != FLOAT) return false;
    if (bundle->sliced) return is_channelwise(b, bundle, step, ex_extent(bundle->stages.at[0]->variables[OUT_COLUMN]));
    return bundle->stages.count == 1 && readers_of(b, bundle->writes.at[0])->count == 1 && is_one_row(step) &&
           ex_extent(step->variables[OUT_COLUMN]) > 1;
}

static void add_stage(Pool *pool, Step *bundle, Step *stage) {
    FOR_EACH (read, stage->reads)
        if (!holds(bundle->reads, *read) && !holds(bundle->writes, *read)) PUSH(pool, bundle->reads, *read);
    PUSH(pool, bundle->writes, stage->writes.at[0]);
    PUSH(pool, bundle->stages, stage);
}

static bool add_follower(Bundler *b, Step *bundle) {
    const Places *readers = readers_of(b, bundle->writes.at[bundle->writes.count - 1]);
    FOR_EACH (place, *readers) {
        Step **slot = &b->plan->steps.at[*place];
        if (!*slot || !can_follow(b, bundle, *slot)) continue;
        add_stage(b->plan->pool, bundle, *slot);
        *slot = nullptr;
        return true;
    }
    return false;
}

static bool can_be_sliced(const Step *head) {
    const int64_t positions = points_of(2, head->variables + OUT_Y), columns = ex_extent(head->variables[OUT_COLUMN]);
    return positions > 1 && positions <= MAX_POSITIONS && columns % SLICE == 0 && columns / SLICE >= FEWEST_SLICES &&
           points_of(PRODUCT_RANK, head->product.a_variables) <= MAX_SLICED_INPUT &&
           head->writes.at[0]->length == positions * columns &&
           keeps_channel(head->address, head->variables[OUT_COLUMN]);
}

static bool can_be_repeated(const Step *head) {
    return is_one_row(head) && head->writes.at[0]->length <= MAX_REPEATED_COLUMNS &&
           points_of(PRODUCT_RANK, head->product.b_variables) <= MAX_REPEATED_WEIGHTS &&
           head->writes.at[0]->role == BUFFER_ARENA;
}

static Step *bundle_from(Bundler *b, Step *head) {
    if (head->kind != STEP_PRODUCT || points_of(OUT_Y, head->variables) > 1 || step_varies(head)) return head;
    if (kind_of(head->writes.at[0]->type) != FLOAT) return head;
    Step bundle = {STEP_BUNDLE, head->name, .sliced = can_be_sliced(head)};
    if (!bundle.sliced && !can_be_repeated(head)) return head;
    add_stage(b->plan->pool, &bundle, head);
    while (bundle.stages.count < MAX_STAGES && add_follower(b, &bundle)) {
    }
    if (bundle.stages.count == 1) return head;
    FOR_EACH (stage, bundle.stages) {
        const Buffer *out = (*stage)->writes.at[0];
        size_t inside = 0;
        FOR_EACH (other, bundle.stages) inside += holds((*other)->reads, out);
        (*stage)->hidden = out->role == BUFFER_ARENA && inside && inside == readers_of(b, out)->count;
    }
    return pool_copy(b->plan->pool, &bundle, 1, sizeof bundle);
}

void plan_bundle(Plan *plan) {
    Pool *pool = pool_child(plan->pool);
    Bundler b = {plan, pool, {pool}};
    for (size_t i = 0; i < plan->steps.count; i++)
        FOR_EACH (read, plan->steps.at[i]->reads) {
            Places *readers = readers_of(&b, *read);
            PUSH(pool, *readers, i);
        }
    Steps steps = {};
    FOR_EACH (step, plan->steps)
        if (*step) PUSH(plan->pool, steps, bundle_from(&b, *step));
    plan->steps = steps;
    pool_destroy(pool);
}
