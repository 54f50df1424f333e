// The ways to divide a map between threads, and a model of what each costs.
#include <math.h>
#include <stdlib.h>

#include "cuda/generate/map.h"

enum {
    MAX_THREADS = 1024,
    MAP_LANES = 8,
    MAX_POINTS = 32,               // of a thread
    CONSTANT_REGISTERS = 112,      // the most for what a map loads before the wait,
    STAGE_CONSTANT_REGISTERS = 56, // and for a stage, which has the product's weights beside it
    BLOCK_CONSTANT_REGISTERS = 32768,
};

int64_t mapping_points(const Step *step, const Mapping *mapping) {
    const int64_t each =
        mapping->by_rows ? ex_extent(step->variables[mapping->vector]) : (int64_t)mapping->lanes * mapping->repeats;
    return points_of(step->rank, step->variables) / each;
}

size_t mapping_shared_bytes(const Mapping *m) {
    return m->sharers * m->neighbours > WARP ? sizeof(double) * m->lanes * m->neighbours * m->threads / WARP : 0;
}

bool is_shareable(const Step *step, Ex e) {
    return e->op == EX_REDUCE && inner_trips(step, e) == 1 && points_of(e->count - 1, e->args + 1) >= SHARED_TRIPS;
}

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
    int stage_threads;
    VECTOR(Access) accesses;
    double operations, long_operations; // for one point: outside and inside reductions that can be shared
    int64_t longest;                    // the trips of those
    int long_loops;
    Mappings found;
} Survey;

// How far the address moves for a first step of `variable`; data counts as far.
static int64_t stride_along(const Access *access, Ex variable) {
    enum { FAR = 1 << 20 };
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
        if (!is_shareable(step, e)) continue;
        survey->longest = max64(survey->longest, points_of(e->count - 1, e->args + 1));
        survey->long_loops++;
    }
    note_access(survey, step->writes.at[0], step->address);
}

// The 32-byte sectors that `count` threads touch when each takes `bytes` and they are `stride` apart.
static double sectors(double count, double bytes, double stride) {
    return fmin(count * ceil(bytes / 32), ceil((((count - 1) * stride) + bytes) / 32));
}

// Of the whole kernel, from what one thread does and the sectors that its warp moves.
static double cycles(const Survey *survey, const Mapping *m, double instructions, double traffic, double loads) {
    const double warps = ceil((double)m->blocks / survey->target->multiprocessors) * m->threads / WARP;
    const double latency = (2 * instructions) + (400 * ceil(loads / 16));
    return (warps * ((instructions / 4) + traffic + 8)) + (latency * ceil(warps / 32));
}

// In clock cycles.
static double estimate(const Survey *survey, const Mapping *m) {
    const Step *step = survey->step;
    int fastest = step->rank - 1;
    while (fastest > 0 && ex_extent(step->variables[fastest]) == (fastest == m->vector ? m->lanes : 1)) fastest--;
    const double points = m->lanes * m->repeats;
    double instructions = 20 + (points * (survey->operations + (survey->long_operations / m->sharers)));
    double traffic = 0, loads = 0, constants = 0;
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
        if (access->buffer->role == BUFFER_CONSTANT)
            constants += count * ceil(bytes / 4);
        else if (access->buffer->role != BUFFER_SHARED)
            loads += count;
    }
    const int group = m->sharers * m->neighbours;
    if (m->sharers > 1)
        instructions += survey->long_loops * ((points * 4 * log2(m->sharers)) + (group > WARP ? 60 : 0));
    loads += fmax(0, constants - m->constant_registers) / 2;
    return cycles(survey, m, instructions, traffic, loads);
}

// Likewise. A reduction's loads are those of the thread's own points, so they are not counted again.
static double estimate_rows(const Survey *survey, const Mapping *m) {
    const Step *step = survey->step;
    int fastest = step->rank - 1;
    while (fastest > 0 && (fastest == m->vector || ex_extent(step->variables[fastest]) == 1)) fastest--;
    const double length = (double)ex_extent(step->variables[m->vector]),
                 sharing = fmin(m->sharers, (double)WARP / m->neighbours);
    double instructions = 20 + (m->lanes * m->repeats * (survey->operations + (survey->long_operations / length)));
    double traffic = 0;
    FOR_EACH (access, survey->accesses) {
        const double size = (double)stoker_type_size(access->buffer->type), along = (double)access->strides[m->vector];
        if (access->in_long_loop || along == 0) continue;
        const bool wide = along == size && kind_of(access->buffer->type) == FLOAT;
        const double count = m->repeats * (wide ? 1 : m->lanes), bytes = wide ? size * m->lanes : size;
        const double touched = fmin(sectors(sharing, bytes, along * m->lanes) * WARP / sharing,
                                    sectors(WARP / sharing, bytes, (double)access->strides[fastest]) * sharing);
        traffic += count * fmax(1, touched / 2);
        instructions += 3 * count;
    }
    instructions += survey->long_loops * ((12 * log2(m->sharers)) + (m->sharers * m->neighbours > WARP ? 60 : 0));
    return cycles(survey, m, instructions, traffic, 1);
}

static void consider(Survey *survey, Mapping m) {
    const int64_t points = mapping_points(survey->step, &m), per_block = m.threads / m.sharers;
    if (m.threads > MAX_THREADS || m.threads % (m.sharers * m.neighbours)) return;
    m.staged = survey->stage_threads != 0;
    m.blocks = m.staged ? ex_extent(survey->step->variables[0]) : ceil_div(points, per_block);
    if (m.blocks > INT32_MAX || m.blocks * per_block < points) return;
    m.constant_registers =
        (int)min64(m.staged ? STAGE_CONSTANT_REGISTERS : CONSTANT_REGISTERS, BLOCK_CONSTANT_REGISTERS / m.threads);
    m.cost = (m.by_rows ? estimate_rows : estimate)(survey, &m);
    PUSH(survey->pool, survey->found, m);
}

static void share_loops(Survey *survey, Mapping m) {
    const int64_t points = mapping_points(survey->step, &m);
    const int fixed = survey->stage_threads;
    m.sharers = m.neighbours = 1;
    m.threads = fixed ? fixed : 64;
    do consider(survey, m);
    while (!fixed && m.threads < points && (m.threads *= 2) <= 256);
    for (m.sharers = 2; m.repeats == 1 && m.sharers <= MAX_THREADS && m.sharers < 2 * survey->longest; m.sharers *= 2)
        for (m.neighbours = 1; m.neighbours <= WARP && m.neighbours < 2 * points; m.neighbours *= 2) {
            m.threads = fixed
                            ? fixed
                            : (int)max64((int64_t)m.sharers * m.neighbours, points * m.sharers > 128 * 128 ? 128 : 64);
            consider(survey, m);
        }
}

static bool is_contiguous_somewhere(const Survey *survey, int variable) {
    FOR_EACH (access, survey->accesses)
        if (access->strides[variable] == (int64_t)stoker_type_size(access->buffer->type)) return true;
    return false;
}

// Repeats pay only where neighbouring points share loads, which shows in windows that overlap.
static void repeat_points(Survey *survey, int vector, int lanes) {
    const Step *step = survey->step;
    const int repeated = step->rank - 2;
    share_loops(survey, (Mapping){vector, lanes, repeated, 1});
    if (repeated < (survey->stage_threads != 0) || repeated == vector || survey->longest > MAX_UNROLLED_TRIPS) return;
    bool overlaps = false;
    FOR_EACH (access, survey->accesses)
        overlaps |=
            access->loop_stride && access->strides[repeated] && access->strides[repeated] <= 2 * access->loop_stride;
    for (int repeats = 2; overlaps && repeats <= MAX_REPEATS && repeats * lanes <= MAX_POINTS; repeats++)
        if (ex_extent(step->variables[repeated]) % repeats == 0)
            share_loops(survey, (Mapping){vector, lanes, repeated, repeats});
}

static void share_rows(Survey *survey, int row, int lanes) {
    const int64_t length = ex_extent(survey->step->variables[row]);
    Mapping m = {row, lanes, row, .by_rows = true};
    for (m.sharers = 2; length % lanes == 0 && m.sharers < 2 * length / lanes; m.sharers *= 2) {
        m.repeats = (int)ceil_div(length / lanes, m.sharers);
        for (m.neighbours = 1; m.repeats <= MAX_REPEATS && m.neighbours <= (lanes > 1 ? 1 : WARP); m.neighbours *= 2) {
            m.threads = (int)max64((int64_t)m.sharers * m.neighbours, WARP);
            do consider(survey, m);
            while ((m.threads *= 2) <= 128 && m.threads / m.sharers <= mapping_points(survey->step, &m));
        }
    }
}

Mappings mappings_of(Pool *pool, const Target *target, const Step *step, int stage_threads) {
    Survey survey = {step, target, pool, stage_threads};
    survey_step(&survey);
    const int row = stage_threads ? -1 : row_variable(pool, step);
    for (int lanes = MAP_LANES; row >= 0 && lanes >= 1; lanes /= 2)
        if (lanes == 1 || is_contiguous_somewhere(&survey, row)) share_rows(&survey, row, lanes);
    if (survey.found.count) return survey.found;
    for (int vector = step->rank - 1; vector >= (stage_threads != 0); vector--)
        for (int lanes = MAP_LANES; lanes > 1 && is_contiguous_somewhere(&survey, vector); lanes /= 2)
            if (ex_extent(step->variables[vector]) % lanes == 0) repeat_points(&survey, vector, lanes);
    repeat_points(&survey, (int)max64(step->rank - 1, 0), 1);
    return survey.found;
}

Mapping mappings_take(Mappings *mappings) {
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
