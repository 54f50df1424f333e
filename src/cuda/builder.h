// The state of one plan's way to a program: each step's recipes, and which of them is chosen.
#pragma once

#include "cuda/card.h"
#include "cuda/compiler.h"
#include "cuda/workspace.h"

// A candidate's measured times, in microseconds; 0 where it was not measured.
typedef struct {
    double among_neighbours, in_whole_graph;
} Timing;

// Steps whose first recipes are the same kernels. They share one choice, here and through the cache in other models.
typedef struct {
    VECTOR(size_t) steps;
    Key key;
    Timing *timings; // of its first recipes, if this build tuned it
    size_t timing_count;
} Class;

typedef VECTOR(Class *) Classes;

typedef struct {
    Class *class;
    Pool *pool;    // holds the workspace and the recipes, and ends with the plan
    Pool *scratch; // ends with the build
    Workspace *workspace;
    Recipes recipes;             // those that were needed so far; others before the last may be null
    size_t first_wanted, wanted; // of the next builder_generate()
    size_t chosen;
} Choice;

typedef enum { GENERATING, COMPILING, LOADING, TUNING, PHASE_COUNT } Phase;

typedef struct {
    Pool *pool; // ends with the build
    Card *card;
    Plan *plan;
    Compiler compiler;
    Choice *choices; // for each step
    Classes classes;
    const struct Searched *_Atomic searched;
    Phase phase;
    double phase_start, seconds[PHASE_COUNT];
} Builder;

// The most recipes that the tuner tries for a step, unless STOKER_TUNING says otherwise. Compiling them is most of a
// build, so only a kernel that serves many layers gets the longer search.
enum { CANDIDATES = 12, CANDIDATES_FOR_MANY = 32, CANDIDATES_FOR_TIER = 5 };
enum { MANY_LAYERS = 6, MOST_LAYERS = 100 }; // beyond those are the trips of a loop, too many to generate it all for

// Makes each step's first recipe, chooses it, and finds the classes.
Status builder_start(Builder *builder, Pool *pool, Card *card, Plan *plan, Progress progress);

// Counts the time from now on as `phase`, and returns the phase that ends.
Phase builder_phase(Builder *builder, Phase phase);

// Asks for the recipes from number `first` to before `limit`, for each step of a class.
void builder_want(Builder *builder, const Class *class, size_t first, size_t limit);
// Makes all the recipes that are wanted, on all cores. A step that gets more has its earlier ones made anew, with new
// constants.
Status builder_generate(Builder *builder);
// How many recipes, up to `limit`, every step of a class has.
size_t class_count(const Builder *builder, const Class *class, size_t limit);

void builder_choose(Builder *builder, const Class *class, size_t index);

static inline Recipe *builder_chosen(const Builder *builder, size_t step) {
    return builder->choices[step].recipes.at[builder->choices[step].chosen];
}

// The recipes of a class's first step, which stand for those of the others.
static inline Recipes class_recipes(const Builder *builder, const Class *class) {
    return builder->choices[class->steps.at[0]].recipes;
}

// Every step's chosen recipe, in order.
Recipes builder_all_chosen(Pool *pool, const Builder *builder);

// Identifies a recipe's kernels and how they are launched, but not its buffers.
Key recipe_key(const Recipe *recipe);
