// A model from the inside, for the layers that join their own nodes to a file's graph.
#pragma once

#include "passes/quantise.h"
#include "plan/executor.h"

// Changes the graph of a file, already simplified, before it becomes a model. It runs under guarded(), and it
// binds the free dimensions itself. So far `model` has only its device and stoker_model_dims().
// What TensorRT runs is one node of that graph, of the domain "stoker" and this type.
#define OPAQUE_NODE "TensorRT"
typedef Status GraphEdit(Graph *graph, const stoker_model *model, void *context);

// stoker_model_load() with an edit; the model's inputs and outputs are then the edited graph's. A bounded input accepts
// a tensor whose shape[0] is anything up to the bound, with no new build.
Status model_load_edited(const char *path, const stoker_options *options, GraphEdit *edit, void *context,
                         stoker_model **model);
// stoker_model_load() with the scales that calibration has found.
Status model_load_quantised(const char *path, const stoker_options *options, Quanta quanta, stoker_model **model);

// Destroys the model with the pool.
void model_hold(Pool *pool, stoker_model *model);

Device *model_device(const stoker_model *model);
