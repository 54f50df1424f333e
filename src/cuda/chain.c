#include "cuda/chain.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Launch *launch;
    const Held *held; // its graph, or null
    CUgraphNode handle;
    CUDA_KERNEL_NODE_PARAMS parameters;
    void **addresses; // the arguments' values, which `parameters` points to
    bool stale;       // they differ from those in the instantiated graph
} KernelNode;

// One of the three.
typedef struct {
    Held *held; // a graph
    const KernelNode *kernel;
    PluginCall *plugin;
} Link;

struct Chain {
    VECTOR(Link) links;
    VECTOR(KernelNode *) with_ports;
};

// A node that others may wait for.
typedef struct {
    const Held *held;
    CUgraphNode handle;
    bool programmatic; // its kernel is one of ours
} Tail;

typedef struct {
    Pool *pool;
    const Places *places;
    Chain *chain;
    bool graphs;
    Held *held;         // the graph that is growing, or null
    VECTOR(Tail) tails; // what the next kernel waits for
} Forge;

static bool is_port(const Buffer *buffer) { return buffer->role == BUFFER_INPUT || buffer->role == BUFFER_OUTPUT; }

void *place_of(const Places *places, const Buffer *buffer) {
    switch (buffer->role) {
    case BUFFER_INPUT: return places->inputs[buffer->port];
    case BUFFER_OUTPUT: return places->outputs[buffer->port];
    case BUFFER_CONSTANT: return store_constant(places->store, buffer);
    default: return places->arena + buffer->offset;
    }
}

static Status add_edge(const Held *held, Tail from, Tail to) {
    CUgraphEdgeData edge = {};
    if (from.programmatic && to.programmatic && held->card->target.architecture >= FIRST_WITH_DEPENDENT_LAUNCH) {
        edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
        edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    return CU(cuGraphAddDependencies, held->graph, &from.handle, &to.handle, &edge, 1);
}

// Leaves the new node as the only tail. Tails in earlier graphs have finished by the order of the stream.
static Status add_node(Forge *forge, const CUDA_KERNEL_NODE_PARAMS *parameters, bool programmatic) {
    if (!forge->held) {
        forge->held = card_hold(forge->pool, forge->places->store->card);
        PUSH(forge->pool, forge->chain->links, (Link){.held = forge->held});
        TRY(CU(cuGraphCreate, &forge->held->graph, 0));
    }
    Tail added = {forge->held, .programmatic = programmatic};
    TRY(CU(cuGraphAddKernelNode, &added.handle, forge->held->graph, nullptr, 0, parameters));
    FOR_EACH (tail, forge->tails)
        if (tail->held == forge->held) TRY(add_edge(forge->held, *tail, added));
    forge->tails.count = 0;
    PUSH(forge->pool, forge->tails, added);
    return STOKER_OK;
}

static unsigned live_blocks(const Launch *launch, const int64_t *sizes) {
    int64_t blocks;
    if (!sizes || !launch->live_blocks || !ex_evaluate(launch->live_blocks, sizes, &blocks)) return launch->blocks;
    return (unsigned)max64(blocks, 1);
}

static Status add_launch(Forge *forge, const Launch *launch) {
    Pool *pool = forge->pool;
    const size_t count = launch->arguments.count;
    KernelNode *node = NEW(pool, KernelNode);
    node->launch = launch;
    node->addresses = NEW_ARRAY(pool, void *, count + 1);
    bool has_port = false;
    for (size_t i = 0; i < count; i++) {
        node->addresses[i] = place_of(forge->places, launch->arguments.at[i]);
        has_port = has_port || is_port(launch->arguments.at[i]);
    }
    node->addresses[count] = forge->places->fault;
    if (has_port) PUSH(pool, forge->chain->with_ports, node);

    void **pointers = NEW_ARRAY(pool, void *, count + 2); // ends with a null
    for (size_t i = 0; i <= count; i++) pointers[i] = &node->addresses[i];
    node->parameters = (CUDA_KERNEL_NODE_PARAMS){
        .func = store_kernel(forge->places->store, launch)->function,
        .gridDimX = live_blocks(launch, forge->places->sizes),
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = launch->threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = (unsigned)launch->shared_bytes,
        .kernelParams = pointers,
    };
    if (!forge->graphs) {
        PUSH(pool, forge->chain->links, (Link){.kernel = node});
        return STOKER_OK;
    }
    TRY(add_node(forge, &node->parameters, true));
    node->held = forge->held;
    node->handle = forge->tails.at[0].handle;
    return STOKER_OK;
}

static Status add_plugins_kernel(void *forge, const CUDA_KERNEL_NODE_PARAMS *kernel) {
    return add_node(forge, kernel, false);
}

static Status add_step(Forge *forge, const Recipe *recipe, PluginCall *plugin) {
    if (!plugin) {
        FOR_EACH (launch, recipe->launches) TRY(add_launch(forge, launch));
        return STOKER_OK;
    }
    if (forge->graphs && !plugin_call_needs_stream(plugin))
        return plugin_call_launch(plugin, add_plugins_kernel, forge);
    PUSH(forge->pool, forge->chain->links, (Link){.plugin = plugin});
    forge->held = nullptr;
    return STOKER_OK;
}

bool graphs_are_on(void) {
    const char *graphs = getenv("STOKER_GRAPHS");
    return !graphs || strcmp(graphs, "off") != 0;
}

Status chain_create(Pool *pool, const Places *places, Recipes recipes, Step *const *order, Chain **chain) {
    Forge forge = {pool, places, *chain = NEW(pool, Chain), graphs_are_on()};
    Tail *ends = NEW_ARRAY(pool, Tail, recipes.count);
    for (size_t i = 0; i < recipes.count; i++) {
        if (order) {
            forge.tails.count = 0;
            FOR_EACH (earlier, order[i]->after) PUSH(pool, forge.tails, ends[*earlier]);
        }
        TRY(add_step(&forge, recipes.at[i], places->plugins ? places->plugins[i] : nullptr));
        if (forge.held) ends[i] = forge.tails.at[0];
    }
    FOR_EACH (link, forge.chain->links)
        if (link->held) TRY(CU(cuGraphInstantiate, &link->held->instance, link->held->graph, 0));
    return STOKER_OK;
}

static Status rebind_node(KernelNode *node, const Places *places) {
    const Buffers arguments = node->launch->arguments;
    for (size_t i = 0; i < arguments.count; i++) {
        if (!is_port(arguments.at[i])) continue;
        void *address = place_of(places, arguments.at[i]);
        node->stale = node->stale || address != node->addresses[i];
        node->addresses[i] = address;
    }
    if (!node->stale || !node->held) return STOKER_OK;
    TRY(CU(cuGraphExecKernelNodeSetParams, node->held->instance, node->handle, &node->parameters));
    node->stale = false;
    return STOKER_OK;
}

void chain_resize(Chain *chain, const int64_t *sizes) {
    FOR_EACH (each, chain->with_ports) {
        KernelNode *node = *each;
        const unsigned blocks = live_blocks(node->launch, sizes);
        node->stale = node->stale || blocks != node->parameters.gridDimX;
        node->parameters.gridDimX = blocks;
    }
}

Status chain_rebind(Chain *chain, const Places *places) {
    FOR_EACH (node, chain->with_ports) TRY(rebind_node(*node, places));
    return STOKER_OK;
}

static Status launch_link(const Link *link, CUstream stream) {
    if (link->held) return CU(cuGraphLaunch, link->held->instance, stream);
    return link->plugin ? plugin_call_enqueue(link->plugin, stream) : kernel_queue(stream, &link->kernel->parameters);
}

Status chain_launch(const Chain *chain, CUstream stream) {
    FOR_EACH (link, chain->links) TRY(launch_link(link, stream));
    return STOKER_OK;
}

// The driver copies the child as it is now.
static Status add_child(CUgraph child, CUstream stream) {
    CUstreamCaptureStatus status;
    CUgraph parent;
    const CUgraphNode *before;
    const CUgraphEdgeData *edges; // the driver refuses to tell of special ones unless they are asked for
    size_t count;
    TRY(CU(cuStreamGetCaptureInfo, stream, &status, nullptr, &parent, &before, &edges, &count));
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return FAIL(STOKER_INVALID, "the stream's capture has failed");
    CUgraphNode node;
    TRY(CU(cuGraphAddChildGraphNode, &node, parent, before, count, child));
    return CU(cuStreamUpdateCaptureDependencies, stream, &node, nullptr, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

Status chain_capture(const Chain *chain, CUstream stream) {
    FOR_EACH (link, chain->links)
        if (link->plugin) TRY(plugin_call_check_capture(link->plugin));
    FOR_EACH (node, chain->with_ports)
        if ((*node)->held) TRY(CU(cuGraphKernelNodeSetParams, (*node)->handle, &(*node)->parameters));
    FOR_EACH (link, chain->links) TRY(link->held ? add_child(link->held->graph, stream) : launch_link(link, stream));
    return STOKER_OK;
}
