// Choosing each class's recipe: as STOKER_TUNING says, from the cache, or by timing the candidates.
#pragma once

#include "cuda/builder.h"

Status choose_recipes(Builder *builder);

// A class that is to be timed, each of whose steps has at least `candidates` recipes.
typedef struct {
    Class *class;
    size_t candidates;
} Contest;

typedef VECTOR(Contest) Contests;

// Chooses the fastest recipe of each contest. It leaves nothing on the card.
Status tune(Builder *builder, Contests contests);
