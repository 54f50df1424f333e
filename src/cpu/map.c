#include "cpu/map.h"

#include <assert.h>
#include <string.h>

enum {
    PARTS_A_WORKER = 4, // evens out workers that start late or run slowly
    LEAST_LANES = 64,   // of a part
    LEAST_SPLIT = 4096, // points
    DEEPEST_SPLIT = 8
};

static const double LEAST_PART = 1e5; // operations: some microseconds, which is what handing out a part costs

// The condition, nearest the root, of a select that chooses by `variable < constant`; or null.
static Ex find_seam(Pool *pool, const KernelSource *source, int *axis) {
    const ExList nodes = ex_nodes(pool, 1, &source->value);
    for (size_t i = nodes.count; i-- > 0;) {
        const Ex seam = nodes.at[i]->op == EX_SELECT ? nodes.at[i]->args[0] : nullptr;
        if (!seam || seam->op != EX_LESS || !ex_known(seam->args[1], nullptr)) continue;
        for (*axis = 0; *axis < source->rank; ++*axis)
            if (seam->args[0] == source->variables[*axis]) return seam;
    }
    return nullptr;
}

static Kernel compile_for(Pool *pool, HostMap *map, const KernelSource *source) {
    const Kernel kernel = kernel_compile(pool, source);
    if (kernel.scratch_bytes > map->scratch_bytes) map->scratch_bytes = kernel.scratch_bytes;
    return kernel;
}

static const Kernel *compile_limit(Pool *pool, HostMap *map, Ex variable) {
    if (!variable || !variable->limit || !variable->limit->has_size) return nullptr;
    const Ex limit = ex_load_sizes(ex_min(variable->limit, ex_like(variable, (double)ex_extent(variable))));
    const Kernel kernel = compile_for(pool, map, &(KernelSource){limit, .type = STOKER_INT64, ex_like(limit, 0)});
    return pool_copy(pool, &kernel, 1, sizeof kernel);
}

// The interpreter evaluates both arms of a select. On each side of a seam, the simplifier leaves only one.
static void add_kernels(Pool *pool, HostMap *map, const KernelSource *source, int depth) {
    double points = 1;
    for (int i = 0; i < source->rank; i++) points *= (double)ex_extent(source->variables[i]);
    int axis = 0;
    const bool splits = source->address && points >= LEAST_SPLIT && depth < DEEPEST_SPLIT;
    const Ex seam = splits ? find_seam(pool, source, &axis) : nullptr;
    if (!seam) {
        LimitedKernel part = {compile_for(pool, map, source)};
        if (source->skips) {
            part.outer_limit = compile_limit(pool, map, part.kernel.outer);
            part.lane_limit = compile_limit(pool, map, part.kernel.lane);
        }
        PUSH(pool, *map, part);
        return;
    }
    const int64_t edges[] = {0, seam->args[1]->integer, ex_extent(seam->args[0])};
    for (int side = 0; side < 2; side++) {
        Ex variables[MAX_RANK];
        memcpy((void *)variables, (const void *)source->variables, (size_t)source->rank * sizeof(Ex));
        variables[axis] = ex_variable(seam->owner, edges[side + 1] - edges[side]);
        const Ex moved = ex_plus(variables[axis], edges[side]);
        const KernelSource part = {
            ex_substitute(source->value, 1, seam->args, &moved),   source->rank,          variables, source->type,
            ex_substitute(source->address, 1, seam->args, &moved), .skips = source->skips};
        add_kernels(pool, map, &part, depth + 1);
    }
}

HostMap host_map_compile(Pool *pool, const KernelSource *source) {
    HostMap map = {};
    add_kernels(pool, &map, source, 0);
    return map;
}

typedef struct {
    Team *team;
    const Kernel *kernel;
    void *out;
    int64_t rows, lanes; // of a part
} Parts;

static void run_part(void *context, size_t item, int worker) {
    const Parts *parts = context;
    const Kernel *kernel = parts->kernel;
    const int64_t across = ceil_div(kernel->lanes, parts->lanes);
    const int64_t row = (int64_t)item / across * parts->rows, lane = (int64_t)item % across * parts->lanes;
    const Tile tile = {row, min64(parts->rows, kernel->rows - row), lane, min64(parts->lanes, kernel->lanes - lane)};
    kernel_run(kernel, &parts->team->memory, tile, parts->out, team_scratch(parts->team, worker));
}

static void share_out(Team *team, const Kernel *kernel, void *out) {
    const int workers = workers_count(team->workers);
    const double repaid = 1 + ((double)kernel->rows * (double)kernel->lanes * kernel->cost / LEAST_PART);
    const int64_t wanted = workers == 1 ? 1 : min64(real_to_integer(repaid), (int64_t)PARTS_A_WORKER * workers);
    // The longer side is cut, so that workers seldom store into one cache line.
    const int64_t across = kernel->lanes > kernel->rows ? min64(wanted, ceil_div(kernel->lanes, LEAST_LANES)) : 1;
    assert(across > 0 && wanted / across > 0);
    Parts parts = {team, kernel, out, ceil_div(kernel->rows, wanted / across),
                   round_up(ceil_div(kernel->lanes, across), LEAST_LANES)};
    const int64_t count = ceil_div(kernel->rows, parts.rows) * ceil_div(kernel->lanes, parts.lanes);
    workers_run(team->workers, (size_t)count, run_part, &parts);
}

static int64_t find_limit(const Kernel *limit, Team *team) {
    int64_t value = 0;
    kernel_run(limit, &team->memory, (Tile){.rows = 1, .lanes = 1}, &value, team_scratch(team, 0));
    return value;
}

void host_map_run(const HostMap *map, Team *team, void *out) {
    FOR_EACH (part, *map) {
        Kernel live = part->kernel;
        if (part->outer_limit) live.rows = live.rows / ex_extent(live.outer) * find_limit(part->outer_limit, team);
        if (part->lane_limit) live.lanes = find_limit(part->lane_limit, team);
        if (live.rows > 0 && live.lanes > 0) share_out(team, &live, out);
    }
}

void host_map_evaluate(Pool *pool, Workers *workers, const KernelSource *source, void *out) {
    Pool *scratch = pool_child(pool);
    const HostMap map = host_map_compile(scratch, source);
    Team team = {workers, .own_bytes = aligned_bytes(map.scratch_bytes)};
    team.own = pool_allocate(scratch, (size_t)workers_count(workers), team.own_bytes);
    host_map_run(&map, &team, out);
    pool_destroy(scratch);
}
