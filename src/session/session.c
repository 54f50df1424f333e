// A session's life and its settings.
#include "session/session.h"

typedef struct {
    Pool *pool;
    stoker_model *model;
    stoker_session *session;
} Creation;

static Status create(void *context) {
    Creation *creation = context;
    Pool *pool = creation->pool;
    const size_t inputs = creation->model->graph->inputs.count, outputs = creation->model->graph->outputs.count;
    stoker_session *session = creation->session = NEW(pool, stoker_session);
    *session = (stoker_session){.pool = pool,
                                .model = creation->model,
                                .input_count = inputs,
                                .shapes = NEW_ARRAY(pool, Shape, inputs),
                                .outputs = NEW_ARRAY(pool, size_t, 2 * outputs),
                                .contents = NEW_ARRAY(pool, Content, inputs),
                                .inputs = NEW_ARRAY(pool, const stoker_tensor *, inputs),
                                .sizes = NEW_ARRAY(pool, int64_t, inputs *MAX_RANK),
                                .input_bindings = NEW_ARRAY(pool, Binding, inputs + 1),
                                .output_bindings = NEW_ARRAY(pool, Binding, outputs * (1 + MAX_RANK)),
                                .extents = NEW_ARRAY(pool, int64_t, outputs *MAX_RANK)};
    session->demand = (Demand){creation->model->precision, session->shapes, session->outputs, 0, session->contents};
    TRY(stoker_session_set_outputs(session, nullptr, 0));
    Device *device = creation->model->device;
    return device->executor->gpu ? device->executor->open_stream(pool, device, &session->stream) : STOKER_OK;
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

void stoker_session_destroy(stoker_session *session) {
    if (!session) return;
    stoker_model *model = session->model;
    slots_close(session, true);
    pool_destroy(session->pool);
    stoker_model_destroy(model);
}

static Status find_output(const stoker_model *model, const char *name, size_t *place) {
    if (!name) return missing_argument("stoker_session_set_outputs");
    const size_t count = model->graph->outputs.count;
    for (*place = 0; *place < count; ++*place)
        if (strcmp(model->outputs[*place].name, name) == 0) return STOKER_OK;
    return no_such_port("output", name, model->outputs, count);
}

Status stoker_session_set_outputs(stoker_session *session, const char *const *names, size_t count) {
    if (!session) return missing_argument(__func__);
    const size_t all = session->model->graph->outputs.count;
    if (!names) count = all;
    if (names && !count) return FAIL(STOKER_INVALID, "no output is asked for");
    size_t *chosen = session->outputs + all; // so that a failure changes nothing
    for (size_t i = 0; i < count; i++) {
        size_t place = i;
        if (names) TRY(find_output(session->model, names[i], &place));
        for (size_t j = 0; names && j < i; j++)
            if (chosen[j] == place) return FAIL(STOKER_INVALID, "output '%s' is asked for twice", names[i]);
        chosen[i] = place;
    }
    memcpy(session->outputs, chosen, count * sizeof *chosen);
    session->demand.output_count = count;
    return STOKER_OK;
}

void *stoker_session_stream(const stoker_session *session) {
    return session && session->stream ? session->stream->own : nullptr;
}

static Status need_stream(const stoker_session *session, const char *function) {
    if (!session) return missing_argument(function);
    return session->stream ? STOKER_OK : FAIL(STOKER_INVALID, "the model runs on the CPU, so it has no stream");
}

Status stoker_session_set_stream(stoker_session *session, void *stream) {
    TRY(need_stream(session, __func__));
    return session->model->device->executor->use(session->stream, stream);
}

Status stoker_session_wait(stoker_session *session, void *stream) {
    TRY(need_stream(session, __func__));
    return session->model->device->executor->wait(session->stream, stream, false);
}

Status stoker_session_wait_event(stoker_session *session, void *event) {
    TRY(need_stream(session, __func__));
    return event ? session->model->device->executor->wait(session->stream, event, true) : missing_argument(__func__);
}

Status stoker_session_catch_up(stoker_session *session) {
    TRY(need_stream(session, __func__));
    return session->model->device->executor->catch_up_own(session->stream);
}

Status stoker_session_set_timing(stoker_session *session, int on) {
    TRY(need_stream(session, __func__));
    session->stream->timed = on;
    return STOKER_OK;
}

Status stoker_session_stats(const stoker_session *session, stoker_stats *stats) {
    if (!session || !stats) return missing_argument(__func__);
    if (!session->slots) return FAIL(STOKER_INVALID, "the session has not been prepared or run yet");
    const Program *program = session->slots->build->program;
    const Stream *stream = session->stream ? session->stream : &(Stream){};
    const stoker_stats figures = {.kernels = program->kernels,
                                  .arena_bytes = program->plan->arena_bytes,
                                  .live_bytes = program->plan->live_bytes,
                                  .weight_bytes = program->weight_bytes,
                                  .copy_in_ms = stream->milliseconds[0],
                                  .execute_ms = stream->milliseconds[1],
                                  .copy_out_ms = stream->milliseconds[2],
                                  .specialised = !session->slots->build->least,
                                  .captured = session->slots->captured};
    return SIZED_WRITE(stoker_stats, stats, &figures);
}
