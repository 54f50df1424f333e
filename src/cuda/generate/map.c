// Recipes for maps. A thread takes a vector of lanes along one variable and a few repeats along another, which then
// share their loads, as the outputs of a depthwise convolution do. Long reductions are shared between threads.
#include <math.h>
#include <stdlib.h>

#include "cuda/generate/emit.h"

enum {
    WARP = 32,
    MAX_THREADS = 1024,
    MAX_REPEATS = 7,
    MAX_UNROLLED_TRIPS = 64,
    MAX_UNROLLED_NODES = 6000, // operations in a kernel's text, over all lanes and repeats
    CONSTANT_REGISTERS = 112,  // for what is loaded before the wait
    SHARED_TRIPS = 16,         // a shorter reduction is always one thread's
};

typedef struct {
    int vector, lanes;       // the place of a variable, and how many of its values a thread takes
    int repeated, repeats;   // the same
    int sharers, neighbours; // as in kernels/across.cuh
    int threads;
    double cost;
} Mapping;

typedef VECTOR(Mapping) Mappings;

static int64_t trips_of(Ex reduction) {
    int64_t trips = 1;
    for (int i = 1; i < reduction->count; i++) trips *= ex_extent(reduction->args[i]);
    return trips;
}

static int64_t thread_points(const Step *step, const Mapping *mapping) {
    int64_t points = 1;
    for (int i = 0; i < step->rank; i++) points *= ex_extent(step->variables[i]);
    return points / mapping->lanes / mapping->repeats;
}

// Whether a reduction stands in no other's loop and is long enough to share.
static bool is_shared(const Step *step, const Mapping *mapping, Ex e) {
    return e->op == EX_REDUCE && mapping->sharers > 1 && inner_trips(step, e) == 1 && trips_of(e) >= SHARED_TRIPS;
}

// The text

typedef struct {
    const Step *step;
    const Mapping *mapping;
    Emitter *emitter;
    int64_t room; // for unrolling
} Loops;

// The reduction's body at its trip number `trip`, or what changes nothing if there is no such trip.
static Ex term_at(Ex reduction, Ex trip) {
    const int count = reduction->count - 1;
    int64_t dims[2 * MAX_RANK];
    Ex index[2 * MAX_RANK];
    for (int i = 0; i < count; i++) dims[i] = ex_extent(reduction->args[i + 1]);
    ex_unflatten(ex_clamp(trip, 0, trips_of(reduction) - 1), count, dims, index);
    return ex_select(ex_within(trip, trips_of(reduction)),
                     ex_substitute(reduction->args[0], count, reduction->args + 1, index),
                     ex_identity(trip->owner, (Reduction)reduction->integer, reduction->kind));
}

static Ex shape_loop(void *context, Ex e) {
    Loops *loops = context;
    if (e->op != EX_REDUCE) return e;
    const Reduction how = (Reduction)e->integer;
    const bool shared = is_shared(loops->step, loops->mapping, e);
    const int64_t sharers = shared ? loops->mapping->sharers : 1, trips = ceil_div(trips_of(e), sharers);
    const Ex first = shared ? loops->emitter->across : ex_integer(e->owner, 0);

    int64_t size = 0;
    const ExList nodes = ex_nodes(loops->emitter->pool, 1, e->args);
    FOR_EACH (node, nodes) size += (*node)->has_load && inner_trips(loops->step, *node) > 1;
    Ex result = nullptr;
    if (trips <= MAX_UNROLLED_TRIPS && trips * size <= loops->room) {
        loops->room -= trips * size;
        for (int64_t trip = 0; trip < trips; trip++) {
            const Ex term = term_at(e, ex_plus(first, trip * sharers));
            result = result ? ex_combine(how, result, term) : term;
        }
    } else if (shared) {
        const Ex trip = ex_variable(e->owner, trips);
        result = ex_reduce(how, term_at(e, ex_add(first, ex_times(trip, sharers))), 1, &trip);
    } else {
        return e;
    }
    return ex_reduce(how, result, 1, &first);
}

// Gives the step's variables for the first repeat, and whether this thread stores.
static Ex locate_thread(Emitter *emitter, const Step *step, const Mapping *mapping, int64_t blocks, Ex *index) {
    const int64_t per_block = mapping->threads / mapping->sharers, points = thread_points(step, mapping);
    const Ex block = emit_input(emitter, blocks, "blockIdx.x");
    const Ex group = emit_input(emitter, per_block / mapping->neighbours, "threadIdx.x / (SHARERS * NEIGHBOURS)");
    const Ex neighbour = emit_input(emitter, mapping->neighbours, "threadIdx.x % NEIGHBOURS");
    emitter->across = emit_input(emitter, mapping->sharers, "threadIdx.x / NEIGHBOURS % SHARERS");
    const Ex point = ex_add(ex_add(ex_times(block, per_block), ex_times(group, mapping->neighbours)), neighbour);

    // Threads past the end repeat the last point, so that they can take part in reductions and raise no false fault.
    int64_t dims[MAX_RANK], steps[MAX_RANK];
    for (int i = 0; i < step->rank; i++) {
        steps[i] =
            (int64_t)(i == mapping->vector ? mapping->lanes : 1) * (i == mapping->repeated ? mapping->repeats : 1);
        dims[i] = ex_extent(step->variables[i]) / steps[i];
    }
    ex_unflatten(ex_clamp(point, 0, points - 1), step->rank, dims, index);
    for (int i = 0; i < step->rank; i++) {
        index[i] = ex_times(emit_input(emitter, dims[i], emit(emitter, index[i])[0]), steps[i]);
        if (i == mapping->vector) index[i] = ex_add(index[i], emitter->lane);
    }
    return ex_and(ex_within(point, points), ex_not(emitter->across));
}

static Recipe *write_recipe(Plan *plan, const Step *step, const Mapping *mapping) {
    Source *source = source_start(plan);
    Emitter *emitter = emitter_start(source, mapping->lanes);
    source_define(source, "SHARERS", mapping->sharers);
    source_define(source, "NEIGHBOURS", mapping->neighbours);
    source_define(source, "RESIDENT_BLOCKS", 1);
    text_append(&source->body, "#include \"cuda/kernels/across.cuh\"\n\n");
    text_append(&emitter->code, "    if (STARTS_DEPENDENTS_EARLY) start_dependents();\n");
    const int64_t blocks = ceil_div(thread_points(step, mapping), mapping->threads / mapping->sharers);
    Ex index[MAX_RANK], values[MAX_REPEATS], addresses[MAX_REPEATS];
    const Ex wanted = locate_thread(emitter, step, mapping, blocks, index);
    Loops loops = {step, mapping, emitter, MAX_UNROLLED_NODES / (mapping->lanes * mapping->repeats)};
    const Ex value = ex_rewrite(step->value, shape_loop, &loops);
    for (int i = 0; i < mapping->repeats; i++) {
        if (i) index[mapping->repeated] = ex_plus(index[mapping->repeated], 1);
        values[i] = ex_substitute(value, step->rank, step->variables, index);
        addresses[i] = ex_substitute(step->address, step->rank, step->variables, index);
    }

    Buffer *out = step->writes.at[0];
    emit_loads(emitter, values[0], true, (int)min64(CONSTANT_REGISTERS, 32768 / mapping->threads));
    emit_store_address(emitter, out, addresses[0]);
    text_append(&emitter->code, "    wait_for_inputs();\n    if (!STARTS_DEPENDENTS_EARLY) start_dependents();\n");
    // Shared reductions go first, outside every branch. All loads go before the stores, which might overlap them.
    const ExList nodes = ex_nodes(source->pool, mapping->repeats, values);
    FOR_EACH (node, nodes)
        if ((*node)->op == EX_REDUCE && (*node)->args[1] == emitter->across) emit(emitter, *node);
    for (int i = 0; i < mapping->repeats; i++) emit(emitter, values[i]);
    for (int i = 0; i < mapping->repeats; i++) emit_store(emitter, out, addresses[i], wanted, values[i]);
    emitter_finish(emitter, "void compute(Memory &m)");

    const bool across_warps = mapping->sharers * mapping->neighbours > WARP;
    const size_t shared =
        across_warps ? sizeof(double) * mapping->lanes * mapping->neighbours * mapping->threads / WARP : 0;
    const char *label =
        pool_format(source->pool, "map lanes %d@%d repeats %d sharers %dx%d threads %d", mapping->lanes,
                    mapping->vector, mapping->repeats, mapping->sharers, mapping->neighbours, mapping->threads);
    return source_finish(source, step, label, blocks, mapping->threads, shared);
}

// The choice

// A load or the store.
typedef struct {
    const Buffer *buffer;
    Ex address;
    double trips;
    bool in_long_loop;
    int64_t strides[MAX_RANK], loop_stride; // in bytes, along each variable and along its innermost loop
} Access;

typedef struct {
    const Step *step;
    const Target *target;
    Pool *pool;
    VECTOR(Access) accesses;
    double operations, long_operations; // for one point: outside and inside reductions that can be shared
    int64_t longest;                    // the trips of those
    int long_loops;
    Mappings found;
} Survey;

// How far the address moves for a first step of `variable`; data counts as far.
static int64_t stride_along(const Access *access, Ex variable) {
    enum { FAR = 1024 };
    const Ex address = access->address;
    if (!ex_uses(address, variable)) return 0;
    Ex moved = ex_sub(ex_substitute(address, 1, &variable, (Ex[]){ex_plus(variable, 1)}), address);
    while (moved->variable_count)
        moved = ex_substitute(moved, 1, moved->variables, (Ex[]){ex_integer(moved->owner, 0)});
    int64_t stride = FAR;
    ex_known(moved, &stride);
    return min64(llabs(stride), FAR) * (int64_t)stoker_type_size(access->buffer->type);
}

static void note_access(Survey *survey, const Buffer *buffer, Ex address) {
    const Step *step = survey->step;
    Access access = {buffer, address, inner_trips(step, address)};
    access.in_long_loop = access.trips >= SHARED_TRIPS;
    for (int i = 0; i < step->rank; i++) access.strides[i] = stride_along(&access, step->variables[i]);
    for (int i = 0; i < address->variable_count; i++)
        if (inner_trips(step, address->variables[i]) > 1)
            access.loop_stride = stride_along(&access, address->variables[i]);
    PUSH(survey->pool, survey->accesses, access);
}

static void survey_step(Survey *survey) {
    const Step *step = survey->step;
    const ExList nodes = ex_nodes(survey->pool, 1, &step->value);
    FOR_EACH (node, nodes) {
        const Ex e = *node;
        const double trips = inner_trips(step, e);
        if (e->op == EX_LOAD) note_access(survey, e->buffer, e->args[0]);
        if (e->has_load) *(trips >= SHARED_TRIPS ? &survey->long_operations : &survey->operations) += trips;
        if (!is_shared(step, &(Mapping){.sharers = 2}, e)) continue;
        survey->longest = max64(survey->longest, trips_of(e));
        survey->long_loops++;
    }
    note_access(survey, step->writes.at[0], step->address);
}

// The 32-byte sectors that `count` threads touch when each takes `bytes` and they are `stride` apart.
static double sectors(double count, double bytes, double stride) {
    return fmin(count * ceil(bytes / 32), ceil((((count - 1) * stride) + bytes) / 32));
}

// In clock cycles.
static double estimate(const Survey *survey, const Mapping *m) {
    const Step *step = survey->step;
    int fastest = step->rank - 1;
    while (fastest > 0 && ex_extent(step->variables[fastest]) == (fastest == m->vector ? m->lanes : 1)) fastest--;
    const double points = m->lanes * m->repeats;
    double instructions = 20 + (points * (survey->operations + (survey->long_operations / m->sharers)));
    double traffic = 0, loads = 0;
    FOR_EACH (access, survey->accesses) {
        const double size = (double)stoker_type_size(access->buffer->type);
        const double along = step->rank ? (double)access->strides[m->vector] : 0;
        const bool wide = along == size && kind_of(access->buffer->type) == FLOAT;
        const double bytes = wide ? size * m->lanes : size;
        double count =
            ceil(access->trips / (access->in_long_loop ? m->sharers : 1)) * (wide || along == 0 ? 1 : m->lanes);
        if (m->repeats > 1 && access->strides[m->repeated]) count *= 1 + ((m->repeats - 1) / sqrt(access->trips));
        const double stride = step->rank ? (double)access->strides[fastest] * (fastest == m->vector ? m->lanes : 1) : 0;
        const double sharing = fmin(m->sharers, (double)WARP / m->neighbours);
        const double apart = access->in_long_loop ? (double)access->loop_stride : 0;
        const double touched = m->neighbours > 1 || m->sharers == 1
                                   ? sectors(WARP / sharing, bytes, stride) * (apart ? sharing : 1)
                                   : sectors(sharing, bytes, apart) * (stride ? WARP / sharing : 1);
        traffic += count * fmax(1, touched / 2);
        instructions += 3 * count;
        if (access->buffer->role != BUFFER_CONSTANT) loads += count;
    }
    const int group = m->sharers * m->neighbours;
    if (m->sharers > 1)
        instructions += survey->long_loops * ((points * 4 * log2(m->sharers)) + (group > WARP ? 60 : 0));
    const double blocks = ceil((double)thread_points(step, m) * m->sharers / m->threads);
    const double warps = ceil(blocks / survey->target->multiprocessors) * m->threads / WARP;
    const double latency = (2 * instructions) + (400 * ceil(loads / 16));
    return (warps * ((instructions / 4) + traffic + 8)) + (latency * ceil(warps / 32));
}

static void consider(Survey *survey, Mapping mapping) {
    if (thread_points(survey->step, &mapping) / (mapping.threads / mapping.sharers) >= INT32_MAX) return;
    mapping.cost = estimate(survey, &mapping);
    PUSH(survey->pool, survey->found, mapping);
}

static void share_loops(Survey *survey, Mapping m) {
    const int64_t points = thread_points(survey->step, &m);
    m.sharers = m.neighbours = 1;
    for (m.threads = 64; m.threads <= 256; m.threads *= 2)
        if (m.threads == 64 || points > m.threads / 2) consider(survey, m);
    for (m.sharers = 2; m.repeats == 1 && m.sharers <= MAX_THREADS && m.sharers < 2 * survey->longest; m.sharers *= 2)
        for (m.neighbours = 1; m.neighbours <= WARP && m.neighbours < 2 * points; m.neighbours *= 2) {
            m.threads = (int)max64((int64_t)m.sharers * m.neighbours, points * m.sharers > 128 * 128 ? 128 : 64);
            if (m.threads <= MAX_THREADS) consider(survey, m);
        }
}

static bool is_contiguous_somewhere(const Survey *survey, int variable) {
    FOR_EACH (access, survey->accesses)
        if (access->strides[variable] == (int64_t)stoker_type_size(access->buffer->type)) return true;
    return false;
}

static void list_mappings(Survey *survey) {
    const Step *step = survey->step;
    for (int vector = (int)max64(step->rank - 1, 0); vector >= 0; vector--)
        for (int lanes = MAX_LANES; lanes >= 1; lanes /= 2) {
            if (lanes == 1 ? vector < step->rank - 1
                           : !step->rank || ex_extent(step->variables[vector]) % lanes ||
                                 !is_contiguous_somewhere(survey, vector))
                continue;
            int repeated = step->rank - 1;
            while (repeated >= 0 && ex_extent(step->variables[repeated]) == 1) repeated--;
            for (repeated--; repeated >= 0 && ex_extent(step->variables[repeated]) == 1;) repeated--;
            const bool repeatable =
                repeated >= 0 && repeated != vector && step->value->has_reduce && survey->longest <= MAX_UNROLLED_TRIPS;
            for (int repeats = 1; repeats <= (repeatable ? MAX_REPEATS : 1); repeats++)
                if (repeats == 1 || (ex_extent(step->variables[repeated]) % repeats == 0 && repeats * lanes <= 32))
                    share_loops(survey, (Mapping){vector, lanes, repeated, repeats});
        }
}

// The cheapest, with a handicap for those like one that was taken before.
static Mapping take_mapping(Mappings *mappings) {
    Mapping *best = mappings->at;
    FOR_EACH (m, *mappings)
        if (m->cost < best->cost) best = m;
    const Mapping taken = *best;
    *best = mappings->at[--mappings->count];
    FOR_EACH (m, *mappings)
        if (m->lanes == taken.lanes && m->vector == taken.vector && m->repeats == taken.repeats)
            m->cost *= m->sharers == taken.sharers ? 1.25 : 1.08;
    return taken;
}

Status map_recipes(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes) {
    Survey survey = {step, target, pool_child(plan->pool)};
    survey_step(&survey);
    list_mappings(&survey);
    if (!survey.found.count) return FAIL(STOKER_UNSUPPORTED, "node '%s' is too large for one kernel", step->name);
    // With no reduction there is little to choose.
    const size_t most = step->value->has_reduce ? limit : (size_t)min64((int64_t)limit, 6);
    while (survey.found.count && recipes->count < most) {
        const Mapping mapping = take_mapping(&survey.found);
        PUSH(plan->pool, *recipes, write_recipe(plan, step, &mapping));
    }
    pool_destroy(survey.pool);
    return STOKER_OK;
}
