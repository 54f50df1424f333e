// Constant folding, one node at a time.
#pragma once

#include "plan/executor.h"

// `Folder folder = {graph, scratch}`, where `scratch` is a pool that lives for the pass.
typedef struct {
    Graph *graph;
    Pool *scratch;
    Device *cpu;   // opened at first need
    int64_t grown; // elements that folding has added to the graph's constants
} Folder;

// If the outputs of `node`, whose shapes are inferred, can be known now, makes them constants and sets `*folded`.
Status fold_node(Folder *folder, const Node *node, bool *folded);
