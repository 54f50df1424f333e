// The rig on which chains are timed: memory for one run of a plan at its usual sizes, filled with made-up data, and a
// stopwatch.
#pragma once

#include "cuda/chain.h"

typedef struct {
    Pool *pool;
    Places places; // its fault word is on the card, and nobody reads it
    CUstream stream;
    VECTOR(CUevent) events;
} Rig;

Status rig_create(Pool *pool, const Store *store, const Plan *plan, Rig *rig);

enum { MOST_ROUNDS = 15 };

// A chain in a race, and the microseconds that one launch of it took in each round.
typedef struct {
    Chain *chain;
    int rounds;
    double times[MOST_ROUNDS];
    const Chain *primer; // null, or what fills the caches in the chain's place
} Lap;

// In each round every chain in turn is launched once, which fills the caches with its own data, and then `launches`
// times against the clock. Taking turns makes a drift of the card's clock hit them all alike.
Status rig_race(Rig *rig, size_t count, Lap *laps, int rounds, int launches);

double lap_time(const Lap *lap);
// How much less time `lap` takes than `other` of the same race, and the standard error of that.
double lap_gain(const Lap *lap, const Lap *other, double *error);
