// What a session would do with a model, but with no GPU needed for a GPU's plan.
#include <string.h>

#include "cpu/cpu.h"
#include "cuda/recipe.h"
#include "engine/engine.h"
#include "fuzz.h"
#include "passes/passes.h"

// A model may take as long as its shapes imply, so only small ones are run.
enum { FREE_EXTENT = 6, MOST_STEPS = 16, MOST_ELEMENTS = 1 << 12, MOST_TRIPS = 1 << 20 };

typedef struct {
    const char *path;
    PlanOptions options;
    bool flexible;
} Trial;

static void bind_dims(Graph *graph, bool flexible) {
    Table seen = {graph->pool};
    FOR_EACH (input, graph->inputs) {
        (*input)->rank = (int)max64((*input)->rank, 0);
        for (Ex *dim = (*input)->dims; dim < (*input)->dims + (*input)->rank; dim++) {
            if (ex_known(*dim, nullptr)) continue;
            const char *name = pool_format(graph->pool, "%s'", ex_text(graph->pool, *dim));
            *dim =
                flexible ? ex_symbol_within(graph->exprs, name, 1, FREE_EXTENT) : ex_integer(graph->exprs, FREE_EXTENT);
            if (!flexible || table_get(&seen, *dim)) continue;
            table_set(&seen, *dim, *dim);
            PUSH(graph->pool, graph->sizes, *dim);
            PUSH(graph->pool, graph->usual_sizes, FREE_EXTENT / 2);
        }
    }
}

static Status write_kernels(Plan *plan) {
    const Target target = {90, 132, 227 << 10};
    for (size_t i = 0; i < plan->steps.count && i < MOST_STEPS; i++)
        TRY(recipes_for_step(plan, &target, plan->steps.at[i], 1, &(Recipes){}));
    return STOKER_OK;
}

static bool is_small(Pool *pool, const Plan *plan) {
    bool small = plan->steps.count <= MOST_STEPS;
    FOR_EACH (input, plan->inputs) small &= (*input)->length <= MOST_ELEMENTS;
    FOR_EACH (step, plan->steps) {
        FOR_EACH (buffer, (*step)->writes) small &= (*buffer)->length <= MOST_ELEMENTS;
        const StepWork work = step_work(pool, plan, *step, nullptr);
        for (int unit = 0; unit < UNIT_COUNT; unit++) small &= work.operations[unit] <= MOST_TRIPS;
    }
    return small;
}

// Each byte is `fill`, so that indices are in range in some trials and far out of it in others.
static Binding *bindings_for(Pool *pool, Buffers buffers, int fill) {
    Binding *bindings = NEW_ARRAY(pool, Binding, buffers.count);
    for (size_t i = 0; i < buffers.count; i++) {
        const size_t bytes = buffer_bytes(buffers.at[i]);
        bindings[i] = (Binding){memset(pool_allocate(pool, bytes, 1), fill, bytes), bytes};
    }
    return bindings;
}

static Status run(Pool *pool, Plan *plan) {
    Device *cpu;
    Program *program;
    Runner *runner;
    TRY(cpu_device_open(pool, 1, &cpu));
    TRY(cpu->executor->build(pool, cpu, plan, (Progress){}, &program));
    TRY(cpu->executor->open(pool, program, nullptr, &runner));
    const Binding *outputs = bindings_for(pool, plan->outputs, 0);
    TRY(cpu->executor->start(runner, RUN_AWAITED, bindings_for(pool, plan->inputs, plan->options.precision), outputs));
    return cpu->executor->finish(runner, outputs, &(int){});
}

static Status try_model(Pool *pool, void *context) {
    const Trial *trial = context;
    Engine engine;
    Graph *loaded;
    ModelFile file;
    TRY(model_file_take(pool, trial->path, 1, engine_admit, &file));
    TRY(engine_read(pool, &file, &engine, &loaded));
    loaded->keeps_bytes = trial->options.precision == STOKER_PRECISION_INT8;
    TRY(graph_simplify(loaded));
    Graph *graph = graph_copy(pool, loaded);
    bind_dims(graph, trial->flexible);
    graph->final = true;
    TRY(graph_simplify(graph));
    Plan *plan;
    TRY(plan_create(pool, graph, trial->options, &plan));
    if (trial->options.gpu) return write_kernels(plan);
    return is_small(pool, plan) ? run(pool, plan) : STOKER_OK;
}

void fuzz_model(const char *path, size_t variant) {
    static const Trial kinds[] = {{.options = {false}},
                                  {.options = {true}},
                                  {.options = {true, STOKER_PRECISION_FP16}, .flexible = true},
                                  {.options = {false, STOKER_PRECISION_EXACT}},
                                  {.options = {true, STOKER_PRECISION_INT8}}};
    Trial trial = kinds[variant % COUNT_OF(kinds)];
    trial.path = path;
    (void)fuzz_succeeded(with_scratch(try_model, &trial));
}
