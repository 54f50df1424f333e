// Brings a graph to the form that int8 and fp8 plan: products between QuantizeLinear and DequantizeLinear nodes.
#pragma once

#include "graph/graph.h"

// What calibration found for the tensor of this name: an element is about (byte - zero_point) * scale.
typedef struct {
    const char *name;
    Type type; // int8 or uint8
    int64_t zero_point;
    float scale;
    bool float8; // an int8 with no zero point then holds the bits of an E4M3 float
} Quantum;

typedef VECTOR(Quantum) Quanta;

// For a product with constant weights that is large enough to gain from bytes, the weights' axis of the columns.
// Else -1.
int quantisable_axis(const Node *node);

// Quantises the named tensors of a simplified graph for all of their readers, and the weights of the products that
// multiply them. A name that the graph lacks is passed over. The graph is simplified again.
Status graph_quantise(Graph *graph, Quanta quanta);

// Whether the file has scales of its own.
bool graph_is_quantised(const Graph *graph);
// Fails unless there are scales for the precision fp8, or else for int8.
Status check_scales(const Graph *graph, Quanta quanta, bool float8);
