// Chains: recipes as one CUDA graph.
//
// The graph is built node by node, as another thread's device-wide wait would break a capture. From sm_90 on its edges
// are programmatic: a kernel may start while those before it run, and waits for them itself, as recipe.h requires.
#pragma once

#include "cuda/store.h"

// Where on the card a chain's buffers are.
typedef struct {
    const Store *store;
    char *arena;
    void **inputs, **outputs; // for each of the plan's
    int *fault;
} Places;

typedef struct Chain Chain;

// Runs each recipe after those that the same step of `order` names, or, if `order` is null, after the one before.
Status chain_create(Pool *pool, const Places *places, Recipes recipes, Step *const *order, Chain **chain);

// Updates the kernels whose inputs or outputs have moved. It allocates nothing.
Status chain_rebind(Chain *chain, const Places *places);

Status chain_launch(const Chain *chain, CUstream stream);
