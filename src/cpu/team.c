// Shares a kernel's points out among workers.
#include "cpu/team.h"

enum { PARTS_A_WORKER = 4 }; // evens out workers that start late or run slowly

static const double LEAST_PART = 1e5; // operations: some microseconds, which is what handing out a part costs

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

void team_run(Team *team, const Kernel *kernel, void *out) {
    const int workers = workers_count(team->workers);
    const double repaid = 1 + ((double)kernel->rows * (double)kernel->lanes * kernel->cost / LEAST_PART);
    const int64_t wanted = workers == 1 ? 1 : min64(real_to_integer(repaid), (int64_t)PARTS_A_WORKER * workers);
    const int64_t rows = ceil_div(kernel->rows, wanted), down = ceil_div(kernel->rows, rows);
    Parts parts = {team, kernel, out, rows, round_up(ceil_div(kernel->lanes, wanted / down), 64)};
    workers_run(team->workers, (size_t)(down * ceil_div(kernel->lanes, parts.lanes)), run_part, &parts);
}

void team_run_once(Pool *pool, Workers *workers, const Kernel *kernel, void *out) {
    Pool *scratch = pool_child(pool);
    Team team = {workers, .own_bytes = aligned_bytes(kernel->scratch_bytes)};
    team.own = pool_allocate(scratch, (size_t)workers_count(workers), team.own_bytes);
    team_run(&team, kernel, out);
    pool_destroy(scratch);
}
