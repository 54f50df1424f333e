#include "graph/plugin.h"

#include <dlfcn.h>
#include <string.h>

#include "graph/operators/rules.h"

typedef struct {
    Operator row;
    const stoker_operator *op;
} PluginRow;

static stoker_tensor *describe_values(Pool *pool, Values values, bool shaped) {
    stoker_tensor *tensors = NEW_ARRAY(pool, stoker_tensor, values.count);
    for (size_t i = 0; i < values.count; i++) {
        const Value *value = values.at[i];
        tensors[i].name = value->name;
        if (!shaped) continue;
        tensors[i].type = value->type;
        tensors[i].rank = value->rank;
        tensors[i].data = (void *)value->data;
        tensors[i].bytes = (size_t)value_count(value) * stoker_type_size(value->type);
        (void)value_known_shape(value, tensors[i].shape);
    }
    return tensors;
}

static stoker_attribute describe_attribute(const Attribute *attribute) {
    const AttributeKind kind = attribute->kind;
    return (stoker_attribute){
        attribute->name, attribute->count, kind == ATTRIBUTE_INTEGERS ? attribute->integers : nullptr,
        kind == ATTRIBUTE_REALS ? attribute->reals : nullptr, kind == ATTRIBUTE_TEXT ? attribute->text : nullptr};
}

static Status check_output(const stoker_tensor *output) {
    if (!stoker_type_size(output->type) || output->rank < 0 || output->rank > MAX_RANK ||
        element_count(output->rank, output->shape) < 0)
        return FAIL(STOKER_INVALID, "the plugin gave output '%s' no valid type and shape", output->name);
    return STOKER_OK;
}

// Runs the plugin's shape rule on a node whose inputs have known shapes.
static Status ask_shapes(Pool *pool, const Node *node, PluginNode *asked) {
    stoker_attribute *attributes = NEW_ARRAY(pool, stoker_attribute, node->attributes.count);
    for (size_t i = 0; i < node->attributes.count; i++) attributes[i] = describe_attribute(&node->attributes.at[i]);
    *asked = (PluginNode){{node->name, attributes, node->attributes.count, describe_values(pool, node->inputs, true),
                           node->inputs.count, describe_values(pool, node->outputs, false), node->outputs.count},
                          ((const PluginRow *)node->op)->op};
    const char *failure = asked->op->shape(&asked->shown);
    if (failure) return FAIL(STOKER_INVALID, "%s", failure);
    for (size_t i = 0; i < node->outputs.count; i++) TRY(check_output(&asked->shown.outputs[i]));
    if (asked->shown.workspace_bytes > MAX_ELEMENTS)
        return FAIL(STOKER_UNSUPPORTED, "the plugin wants a workspace of more than 2^40 bytes");
    return STOKER_OK;
}

static Status check_plugin(const Node *node) {
    FOR_EACH (output, node->outputs)
        if (!*output) return FAIL(STOKER_UNSUPPORTED, "a plugin's node cannot omit an output");
    FOR_EACH (attribute, node->attributes)
        if (attribute->kind != ATTRIBUTE_INTEGERS && attribute->kind != ATTRIBUTE_REALS &&
            attribute->kind != ATTRIBUTE_TEXT)
            return FAIL(STOKER_UNSUPPORTED, "the attribute %s is neither numbers nor a text", attribute->name);
    return STOKER_OK;
}

// The rule works on numbers, so the outputs stay unknown while an input's shape is.
static Status shape_plugin(Graph *graph, Node *node) {
    FOR_EACH (input, node->inputs)
        if (!value_known_shape(*input, nullptr)) return STOKER_OK;
    PluginNode asked;
    TRY(ask_shapes(graph->pool, node, &asked));
    for (size_t i = 0; i < node->outputs.count; i++) {
        const stoker_tensor *output = &asked.shown.outputs[i];
        value_set_shape(graph, node->outputs.at[i], output->type, output->rank, output->shape);
    }
    return STOKER_OK;
}

static Buffer *in_arena(Lowering *lowering, Buffer *buffer) {
    return buffer->role == BUFFER_INPUT ? rule_copy(lowering, buffer) : buffer;
}

static Status lower_plugin(Lowering *lowering, const Node *node) {
    Pool *pool = lowering->pool;
    PluginNode *asked = NEW(pool, PluginNode);
    TRY(ask_shapes(pool, node, asked));
    Buffers reads = {};
    FOR_EACH (input, node->inputs) PUSH(pool, reads, in_arena(lowering, lower_buffer(lowering, *input)));
    Step *step = lower_step(lowering, STEP_PLUGIN);
    step->reads = reads;
    step->settings = asked;
    for (size_t i = 0; i < node->outputs.count; i++) {
        const stoker_tensor *output = &asked->shown.outputs[i];
        PUSH(pool, step->writes, buffer_create(pool, output->type, output->rank, output->shape));
        lower_bind(lowering, node->outputs.at[i], step->writes.at[i]);
    }
    const int64_t workspace = max64(1, (int64_t)asked->shown.workspace_bytes);
    PUSH(pool, step->writes, buffer_create(pool, STOKER_UINT8, 1, &workspace));
    return STOKER_OK;
}

bool node_is_plugin(const Node *node) { return node->op && node->op->lower == lower_plugin; }

// Loading

static void close_library(void *library) { (void)dlclose(library); }

const char *local_library(Pool *pool, const char *path) {
    return strchr(path, '/') ? path : pool_format(pool, "./%s", path);
}

static Status open_plugin(Pool *pool, const char *path, const stoker_plugin **plugin) {
    void *library = dlopen(local_library(pool, path), RTLD_NOW | RTLD_LOCAL);
    if (!library) return FAIL(STOKER_IO, "cannot load the plugin '%s': %s", path, dlerror());
    pool_defer(pool, close_library, library);
    *plugin = dlsym(library, "stoker_plugin_entry");
    if (!*plugin) return FAIL(STOKER_INVALID, "'%s' is no plugin for Stoker: it has no stoker_plugin_entry", path);
    if ((*plugin)->version != STOKER_PLUGIN_VERSION)
        return FAIL(STOKER_UNSUPPORTED, "the plugin '%s' is for version %d of the interface, and Stoker has version %d",
                    path, (*plugin)->version, STOKER_PLUGIN_VERSION);
    return STOKER_OK;
}

typedef struct {
    const Operator *row;
    const char *path;
} Attachment;

static Status attach_to_node(void *context, Node *node) {
    const Attachment *attachment = context;
    const Operator *row = attachment->row;
    if (strcmp(node->type, row->name) != 0 || strcmp(node->domain, row->domain) != 0) return STOKER_OK;
    if (node->op)
        return FAIL(STOKER_INVALID, "'%s' defines %s, as an earlier plugin does", attachment->path, row->name);
    node->op = row;
    return STOKER_OK;
}

Status plugin_attach_operator(Graph *graph, const char *path, const stoker_operator *op) {
    if (!op->name || !op->shape) return FAIL(STOKER_INVALID, "an operator of '%s' has no name or no shape rule", path);
    const char *domain = op->domain && strcmp(op->domain, "ai.onnx") != 0 ? op->domain : "";
    // Reading has already rewritten the nodes of Stoker's own operators.
    if (operator_find(domain, op->name))
        return FAIL(STOKER_INVALID, "'%s' defines %s, which Stoker has built in", path, op->name);
    PluginRow *row = NEW(graph->pool, PluginRow);
    *row = (PluginRow){{op->name, 0, ANY_NUMBER, ANY_NUMBER, ANY_ATTRIBUTES, shape_plugin, lower_plugin, check_plugin,
                        .domain = domain, .rigid = true},
                       op};
    return nodes_visit(graph->nodes, attach_to_node, &(Attachment){&row->row, path});
}

Status plugins_attach(Graph *graph, const char *const *paths, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const stoker_plugin *plugin = nullptr;
        if (!paths[i]) return FAIL(STOKER_INVALID, "the path of a plugin is NULL");
        TRY(open_plugin(graph->pool, paths[i], &plugin));
        for (size_t j = 0; j < plugin->operator_count; j++)
            TRY(plugin_attach_operator(graph, paths[i], &plugin->operators[j]));
    }
    return STOKER_OK;
}

// Running

static stoker_tensor *placed(Pool *pool, const stoker_tensor *tensors, size_t count, stoker_memory memory,
                             void *const *addresses) {
    stoker_tensor *copies = pool_copy(pool, tensors, count, sizeof *tensors);
    for (size_t i = 0; i < count; i++) {
        copies[i].memory = memory;
        copies[i].data = addresses[i];
        copies[i].bytes = (size_t)element_count(copies[i].rank, copies[i].shape) * stoker_type_size(copies[i].type);
    }
    return copies;
}

PluginNode plugin_node(Pool *pool, const Step *step, stoker_memory memory, void *const *operands) {
    PluginNode node = *(const PluginNode *)step->settings;
    stoker_node *shown = &node.shown;
    shown->inputs = placed(pool, shown->inputs, shown->input_count, memory, operands);
    shown->outputs = placed(pool, shown->outputs, shown->output_count, memory, operands + shown->input_count);
    shown->workspace = operands[shown->input_count + shown->output_count];
    return node;
}

Status plugin_refuse(const PluginNode *node, Status status, const char *reason) {
    return FAIL(status, "node '%s' (plugin %s): %s", node->shown.name, node->op->name, reason);
}

Status plugin_ask(PluginNode *node, stoker_node_call *call) {
    const char *failure = call ? call(&node->shown) : nullptr;
    return failure ? plugin_refuse(node, STOKER_INVALID, failure) : STOKER_OK;
}

void plugin_tear_down(void *node) {
    PluginNode *own = node;
    if (own->op->tear_down) own->op->tear_down(&own->shown);
}
