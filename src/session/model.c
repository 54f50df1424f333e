// Loading a model: options, the file's graph, the device. The model is counted, so that its sessions keep it alive.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/cpu.h"
#include "cuda/cuda_executor.h"
#include "onnx/onnx.h"
#include "passes/passes.h"
#include "session/internal.h"

enum { MAX_THREADS = 1024 };
// What parse_device() gives beside the number of a GPU.
enum { ANY_DEVICE = -1, CPU_DEVICE = -2 };

typedef struct {
    Pool *pool;
    const char *path;
    stoker_options options;
    GraphEdit *edit;
    void *context;
    stoker_model *model;
} Load;

// A caller that was compiled against an older header has a shorter struct; the rest is then zero.
static Status read_options(const stoker_options *given, stoker_options *options) {
    *options = (stoker_options){};
    if (!given) return STOKER_OK;
    if (given->size < sizeof given->size) return FAIL(STOKER_INVALID, "stoker_options.size is not set");
    if (given->size > sizeof *options)
        return FAIL(STOKER_UNSUPPORTED, "stoker_options is from a newer version than Stoker %s", stoker_version());
    memcpy(options, given, given->size);
    if ((unsigned)options->precision > STOKER_PRECISION_FP16)
        return FAIL(STOKER_INVALID, "%d is no stoker_precision", (int)options->precision);
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return FAIL(STOKER_INVALID, "threads is %d; expected 0 to %d", options->threads, MAX_THREADS);
    if (options->dim_count && !options->dims) return missing_argument("stoker_model_load");
    return STOKER_OK;
}

static Status parse_device(const char *name, int *choice) {
    static const char numbered[] = "cuda:";
    if (!name || strcmp(name, "auto") == 0) {
        *choice = ANY_DEVICE;
    } else if (strcmp(name, "cpu") == 0) {
        *choice = CPU_DEVICE;
    } else if (strcmp(name, "cuda") == 0) {
        *choice = 0;
    } else {
        const char *digits = name + (strncmp(name, numbered, strlen(numbered)) == 0 ? strlen(numbered) : strlen(name));
        const size_t length = strspn(digits, "0123456789");
        if (length == 0 || length > 4 || digits[length])
            return FAIL(STOKER_INVALID, "the device is '%s'; expected auto, cpu, cuda or cuda:N", name);
        *choice = (int)strtol(digits, nullptr, 10);
    }
    return STOKER_OK;
}

static Status open_device(stoker_model *model, int choice, int threads) {
    if (choice != CPU_DEVICE) {
        Pool *attempt = pool_child(model->pool);
        const Status status = cuda_device_open(attempt, choice == ANY_DEVICE ? 0 : choice, threads, &model->device);
        if (status != STOKER_DEVICE || choice != ANY_DEVICE) return status;
        model->device_detail = pool_format(model->pool, "%s", stoker_last_error());
        pool_destroy(attempt);
    }
    return cpu_device_open(model->pool, threads, &model->device);
}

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

static Status read_ranges(stoker_model *model, const Graph *graph, const stoker_options *options) {
    Table symbols = {graph->pool, true};
    FOR_EACH (input, graph->inputs)
        for (int i = 0; i < (*input)->rank; i++)
            if ((*input)->dims[i]->op == EX_SYMBOL) table_set(&symbols, (*input)->dims[i]->name, (*input)->dims[i]);

    for (size_t i = 0; i < options->dim_count; i++) {
        stoker_dim *range = pool_copy(model->pool, &options->dims[i], 1, sizeof *range);
        if (!range->name) return missing_argument("stoker_model_load");
        Ex symbol = table_get(&symbols, range->name);
        if (!symbol) return no_such_dim(graph, range->name);
        range->name = symbol->name;
        if (table_get(&model->ranges, range->name))
            return FAIL(STOKER_INVALID, "dimension '%s' is given twice", range->name);
        if (range->min < 0 || range->min > range->opt || range->opt > range->max)
            return FAIL(STOKER_INVALID,
                        "dimension '%s' is %" PRId64 ":%" PRId64 ":%" PRId64 "; expected 0 <= min <= opt <= max",
                        range->name, range->min, range->opt, range->max);
        table_set(&model->ranges, range->name, range);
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
    TRY(read_ranges(load->model, graph, &load->options));
    fix_dims(load->model, graph);
    return graph_simplify(graph);
}

static Status edit_graph(const Load *load, Graph *graph) {
    TRY(load->edit(graph, load->model->device, load->context));
    return graph_simplify(graph);
}

static Status naming_file(const Load *load, Status status) {
    return status ? FAIL(status, "%s: %s", load->path, stoker_last_error()) : STOKER_OK;
}

static Status load_model(void *context) {
    Load *load = context;
    stoker_model *model = load->model = NEW(load->pool, stoker_model);
    *model = (stoker_model){.pool = load->pool,
                            .references = 1,
                            .input_ports = {load->pool, true},
                            .ranges = {load->pool, true},
                            .precision = load->options.precision,
                            .progress = {load->options.progress, load->options.progress_user},
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    int choice;
    Graph *graph;
    TRY(parse_device(load->options.device, &choice));
    TRY(onnx_read(model->pool, load->path, &graph));
    TRY(naming_file(load, prepare_graph(load, graph)));
    TRY(open_device(model, choice, load->options.threads));
    if (load->edit) TRY(naming_file(load, edit_graph(load, graph)));

    model->graph = graph;
    model->inputs = ports_describe(graph, graph->inputs);
    model->outputs = ports_describe(graph, graph->outputs);
    for (size_t i = 0; i < graph->inputs.count; i++)
        table_set(&model->input_ports, model->inputs[i].name, &model->inputs[i]);
    return STOKER_OK;
}

Status model_load_edited(const char *path, const stoker_options *options, GraphEdit *edit, void *context,
                         stoker_model **model) {
    if (model) *model = nullptr;
    if (!path || !model) return missing_argument("stoker_model_load");
    Load load = {.path = path, .edit = edit, .context = context};
    TRY(read_options(options, &load.options));
    const Status status = in_new_pool(&load.pool, load_model, &load);
    if (!status) *model = load.model;
    return status;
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

const char *stoker_model_metadata(const stoker_model *model, const char *key) {
    FOR_EACH (property, model->graph->metadata)
        if (key && strcmp(property->key, key) == 0) return property->value;
    return nullptr;
}

const char *stoker_model_device(const stoker_model *model, const char **detail) {
    const char *text = model->device_detail ? model->device_detail : model->device->detail;
    if (detail) *detail = text ? text : "";
    return model->device->name;
}

Device *model_device(const stoker_model *model) { return model->device; }

static Status need_gpu(const stoker_model *model) {
    return model->device->executor->gpu ? STOKER_OK
                                        : FAIL(STOKER_INVALID, "the model runs on the CPU, so it has no GPU memory");
}

Status stoker_gpu_allocate(stoker_model *model, size_t bytes, void **pointer) {
    if (!model || !pointer) return missing_argument(__func__);
    *pointer = nullptr;
    TRY(need_gpu(model));
    return bytes ? model->device->executor->allocate(model->device, bytes, pointer) : STOKER_OK;
}

void stoker_gpu_free(stoker_model *model, void *pointer) {
    if (model && pointer && model->device->executor->gpu) model->device->executor->free(model->device, pointer);
}

Status stoker_gpu_copy(stoker_model *model, void *to, const void *from, size_t bytes) {
    if (!model || (bytes && (!to || !from))) return missing_argument(__func__);
    TRY(need_gpu(model));
    return bytes ? model->device->executor->copy(model->device, to, from, bytes) : STOKER_OK;
}
