// Chains: recipes as one CUDA graph.
//
// The graph is built node by node, as another thread's device-wide wait would break a capture. From sm_90 on its edges
// are programmatic: a kernel may start while those before it run, and waits for them itself, as recipe.h requires.
// A plugin that wants the stream cuts the graph in two. With STOKER_GRAPHS=off, kernels are launched one by one.
#pragma once

#include "cuda/plugin_call.h"
#include "cuda/store.h"

// Where on the card a chain's buffers are.
typedef struct {
    const Store *store; // null for a guest
    char *arena;
    void **inputs, **outputs; // for each of the plan's
    int *fault;
    const int64_t *sizes; // null, or the plan's on the host, for a chain to start with
    PluginCall **plugins; // for each step, or null to run the stand-ins that their recipes hold
} Places;

void *place_of(const Places *places, const Buffer *buffer);

typedef struct Chain Chain;

// False with STOKER_GRAPHS=off.
bool graphs_are_on(void);

// Runs each recipe after those that the same step of `order` names, or, if `order` is null, after the one before.
Status chain_create(Pool *pool, const Places *places, Recipes recipes, Step *const *order, Chain **chain);

// Leaves out the blocks that have no work at these sizes, from the next chain_rebind() on.
void chain_resize(Chain *chain, const int64_t *sizes);
// Updates the kernels whose blocks have changed, or whose inputs or outputs have moved. It allocates nothing.
Status chain_rebind(Chain *chain, const Places *places);

Status chain_launch(const Chain *chain, CUstream stream);
// Adds the chain to the graph that `stream` is capturing.
Status chain_capture(const Chain *chain, CUstream stream);
