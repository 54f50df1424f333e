// The run path: check the caller's tensors, find the runner for their shapes, run.
//
// Everything that a run needs is made with the session or with a runner. So with shapes that the session has met, a run
// takes no lock and allocates nothing, and shapes are checked only when they are new.
#include <stdio.h>
#include <string.h>

#include "session/internal.h"

typedef struct {
    Pool *pool; // holds the runner
    Build *build;
    const Stream *stream;
    Runner *runner;
} Slot;

struct stoker_session {
    Pool *pool; // holds the session itself
    stoker_model *model;
    Stream *stream; // null on the CPU
    size_t input_count, output_count;
    stoker_precision precision; // the model's, until a run overflows float16
    Slot slots[CACHED_SHAPES];  // the latest used first
    size_t slot_count;

    // Of the current call, in the model's order.
    const stoker_tensor **inputs;
    Shape *shapes;
    Binding *input_bindings, *output_bindings;
    int64_t *extents; // the true length of each bounded output
};

typedef struct {
    Pool *pool;
    stoker_model *model;
    stoker_session *session;
} Creation;

static Status create(void *context) {
    Creation *creation = context;
    Pool *pool = creation->pool;
    const size_t inputs = creation->model->graph->inputs.count, outputs = creation->model->graph->outputs.count;
    creation->session = NEW(pool, stoker_session);
    *creation->session = (stoker_session){.pool = pool,
                                          .model = creation->model,
                                          .input_count = inputs,
                                          .output_count = outputs,
                                          .precision = creation->model->precision,
                                          .inputs = NEW_ARRAY(pool, const stoker_tensor *, inputs),
                                          .shapes = NEW_ARRAY(pool, Shape, inputs),
                                          .input_bindings = NEW_ARRAY(pool, Binding, inputs),
                                          .output_bindings = NEW_ARRAY(pool, Binding, 2 * outputs),
                                          .extents = NEW_ARRAY(pool, int64_t, outputs)};
    Device *device = creation->model->device;
    return device->executor->gpu ? device->executor->open_stream(pool, device, &creation->session->stream) : STOKER_OK;
}

Status stoker_session_create(stoker_model *model, stoker_session **session) {
    if (session) *session = nullptr;
    if (!model || !session) return missing_argument(__func__);
    Creation creation = {.model = model};
    TRY(in_new_pool(&creation.pool, create, &creation));
    atomic_fetch_add(&model->references, 1);
    *session = creation.session;
    return STOKER_OK;
}

static void drop_oldest_slot(stoker_session *session) {
    const Slot *slot = &session->slots[--session->slot_count];
    pool_destroy(slot->pool);
    build_release(session->model, slot->build);
}

void stoker_session_destroy(stoker_session *session) {
    if (!session) return;
    stoker_model *model = session->model;
    while (session->slot_count) drop_oldest_slot(session);
    pool_destroy(session->pool);
    stoker_model_destroy(model);
}

static Status no_such_input(const stoker_session *session, const char *name) {
    char names[512] = "none";
    size_t length = 0;
    for (size_t i = 0; i < session->input_count && length < sizeof names; i++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s'%s'", i ? ", " : "",
                                   session->model->inputs[i].name);
    return FAIL(STOKER_INVALID, "the model has no input '%s'; it has %s", name, names);
}

static Status take_input(stoker_session *session, const stoker_tensor *tensor) {
    const stoker_model *model = session->model;
    if (!tensor->name) return FAIL(STOKER_INVALID, "an input has no name");
    const stoker_port *port = table_get(&model->input_ports, tensor->name);
    if (!port) return no_such_input(session, tensor->name);
    const size_t i = (size_t)(port - model->inputs);
    if (session->inputs[i]) return FAIL(STOKER_INVALID, "input '%s' is given twice", port->name);
    if (tensor->type != port->type) {
        const char *given = stoker_type_name(tensor->type);
        return FAIL(STOKER_INVALID, "input '%s' is %s, but the model takes %s", port->name,
                    given ? given : "of no known type", stoker_type_name(port->type));
    }
    if (tensor->rank < 0 || tensor->rank > MAX_RANK)
        return FAIL(STOKER_INVALID, "input '%s' has rank %d; expected 0 to %d", port->name, tensor->rank, MAX_RANK);

    Shape *shape = &session->shapes[i];
    *shape = (Shape){tensor->rank};
    for (int axis = 0; axis < tensor->rank; axis++) shape->dims[axis] = tensor->shape[axis];
    if (model->graph->inputs.at[i]->bounded && tensor->rank && shape->dims[0] >= 0)
        shape->dims[0] = max64(shape->dims[0], port->shape[0]);
    session->inputs[i] = tensor;
    return STOKER_OK;
}

static Status open_runner(void *context) {
    Slot *slot = context;
    Program *program = slot->build->program;
    return program->device->executor->open(slot->pool, program, slot->stream, &slot->runner);
}

static Status append_slot(stoker_session *session) {
    Slot slot = {.stream = session->stream};
    TRY(build_acquire(session->model, session->shapes, session->precision, &slot.build));
    if (session->slot_count == CACHED_SHAPES) drop_oldest_slot(session);
    const Status status = in_new_pool(&slot.pool, open_runner, &slot);
    if (status)
        build_release(session->model, slot.build);
    else
        session->slots[session->slot_count++] = slot;
    return status;
}

// Brings the slot for the current shapes to the front.
static Status choose_slot(stoker_session *session) {
    size_t i = 0;
    while (i < session->slot_count && !build_matches(session->slots[i].build, session->shapes, session->precision)) i++;
    if (i == session->slot_count) {
        TRY(append_slot(session));
        i = session->slot_count - 1;
    }
    const Slot chosen = session->slots[i];
    for (; i > 0; i--) session->slots[i] = session->slots[i - 1];
    session->slots[0] = chosen;
    return STOKER_OK;
}

static Status get_ready(stoker_session *session, const stoker_tensor *inputs, size_t input_count, size_t output_count) {
    if (output_count != session->output_count)
        return FAIL(STOKER_INVALID, "the model has %zu outputs, but there is room for %zu", session->output_count,
                    output_count);
    for (size_t i = 0; i < session->input_count; i++) session->inputs[i] = nullptr;
    for (size_t i = 0; i < input_count; i++) TRY(take_input(session, &inputs[i]));
    for (size_t i = 0; i < session->input_count; i++)
        if (!session->inputs[i]) return FAIL(STOKER_INVALID, "input '%s' is missing", session->model->inputs[i].name);
    return choose_slot(session);
}

Status stoker_session_prepare(stoker_session *session, const stoker_tensor *inputs, size_t input_count,
                              stoker_tensor *outputs, size_t output_count) {
    if (!session || (input_count && !inputs) || !outputs) return missing_argument(__func__);
    TRY(get_ready(session, inputs, input_count, output_count));
    memcpy(outputs, session->slots[0].build->outputs, output_count * sizeof *outputs);
    return STOKER_OK;
}

static Status bind(const stoker_session *session, const char *role, const char *name, const stoker_tensor *tensor,
                   size_t bytes, Binding *binding) {
    const size_t given = tensor->data ? tensor->bytes : 0;
    if (given < bytes) return FAIL(STOKER_INVALID, "%s '%s' needs %zu bytes, but has %zu", role, name, bytes, given);
    if (tensor->memory != STOKER_HOST && tensor->memory != STOKER_GPU)
        return FAIL(STOKER_INVALID, "%s '%s': %d is no stoker_memory", role, name, (int)tensor->memory);
    if (tensor->memory == STOKER_GPU && !session->model->device->executor->gpu)
        return FAIL(STOKER_INVALID, "%s '%s' is in GPU memory, but the model runs on the CPU", role, name);
    *binding = (Binding){tensor->data, bytes, tensor->memory};
    return STOKER_OK;
}

static bool overlaps_any(const Binding *binding, const Binding *others, size_t count) {
    const uintptr_t start = (uintptr_t)binding->data, end = start + binding->bytes;
    for (size_t i = 0; i < count && binding->bytes; i++) {
        const uintptr_t other = (uintptr_t)others[i].data;
        if (others[i].bytes && other < end && start < other + others[i].bytes) return true;
    }
    return false;
}

static Status bind_all(stoker_session *session, const stoker_tensor *outputs) {
    for (size_t i = 0; i < session->input_count; i++) {
        const stoker_tensor *input = session->inputs[i];
        const size_t bytes = (size_t)element_count(input->rank, input->shape) * stoker_type_size(input->type);
        TRY(bind(session, "input", input->name, input, bytes, &session->input_bindings[i]));
    }
    const Build *build = session->slots[0].build;
    Binding *extent = session->output_bindings + session->output_count;
    for (size_t i = 0; i < session->output_count; i++) {
        const char *name = build->outputs[i].name;
        Binding *binding = &session->output_bindings[i];
        TRY(bind(session, "output", name, &outputs[i], build->outputs[i].bytes, binding));
        // Kernels write outputs while others still read, so a run in place would be quietly wrong.
        if (overlaps_any(binding, session->input_bindings, session->input_count) ||
            overlaps_any(binding, session->output_bindings, i))
            return FAIL(STOKER_INVALID, "output '%s' shares memory with another tensor of the run", name);
        if (build->graph->outputs.at[i]->bounded)
            *extent++ = (Binding){&session->extents[i], sizeof(int64_t), STOKER_HOST};
    }
    return STOKER_OK;
}

static Status execute(stoker_session *session) {
    const Slot *slot = &session->slots[0];
    const Program *program = slot->build->program;
    int number = 0;
    TRY(program->device->executor->run(slot->runner, session->input_bindings, session->output_bindings, &number));
    if (!number) return STOKER_OK;
    const Fault *fault = &program->plan->faults.at[number - 1];
    if (session->precision != STOKER_PRECISION_FP16 || !fault->overflow)
        return FAIL(STOKER_INVALID, "%s", fault->message);

    // Data that overflowed once will do so again, so the session gives up its narrow runners for good.
    session->precision = STOKER_PRECISION_DEFAULT;
    while (session->slot_count) drop_oldest_slot(session);
    TRY(choose_slot(session));
    return execute(session);
}

Status stoker_session_run(stoker_session *session, const stoker_tensor *inputs, size_t input_count,
                          stoker_tensor *outputs, size_t output_count) {
    if (!session || (input_count && !inputs) || !outputs) return missing_argument(__func__);
    TRY(get_ready(session, inputs, input_count, output_count));
    TRY(bind_all(session, outputs));
    TRY(execute(session));
    const Build *build = session->slots[0].build;
    for (size_t i = 0; i < output_count; i++) {
        stoker_tensor result = build->outputs[i];
        result.memory = outputs[i].memory;
        result.data = outputs[i].data;
        result.bytes = outputs[i].bytes;
        if (build->graph->outputs.at[i]->bounded) result.shape[0] = session->extents[i];
        outputs[i] = result;
    }
    return STOKER_OK;
}

void *stoker_session_stream(const stoker_session *session) {
    return session && session->stream ? session->stream->handle : nullptr;
}

Status stoker_session_wait(stoker_session *session, void *stream) {
    if (!session) return missing_argument(__func__);
    if (!session->stream) return FAIL(STOKER_INVALID, "the model runs on the CPU, so it cannot wait for a stream");
    return session->model->device->executor->wait(session->stream, stream);
}

Status stoker_session_stats(const stoker_session *session, stoker_stats *stats) {
    if (!session || !stats) return missing_argument(__func__);
    if (stats->size < sizeof stats->size) return FAIL(STOKER_INVALID, "stoker_stats.size is not set");
    if (!session->slot_count) return FAIL(STOKER_INVALID, "the session has not been prepared or run yet");
    const Program *program = session->slots[0].build->program;
    const stoker_stats figures = {.size = stats->size,
                                  .kernels = program->kernels,
                                  .arena_bytes = program->plan->arena_bytes,
                                  .live_bytes = program->plan->live_bytes,
                                  .weight_bytes = program->weight_bytes};
    memcpy(stats, &figures, stats->size < sizeof figures ? stats->size : sizeof figures);
    return STOKER_OK;
}
