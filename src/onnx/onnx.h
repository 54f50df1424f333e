// ONNX files to graphs.
#pragma once

#include "graph/graph.h"

// Reads a file into a graph in normal form. Constants may point into the file, which stays mapped while `pool` lives.
// Nodes that Stoker cannot run are kept, so that all of them can be reported at once.
Status onnx_read(Pool *pool, const char *path, Graph **graph);
