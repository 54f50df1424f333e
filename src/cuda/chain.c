#include "cuda/chain.h"

enum { FIRST_WITH_DEPENDENT_LAUNCH = 90 };

typedef struct {
    const Launch *launch;
    CUgraphNode handle;
    CUDA_KERNEL_NODE_PARAMS parameters;
    void **addresses; // the arguments' values, which `parameters` points to
    bool stale;       // they differ from those in the instantiated graph
} KernelNode;

struct Chain {
    Held *held; // it has no graph if there are no recipes
    VECTOR(KernelNode *) with_ports;
};

static bool is_port(const Buffer *buffer) { return buffer->role == BUFFER_INPUT || buffer->role == BUFFER_OUTPUT; }

static void *address_of(const Places *places, const Buffer *buffer) {
    switch (buffer->role) {
    case BUFFER_INPUT: return places->inputs[buffer->port];
    case BUFFER_OUTPUT: return places->outputs[buffer->port];
    case BUFFER_CONSTANT: return store_constant(places->store, buffer);
    default: return places->arena + buffer->offset;
    }
}

static Status add_node(Pool *pool, Chain *chain, const Places *places, const Launch *launch, CUgraphNode *handle) {
    const size_t count = launch->arguments.count;
    KernelNode *node = NEW(pool, KernelNode);
    node->launch = launch;
    node->addresses = NEW_ARRAY(pool, void *, count + 1);
    bool has_port = false;
    for (size_t i = 0; i < count; i++) {
        node->addresses[i] = address_of(places, launch->arguments.at[i]);
        has_port = has_port || is_port(launch->arguments.at[i]);
    }
    node->addresses[count] = places->fault;
    if (has_port) PUSH(pool, chain->with_ports, node);

    void **pointers = NEW_ARRAY(pool, void *, count + 2); // ends with a null
    for (size_t i = 0; i <= count; i++) pointers[i] = &node->addresses[i];
    node->parameters = (CUDA_KERNEL_NODE_PARAMS){
        .func = store_kernel(places->store, launch)->function,
        .gridDimX = launch->blocks,
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = launch->threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = (unsigned)launch->shared_bytes,
        .kernelParams = pointers,
    };
    TRY(CU(cuGraphAddKernelNode, &node->handle, chain->held->graph, nullptr, 0, &node->parameters));
    *handle = node->handle;
    return STOKER_OK;
}

static Status add_edge(const Chain *chain, CUgraphNode from, CUgraphNode to) {
    CUgraphEdgeData edge = {};
    if (chain->held->card->target.architecture >= FIRST_WITH_DEPENDENT_LAUNCH) {
        edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
        edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    return CU(cuGraphAddDependencies, chain->held->graph, &from, &to, &edge, 1);
}

// Adds a recipe's kernels one after the other, and gives the first and the last.
static Status add_recipe(Pool *pool, Chain *chain, const Places *places, const Recipe *recipe, CUgraphNode *first,
                         CUgraphNode *last) {
    TRY(add_node(pool, chain, places, &recipe->launches.at[0], first));
    *last = *first;
    for (size_t i = 1; i < recipe->launches.count; i++) {
        CUgraphNode before = *last;
        TRY(add_node(pool, chain, places, &recipe->launches.at[i], last));
        TRY(add_edge(chain, before, *last));
    }
    return STOKER_OK;
}

Status chain_create(Pool *pool, const Places *places, Recipes recipes, Step *const *order, Chain **chain) {
    *chain = NEW(pool, Chain);
    Held *held = (*chain)->held = card_hold(pool, places->store->card);
    if (!recipes.count) return STOKER_OK;
    TRY(CU(cuGraphCreate, &held->graph, 0));
    CUgraphNode *ends = NEW_ARRAY(pool, CUgraphNode, recipes.count);
    for (size_t i = 0; i < recipes.count; i++) {
        CUgraphNode start;
        TRY(add_recipe(pool, *chain, places, recipes.at[i], &start, &ends[i]));
        if (order) {
            FOR_EACH (earlier, order[i]->after) TRY(add_edge(*chain, ends[*earlier], start));
        } else if (i) {
            TRY(add_edge(*chain, ends[i - 1], start));
        }
    }
    return CU(cuGraphInstantiate, &held->instance, held->graph, 0);
}

static Status rebind_node(const Chain *chain, KernelNode *node, const Places *places) {
    const Buffers arguments = node->launch->arguments;
    for (size_t i = 0; i < arguments.count; i++) {
        if (!is_port(arguments.at[i])) continue;
        void *address = address_of(places, arguments.at[i]);
        node->stale = node->stale || address != node->addresses[i];
        node->addresses[i] = address;
    }
    if (!node->stale) return STOKER_OK;
    TRY(CU(cuGraphExecKernelNodeSetParams, chain->held->instance, node->handle, &node->parameters));
    node->stale = false;
    return STOKER_OK;
}

Status chain_rebind(Chain *chain, const Places *places) {
    FOR_EACH (node, chain->with_ports) TRY(rebind_node(chain, *node, places));
    return STOKER_OK;
}

Status chain_launch(const Chain *chain, CUstream stream) {
    return chain->held->instance ? CU(cuGraphLaunch, chain->held->instance, stream) : STOKER_OK;
}
