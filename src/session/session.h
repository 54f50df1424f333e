// A session from the inside.
#pragma once

#include "session/internal.h"

// A runner, and the shapes that it was last made ready for.
typedef struct Slot {
    Pool *pool; // holds the slot itself
    Build *build;
    Runner *runner;
    Shape *shapes;
    int64_t *sizes;
    stoker_tensor *outputs;  // as stoker_session_prepare() describes them
    unsigned *measured_axes; // of each: a bit for every dimension that the data decides
    size_t extent_count;     // of all those
    bool captured;           // a graph of the caller's holds its addresses and sizes, so it never changes or goes
    bool unchecked;          // it has a run that was not finished
    struct Slot *next;
} Slot;

struct stoker_session {
    Pool *pool; // holds the session itself
    stoker_model *model;
    Stream *stream; // null on the CPU
    size_t input_count;
    Demand demand;    // of the current call; its precision is the model's until a run overflows float16
    Slot *slots;      // the latest used first
    Slot *started;    // of the latest run
    bool undelivered; // that has outputs on the host, and was not finished

    // Behind `demand`, and of the current call.
    Shape *shapes;
    size_t *outputs;
    Content *contents;
    const stoker_tensor **inputs;
    int64_t *sizes;
    Binding *input_bindings, *output_bindings;
    int64_t *extents; // the true length of each dimension that the data decides
};

// What a slot's runner is started and finished by.
static inline const Executor *slot_executor(const Slot *slot) { return slot->build->program->device->executor; }

// Whether slots_choose() would find one that is open.
bool slots_serve(const stoker_session *session);
// Brings a slot for the session's demand to the front.
Status slots_choose(stoker_session *session, bool captured);
// Closes the slots that are of no more use: with `all` every one, and else those of another precision.
void slots_close(stoker_session *session, bool all);

// Sets the session's bindings for the front slot.
Status bindings_set(stoker_session *session, const stoker_tensor *outputs);
// Describes a slot's outputs in the caller's tensors. With `extents` they get their true shapes.
void outputs_describe(const Slot *slot, const int64_t *extents, stoker_tensor *outputs);
