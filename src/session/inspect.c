// stoker_inspect(): a file's description as JSON. It opens no device but the CPU, for folding constants, unless the
// file is a TensorRT plan, which tells nothing until it is loaded.
#include <jansson.h>

#include "base/json.h"
#include "engine/engine.h"
#include "passes/passes.h"
#include "session/opaque/opaque.h"

typedef struct {
    Pool *pool;
    const char *path;
    json_t *root; // owns every value from the moment it is made, since an allocation in the pool may not return
    bool failed;  // Jansson ran out of memory
} Inspection;

// Adds `value` to an object, or with no key to an array, and gives it back.
static json_t *put(Inspection *inspection, json_t *container, const char *key, json_t *value) {
    const int failed = key ? json_object_set_new(container, key, value) : json_array_append_new(container, value);
    inspection->failed |= failed != 0;
    return failed ? nullptr : value;
}

static void put_text(Inspection *inspection, json_t *container, const char *key, const char *text) {
    put(inspection, container, key, text ? json_string(printable_in_json(inspection->pool, text)) : json_null());
}

static void put_ports(Inspection *inspection, const char *key, const Graph *graph, Values values) {
    const stoker_port *ports = ports_describe(graph, values);
    json_t *list = put(inspection, inspection->root, key, json_array());
    for (size_t i = 0; i < values.count; i++) {
        const stoker_port *port = &ports[i];
        json_t *entry = put(inspection, list, nullptr, json_object());
        put_text(inspection, entry, "name", port->name);
        put_text(inspection, entry, "type", port->type ? stoker_type_name(port->type) : values.at[i]->foreign);
        json_t *shape = put(inspection, entry, "shape", port->rank < 0 ? json_null() : json_array());
        for (int axis = 0; axis < port->rank; axis++) {
            if (port->dim_names[axis])
                put_text(inspection, shape, nullptr, port->dim_names[axis]);
            else
                put(inspection, shape, nullptr, json_integer(port->shape[axis]));
        }
    }
}

static void put_origin(Inspection *inspection, const Graph *graph) {
    put_text(inspection, inspection->root, "producer", graph->declared.producer);
    json_t *opsets = put(inspection, inspection->root, "opsets", json_object());
    FOR_EACH (opset, graph->declared.opsets) {
        const char *domain = printable_in_json(inspection->pool, domain_name(opset->domain));
        put(inspection, opsets, domain, json_integer(opset->version));
    }
    json_t *metadata = put(inspection, inspection->root, "metadata", json_object());
    FOR_EACH (property, graph->metadata)
        put_text(inspection, metadata, printable_in_json(inspection->pool, property->key), property->value);
}

static void put_engine(Inspection *inspection, const Engine *engine) {
    json_t *about = put(inspection, inspection->root, "engine", json_object());
    put(inspection, about, "format", json_integer(engine->version));
    put_text(inspection, about, "stoker", engine->writer);
    put_text(inspection, about, "precision", stoker_precision_name(engine->precision));
    json_t *dims = put(inspection, about, "dims", json_object());
    FOR_EACH (dim, engine->dims) {
        const char *name = printable_in_json(inspection->pool, dim->name);
        put(inspection, dims, name,
            json_pack("[III]", (json_int_t)dim->min, (json_int_t)dim->opt, (json_int_t)dim->max));
    }
    size_t bytes = 0;
    FOR_EACH (entry, engine->derived) bytes += entry->content.size;
    put(inspection, about, "kernel_bytes", json_integer((json_int_t)bytes));
}

typedef struct {
    Inspection *inspection;
    json_t *operators;
    Table counted;
    int64_t nodes, parameters;
} Census;

static Status count_node(void *context, Node *node) {
    Census *census = context;
    Pool *pool = census->inspection->pool;
    const char *name = pool_format(pool, "%s%s%s", node->domain, *node->domain ? "." : "", node->type);
    name = printable_in_json(pool, name);
    put(census->inspection, census->operators, name,
        json_integer(json_integer_value(json_object_get(census->operators, name)) + 1));
    census->nodes++;
    FOR_EACH (input, node->inputs) {
        if (!*input || !(*input)->data || table_get(&census->counted, (*input)->data)) continue;
        table_set(&census->counted, (*input)->data, *input);
        census->parameters += value_count(*input);
    }
    return STOKER_OK;
}

// What is left to run once constants are folded, inside bodies too.
static void put_contents(Inspection *inspection, const Graph *graph) {
    Census census = {inspection, put(inspection, inspection->root, "operators", json_object()), {inspection->pool}};
    (void)nodes_visit(graph->nodes, count_node, &census);
    put(inspection, inspection->root, "nodes", json_integer(census.nodes));
    put(inspection, inspection->root, "parameters", json_integer(census.parameters));
}

static void put_refusals(Inspection *inspection, Refusals refusals) {
    json_t *list = put(inspection, inspection->root, "unsupported", json_array());
    FOR_EACH (refusal, refusals) {
        const Node *node = (*refusal)->node;
        json_t *entry = put(inspection, list, nullptr, json_object());
        if (node) {
            put_text(inspection, entry, "operator", node->type);
            put_text(inspection, entry, "domain", domain_name(node->domain));
            put(inspection, entry, "opset", json_integer(node->opset));
            put_text(inspection, entry, "node", node->name);
            put(inspection, entry, "count", json_integer((json_int_t)(*refusal)->count));
        }
        put_text(inspection, entry, "reason", (*refusal)->reason);
    }
}

static void put_profile(Inspection *inspection, json_t *list, const stoker_model *model, const OpaqueProfile *profile) {
    json_t *entry = put(inspection, list, nullptr, json_object());
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        json_t *range =
            put(inspection, entry, printable_in_json(inspection->pool, model->inputs[i].name), json_object());
        const Shape *const ends[] = {&profile->least[i], &profile->usual[i], &profile->most[i]};
        for (size_t end = 0; end < COUNT_OF(ends); end++) {
            json_t *shape = put(inspection, range, (const char *[]){"min", "opt", "max"}[end], json_array());
            for (int axis = 0; axis < ends[end]->rank; axis++)
                put(inspection, shape, nullptr, json_integer(ends[end]->dims[axis]));
        }
    }
}

// A plan that cannot be loaded still shows its header, and the reason as what is unsupported.
static Status inspect_plan(Inspection *inspection, const PlanFile *file) {
    Pool *pool = inspection->pool;
    stoker_model *model;
    Refusals refusals = {};
    const Status status = stoker_model_load(inspection->path, nullptr, &model);
    if (status == STOKER_NO_MEMORY) return status;
    model_hold(pool, model);
    if (status)
        PUSH(pool, refusals,
             pool_copy(pool, &(Refusal){.reason = pool_format(pool, "%s", stoker_last_error())}, 1, sizeof(Refusal)));
    Graph *graph = model ? graph_copy(pool, model->graph) : graph_create(pool);
    graph->declared.producer = file->builder;
    graph->metadata.count = 0;
    FOR_EACH (property, file->metadata) PUSH(pool, graph->metadata, *property);
    put_origin(inspection, graph);
    put_ports(inspection, "inputs", graph, graph->inputs);
    put_ports(inspection, "outputs", graph, graph->outputs);
    json_t *profiles = put(inspection, inspection->root, "profiles", json_array());
    for (const OpaqueProfile *profile = model ? model->opaque->profiles : nullptr; profile; profile = profile->next)
        put_profile(inspection, profiles, model, profile);
    put_refusals(inspection, refusals);
    return STOKER_OK;
}

static Status inspect(void *context) {
    Inspection *inspection = context;
    ModelFile source;
    PlanFile file;
    TRY(model_file_take(inspection->pool, inspection->path, 0, plan_file_admit, &source));
    TRY(plan_file_read(inspection->pool, &source, &file));
    if (file.plan.at) return inspect_plan(inspection, &file);
    Graph *graph;
    Refusals refusals;
    Engine engine;
    TRY(engine_read(inspection->pool, &source, &engine, &graph));
    const Status status = graph_infer(graph, &refusals);
    if (status) return FAIL(status, "%s: %s", inspection->path, stoker_last_error());
    if (engine.version) put_engine(inspection, &engine);
    put_origin(inspection, graph);
    put_ports(inspection, "inputs", graph, graph->inputs);
    put_ports(inspection, "outputs", graph, graph->outputs);
    put_contents(inspection, graph);
    put_refusals(inspection, refusals);
    return STOKER_OK;
}

Status stoker_inspect(const char *path, char **json) {
    if (json) *json = nullptr;
    if (!path || !json) return missing_argument(__func__);
    Inspection inspection = {.path = path, .root = json_object()};
    Status status = in_new_pool(&inspection.pool, inspect, &inspection);
    if (!status) {
        pool_destroy(inspection.pool);
        status = inspection.failed ? no_host_memory() : json_finish(inspection.root, json);
    }
    json_decref(inspection.root);
    return status;
}
