// RNN, GRU and LSTM: what recurrent.c reads from a node, and recurrent_steps.c lowers.
#pragma once

#include "graph/operators/rules.h"

enum { CELL_RNN, CELL_GRU, CELL_LSTM };
enum { LAYER_X, LAYER_W, LAYER_R, LAYER_BIAS, LAYER_LENGTHS, LAYER_H, LAYER_C, LAYER_PEEPHOLES };
enum { FORWARD, REVERSE, BIDIRECTIONAL };

// Each costs a few kernels in the plan.
enum { MAX_TIME_STEPS = 8192 };

typedef struct {
    const char *name;
    float alpha, beta;
} Activation;

typedef struct {
    int cell, direction;
    int64_t directions, gates;
    bool batch_first;
    Activation activations[2][3]; // of each direction: ONNX's f, g and h
} Layer;

Status layer_read(const Node *node, Layer *layer);
Ex activation_apply(Activation activation, Ex x);
Status layer_lower(Lowering *lowering, const Node *node);
