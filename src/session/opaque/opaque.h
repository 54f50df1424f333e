// Models that a module runs whole: a TensorRT plan, or an ONNX file that TensorRT builds. Such a model has a graph for
// its ports and ranges, and builds and slots like any other, so the session's run path is the same.
#pragma once

#include "engine/engine.h"
#include "session/internal.h"
#include "session/opaque/table.h"

// A plan that the module has loaded. It lasts as long as the model.
typedef struct {
    OpaqueEngine *engine;
    int port_count;
    OpaquePort *ports;
    size_t *places;  // of each port among the model's inputs or outputs
    Entries derived; // the plan itself, if it was built from ONNX
} OpaquePlan;

typedef struct OpaqueProfile {
    const struct Opaque *owner;
    const OpaquePlan *plan;
    int number;
    Shape *least, *usual, *most; // of the model's inputs
    const struct OpaqueProfile *next;
} OpaqueProfile;

typedef struct Opaque {
    const OpaqueModule *module;
    const char *release; // such as "TensorRT 11.1.0"
    Device *device;
    bool may_capture;
    const char *onnx_path; // null for a plan file
    Key key;               // of the release and the plugins
    size_t input_count;
    _Atomic(const OpaqueProfile *) profiles; // sessions read the list with no lock
} Opaque;

// plan_file.c

typedef struct {
    Bytes plan;          // `at` is null if the file is something else
    const char *builder; // such as "TensorRT 10.3.0", or only "TensorRT" if the header does not tell
    VECTOR(Property) metadata;
} PlanFile;

// Only `plan` points into the source, and nothing reads it after opaque_load().
Status plan_file_read(Pool *pool, const ModelFile *source, PlanFile *file);
// As engine_admit(), but a plan of any size passes too.
Admit plan_file_admit;

// load.c, in the order of a load

// In place of engine_read(); it also sets the model's `opaque` and `device_detail`.
Status opaque_load(const ModelFile *source, const stoker_options *options, const PlanFile *file, stoker_model *model,
                   Engine *engine, Graph **graph);
// In place of graph_simplify().
Status opaque_prepare(const stoker_model *model, Graph *graph);
// Has builds read the inputs whose values decide shapes.
void opaque_want_contents(const stoker_model *model);

// module.c

// Opens the module, the device and the plugins.
Status opaque_open(Pool *pool, const stoker_options *options, Opaque **opaque, const char **device_detail);

// Each call of the module stands between these two, with no allocation from a pool. The second fails with the module's
// own words unless `succeeded`.
Status opaque_enter(const Opaque *opaque);
Status opaque_leave(const Opaque *opaque, bool succeeded, Status failure, const char *task);

// plans.c

// Loads a plan file for good, and describes it as a graph with no nodes and the ranges of its dimensions.
Status opaque_read(Pool *pool, Opaque *opaque, const PlanFile *file, Graph **graph, Dims *dims);
// Adds a profile for these shapes of a model's ONNX file, from the cache or else newly built. It needs the model's
// lock.
Status opaque_compile(Pool *scratch, stoker_model *model, Shape *least, Shape *usual, Shape *most);
// Of the profiles that allow these shapes, the one that was tuned for the nearest; null if there is none.
const OpaqueProfile *opaque_choose(const Opaque *opaque, const Shape *shapes);
Status opaque_no_profile(Pool *scratch, const stoker_model *model, const Shape *shapes);

// runner.c

// `gather` is null, or a program from the build's strided inputs to dense copies of them.
void opaque_program(const stoker_model *model, Build *build, Program *gather);
// Readies a runner of such a program for new shapes, and describes its outputs as a Slot does.
Status opaque_reshape(Runner *base, const Shape *shapes, stoker_tensor *outputs, unsigned *measured_axes);

// node.c

// A graph of one node that runs `model`, which must outlive it, so that other nodes can be joined to that.
Status opaque_as_node(Pool *pool, stoker_model *model, Graph **graph);
