// Constant folding. There is no second implementation of any operator: a node is computed by planning a graph of that
// node alone and running it on the CPU executor.
#include "passes/fold.h"

#include <assert.h>
#include <string.h>

#include "cpu/cpu.h"
#include "graph/plugin.h"

// A node that makes much of little, such as Expand or ConstantOfShape, is cheaper to compute where it is used than to
// store. These limit how many elements more than its largest input a node's outputs may have: for one node, for all
// together, and for the small tensors that shapes are made of, which are always folded.
enum { NODE_GROWTH = 1U << 18U, GRAPH_GROWTH = 1U << 26U, FREE_GROWTH = 256 };

static void make_constant(Value *value, const void *data) {
    value->data = data;
    value->elements = nullptr;
    value->producer = nullptr;
}

static bool elements_are_known(const Value *value) {
    if (!value->elements) return false;
    for (int64_t i = 0; i < value_count(value); i++)
        if (value->elements[i]->op != EX_CONSTANT) return false;
    return true;
}

static bool fold_elements(Pool *pool, const Node *node) {
    FOR_EACH (output, node->outputs)
        if (*output && !elements_are_known(*output)) return false;
    FOR_EACH (output, node->outputs) {
        if (!*output) continue;
        const size_t count = (size_t)value_count(*output), size = stoker_type_size((*output)->type);
        char *data = pool_allocate(pool, count, size);
        for (size_t i = 0; i < count; i++) {
            // The host is little-endian, so an integer's first bytes are its narrower forms.
            const Ex element = (*output)->elements[i];
            const float narrow = element->kind == FLOAT ? (float)element->real : 0;
            memcpy(data + (i * size), element->kind == FLOAT ? &narrow : (const void *)&element->integer, size);
        }
        make_constant(*output, data);
    }
    return true;
}

static bool keeps_bytes(const Node *node) {
    static const char *const types[] = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast"};
    if (!node_output(node, 0)) return false;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (node_is(node, types[i])) return node->inputs.at[0]->type == node->outputs.at[0]->type;
    return false;
}

// Whether the node reads only constants and gives outputs of a known size.
static bool is_computable(const Node *node) {
    FOR_EACH (input, node->inputs)
        if (*input && !(*input)->data) return false;
    FOR_EACH (output, node->outputs)
        if (*output && value_count(*output) < 0) return false;
    return !node_is_plugin(node);
}

static bool may_grow(Folder *folder, const Node *node) {
    int64_t largest = 0, made = 0;
    FOR_EACH (input, node->inputs) largest = max64(largest, *input ? value_count(*input) : 0);
    FOR_EACH (output, node->outputs) made = min64(made + (*output ? value_count(*output) : 0), 2 * MAX_ELEMENTS);
    const int64_t growth = made - largest;
    if (growth <= FREE_GROWTH) return true;
    // Weights that are joined from a few parts grow by a small factor, and are better stored.
    if (growth > NODE_GROWTH + (3 * largest) || folder->grown + growth > GRAPH_GROWTH) return false;
    folder->grown += growth;
    return true;
}

static Status plan_alone(Pool *pool, const Node *node, Plan **plan) {
    Graph alone = {};
    Node unguarded = *node;
    unguarded.guard = nullptr;
    PUSH(pool, alone.nodes, &unguarded);
    FOR_EACH (output, node->outputs)
        if (*output) PUSH(pool, alone.outputs, *output);
    Graph *copy = graph_copy(pool, &alone);
    const Status status = node->op->shape(copy, copy->nodes.at[0]);
    return status ? node_failed(node, status) : plan_create(pool, copy, (PlanOptions){.gpu = false}, plan);
}

static Status compute(Folder *folder, Pool *pool, const Node *node) {
    Plan *plan = nullptr;
    Program *program;
    Runner *runner;
    TRY(plan_alone(pool, node, &plan));
    assert(plan);
    const Executor *executor = folder->cpu->executor;
    TRY(executor->build(pool, folder->cpu, plan, (Progress){}, &program));
    TRY(executor->open(pool, program, nullptr, &runner));

    Binding *results = NEW_ARRAY(pool, Binding, plan->outputs.count);
    for (size_t i = 0; i < plan->outputs.count; i++) {
        const size_t bytes = buffer_bytes(plan->outputs.at[i]);
        results[i] = (Binding){pool_allocate(folder->graph->pool, bytes, 1), bytes, STOKER_HOST};
    }
    int fault = 0;
    TRY(executor->start(runner, RUN_AWAITED, nullptr, results));
    TRY(executor->finish(runner, results, &fault));
    if (fault) return FAIL(STOKER_INVALID, "%s", plan->faults.at[fault - 1].message);
    FOR_EACH (output, node->outputs)
        if (*output) make_constant(*output, results++->data);
    return STOKER_OK;
}

static bool stays_quantised(const Graph *graph, const Node *node) {
    const Value *x = graph->keeps_bytes && strcmp(node->type, "DequantizeLinear") == 0 ? node->inputs.at[0] : nullptr;
    return x && type_is_byte(x->type) && x->rank > 1;
}

Status fold_node(Folder *folder, const Node *node, bool *folded) {
    *folded = fold_elements(folder->graph->pool, node);
    if (*folded || !is_computable(node) || stays_quantised(folder->graph, node) || !may_grow(folder, node))
        return STOKER_OK;
    *folded = true;
    if (keeps_bytes(node)) {
        make_constant(node->outputs.at[0], node->inputs.at[0]->data);
        return STOKER_OK;
    }
    if (!folder->cpu) TRY(cpu_device_open(folder->scratch, 1, &folder->cpu));
    Pool *pool = pool_child(folder->scratch);
    const Status status = compute(folder, pool, node);
    pool_destroy(pool);
    return status;
}
