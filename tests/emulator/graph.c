// The stand-in driver's graphs. Each launch runs the nodes in another order that the edges allow, so a missing edge
// gives a wrong result.
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "emulator.h"

struct CUgraphNode_st {
    CUgraph graph;
    size_t index;
    Launch launch;
};

typedef struct {
    size_t from, to;
} Edge;

struct CUgraph_st {
    CUgraphNode *nodes;
    Edge *edges;
    size_t node_count, edge_count;
};

typedef struct {
    Launch launch;
    size_t waiting; // for this many nodes, during a launch
} Task;

struct CUgraphExec_st {
    CUgraph graph; // to be compared only: it may be destroyed
    Task *tasks;
    size_t *ready;
    Edge *edges;
    size_t task_count, edge_count;
};

static atomic_long launches;

long emulator_graph_launches(void) { return launches; }

static CUresult read_launch(const CUDA_KERNEL_NODE_PARAMS *from, Launch *launch) {
    CUfunction function = from->func;
    if (!function) return refuse(CUDA_ERROR_INVALID_VALUE, "a node has no kernel");
    if (from->gridDimY != 1 || from->gridDimZ != 1 || from->blockDimY != 1 || from->blockDimZ != 1)
        return refuse(CUDA_ERROR_NOT_SUPPORTED, "only launches in one dimension are emulated");
    if (!from->gridDimX || from->gridDimX > INT_MAX || !from->blockDimX || from->blockDimX > MAX_THREADS)
        return refuse(CUDA_ERROR_INVALID_VALUE, "a launch of %u blocks of %u threads", from->gridDimX, from->blockDimX);
    if (from->sharedMemBytes > function->shared_limit)
        return refuse(CUDA_ERROR_INVALID_VALUE,
                      "a launch asks for %u bytes of shared memory, and its kernel allows %zu", from->sharedMemBytes,
                      function->shared_limit);
    const int count = function->kernel->argument_count;
    if (count > MAX_ARGUMENTS) return refuse(CUDA_ERROR_INVALID_VALUE, "a kernel has %d arguments", count);

    *launch = (Launch){function, from->gridDimX, from->blockDimX, from->sharedMemBytes};
    for (int i = 0; i < count; i++) {
        if (!from->kernelParams[i])
            return refuse(CUDA_ERROR_INVALID_VALUE, "a launch has %d of %d arguments", i, count);
        launch->arguments[i] = *(void **)from->kernelParams[i];
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned) {
    ENTER();
    *graph = calloc(1, sizeof **graph);
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER_TO_RELEASE();
    if (!graph) return refuse(CUDA_ERROR_INVALID_VALUE, "the null graph is destroyed");
    for (size_t i = 0; i < graph->node_count; i++) free(graph->nodes[i]);
    free((void *)graph->nodes);
    free(graph->edges);
    free(graph);
    return CUDA_SUCCESS;
}

static CUresult add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to) {
    if (from->graph != graph || to->graph != graph) return refuse(CUDA_ERROR_INVALID_VALUE, "an edge leaves its graph");
    for (size_t i = 0; i < graph->edge_count; i++)
        if (graph->edges[i].from == from->index && graph->edges[i].to == to->index)
            return refuse(CUDA_ERROR_INVALID_VALUE, "an edge is added twice");
    Edge *edges = reallocarray(graph->edges, graph->edge_count + 1, sizeof *edges);
    if (!edges) return CUDA_ERROR_OUT_OF_MEMORY;
    edges[graph->edge_count++] = (Edge){from->index, to->index};
    graph->edges = edges;
    return CUDA_SUCCESS;
}

static CUresult add_node(CUgraph graph, const Launch *launch, CUgraphNode *node) {
    CUgraphNode *nodes = (CUgraphNode *)reallocarray((void *)graph->nodes, graph->node_count + 1, sizeof(CUgraphNode));
    if (!nodes) return CUDA_ERROR_OUT_OF_MEMORY;
    graph->nodes = nodes;
    *node = malloc(sizeof **node);
    if (!*node) return CUDA_ERROR_OUT_OF_MEMORY;
    **node = (struct CUgraphNode_st){graph, graph->node_count, *launch};
    nodes[graph->node_count++] = *node;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *parameters) {
    ENTER();
    Launch launch;
    CUresult result = read_launch(parameters, &launch);
    if (result == CUDA_SUCCESS) result = add_node(graph, &launch, node);
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++) result = add_edge(graph, dependencies[i], *node);
    return result;
}

CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *parameters) {
    ENTER();
    return read_launch(parameters, &node->launch);
}

static bool edge_is_valid(const CUgraphEdgeData *edge) {
    if (edge->to_port) return false;
    if (edge->type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT) return edge->from_port == CU_GRAPH_KERNEL_NODE_PORT_DEFAULT;
    return edge->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC && card()->architecture >= 90;
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                const CUgraphEdgeData *data, size_t count) {
    ENTER();
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++) {
        if (data && !edge_is_valid(&data[i])) return refuse(CUDA_ERROR_INVALID_VALUE, "this card has no such edge");
        if (data && data[i].type != CU_GRAPH_DEPENDENCY_TYPE_DEFAULT && !waits_by_itself(to[i]->launch.function))
            return refuse(CUDA_ERROR_INVALID_VALUE, "a kernel that does not wait would start early");
        result = add_edge(graph, from[i], to[i]);
    }
    return result;
}

static void free_executable(CUgraphExec executable) {
    free(executable->tasks);
    free(executable->ready);
    free(executable->edges);
    free(executable);
}

CUresult cuGraphInstantiate(CUgraphExec *result, CUgraph graph, unsigned long long) {
    ENTER();
    CUgraphExec executable = malloc(sizeof *executable);
    if (!executable) return CUDA_ERROR_OUT_OF_MEMORY;
    *executable = (struct CUgraphExec_st){.graph = graph,
                                          .tasks = calloc(graph->node_count + 1, sizeof(Task)),
                                          .ready = calloc(graph->node_count + 1, sizeof(size_t)),
                                          .edges = calloc(graph->edge_count + 1, sizeof(Edge)),
                                          .task_count = graph->node_count,
                                          .edge_count = graph->edge_count};
    if (!executable->tasks || !executable->ready || !executable->edges) {
        free_executable(executable);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    for (size_t i = 0; i < graph->node_count; i++) executable->tasks[i].launch = graph->nodes[i]->launch;
    for (size_t i = 0; i < graph->edge_count; i++) executable->edges[i] = graph->edges[i];
    *result = executable;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER_TO_RELEASE();
    if (!executable) return refuse(CUDA_ERROR_INVALID_VALUE, "the null executable graph is destroyed");
    free_executable(executable);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *parameters) {
    ENTER();
    if (node->graph != executable->graph || node->index >= executable->task_count)
        return refuse(CUDA_ERROR_INVALID_VALUE, "a node is not of the graph that was instantiated");
    return read_launch(parameters, &executable->tasks[node->index].launch);
}

static CUresult run_tasks(CUgraphExec graph) {
    size_t ready_count = 0;
    for (size_t i = 0; i < graph->task_count; i++) graph->tasks[i].waiting = 0;
    for (size_t i = 0; i < graph->edge_count; i++) graph->tasks[graph->edges[i].to].waiting++;
    for (size_t i = 0; i < graph->task_count; i++)
        if (!graph->tasks[i].waiting) graph->ready[ready_count++] = i;

    for (size_t done = 0; done < graph->task_count; done++) {
        if (!ready_count) return refuse(CUDA_ERROR_INVALID_VALUE, "a graph has a cycle");
        size_t *slot = &graph->ready[random_below((unsigned)ready_count)];
        const size_t task = *slot;
        *slot = graph->ready[--ready_count];
        const CUresult result = launch_run(&graph->tasks[task].launch);
        if (result != CUDA_SUCCESS) return result;
        for (const Edge *edge = graph->edges; edge < graph->edges + graph->edge_count; edge++)
            if (edge->from == task && --graph->tasks[edge->to].waiting == 0) graph->ready[ready_count++] = edge->to;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    ENTER();
    if (capture_of(stream)) return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph is launched in a capture");
    launches++;
    const CUresult result = run_tasks(executable);
    memory_reach(REACH_NOTHING);
    return result;
}

// Captures. A captured graph is a chain, so each stream's next node follows its last one.

static CUresult append(CUgraph graph, const Launch *launch, CUgraphNode *node) {
    const CUresult result = add_node(graph, launch, node);
    if (result != CUDA_SUCCESS || graph->node_count == 1) return result;
    return add_edge(graph, graph->nodes[graph->node_count - 2], *node);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments,
                        void **) {
    ENTER();
    const CUDA_KERNEL_NODE_PARAMS parameters = {function, grid_x,  grid_y,       grid_z,   block_x,
                                                block_y,  block_z, shared_bytes, arguments};
    Launch launch;
    CUresult result = read_launch(&parameters, &launch);
    if (result != CUDA_SUCCESS) return result;
    if (capture_of(stream)) return append(capture_of(stream), &launch, &(CUgraphNode){});
    result = launch_run(&launch);
    memory_reach(REACH_NOTHING);
    return result;
}

// Every launch is treated as one that starts early, so the attributes change nothing.
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
    return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                          config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream, arguments,
                          extra);
}

// The child's nodes are taken in the order in which they were added.
CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                                  CUgraph child) {
    ENTER();
    if (count != (graph->node_count > 0) || (count && *dependencies != graph->nodes[graph->node_count - 1]))
        return refuse(CUDA_ERROR_NOT_SUPPORTED, "a child does not follow the last node");
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < child->node_count && result == CUDA_SUCCESS; i++)
        result = append(graph, &child->nodes[i]->launch, node);
    return result;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    count_captures(1);
    return cuGraphCreate(&stream->capture, 0);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    count_captures(-1);
    *graph = stream->capture;
    stream->capture = nullptr;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    ENTER();
    *status = capture_of(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *, CUgraph *graph,
                                const CUgraphNode **dependencies, const CUgraphEdgeData **, size_t *count) {
    *graph = capture_of(stream);
    *count = *graph && (*graph)->node_count;
    *dependencies = *count ? &(*graph)->nodes[(*graph)->node_count - 1] : nullptr;
    return cuStreamIsCapturing(stream, status);
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *dependencies, const CUgraphEdgeData *,
                                           size_t count, unsigned) {
    ENTER();
    CUgraph graph = capture_of(stream);
    if (graph && count == 1 && *dependencies == graph->nodes[graph->node_count - 1]) return CUDA_SUCCESS;
    return refuse(CUDA_ERROR_NOT_SUPPORTED, "a capture does not go on from its last node");
}
