// Runs of a model, and of a variant of it with other outputs or on another device. A variant borrows the model's nodes
// and weights, which is safe because each build works on a copy of its graph.
#include "verify/verify.h"

static void destroy_session(void *session) { stoker_session_destroy(session); }

Status run_model(Pool *pool, const Trial *trial, stoker_model *model, Run *run) {
    const size_t count = model->graph->outputs.count;
    run->outputs = NEW_ARRAY(pool, stoker_tensor, count);
    TRY(stoker_session_create(model, &run->session));
    pool_defer(pool, destroy_session, run->session);
    TRY(stoker_session_prepare(run->session, trial->inputs, trial->input_count, run->outputs, count));
    for (size_t i = 0; i < count; i++) run->outputs[i].data = pool_allocate(pool, run->outputs[i].bytes + 1, 1);
    return stoker_session_run(run->session, trial->inputs, trial->input_count, run->outputs, count);
}

stoker_model *model_variant(Pool *pool, const stoker_model *model, const Graph *graph, Values outputs, Device *device,
                            stoker_precision precision) {
    Pool *own = pool_child(pool);
    Graph *part = pool_copy(own, graph, 1, sizeof *graph);
    part->pool = own;
    part->outputs = outputs;
    stoker_model *variant = NEW(own, stoker_model);
    *variant = (stoker_model){.pool = own,
                              .references = 1,
                              .engine = model->engine,
                              .graph = part,
                              .inputs = model->inputs,
                              .outputs = ports_describe(part, outputs),
                              .input_ports = model->input_ports,
                              .ranges = {own, true},
                              .device = device,
                              .precision = precision,
                              .progress = model->progress,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .interests = NEW_ARRAY(own, _Atomic(Interest), graph->inputs.count)};
    model_hold(pool, variant);
    return variant;
}

Status run_graph(Pool *pool, const Trial *trial, const Graph *graph, Values outputs, Device *device,
                 stoker_precision precision, Run *run) {
    return run_model(pool, trial, model_variant(pool, trial->model, graph, outputs, device, precision), run);
}
