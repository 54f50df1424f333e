// Splits reductions that are long and have few results, which would leave most of a GPU idle. A first step reduces
// parts of the range; the original step, or else the small product that uses it, combines those.
#include "plan/stages.h"

enum {
    // A block can take one result if the reduction runs along memory, and else needs a run of neighbouring ones.
    LONG_ROW = 65536,
    FEW_ROWS = 128,
    LONG_COLUMN = 2048,
    FEW_COLUMNS = 512,
    PART_TRIPS = 224,
    FEW_PARTS = 32, // so many cost a reader less than a kernel would
    MAX_PARTS = 1024,
    SMALL_PRODUCT_ROWS = 8
};

static bool runs_along_memory(Pool *pool, Ex reduction) {
    const ExList loads = loads_of(pool, reduction);
    FOR_EACH (load, loads) {
        int64_t factor = 0;
        for (int i = 1; i < reduction->count; i++)
            if (ex_linear_in((*load)->args[0], reduction->args[i], &factor) && factor == 1) return true;
    }
    return false;
}

typedef struct {
    Plan *plan;
    Pool *scratch;
    Steps steps;      // the new list
    const Step *step; // the one being split
    int64_t most_parts;
} Splitter;

static Ex split_reduction(void *context, Ex e) {
    Splitter *s = context;
    if (e->op != EX_REDUCE || inner_trips(s->step, e) > 1 || e->variable_count >= MAX_RANK) return e;
    const int64_t trips = points_of(e->count - 1, e->args + 1), results = points_of(e->variable_count, e->variables);
    const bool row = runs_along_memory(s->scratch, e);
    if (trips < (row ? LONG_ROW : LONG_COLUMN) || results > (row ? FEW_ROWS : FEW_COLUMNS)) return e;

    int longest = 1;
    for (int i = 2; i < e->count; i++)
        if (ex_extent(e->args[i]) > ex_extent(e->args[longest])) longest = i;
    const int64_t extent = ex_extent(e->args[longest]);
    const int64_t wanted = min64(trips / PART_TRIPS, trips < LONG_ROW ? FEW_PARTS : MAX_PARTS);
    const int64_t length = ceil_div(extent, wanted);
    Ex loops[2 * MAX_RANK] = {};
    for (int i = 1; i < e->count; i++) loops[i - 1] = i == longest ? ex_variable(e->owner, length) : e->args[i];
    const Ex part = ex_variable(e->owner, ceil_div(extent, length));
    const Ex position = ex_add(ex_times(part, length), loops[longest - 1]);
    const Reduction how = (Reduction)e->integer;
    const Ex term = ex_substitute(e->args[0], 1, &e->args[longest], (Ex[]){ex_clamp(position, 0, extent - 1)});

    Step *first = NEW(s->plan->pool, Step);
    *first = (Step){STEP_MAP, s->step->name, 1, {part}, .origin = s->step->origin};
    first->value = ex_reduce(how, ex_select(ex_within(position, extent), term, ex_identity(e->owner, how, e->kind)),
                             e->count - 1, loops);
    int64_t dims[MAX_RANK] = {ex_extent(part)};
    for (int i = 0; i < s->step->rank; i++) {
        if (!ex_uses(e, s->step->variables[i])) continue;
        dims[first->rank] = ex_extent(s->step->variables[i]);
        first->variables[first->rank++] = s->step->variables[i];
    }
    first->address = ex_flatten(e->owner, first->rank, first->variables, dims);
    static const Type types[] = {[INTEGER] = STOKER_INT64, [FLOAT] = STOKER_FLOAT32, [DOUBLE] = STOKER_FLOAT64};
    Buffer *partial = buffer_create(s->plan->pool, types[e->kind], first->rank, dims);
    PUSH(s->plan->pool, first->writes, partial);
    step_list_reads(s->plan->pool, first);
    PUSH(s->plan->pool, s->steps, first);
    s->most_parts = max64(s->most_parts, dims[0]);
    return ex_reduce(how, ex_load(e->owner, partial, 1, &first->address), 1, &part);
}

// The step that alone reads what step number `writer` writes, if it is a product of few rows that multiplies that.
static Step *small_reader(const Plan *plan, size_t writer) {
    const Buffer *buffer = plan->steps.at[writer]->writes.at[0];
    Step *reader = nullptr;
    for (size_t i = writer + 1; i < plan->steps.count; i++)
        FOR_EACH (read, plan->steps.at[i]->reads) {
            if (*read != buffer) continue;
            if (reader) return nullptr;
            reader = plan->steps.at[i];
        }
    if (!reader || reader->kind != STEP_PRODUCT || buffer->role != BUFFER_ARENA) return nullptr;
    return points_of(OUT_COLUMN, reader->variables) <= SMALL_PRODUCT_ROWS ? reader : nullptr;
}

// A map's address is a number whose digits are its variables, so it can be taken apart again.
static Ex inline_load(void *context, Ex e) {
    const Step *map = context;
    if (e->op != EX_LOAD || e->buffer != map->writes.at[0]) return e;
    Ex index[MAX_RANK], rest = e->args[0];
    for (int i = 0; i < map->rank; i++) {
        int64_t place = 0;
        ex_linear_in(map->address, map->variables[i], &place);
        index[i] = place ? ex_divide_by(rest, place) : map->variables[i];
        if (place) rest = ex_modulo_by(rest, place);
    }
    return ex_substitute(map->value, map->rank, map->variables, index);
}

static bool has_digits(const Step *map) {
    int64_t place = 0, above = INT64_MAX;
    for (int i = 0; i < map->rank; i++) {
        if (map->variables[i]->op != EX_VARIABLE) continue;
        if (!ex_linear_in(map->address, map->variables[i], &place) || place < 1 ||
            place * ex_extent(map->variables[i]) > above)
            return false;
        above = place;
    }
    return map->address->low == 0;
}

void plan_split_reductions(Plan *plan) {
    Splitter s = {plan, pool_child(plan->pool)};
    for (size_t i = 0; i < plan->steps.count; i++) {
        Step *step = plan->steps.at[i], *reader = nullptr;
        s.step = step;
        s.most_parts = 0;
        if (step->kind == STEP_MAP && step->value->has_reduce && !step_varies(step))
            step->value = ex_rewrite(step->value, split_reduction, &s);
        if (s.most_parts) {
            step_list_reads(plan->pool, step);
            const bool light = s.most_parts <= FEW_PARTS && step->reads.count == 1;
            if (light && has_digits(step) && !has_op(s.scratch, step->value, EX_CHECK)) reader = small_reader(plan, i);
        }
        if (!reader) {
            PUSH(plan->pool, s.steps, step);
            continue;
        }
        rewrite_step(reader, inline_load, step);
        step_list_reads(plan->pool, reader);
        step_absorb(plan->pool, reader, step);
    }
    plan->steps = s.steps;
    pool_destroy(s.scratch);
}
