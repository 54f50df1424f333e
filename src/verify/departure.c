// The search for the node at which a run departs from the CPU's.
//
// Making a value an output changes what is fused and what is narrowed, which can hide a fault or make one. So the
// search first reads the tensors that the unchanged kernels store, and follows the error back from an output to a
// kernel. Only that kernel's inner values are then made outputs, and they are believed only if the departure is still
// there.
#include <math.h>

#include "verify/verify.h"

// The CPU's values are computed in batches of about this size.
static constexpr size_t BATCH_BYTES = (size_t)512 << 20;
// An input explains a node's error if its own is at least this part of it.
static constexpr double EXPLAINS = 0.25;

typedef struct {
    Pool *pool;
    const Trial *trial;
    const stoker_session *session;
    const Build *build;
    Table errors; // a double for each value that was compared
} Search;

static void note_error(Search *search, const Value *value, double error) {
    table_set(&search->errors, value, pool_copy(search->pool, &error, 1, sizeof error));
}

static double error_of(const Search *search, const Value *value) {
    return *(const double *)table_get(&search->errors, value);
}

static Status run_values(Pool *pool, const Search *search, Values values, Device *device, Run *run) {
    return run_graph(pool, search->trial, search->build->graph, values, device, search->build->demand.precision, run);
}

// A branch that the run does not take may be computed all the same. Its values mean nothing, so they count as right.
static Status excuse_idle_branches(Search *search) {
    const Nodes nodes = search->build->graph->nodes;
    Values guards = {};
    Table taken = {search->pool}; // for each guard, its tensor
    FOR_EACH (node, nodes) {
        if (!(*node)->guard || table_get(&taken, (*node)->guard)) continue;
        table_set(&taken, (*node)->guard, search);
        PUSH(search->pool, guards, (*node)->guard);
    }
    if (!guards.count) return STOKER_OK;
    Pool *pool = pool_child(search->pool);
    Run run;
    TRY(run_values(pool, search, guards, search->trial->cpu, &run));
    for (size_t i = 0; i < guards.count; i++) table_set(&taken, guards.at[i], &run.outputs[i]);
    FOR_EACH (node, nodes) {
        const stoker_tensor *guard = (*node)->guard ? table_get(&taken, (*node)->guard) : nullptr;
        if (!guard || element_integer(guard->type, guard->data, 0)) continue;
        FOR_EACH (output, (*node)->outputs)
            if (*output) note_error(search, *output, 0);
    }
    pool_destroy(pool);
    return STOKER_OK;
}

// The tensors that kernels store

// Null unless a kernel stores the value, in a shape that is known without the data.
static const Buffer *stored_buffer(const Search *search, const Table *writers, const Value *value) {
    const Buffer *buffer = value ? table_get(&search->build->program->plan->buffers, value) : nullptr;
    if (!buffer || buffer->role != BUFFER_ARENA || !table_get(writers, buffer) || table_get(&search->errors, value))
        return nullptr;
    for (int i = 0; i < buffer->rank; i++)
        if (buffer->extents[i] && !ex_evaluate(buffer->extents[i], nullptr, &(int64_t){})) return nullptr;
    return buffer;
}

static Status compare_stored(Search *search, const Table *writers, Values values) {
    if (!values.count) return STOKER_OK;
    const Plan *plan = search->build->program->plan;
    const Slot *slot = search->session->slots;
    Pool *pool = pool_child(search->pool);
    Run expected;
    TRY(run_values(pool, search, values, search->trial->cpu, &expected));
    for (size_t i = 0; i < values.count; i++) {
        const Buffer *buffer = table_get(&plan->buffers, values.at[i]);
        const size_t step = (size_t)((Step *const *)table_get(writers, buffer) - plan->steps.at);
        Pool *scratch = pool_child(pool);
        stoker_tensor found = {.type = buffer->type, .rank = buffer->rank, .strides = buffer->strides};
        for (int axis = 0; axis < buffer->rank; axis++)
            if (!buffer->extents[axis] || !ex_evaluate(buffer->extents[axis], slot->sizes, &found.shape[axis]))
                found.shape[axis] = buffer->dims[axis];
        found.data = pool_allocate(scratch, buffer_bytes(buffer) + 1, 1);
        TRY(search->session->model->device->executor->peek(scratch, slot->runner, search->session->input_bindings, step,
                                                           buffer, found.data));
        note_error(search, values.at[i], tensor_difference(&found, &expected.outputs[i]).error);
        pool_destroy(scratch);
    }
    pool_destroy(pool);
    return STOKER_OK;
}

static Status compare_all_stored(Search *search) {
    Table writers = {search->pool}; // for each buffer, its step's place in the plan
    FOR_EACH (step, search->build->program->plan->steps)
        FOR_EACH (buffer, (*step)->writes)
            if (!step_hides(*step, *buffer)) table_set(&writers, *buffer, (const void *)step);
    Values batch = {};
    size_t bytes = 0;
    FOR_EACH (node, search->build->graph->nodes) {
        FOR_EACH (value, (*node)->outputs) {
            const Buffer *buffer = stored_buffer(search, &writers, *value);
            if (!buffer) continue;
            PUSH(search->pool, batch, *value);
            bytes += buffer_bytes(buffer);
        }
        if (bytes < BATCH_BYTES) continue;
        TRY(compare_stored(search, &writers, batch));
        batch.count = bytes = 0;
    }
    return compare_stored(search, &writers, batch);
}

// Following the error back

// What lies between a value and the nearest ones before it that were compared.
typedef struct {
    Table nodes;
    const Value *worst; // of those values; null if it comes from inputs and constants alone
} Stretch;

static Stretch stretch_before(Pool *pool, const Search *search, const Value *value) {
    Stretch stretch = {{pool}};
    StepNodes pending = {};
    if (value->producer) PUSH(pool, pending, value->producer);
    while (pending.count) {
        const Node *node = pending.at[--pending.count];
        if (table_get(&stretch.nodes, node)) continue;
        table_set(&stretch.nodes, node, node);
        FOR_EACH (input, node->inputs) {
            if (!*input || !(*input)->producer) continue;
            if (!table_get(&search->errors, *input))
                PUSH(pool, pending, (*input)->producer);
            else if (!stretch.worst || error_of(search, *input) > error_of(search, stretch.worst))
                stretch.worst = *input;
        }
    }
    return stretch;
}

// The earliest value beyond the tolerance on the way by which the error came to `value`. The way goes on through
// smaller errors, as a residual sum dilutes a fault. It ends where the inputs explain nothing, so a value that departs
// and does no harm, such as a difference that is almost zero, is not blamed.
static const Value *trace_back(const Search *search, const Value *value) {
    const double tolerance = search->trial->tolerance;
    const Value *earliest = value;
    while (true) {
        Pool *scratch = pool_child(search->pool);
        const Value *before = stretch_before(scratch, search, value).worst;
        pool_destroy(scratch);
        if (!before || error_of(search, before) <= fmin(tolerance, EXPLAINS * error_of(search, value))) return earliest;
        value = before;
        if (error_of(search, value) > tolerance) earliest = value;
    }
}

static StepNodes in_order(const Search *search, const Table *nodes) {
    StepNodes ordered = {};
    FOR_EACH (node, search->build->graph->nodes)
        if (table_get(nodes, *node)) PUSH(search->pool, ordered, *node);
    return ordered;
}

// Compares the values inside the stretch before `value` too, if it still departs when they are outputs.
static void compare_inner(Search *search, const Value *value) {
    const Stretch stretch = stretch_before(search->pool, search, value);
    const StepNodes nodes = in_order(search, &stretch.nodes);
    if (nodes.count < 2) return;
    Values values = {};
    PUSH(search->pool, values, (Value *)value);
    FOR_EACH (node, nodes)
        FOR_EACH (output, (*node)->outputs)
            if (*output && !table_get(&search->errors, *output)) PUSH(search->pool, values, *output);
    Pool *pool = pool_child(search->pool);
    Run expected = {}, found = {};
    // Values that were never meant to be stored may not fit. The kernel's nodes are then the answer.
    const bool ran = run_values(pool, search, values, search->trial->cpu, &expected) == STOKER_OK &&
                     run_values(pool, search, values, search->session->model->device, &found) == STOKER_OK;
    const double again = ran ? tensor_difference(found.outputs, expected.outputs).error : 0;
    if (again > search->trial->tolerance && again >= EXPLAINS * error_of(search, value))
        for (size_t i = 1; i < values.count; i++)
            note_error(search, values.at[i], tensor_difference(&found.outputs[i], &expected.outputs[i]).error);
    pool_destroy(pool);
}

Status departure_find(Pool *pool, const Trial *trial, const Run *run, const Difference *differences,
                      Departure *departure) {
    Search search = {pool, trial, run->session, run->session->slots->build, {pool}};
    const Graph *graph = search.build->graph;
    TRY(excuse_idle_branches(&search));
    for (size_t i = 0; i < graph->outputs.count; i++) note_error(&search, graph->outputs.at[i], differences[i].error);
    TRY(compare_all_stored(&search));

    Table origins = {pool}; // of each output's error, by node
    FOR_EACH (output, graph->outputs) {
        if (!(*output)->producer || error_of(&search, *output) <= trial->tolerance) continue;
        const Value *origin = trace_back(&search, *output);
        table_set(&origins, origin->producer, origin);
    }
    const StepNodes first = in_order(&search, &origins);
    if (!first.count) return STOKER_OK;
    const Value *value = table_get(&origins, first.at[0]);
    compare_inner(&search, value);
    value = trace_back(&search, value);

    const Stretch stretch = stretch_before(pool, &search, value);
    *departure = (Departure){value, error_of(&search, value), stretch.worst ? error_of(&search, stretch.worst) : 0,
                             in_order(&search, &stretch.nodes)};
    return STOKER_OK;
}
