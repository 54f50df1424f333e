// The CPU executor: a plan's steps one after another, each shared out among the device's workers.
#include "cpu/cpu.h"

#include <assert.h>
#include <string.h>

#include "base/timing.h"
#include "cpu/map.h"
#include "cpu/product.h"
#include "cpu/selection.h"
#include "graph/plugin.h"
#include "ops/selection.h"

enum { MOST_OPERANDS = NMS_LIMIT + 1 + NMS_TOTAL + 1 }; // that TopK or NMS reads and writes

typedef struct {
    Device base;
    Workers *workers;
} CpuDevice;

typedef struct {
    HostMap map;
    const HostProduct *product;
} Work;

typedef struct {
    Program base;
    Work *work; // by step
    Scratch scratch;
    Packed packed;
} CpuProgram;

typedef struct {
    Runner base;
    Team team;
    PluginNode *plugins; // by step
    double *ends;        // null, or where a run notes the time at which each step ends
} CpuRunner;

static Workers *workers_of(const Device *device) { return ((const CpuDevice *)device)->workers; }

// A caller's memory may be unaligned, so TopK and NMS work on copies of it. This is the room for one.
static size_t copy_bytes(const Buffer *buffer) {
    return buffer->role == BUFFER_INPUT || buffer->role == BUFFER_OUTPUT ? aligned_bytes(buffer_bytes(buffer) + 1) : 0;
}

static const Buffer *operand_of(const Step *step, size_t i) {
    return i < step->reads.count ? step->reads.at[i] : step->writes.at[i - step->reads.count];
}

static void run_selection(const Step *step, Team *team) {
    void *operands[MOST_OPERANDS] = {};
    const size_t reads = step->reads.count, count = reads + step->writes.count;
    assert(count <= MOST_OPERANDS);
    char *scratch = team->shared;
    for (size_t i = 0; i < count; i++) {
        const size_t room = copy_bytes(operand_of(step, i));
        const Binding given = memory_of(&team->memory, operand_of(step, i));
        operands[i] = room ? scratch : given.data;
        if (room && i < reads && given.bytes) memcpy(scratch, given.data, given.bytes);
        scratch += room;
    }
    selection_run(step, operands, operands + reads, scratch);
    for (size_t i = reads; i < count; i++) {
        const Binding given = memory_of(&team->memory, operand_of(step, i));
        if (given.data != operands[i] && given.bytes) memcpy(given.data, operands[i], given.bytes);
    }
}

static Ex sum_in_place(void *step, Ex e) { return e->op == EX_ACCUMULATOR ? product_as_reduction(step) : e; }

// A matrix times a vector gains nothing from being packed, as each element is used once.
static bool has_one_column(const Step *step) {
    const Ex *b = step->product.b_variables;
    return !product_is_thin(step) && ex_is(b[B_COLUMN], 0) && ex_is(b[B_TAP_Y], 0) && ex_is(b[B_TAP_X], 0);
}

static Status build_step(Pool *pool, CpuProgram *program, Step *step, Work *work) {
    if (step->kind == STEP_PLUGIN) return STOKER_OK;
    if (step->kind == STEP_TOP_K || step->kind == STEP_NMS) {
        size_t bytes = selection_scratch_bytes(step);
        for (size_t i = 0; i < step->reads.count + step->writes.count; i++) bytes += copy_bytes(operand_of(step, i));
        scratch_need(&program->scratch, bytes, 0);
    } else if (step->kind == STEP_PRODUCT && !has_one_column(step)) {
        const Status status = host_product_build(pool, workers_of(program->base.device), step, &program->scratch,
                                                 &program->packed, &work->product);
        if (status) return FAIL(status, "node '%s': %s", step->name, stoker_last_error());
    } else {
        const Ex value = step->kind == STEP_PRODUCT ? ex_rewrite(step->value, sum_in_place, step) : step->value;
        work->map = host_map_compile(pool, &(KernelSource){value, step->rank, step->variables, step->writes.at[0]->type,
                                                           step->address, .skips = true});
        scratch_need(&program->scratch, 0, work->map.scratch_bytes);
    }
    return STOKER_OK;
}

static Status build(Pool *pool, Device *device, Plan *plan, Progress, Program **program) {
    CpuProgram *made = NEW(pool, CpuProgram);
    *made = (CpuProgram){
        {device, plan, plan->steps.count}, NEW_ARRAY(pool, Work, plan->steps.count), .packed = {{pool, true}}};
    for (size_t i = 0; i < plan->steps.count; i++) TRY(build_step(pool, made, plan->steps.at[i], &made->work[i]));
    made->base.weight_bytes = made->packed.bytes;
    *program = &made->base;
    return STOKER_OK;
}

static Status set_up_plugin(Pool *pool, const Memory *memory, const Step *step, PluginNode *node) {
    const size_t count = step->reads.count + step->writes.count;
    void **operands = NEW_ARRAY(pool, void *, count);
    for (size_t i = 0; i < count; i++) operands[i] = memory_of(memory, operand_of(step, i)).data;
    *node = plugin_node(pool, step, STOKER_HOST, operands);
    if (!node->op->compute) return plugin_refuse(node, STOKER_UNSUPPORTED, "it cannot run on the CPU");
    TRY(plugin_ask(node, node->op->set_up));
    pool_defer(pool, plugin_tear_down, node);
    return STOKER_OK;
}

static Status open_runner(Pool *pool, Program *program, Stream *, Runner **runner) {
    const Scratch scratch = ((const CpuProgram *)program)->scratch;
    CpuRunner *made = NEW(pool, CpuRunner);
    Team *team = &made->team;
    made->base.program = program;
    team->workers = workers_of(program->device);
    team->memory.arena = pool_allocate(pool, program->plan->arena_bytes, 1);
    team->shared = pool_allocate(pool, aligned_bytes(scratch.shared + 1), 1);
    team->own = pool_allocate(pool, (size_t)workers_count(team->workers), scratch.each);
    team->own_bytes = scratch.each;
    const Steps steps = program->plan->steps;
    made->plugins = NEW_ARRAY(pool, PluginNode, steps.count);
    for (size_t i = 0; i < steps.count; i++)
        if (steps.at[i]->kind == STEP_PLUGIN) TRY(set_up_plugin(pool, &team->memory, steps.at[i], &made->plugins[i]));
    *runner = &made->base;
    return STOKER_OK;
}

static Status start(Runner *runner, Manner, const Binding *inputs, const Binding *outputs) {
    const CpuProgram *program = (const CpuProgram *)runner->program;
    const Steps steps = program->base.plan->steps;
    Team *team = &((CpuRunner *)runner)->team;
    team->memory.inputs = inputs;
    team->memory.outputs = outputs;
    for (size_t i = 0; i < steps.count && !team->memory.fault; i++) {
        const Work *work = &program->work[i];
        void *out = memory_of(&team->memory, steps.at[i]->writes.at[0]).data;
        PluginNode *plugin = &((CpuRunner *)runner)->plugins[i];
        if (plugin->op)
            TRY(plugin_ask(plugin, plugin->op->compute));
        else if (work->product)
            host_product_run(work->product, team, out);
        else if (work->map.count)
            host_map_run(&work->map, team, out);
        else
            run_selection(steps.at[i], team);
        if (((CpuRunner *)runner)->ends) ((CpuRunner *)runner)->ends[i] = seconds_now();
    }
    return STOKER_OK;
}

static Status finish(Runner *runner, const Binding *, int *fault) {
    *fault = atomic_exchange(&((CpuRunner *)runner)->team.memory.fault, 0);
    return STOKER_OK;
}

static Status profile(Pool *pool, Runner *runner, const Binding *inputs, const Binding *outputs, Profile *result) {
    enum { BUDGET_SECONDS = 1, FEWEST_RUNS = 3, MOST_RUNS = 99 };
    const size_t count = runner->program->plan->steps.count;
    double *marks = NEW_ARRAY(pool, double, count + 1), *times = NEW_ARRAY(pool, double, count *MOST_RUNS);
    const double end = seconds_now() + BUDGET_SECONDS;
    int runs = 0;
    for (; runs < FEWEST_RUNS || (runs < MOST_RUNS && seconds_now() < end); runs++) {
        ((CpuRunner *)runner)->ends = marks + 1;
        marks[0] = seconds_now();
        const Status status = start(runner, RUN_AWAITED, inputs, outputs);
        ((CpuRunner *)runner)->ends = nullptr;
        TRY(status);
        for (size_t i = 0; i < count; i++) times[(i * MOST_RUNS) + (size_t)runs] = 1e6 * (marks[i + 1] - marks[i]);
    }
    for (size_t i = 0; i < count; i++) {
        const double time = median(runs, &times[i * MOST_RUNS]);
        result->steps[i] = (StepTime){time, time};
        result->total += time;
    }
    return STOKER_OK;
}

Status cpu_device_open(Pool *pool, int threads, Device **device) {
    static const Executor executor = {
        .gpu = false, .build = build, .open = open_runner, .start = start, .finish = finish, .profile = profile};
    CpuDevice *made = NEW(pool, CpuDevice);
    made->base = (Device){&executor, "cpu", "", threads};
    TRY(workers_create(pool, threads, &made->workers));
    *device = &made->base;
    return STOKER_OK;
}

Status cpu_evaluate(Pool *pool, Workers *workers, Ex value, int rank, const Ex *variables, Type type, void *out) {
    Pool *scratch = pool_child(pool);
    int64_t *strides = NEW_ARRAY(scratch, int64_t, (size_t)rank);
    for (int i = rank - 1; i >= 0; i--) strides[i] = i + 1 < rank ? strides[i + 1] * ex_extent(variables[i + 1]) : 1;
    host_map_evaluate(scratch, workers, &(KernelSource){value, rank, variables, type, nullptr, strides}, out);
    pool_destroy(scratch);
    return STOKER_OK;
}
