// Choosing each class's recipe: as the engine file or STOKER_TUNING says, from the cache, or by timing the candidates.
#pragma once

#include "cuda/builder.h"

Status choose_recipes(Builder *builder);
// Adds the choices to `entries`, as an engine file carries them.
void keep_choices(Pool *pool, const Builder *builder, Entries *entries);

// A class that is to be timed, each of whose steps has at least `candidates` recipes.
typedef struct {
    Class *class;
    size_t candidates;
} Contest;

typedef VECTOR(Contest) Contests;

// Chooses the fastest recipe of each contest. It leaves nothing on the card.
Status tune(Builder *builder, Contests contests);
