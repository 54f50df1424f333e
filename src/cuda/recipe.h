// Recipes: the ways in which one step can run as generated kernels. Making them needs no GPU and no CUDA header.
#pragma once

#include "plan/plan.h"

// The searches for tilings that one build has made, which would otherwise be most of the time that generating takes.
// Threads share the list, and each adds to it from its own pool.
typedef struct {
    const struct Searched *_Atomic *latest;
    Pool *pool;
} Searches;

enum { HOPPER = 90 };

// Whether products may run on Hopper's wgmma: not at all, as the tuner finds best, or wherever they can.
typedef enum { WGMMA_OFF, WGMMA_TUNED, WGMMA_ALWAYS } Wgmma;

typedef struct {
    int architecture; // 75, 80, 90, ...
    int multiprocessors;
    size_t shared_bytes; // the most that one block can have
    Wgmma wgmma;
    Searches searches; // zeroed, nothing is remembered
    size_t skipped;    // so many of a product's first recipes are not needed, and may be null
} Target;

// One kernel: `extern "C" __global__ void run(void *argument..., int *fault)`, in a one-dimensional grid and block.
// Every pointer is 16-byte aligned. A kernel stores a fault number in `*fault`, and executes wait_for_inputs() of
// ptx.cuh in every thread before it writes anything or reads anything but constants. Equal sources are the same kernel.
typedef struct {
    const char *source; // may include the headers under ops/ and cuda/kernels/ by those paths
    unsigned blocks, threads;
    size_t shared_bytes; // dynamic
    Buffers arguments;   // the step's own buffers, and constants that the recipe made, such as packed weights
    Ex live_blocks;      // null, or how many of the blocks have work in this run; the others return at once
} Launch;

typedef struct {
    const char *label;       // the tile and the like, such as "product 64x32 k4"; unique among the step's recipes
    VECTOR(Launch) launches; // each waits for the one before
    void *loaded;            // for the program that holds the recipe
} Recipe;

typedef VECTOR(Recipe *) Recipes;

// At least one and at most `limit` recipes for a step, the likeliest to be fastest first, in the plan's pool. Steps
// that differ only in their buffers get the same sources in the same order. A greater limit only adds to the end.
Status recipes_for_step(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes);

// A recipe's own constant has no `data` until it is wanted: this writes its buffer_bytes() to `out`.
// Threads may call it at once, each with its own pool.
Status recipe_constant(Pool *pool, Workers *workers, const Buffer *constant, void *out);
// Equal for two of those that hold the same, as the weights of the trips of a loop do.
const char *recipe_constant_name(const Buffer *constant);

// The families behind recipes_for_step().
Status map_recipes(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes);
Status product_recipes(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes);
Status attention_recipes(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes);
Status bundle_recipes(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes);
Status selection_recipes(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes);
