// The run path: check the caller's tensors, find the runner for their shapes, start, finish.
#include "session/session.h"

static const Executor *executor_of(const stoker_session *session) { return session->model->device->executor; }

static Status check_count(size_t wanted, size_t given) {
    if (given == wanted) return STOKER_OK;
    return FAIL(STOKER_INVALID, "the session has %zu outputs, but there is room for %zu", wanted, given);
}

static Status get_ready(stoker_session *session, const stoker_tensor *inputs, size_t input_count, size_t output_count) {
    TRY(check_count(session->demand.output_count, output_count));
    TRY(inputs_read(session->model, inputs, input_count, session->inputs, session->shapes));
    if (session->undelivered)
        return FAIL(STOKER_INVALID, "the last run has outputs on the host, so it must be finished before the next");
    bool captured = false;
    if (session->stream) TRY(executor_of(session)->is_capturing(session->stream, &captured));
    if (captured && session->model->opaque)
        return FAIL(STOKER_UNSUPPORTED, "the stream is being captured, which a run by TensorRT cannot be part of");
    for (;;) {
        const unsigned lessons = session->model->lessons;
        TRY(contents_read(session->model, session->inputs, session->shapes, session->stream, captured,
                          session->contents));
        const Status status = slots_choose(session, captured);
        if (!status || lessons == session->model->lessons) return status;
    }
}

Status stoker_session_prepare(stoker_session *session, const stoker_tensor *inputs, size_t input_count,
                              stoker_tensor *outputs, size_t output_count) {
    if (!session || (input_count && !inputs) || !outputs) return missing_argument(__func__);
    TRY(get_ready(session, inputs, input_count, output_count));
    memcpy(outputs, session->slots->outputs, output_count * sizeof *outputs);
    return STOKER_OK;
}

int stoker_session_is_ready(stoker_session *session, const stoker_tensor *inputs, size_t input_count) {
    return session && (inputs || !input_count) &&
           !inputs_read(session->model, inputs, input_count, session->inputs, session->shapes) &&
           !contents_read(session->model, session->inputs, session->shapes, session->stream, false,
                          session->contents) &&
           slots_serve(session);
}

static bool any_on_host(const Binding *bindings, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (bindings[i].bytes && bindings[i].memory == STOKER_HOST) return true;
    return false;
}

static Status start(stoker_session *session, Manner manner, stoker_tensor *outputs) {
    Slot *slot = session->slots;
    session->started = nullptr; // whose bindings are about to go
    TRY(bindings_set(session, outputs));
    const bool to_host = any_on_host(session->output_bindings, session->demand.output_count);
    if (slot->captured && (to_host || any_on_host(session->input_bindings, session->input_count)))
        return FAIL(STOKER_INVALID, "the stream is being captured, so every tensor of the run must be on the GPU");
    TRY(slot_executor(slot)->start(slot->runner, slot->captured ? RUN_CAPTURED : manner, session->input_bindings,
                                   session->output_bindings));
    slot->unchecked = true;
    session->started = slot;
    session->undelivered = to_host;
    outputs_describe(slot, nullptr, outputs);
    return STOKER_OK;
}

// `*fault` is one that a run raised, or null. A captured run may be launched at any time, so it is always looked at.
static Status finish(stoker_session *session, bool captured_too, const Fault **fault) {
    *fault = nullptr;
    session->undelivered = false;
    for (Slot *slot = session->slots; slot; slot = slot->next) {
        if (!slot->unchecked || (slot->captured && !captured_too)) continue;
        slot->unchecked = slot->captured;
        int number = 0;
        TRY(slot_executor(slot)->finish(slot->runner, slot == session->started ? session->output_bindings : nullptr,
                                        &number));
        if (number && (!*fault || (*fault)->overflow)) *fault = &slot->build->program->plan->faults.at[number - 1];
    }
    return STOKER_OK;
}

// Data that overflowed once will do so again, so the session gives up its narrow runners for good.
static Status fail_with(stoker_session *session, const Fault *fault, bool *widened) {
    set_error("%s", fault->message);
    *widened = fault->overflow && uses_float16(session->demand.precision);
    if (!*widened) return STOKER_INVALID;
    device_log(session->model->device, STOKER_LOG_WARNING, "%s, so the session now runs in the file's types",
               fault->message);
    session->demand.precision = STOKER_PRECISION_DEFAULT;
    slots_close(session, false);
    return STOKER_INVALID;
}

Status stoker_session_start(stoker_session *session, const stoker_tensor *inputs, size_t input_count,
                            stoker_tensor *outputs, size_t output_count) {
    if (!session || (input_count && !inputs) || !outputs) return missing_argument(__func__);
    TRY(get_ready(session, inputs, input_count, output_count));
    return start(session, RUN_QUEUED, outputs);
}

static Status settle(stoker_session *session, bool captured_too) {
    const Fault *fault;
    TRY(finish(session, captured_too, &fault));
    return fault ? fail_with(session, fault, &(bool){}) : STOKER_OK;
}

Status stoker_session_finish(stoker_session *session, stoker_tensor *outputs, size_t output_count) {
    if (!session) return missing_argument(__func__);
    if (outputs && !session->started) return FAIL(STOKER_INVALID, "no run has been started, or the last start failed");
    if (outputs) TRY(check_count(session->started->build->demand.output_count, output_count));
    TRY(settle(session, true));
    if (outputs) outputs_describe(session->started, session->extents, outputs);
    return STOKER_OK;
}

Status stoker_session_run(stoker_session *session, const stoker_tensor *inputs, size_t input_count,
                          stoker_tensor *outputs, size_t output_count) {
    if (!session || (input_count && !inputs) || !outputs) return missing_argument(__func__);
    TRY(get_ready(session, inputs, input_count, output_count));
    if (session->slots->captured) {
        if (!session->slots->extent_count) return start(session, RUN_CAPTURED, outputs);
        return FAIL(STOKER_UNSUPPORTED,
                    "the stream is being captured, so the run cannot wait for the shape of an output, "
                    "which the data decides; use stoker_session_start()");
    }
    TRY(settle(session, false)); // an earlier run's overflow cannot be redone, so it must not pass for this one's
    TRY(start(session, RUN_AWAITED, outputs));
    const Fault *fault;
    TRY(finish(session, false, &fault));
    if (!fault) {
        outputs_describe(session->started, session->extents, outputs);
        return STOKER_OK;
    }
    bool widened;
    const Status status = fail_with(session, fault, &widened);
    return widened ? stoker_session_run(session, inputs, input_count, outputs, output_count) : status;
}
