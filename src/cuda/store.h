// What recipes need on the card: their kernels, once for each source, and their constants, once for each Buffer.
// It all lives as long as the store's pool. Threads may share a store that no longer grows.
#pragma once

#include "cuda/builder.h"

typedef struct {
    CUfunction function;
    int registers, most_threads;
    int static_shared_bytes, local_bytes;
} Kernel;

typedef struct Store {
    Pool *pool;
    Card *card;
    const struct Store *parent; // null, or a store whose contents count as this one's too
    Table kernels, constants;
    Table originals; // the first of the recipes' own constants that has each name
    size_t constant_bytes, allocations;
    Entries *cubins; // if not null, it gets a copy of each kernel's
} Store;

Store *store_create(Pool *pool, Card *card, const Store *parent);

// Each adds what the store lacks. The constants of one call share an allocation.
Status store_add_kernels(Store *store, Builder *builder, Recipes recipes);
Status store_add_constants(Store *store, Builder *builder, Recipes recipes);

// Null if it was not added.
const Kernel *store_kernel(const Store *store, const Launch *launch);
void *store_constant(const Store *store, const Buffer *constant);

// Whether the card has the registers and shared memory for a block of each of a recipe's kernels, which were added.
bool store_can_launch(const Store *store, const Recipe *recipe);

// Adds all that the builder's chosen recipes need. A step whose recipe cannot launch moves on to one that can.
Status store_add_chosen(Store *store, Builder *builder);
