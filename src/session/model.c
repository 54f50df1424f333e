// Loading a model: the file's graph and the ranges of its dimensions. The model is counted, so that its sessions keep
// it alive.
#include <inttypes.h>
#include <string.h>

#include "engine/engine.h"
#include "graph/plugin.h"
#include "passes/passes.h"
#include "session/opaque/opaque.h"

typedef struct {
    Pool *pool;
    const char *path;
    stoker_options options;
    GraphEdit *edit;
    void *context;
    Quanta quanta; // in place of the file's, if there are any
    ModelFile source;
    stoker_model *model;
} Load;

static Status no_such_dim(const Graph *graph, const char *name) {
    Text names = {graph->pool};
    Table listed = {graph->pool};
    FOR_EACH (input, graph->inputs) {
        for (int i = 0; i < (*input)->rank; i++) {
            Ex dim = (*input)->dims[i];
            if (dim->op != EX_SYMBOL || table_get(&listed, dim)) continue;
            text_append(&names, "%s'%s'", names.at ? ", " : "", dim->name);
            table_set(&listed, dim, dim);
        }
    }
    return FAIL(STOKER_INVALID, "the model's inputs have no free dimension '%s'; they have %s", name,
                names.at ? names.at : "none");
}

// The caller's settings take the place of the file's.
static Status apply_options(Pool *pool, const stoker_options *options, Engine *engine) {
    if (options->precision != STOKER_PRECISION_DEFAULT || options->force_precision)
        engine->precision = options->precision;
    Table given = {pool, true};
    Dims dims = {};
    for (size_t i = 0; i < options->dim_count; i++) {
        stoker_dim dim = options->dims[i];
        if (!dim.name) return missing_argument("stoker_model_load");
        dim.name = pool_format(pool, "%s", dim.name);
        table_set(&given, dim.name, dim.name);
        PUSH(pool, dims, dim);
    }
    FOR_EACH (dim, engine->dims)
        if (!table_get(&given, dim->name)) PUSH(pool, dims, *dim);
    engine->dims = dims;
    return STOKER_OK;
}

static Status read_ranges(const Graph *graph, Dims dims, Table *ranges) {
    Table symbols = {graph->pool, true};
    FOR_EACH (input, graph->inputs)
        for (int i = 0; i < (*input)->rank; i++)
            if ((*input)->dims[i]->op == EX_SYMBOL) table_set(&symbols, (*input)->dims[i]->name, (*input)->dims[i]);

    FOR_EACH (range, dims) {
        if (!table_get(&symbols, range->name)) return no_such_dim(graph, range->name);
        if (table_get(ranges, range->name)) return FAIL(STOKER_INVALID, "dimension '%s' is given twice", range->name);
        if (range->min < 0 || range->min > range->opt || range->opt > range->max)
            return FAIL(STOKER_INVALID,
                        "dimension '%s' is %" PRId64 ":%" PRId64 ":%" PRId64 "; expected 0 <= min <= opt <= max",
                        range->name, range->min, range->opt, range->max);
        table_set(ranges, range->name, range);
    }
    return STOKER_OK;
}

// A dimension that can take one value alone is no longer free.
static void fix_dims(const stoker_model *model, Graph *graph) {
    FOR_EACH (input, graph->inputs) {
        for (int i = 0; i < (*input)->rank; i++) {
            Ex dim = (*input)->dims[i];
            const stoker_dim *range = dim->op == EX_SYMBOL ? table_get(&model->ranges, dim->name) : nullptr;
            if (range && range->min == range->max) (*input)->dims[i] = ex_integer(graph->exprs, range->min);
        }
    }
}

static Status prepare_graph(const Load *load, Graph *graph) {
    if (!load->edit) {
        TRY(read_ranges(graph, load->model->engine->dims, &load->model->ranges));
        fix_dims(load->model, graph);
    }
    if (load->model->opaque) return opaque_prepare(load->model, graph);
    if (!uses_bytes(load->model->precision)) return graph_simplify(graph);
    const Quanta quanta = load->model->engine->quanta;
    TRY(check_scales(graph, quanta, load->model->precision == STOKER_PRECISION_FP8));
    graph->keeps_bytes = true;
    TRY(graph_simplify(graph));
    return graph_quantise(graph, quanta);
}

static Status edit_graph(const Load *load, Graph *graph) {
    TRY(load->edit(graph, load->model, load->context));
    return graph_simplify(graph);
}

static Status naming_file(const Load *load, Status status) {
    return status ? FAIL(status, "%s: %s", load->path, stoker_last_error()) : STOKER_OK;
}

static Status read_graph(Load *load, const PlanFile *file, bool opaque, Engine *engine, Graph **graph) {
    stoker_model *model = load->model;
    TRY(opaque ? opaque_load(&load->source, &load->options, file, model, engine, graph)
               : engine_read(load->pool, &load->source, engine, graph));
    TRY(apply_options(load->pool, &load->options, engine));
    if (load->quanta.count) engine->quanta = (Quanta){};
    FOR_EACH (quantum, load->quanta) {
        PUSH(load->pool, engine->quanta, *quantum);
        engine->quanta.at[engine->quanta.count - 1].name = pool_format(load->pool, "%s", quantum->name);
    }
    model->precision = engine->precision;
    if (!opaque) TRY(plugins_attach(*graph, load->options.plugins, load->options.plugin_count));
    TRY(naming_file(load, prepare_graph(load, *graph)));
    if (opaque)
        model->device = model->opaque->device;
    else
        TRY(device_open(model->pool, &load->options, &model->device, &model->device_detail));
    model->device->carried = engine->derived;
    return STOKER_OK;
}

static void destroy_model(void *model) { stoker_model_destroy(model); }

void model_hold(Pool *pool, stoker_model *model) { pool_defer(pool, destroy_model, model); }

// An edit cannot reach into an opaque model, so it gets a graph that has such a model as its only node.
static Status read_as_node(const Load *load, Engine *engine, Graph **graph) {
    stoker_model *inner;
    TRY(stoker_model_load(load->path, &load->options, &inner));
    model_hold(load->pool, inner);
    load->model->device = inner->device;
    load->model->device_detail = inner->device_detail;
    *engine = *inner->engine;
    engine->dims = (Dims){};
    FOR_EACH (dim, inner->engine->dims)
        if (dim->min < dim->max) PUSH(load->pool, engine->dims, *dim); // the others are no longer free
    return opaque_as_node(load->pool, inner, graph);
}

static Status load_model(void *context) {
    Load *load = context;
    stoker_model *model = load->model = NEW(load->pool, stoker_model);
    Engine *engine = NEW(load->pool, Engine);
    *model = (stoker_model){.pool = load->pool,
                            .references = 1,
                            .engine = engine,
                            .input_ports = {load->pool, true},
                            .ranges = {load->pool, true},
                            .progress = {load->options.progress, load->options.progress_user},
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    Pool *bytes = pool_child(load->pool);
    PlanFile file;
    TRY(model_file_take(bytes, load->path, load->options.threads, plan_file_admit, &load->source));
    TRY(plan_file_read(load->pool, &load->source, &file));
    const bool opaque = file.plan.at || strcmp(load->options.executor, "tensorrt") == 0;
    Graph *graph;
    const bool as_node = opaque && load->edit;
    TRY(as_node ? read_as_node(load, engine, &graph) : read_graph(load, &file, opaque, engine, &graph));
    if (as_node || file.plan.at) pool_destroy(bytes); // nothing points into them
    if (load->edit) TRY(naming_file(load, edit_graph(load, graph)));

    model->graph = graph;
    model->interests = NEW_ARRAY(load->pool, _Atomic(Interest), graph->inputs.count);
    if (model->opaque) opaque_want_contents(model);
    model->inputs = ports_describe(graph, graph->inputs);
    model->outputs = ports_describe(graph, graph->outputs);
    for (size_t i = 0; i < graph->inputs.count; i++)
        table_set(&model->input_ports, model->inputs[i].name, &model->inputs[i]);
    return STOKER_OK;
}

static Status load_with(Load load, const stoker_options *options, stoker_model **model) {
    if (model) *model = nullptr;
    if (!load.path || !model) return missing_argument("stoker_model_load");
    TRY(options_read(options, &load.options));
    const Status status = in_new_pool(&load.pool, load_model, &load);
    if (!status) *model = load.model;
    return status;
}

Status model_load_edited(const char *path, const stoker_options *options, GraphEdit *edit, void *context,
                         stoker_model **model) {
    return load_with((Load){.path = path, .edit = edit, .context = context}, options, model);
}

Status model_load_quantised(const char *path, const stoker_options *options, Quanta quanta, stoker_model **model) {
    return load_with((Load){.path = path, .quanta = quanta}, options, model);
}

Status stoker_model_load(const char *path, const stoker_options *options, stoker_model **model) {
    return model_load_edited(path, options, nullptr, nullptr, model);
}

void stoker_model_destroy(stoker_model *model) {
    if (!model || atomic_fetch_sub(&model->references, 1) > 1) return;
    for (Build *build = model->builds, *next; build; build = next) {
        next = build->next;
        pool_destroy(build->pool);
    }
    (void)pthread_mutex_destroy(&model->lock);
    pool_destroy(model->pool);
}

const stoker_port *stoker_model_inputs(const stoker_model *model, size_t *count) {
    if (count) *count = model->graph->inputs.count;
    return model->inputs;
}

const stoker_port *stoker_model_outputs(const stoker_model *model, size_t *count) {
    if (count) *count = model->graph->outputs.count;
    return model->outputs;
}

const stoker_dim *stoker_model_dims(const stoker_model *model, size_t *count) {
    if (count) *count = model->engine->dims.count;
    return model->engine->dims.at;
}

// The model changes only once nothing can fail.
static Status set_dims(void *context) {
    const Load *load = context;
    stoker_model *model = load->model;
    Engine *engine = pool_copy(model->pool, model->engine, 1, sizeof *engine);
    TRY(apply_options(model->pool, &load->options, engine));
    Table ranges = {model->pool, true};
    TRY(read_ranges(model->graph, (Dims){engine->dims.at, load->options.dim_count}, &ranges));
    FOR_EACH (range, engine->dims) table_set(&ranges, range->name, range);
    model->engine = engine;
    model->ranges = ranges;
    return STOKER_OK;
}

stoker_status stoker_model_set_dims(stoker_model *model, const stoker_dim *dims, size_t count) {
    if (!model || (count && !dims)) return missing_argument(__func__);
    if (model->references > 1 || model->builds)
        return FAIL(STOKER_INVALID, "the ranges cannot change once the model has a session or a build");
    return guarded(set_dims, &(Load){.options = {.dims = dims, .dim_count = count}, .model = model});
}

const char *stoker_model_metadata(const stoker_model *model, const char *key) {
    FOR_EACH (property, model->graph->metadata)
        if (key && strcmp(property->key, key) == 0) return property->value;
    return nullptr;
}

const char *stoker_model_device(const stoker_model *model, const char **detail) {
    if (detail) *detail = model->device_detail;
    return model->device->name;
}

bool is_plan(const stoker_model *model) { return !model->engine->onnx.model.at; }

Device *model_device(const stoker_model *model) { return model->device; }
