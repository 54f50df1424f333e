// stoker_session_profile(): the executor's times and the plan's work, joined to the model's nodes, as JSON.
#include <math.h>

#include "base/json.h"
#include "session/session.h"

typedef struct {
    const stoker_session *session;
    Profile profile;
    Table places; // of each node in the graph's list
    char *json;
} Profiling;

static int by_address(const void *a, const void *b) {
    const uintptr_t first = *(const uintptr_t *)a, second = *(const uintptr_t *)b;
    return (first > second) - (first < second);
}

static json_t *known(double figure, bool is_known) { return is_known ? json_real(figure) : json_null(); }

static Status add_nodes(Pool *pool, const Profiling *profiling, const Step *step, json_t *list) {
    const StepNodes nodes = step_nodes(pool, step);
    VECTOR(Node *const *) places = {};
    FOR_EACH (node, nodes) {
        Node *const *place = (Node *const *)table_get(&profiling->places, *node);
        PUSH(pool, places, place ? place : (Node *const *)node);
    }
    if (places.count) qsort((void *)places.at, places.count, sizeof *places.at, by_address);
    FOR_EACH (place, places) TRY(json_put_node(pool, list, (**place)->name, (**place)->type));
    return STOKER_OK;
}

static Status add_step(Pool *pool, const Profiling *profiling, size_t index, json_t *list) {
    const Slot *slot = profiling->session->slots;
    const Plan *plan = slot->build->program->plan;
    const Profile *profile = &profiling->profile;
    Step *step = plan->steps.at[index];
    const StepTime time = profile->steps[index];
    const StepWork work = step_work(pool, plan, step, slot->sizes);
    const bool limits = profile->bytes_a_second > 0;
    double operations = 0, arithmetic = 0;
    for (int unit = 0; unit < UNIT_COUNT; unit++) {
        operations += work.operations[unit];
        if (limits) arithmetic = fmax(arithmetic, 1e6 * work.operations[unit] / profile->flops[unit]);
    }
    json_t *entry = json_pack("{ss s[] s[] sf sf sf sI sI}", "kernel", time.label ? time.label : step_kind_name(step),
                              "nodes", "after", "time_us", time.time, "added_us", time.added, "error_us", time.error,
                              "bytes", (json_int_t)work.bytes, "operations", (json_int_t)operations);
    TRY(json_put(list, nullptr, entry));
    TRY(json_put(entry, "memory_limit_us", known(limits ? 1e6 * work.bytes / profile->bytes_a_second : 0, limits)));
    TRY(json_put(entry, "arithmetic_limit_us", known(arithmetic, limits)));
    FOR_EACH (earlier, step->after)
        TRY(json_put(json_object_get(entry, "after"), nullptr, json_integer((json_int_t)*earlier)));
    return add_nodes(pool, profiling, step, json_object_get(entry, "nodes"));
}

static Status take_profile(Pool *pool, void *context) {
    Profiling *profiling = context;
    const stoker_session *session = profiling->session;
    const Build *build = session->slots->build;
    const size_t count = build->program->plan->steps.count;
    Profile *profile = &profiling->profile;
    profile->steps = NEW_ARRAY(pool, StepTime, count);
    TRY(session->model->device->executor->profile(pool, session->slots->runner, session->input_bindings,
                                                  session->output_bindings, profile));
    profiling->places = (Table){pool};
    FOR_EACH (node, build->graph->nodes) table_set(&profiling->places, *node, (const void *)node);

    json_t *root = json_pack("{sf}", "total_us", profile->total);
    json_hold(pool, root);
    TRY(json_put(root, "peaks",
                 profile->bytes_a_second > 0
                     ? json_pack("{sf sf sf sf sf}", "memory_gb_s", profile->bytes_a_second / 1e9, "fp32_tflops",
                                 profile->flops[UNIT_SCALAR] / 1e12, "tf32_tflops", profile->flops[UNIT_TF32] / 1e12,
                                 "fp16_tflops", profile->flops[UNIT_FP16] / 1e12, "int8_tops",
                                 profile->flops[UNIT_INT8] / 1e12)
                     : json_null()));
    TRY(json_put(root, "steps", json_array()));
    for (size_t i = 0; i < count; i++) TRY(add_step(pool, profiling, i, json_object_get(root, "steps")));
    return json_finish(root, &profiling->json);
}

Status stoker_session_profile(stoker_session *session, const stoker_tensor *inputs, size_t input_count,
                              stoker_tensor *outputs, size_t output_count, char **json) {
    if (json) *json = nullptr;
    if (!session || !json) return missing_argument(__func__);
    if (session->model->opaque)
        return FAIL(STOKER_UNSUPPORTED, "only Stoker's own kernels can be timed one by one, not TensorRT's");
    bool capturing = false;
    if (session->stream) TRY(session->model->device->executor->is_capturing(session->stream, &capturing));
    if (capturing) return FAIL(STOKER_INVALID, "the stream is being captured, so no run can be timed");
    TRY(stoker_session_run(session, inputs, input_count, outputs, output_count));
    Profiling profiling = {session};
    TRY(with_scratch(take_profile, &profiling));
    *json = profiling.json;
    return STOKER_OK;
}
