// Engine files, whose layout docs/engines.md gives. An ONNX file reads as an engine with no settings and no kernels, so
// everything above loads both in one way.
#pragma once

#include "base/key.h"
#include "onnx/onnx.h"
#include "passes/quantise.h"

typedef VECTOR(stoker_dim) Dims;

typedef struct Engine {
    int version;        // of the file's format; 0 for an ONNX file
    const char *writer; // the version of the Stoker that wrote it

    // What lasts from release to release.
    OnnxFiles onnx;
    stoker_precision precision;
    Dims dims;
    Quanta quanta;

    Entries derived; // kernels and tuning choices; empty if another release wrote the file
} Engine;

// A model's file of any kind, read once for all that look at it.
typedef struct {
    const char *path;
    Bytes bytes;
    int threads;
} ModelFile;

// Refuses a file that is too large to be ONNX, unless it is an engine file.
Admit engine_admit;
// The bytes stay while `pool` lives.
Status model_file_take(Pool *pool, const char *path, int threads, Admit *admit, ModelFile *file);

// Reads an engine file or an ONNX file. The results point into its bytes.
Status engine_read(Pool *pool, const ModelFile *file, Engine *engine, Graph **graph);

// Writes the newest format, whole or not at all.
Status engine_write(Pool *pool, const Engine *engine, int threads, const char *path);
