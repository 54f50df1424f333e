// No one tile suits both a short sentence and a full batch. So a flexible build has kernels for a few sizes of input,
// which share its weights and its arena, and a run takes those of the first tier that is large enough.
#pragma once

#include "cuda/recipe.h"

typedef struct {
    const int64_t *sizes; // that its kernels are chosen for; null if the plan has none
    double elements;      // of the inputs, at those sizes
    Recipes recipes;      // for each step
} Tier;

typedef VECTOR(Tier) Tiers;

// At least one, from the smallest up, with no recipes yet.
Tiers tiers_of(Pool *pool, const Plan *plan);
// It allocates nothing.
size_t tier_for(const Plan *plan, Tiers tiers, const int64_t *sizes);
