// ONNX files to graphs.
#pragma once

#include "base/files.h"
#include "base/workers.h"
#include "graph/graph.h"

typedef struct {
    const char *location; // as the model names it
    Bytes content;
} DataFile;

// A model's bytes, and those of its external data.
typedef struct {
    Bytes model;
    const char *path; // if not null, data that the list lacks is read from beside this file and added
    VECTOR(DataFile) data;
} OnnxFiles;

// Refuses a file that is too large to be ONNX.
Admit onnx_admit;

// Reads a graph in normal form, whose constants may point into the files. Nodes that Stoker cannot run are kept, so
// that all of them can be reported at once.
Status onnx_read(Pool *pool, Workers *workers, OnnxFiles *files, Graph **graph);
