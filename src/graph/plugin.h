// Operators from shared libraries: their rows in the operator table, and their nodes as a plugin sees them.
//
// A plugin's step reads and writes only the arena and constants, so its addresses never change.
#pragma once

#include "graph/lowering.h"

// Opens the libraries until the graph's pool is destroyed, and gives their operators to the nodes that name them.
Status plugins_attach(Graph *graph, const char *const *paths, size_t count);

// The same for one operator, which `path` is said to define.
Status plugin_attach_operator(Graph *graph, const char *path, const stoker_operator *op);
// The path for dlopen(), which with no slash in it would search its own folders and not look where the user is.
const char *local_library(Pool *pool, const char *path);

bool node_is_plugin(const Node *node);

typedef struct {
    stoker_node shown;
    const stoker_operator *op;
} PluginNode;

// The node of a STEP_PLUGIN. `operands` are the addresses of what the step reads and then writes.
PluginNode plugin_node(Pool *pool, const Step *step, stoker_memory memory, void *const *operands);
// Calls one of the operator's functions, unless it is null.
Status plugin_ask(PluginNode *node, stoker_node_call *call);
// Fails with a message that names the node.
Status plugin_refuse(const PluginNode *node, Status status, const char *reason);
// For pool_defer(), once set_up() has succeeded.
void plugin_tear_down(void *node);
