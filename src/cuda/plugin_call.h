// A plugin's node in one runner on a GPU, and the services that the plugin gets there. All of it runs inside the
// context.
#pragma once

#include "cuda/card.h"
#include "graph/plugin.h"

typedef struct PluginCall PluginCall;

// Sets the node up until `pool` is destroyed. `operands` are the addresses of what the step reads and then writes.
Status plugin_call_open(Pool *pool, Card *card, const Step *step, void *const *operands, PluginCall **call);

// Whether the plugin does its work on the stream by itself, and so cannot be in a graph.
bool plugin_call_needs_stream(const PluginCall *call);
// Refuses such a plugin.
Status plugin_call_check_capture(const PluginCall *call);

// Has any other plugin give its kernels to `take`, in order.
typedef Status KernelTaker(void *context, const CUDA_KERNEL_NODE_PARAMS *kernel);
Status plugin_call_launch(PluginCall *call, KernelTaker *take, void *context);

// Queues the work of either kind.
Status plugin_call_enqueue(PluginCall *call, CUstream stream);
