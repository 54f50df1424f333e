// Expressions as CUDA statements.
//
// A thread works on a few lanes at once, which one variable numbers. What does not depend on it is computed once, and
// loads and stores of consecutive lanes become one wide access. Every value is declared apart from the statement that
// computes it, so that the statements can be cut into the methods of a struct.
#pragma once

#include "cuda/generate/source.h"

// The C expression for each lane of a value.
typedef const char *const *Lanes;

// A granule of bytes has the most.
enum { MAX_LANES = 16 };

typedef struct {
    Source *source;
    Pool *pool;
    Ex lane; // the constant 0 for one lane
    int lanes;
    Ex across;      // null, or a variable that differs between threads; reducing over it calls reduce_across_threads()
    int neighbours; // the threads from one of its values to the next
    Text declarations, code;
    Table known; // Lanes by expression
    ExList scope;
    int names, branches;
} Emitter;

Emitter *emitter_start(Source *source, int lanes);
// A new variable below `extent` whose value is that of the C expression.
Ex emit_input(Emitter *emitter, int64_t extent, const char *value);
// What stands for the array of floats called `name`, an element a lane.
Ex emit_array(Emitter *emitter, const char *name);

Lanes emit(Emitter *emitter, Ex e);

// Where a step's value goes: to its buffer, to shared memory for the next stage of a bundle, or to both.
typedef struct {
    int count;
    Buffer *buffers[2];
    Ex addresses[2];
} Stores;

static inline Stores stores_of(const Step *step) { return (Stores){1, {step->writes.at[0]}, {step->address}}; }
// The same stores at another point.
Stores stores_at(Stores stores, int count, const Ex *variables, const Ex *index);
// Stores `value` in the lanes where `wanted`.
void emit_stores(Emitter *emitter, const Stores *stores, Ex wanted, Ex value);
// Computes their addresses now, where the compiler would leave that for later.
void emit_store_addresses(Emitter *emitter, const Stores *stores);

// Starts the loads in `e` whose places depend on no data, while they fit in `registers`. Before the wait those are the
// loads of constants, and of the others only the first few addresses are computed.
void emit_loads(Emitter *emitter, Ex e, bool before_wait, int registers);

// Ends a function or a method: gives the statements so far and starts anew. The values stay known.
const char *emitter_cut(Emitter *emitter);
// Adds a whole function to the source.
void emitter_finish(Emitter *emitter, const char *signature);

// Loads

// Where a choice between loads and one constant finds a lane: at `pointer` if `wanted`, and else it is `fill`.
typedef struct {
    const char *pointer, *wanted;
} Place;

// What such a choice looks like. It costs one load however many arms it has, as for a padded concatenation.
typedef struct {
    Type type;
    Ex fill; // null if every arm is a load
    int loads;
    bool constant;   // it reads constants alone
    bool positional; // no data decides what it reads
    bool wide;       // each load is of consecutive, aligned lanes
    bool uniform;    // all lanes take the same arm
} Fetch;

// Whether `e` is such a choice, or a plain load, and none of its loads is known yet.
bool fetch_of(const Emitter *emitter, Ex e, Fetch *fetch);
Place emit_place(Emitter *emitter, Ex e, int lane);
Lanes emit_fetch(Emitter *emitter, Ex e, const Fetch *fetch);
// Whether the lanes of `address` are one aligned vector of the buffer.
bool is_wide_access(const Buffer *buffer, Ex address, Ex lane);

// For the two files behind this header

// Declares a value and gives its name.
const char *emit_declare(Emitter *emitter, const char *type);
const char *emit_lane(Emitter *emitter, Ex e, int lane);
// The elements of the array `name`.
Lanes lanes_of(Emitter *emitter, const char *name);
// Whether every variable of `e` has a value here.
bool is_bound(const Emitter *emitter, Ex e);
const char *value_type_name(Ex e);
