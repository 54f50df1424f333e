// What loading does for an opaque model, up to a graph with its ports.
#include <stdlib.h>
#include <unistd.h>

#include "passes/passes.h"
#include "session/opaque/opaque.h"

static Status load_plan(const char *path, const stoker_options *options, const PlanFile *file, stoker_model *model,
                        Engine *engine, Graph **graph) {
    if (options->precision != STOKER_PRECISION_DEFAULT)
        return FAIL(STOKER_INVALID, "%s is a plan from %s, which keeps the precision that it was built with", path,
                    file->builder);
    Status status = strcmp(options->executor, "stoker") == 0
                        ? FAIL(STOKER_UNSUPPORTED, "the executor is stoker")
                        : opaque_open(model->pool, options, &model->opaque, &model->device_detail);
    const char *also = status ? "" : ", or use the release, plugins and kind of GPU that built it";
    if (!status) status = opaque_read(model->pool, model->opaque, file, graph, &engine->dims);
    if (!status) return STOKER_OK;
    return FAIL(status,
                "%s is a plan from %s, and cannot run here: %s. Load the ONNX file that it was built from instead%s",
                path, file->builder, stoker_last_error(), also);
}

static Status absolute_path(Pool *pool, const char *path, const char **absolute) {
    char *folder = *path == '/' ? nullptr : get_current_dir_name();
    pool_defer(pool, free, folder);
    if (*path != '/' && !folder) return FAIL(STOKER_IO, "the current folder has no name");
    *absolute = pool_format(pool, "%s%s%s", folder ? folder : "", folder ? "/" : "", path);
    return STOKER_OK;
}

Status opaque_load(const ModelFile *source, const stoker_options *options, const PlanFile *file, stoker_model *model,
                   Engine *engine, Graph **graph) {
    Pool *pool = model->pool;
    if (file->plan.at) return load_plan(source->path, options, file, model, engine, graph);
    TRY(engine_read(pool, source, engine, graph));
    TRY(opaque_open(pool, options, &model->opaque, &model->device_detail));
    model->opaque->input_count = (*graph)->inputs.count;
    return absolute_path(pool, source->path, &model->opaque->onnx_path);
}

Status opaque_prepare(const stoker_model *model, Graph *graph) {
    if (!model->opaque->onnx_path) return STOKER_OK;
    if (uses_bytes(model->precision))
        return FAIL(STOKER_UNSUPPORTED,
                    "TensorRT does not take the precision %s; by default it follows the file's QuantizeLinear nodes",
                    stoker_precision_name(model->precision));
    // An operator that Stoker lacks may be TensorRT's, or a plugin's.
    TRY(graph_infer(graph, &(Refusals){}));
    FOR_EACH (input, graph->inputs)
        if (!(*input)->type || (*input)->rank < 0)
            return FAIL(STOKER_UNSUPPORTED, "input '%s' is no tensor of a known rank and one of Stoker's types",
                        (*input)->name);
    return STOKER_OK;
}

void opaque_want_contents(const stoker_model *model) {
    const OpaqueProfile *profile = model->opaque->profiles;
    for (int i = 0; profile && i < profile->plan->port_count; i++)
        if (profile->plan->ports[i].on_host) model->interests[profile->plan->places[i]] = INTEREST_NEEDED;
}
