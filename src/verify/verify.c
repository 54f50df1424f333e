// stoker_model_verify(): the verdict on the unchanged model, and its report as JSON.
#include "verify/verify.h"

#include <math.h>

#include "base/json.h"
#include "cpu/cpu.h"

typedef struct {
    Trial trial;
    char *json;
} Verification;

// The CPU computes a file's float16 tensors in float32, and a GPU rounds them, whatever the precision. With
// bfloat16, one last place of a result is already above the other tolerances.
static double usual_tolerance(const stoker_model *model, const Graph *graph) {
    static const double TOLERANCES[] = {[STOKER_PRECISION_DEFAULT] = 5e-3,
                                        [STOKER_PRECISION_EXACT] = 1e-4,
                                        [STOKER_PRECISION_FP16] = 1e-2,
                                        [STOKER_PRECISION_INT8] = 5e-2,
                                        [STOKER_PRECISION_FP8] = 5e-2};
    FOR_EACH (node, graph->nodes)
        FOR_EACH (output, (*node)->outputs)
            if (*output && type_is_half((*output)->type))
                return fmax(TOLERANCES[STOKER_PRECISION_FP16], TOLERANCES[model->precision]);
    return TOLERANCES[model->precision];
}

static Status put_shape(json_t *entry, const char *key, const stoker_tensor *tensor) {
    TRY(json_put(entry, key, json_array()));
    for (int i = 0; i < tensor->rank; i++)
        TRY(json_put(json_object_get(entry, key), nullptr, json_integer(tensor->shape[i])));
    return STOKER_OK;
}

static Status put_output(Pool *pool, json_t *list, const stoker_tensor *found, const stoker_tensor *expected,
                         Difference difference, double tolerance) {
    const char *name = printable_in_json(pool, found->name);
    json_t *entry = json_pack("{ss ss so sI sb}", "name", name, "type", stoker_type_name(found->type), "error",
                              json_error(difference.error), "non_finite", (json_int_t)difference.non_finite, "passed",
                              difference.error <= tolerance);
    TRY(json_put(list, nullptr, entry));
    TRY(put_shape(entry, "shape", found));
    return put_shape(entry, "cpu_shape", expected);
}

static Status put_departure(Pool *pool, json_t *root, const Departure *departure) {
    if (!departure->value) return json_put(root, "departure", json_null());
    const char *name = printable_in_json(pool, departure->value->name);
    json_t *entry = json_pack("{ss so so s[]}", "value", name, "error", json_error(departure->error), "input_error",
                              json_error(departure->input_error), "nodes");
    TRY(json_put(root, "departure", entry));
    FOR_EACH (node, departure->suspects)
        TRY(json_put_node(pool, json_object_get(entry, "nodes"), (*node)->name, (*node)->type));
    return STOKER_OK;
}

static Status verify(Pool *pool, void *context) {
    Verification *verification = context;
    Trial *trial = &verification->trial;
    stoker_model *model = trial->model;
    const Values outputs = model->graph->outputs;
    TRY(cpu_device_open(pool, model->device->threads, &trial->cpu));
    Run expected, found;
    TRY(run_graph(pool, trial, model->graph, outputs, trial->cpu, model->precision, &expected));
    TRY(run_model(pool, trial, model, &found));
    const Build *build = found.session->slots->build;
    if (trial->tolerance < 0) trial->tolerance = usual_tolerance(model, model->opaque ? model->graph : build->graph);

    json_t *root = json_pack("{ss ss sb sf s[]}", "device", model->device->name, "precision",
                             stoker_precision_name(model->precision), "widened",
                             build->demand.precision != model->precision, "tolerance", trial->tolerance, "outputs");
    json_hold(pool, root);
    Difference *differences = NEW_ARRAY(pool, Difference, outputs.count);
    bool passed = true;
    for (size_t i = 0; i < outputs.count; i++) {
        differences[i] = tensor_difference(&found.outputs[i], &expected.outputs[i]);
        passed &= differences[i].error <= trial->tolerance;
        TRY(put_output(pool, json_object_get(root, "outputs"), &found.outputs[i], &expected.outputs[i], differences[i],
                       trial->tolerance));
    }
    TRY(json_put(root, "passed", json_boolean(passed)));
    Departure departure = {};
    // The verdict stands even if the search, which needs more memory than a run, cannot be made.
    if (!passed && !model->opaque && model->device->executor->peek &&
        departure_find(pool, trial, &found, differences, &departure))
        device_log(model->device, STOKER_LOG_WARNING, "the search for the node failed: %s", stoker_last_error());
    TRY(put_departure(pool, root, &departure));
    return json_finish(root, &verification->json);
}

Status stoker_model_verify(stoker_model *model, const stoker_tensor *inputs, size_t input_count, double tolerance,
                           char **json) {
    if (json) *json = nullptr;
    if (!model || (input_count && !inputs) || !json) return missing_argument(__func__);
    if (!isfinite(tolerance)) return FAIL(STOKER_INVALID, "the tolerance is not a finite number");
    if (is_plan(model))
        return FAIL(STOKER_UNSUPPORTED, "a TensorRT plan has no graph for the CPU to run; verify its ONNX file");
    Verification verification = {{model, nullptr, inputs, input_count, tolerance}};
    TRY(with_scratch(verify, &verification));
    *json = verification.json;
    return STOKER_OK;
}
