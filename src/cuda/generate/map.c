// The source of a map.
#include "cuda/generate/map.h"

enum {
    MAX_UNROLLED_NODES = 6000, // operations in a kernel's text, over all lanes and repeats
    PLAIN_CANDIDATES = 6,      // with no reduction, or only a row's, there is little to choose
};

typedef struct {
    const Step *step;
    const Mapping *mapping;
    Emitter *emitter;
    int64_t room; // for unrolling
} Loops;

// In a row map: the vector that this thread has in a repeat, which may lie past the row's end.
static Ex row_vector(const Loops *loops, int repeat) {
    return ex_plus(loops->emitter->across, (int64_t)repeat * loops->mapping->sharers);
}

static int64_t row_vectors(const Loops *loops) {
    return ex_extent(loops->step->variables[loops->mapping->vector]) / loops->mapping->lanes;
}

// Threads past the end repeat the last vector.
static Ex row_position(const Loops *loops, int repeat) {
    const Ex vector = ex_clamp(row_vector(loops, repeat), 0, row_vectors(loops) - 1);
    return ex_add(ex_times(vector, loops->mapping->lanes), loops->emitter->lane);
}

static Ex reduce_row(const Loops *loops, Ex e) {
    const Reduction how = (Reduction)e->integer;
    Ex result = nullptr;
    for (int repeat = 0; repeat < loops->mapping->repeats; repeat++) {
        const Ex term = ex_select(ex_within(row_vector(loops, repeat), row_vectors(loops)),
                                  ex_substitute(e->args[0], 1, e->args + 1, (Ex[]){row_position(loops, repeat)}),
                                  ex_identity(e->owner, how, e->kind));
        result = result ? ex_combine(how, result, term) : term;
    }
    return ex_reduce(how, result, 2, (Ex[]){loops->emitter->across, loops->emitter->lane});
}

// The reduction's body at its trip number `trip`, or what changes nothing if there is no such trip.
// With `compact`, trips are numbered within the limits and not within the bounds.
static Ex term_at(Ex reduction, Ex trip, bool compact) {
    const int count = reduction->count - 1;
    Ex extents[2 * MAX_RANK], index[2 * MAX_RANK];
    for (int i = 0; i < count; i++) {
        const Ex variable = reduction->args[i + 1];
        extents[i] = compact ? ex_limit(variable) : ex_integer(trip->owner, ex_extent(variable));
    }
    const Ex trips = ex_product(trip->owner, count, extents);
    ex_index(ex_clamp(trip, 0, trips->high - 1), count, extents, index);
    return ex_select(ex_inside(trip, trips), ex_substitute(reduction->args[0], count, reduction->args + 1, index),
                     ex_identity(trip->owner, (Reduction)reduction->integer, reduction->kind));
}

static Ex shape_loop(void *context, Ex e) {
    Loops *loops = context;
    if (e->op != EX_REDUCE) return e;
    const Reduction how = (Reduction)e->integer;
    const Ex row = loops->mapping->by_rows ? loops->step->variables[loops->mapping->vector] : nullptr;
    const bool shared = loops->mapping->sharers > 1 && is_shareable(loops->step, e) && !ex_uses(e, row);
    if (shared && row && e->count == 2 && ex_extent(e->args[1]) == ex_extent(row)) return reduce_row(loops, e);
    const int64_t sharers = shared ? loops->mapping->sharers : 1,
                  trips = ceil_div(points_of(e->count - 1, e->args + 1), sharers);
    const Ex first = shared ? loops->emitter->across : ex_integer(e->owner, 0);

    int64_t size = 0;
    const ExList nodes = ex_nodes(loops->emitter->pool, 1, e->args);
    FOR_EACH (node, nodes) size += (*node)->has_load && inner_trips(loops->step, *node) > 1;
    Ex result = nullptr;
    if (trips <= MAX_UNROLLED_TRIPS && trips * size <= loops->room) {
        loops->room -= trips * size;
        for (int64_t trip = 0; trip < trips; trip++) {
            const Ex term = term_at(e, ex_plus(first, trip * sharers), false);
            result = result ? ex_combine(how, result, term) : term;
        }
    } else if (shared) {
        Ex all = ex_like(first, 1);
        for (int i = 1; i < e->count; i++) all = ex_mul(all, ex_limit(e->args[i]));
        const Ex trip = ex_variable_below(ex_divide_up(all, sharers));
        result = ex_reduce(how, term_at(e, ex_add(first, ex_times(trip, sharers)), true), 1, &trip);
    } else {
        return e;
    }
    return ex_reduce(how, result, 1, &first);
}

// Gives the step's variables for the first repeat, and whether this thread stores.
static Ex locate_thread(Emitter *emitter, const Step *step, const Mapping *mapping, Ex *index) {
    Pool *pool = emitter->pool;
    const int sharers = mapping->sharers, neighbours = emitter->neighbours = mapping->neighbours;
    const int64_t per_block = mapping->threads / sharers;
    const Ex block = emit_input(emitter, mapping->blocks, "blockIdx.x");
    const Ex group =
        emit_input(emitter, per_block / neighbours, pool_format(pool, "threadIdx.x / %d", sharers * neighbours));
    const Ex neighbour = emit_input(emitter, neighbours, pool_format(pool, "threadIdx.x %% %d", neighbours));
    emitter->across = emit_input(emitter, sharers, pool_format(pool, "threadIdx.x / %d %% %d", neighbours, sharers));

    Ex extents[MAX_RANK];
    int64_t steps[MAX_RANK];
    for (int i = 0; i < step->rank; i++) {
        steps[i] =
            (int64_t)(i == mapping->vector ? mapping->lanes : 1) * (i == mapping->repeated ? mapping->repeats : 1);
        extents[i] = mapping->by_rows && i == mapping->vector ? ex_like(block, 1)
                                                              : ex_divide_up(ex_limit(step->variables[i]), steps[i]);
    }
    const Ex points = ex_product(block->owner, step->rank, extents);
    if (!mapping->staged) emitter->source->live_blocks = ex_divide_up(points, per_block);

    // Threads past the end repeat the last point, so that they can take part in reductions and raise no false fault.
    Ex point = ex_add(ex_times(group, neighbours), neighbour);
    if (!mapping->staged) point = ex_add(point, ex_times(block, per_block));
    const Ex end = mapping->staged ? ex_divide_by(points, mapping->blocks) : points;
    const Ex inside = ex_inside(point, end);
    point = ex_nearest_inside(point, end);
    if (mapping->staged) point = ex_add(point, ex_mul(block, end));

    ex_index(point, step->rank, extents, index);
    for (int i = 0; i < step->rank; i++) {
        index[i] = ex_times(emit_input(emitter, extents[i]->high, emit(emitter, index[i])[0]), steps[i]);
        if (i == mapping->vector) index[i] = ex_add(index[i], emitter->lane);
    }
    return mapping->by_rows ? inside : ex_and(inside, ex_not(emitter->across));
}

// A thread's lanes and repeats may pass a limit.
static Ex within_limits(const Step *step, const Mapping *mapping, const Ex *index, Ex wanted) {
    for (int i = 0; i < step->rank; i++) {
        const bool several = (i == mapping->vector && (mapping->lanes > 1 || mapping->by_rows)) ||
                             (i == mapping->repeated && mapping->repeats > 1);
        if (several && step->variables[i]->limit) wanted = ex_and(wanted, ex_less(index[i], step->variables[i]->limit));
    }
    return wanted;
}

void map_write(Source *source, const char *name, const Step *step, const Mapping *mapping, Stores stores) {
    Emitter *emitter = emitter_start(source, mapping->lanes);
    Ex index[MAX_RANK], values[MAX_REPEATS] = {}, stored[MAX_REPEATS] = {};
    Stores places[MAX_REPEATS];
    const Ex wanted = locate_thread(emitter, step, mapping, index);
    Loops loops = {step, mapping, emitter, MAX_UNROLLED_NODES / (mapping->lanes * mapping->repeats)};
    const Ex value = ex_rewrite(step->value, shape_loop, &loops);
    for (int i = 0; i < mapping->repeats; i++) {
        if (mapping->by_rows)
            index[mapping->vector] = row_position(&loops, i);
        else if (i)
            index[mapping->repeated] = ex_plus(index[mapping->repeated], 1);
        values[i] = ex_substitute(value, step->rank, step->variables, index);
        stored[i] = within_limits(step, mapping, index, wanted);
        if (mapping->by_rows) stored[i] = ex_and(stored[i], ex_within(row_vector(&loops, i), row_vectors(&loops)));
        places[i] = stores_at(stores, step->rank, step->variables, index);
    }
    const int distinct = mapping->by_rows ? mapping->repeats : 1; // other repeats share their constants
    for (int i = 0; i < distinct; i++) emit_loads(emitter, values[i], true, mapping->constant_registers / distinct);
    emit_store_addresses(emitter, &places[0]);
    const char *prepare = emitter_cut(emitter);

    // Shared reductions go first, outside every branch. All loads go before the stores, which might overlap them.
    const ExList nodes = ex_nodes(source->pool, mapping->repeats, values);
    FOR_EACH (node, nodes)
        if ((*node)->op == EX_REDUCE && (*node)->args[1] == emitter->across) emit(emitter, *node);
    for (int i = 0; i < mapping->repeats; i++) emit(emitter, values[i]);
    for (int i = 0; i < mapping->repeats; i++) emit_stores(emitter, &places[i], stored[i], values[i]);
    text_append(
        &source->body,
        "struct %s {%s\n    METHOD void prepare(Memory &m) {%s    }\n    METHOD void run(Memory &m) {%s    }\n};\n\n",
        name, emitter->declarations.at, prepare, emitter->code.at);
}

Status map_recipes(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes) {
    const Step map = step_as_map(step);
    Pool *pool = pool_child(plan->pool);
    Mappings mappings = mappings_of(pool, target, &map, 0);
    if (!mappings.count) return FAIL(STOKER_UNSUPPORTED, "node '%s' is too large for one kernel", step->name);
    if ((!map.value->has_reduce || mappings.at->by_rows) && limit > PLAIN_CANDIDATES) limit = PLAIN_CANDIDATES;
    while (mappings.count && recipes->count < limit) {
        const Mapping m = mappings_take(&mappings);
        Source *source = source_start(plan);
        source_define(source, "RESIDENT_BLOCKS", 1);
        map_write(source, "Map", &map, &m, stores_of(&map));
        text_append(&source->body, "#include \"cuda/kernels/map.cuh\"\n");
        const char *label =
            pool_format(pool, "%s lanes %d@%d repeats %d sharers %dx%d threads %d", m.by_rows ? "rows" : "map", m.lanes,
                        m.vector, m.repeats, m.sharers, m.neighbours, m.threads);
        PUSH(plan->pool, *recipes, source_finish(source, label, m.blocks, m.threads, mapping_shared_bytes(&m)));
    }
    pool_destroy(pool);
    return STOKER_OK;
}
