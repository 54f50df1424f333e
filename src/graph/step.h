// Steps and buffers: what operators are lowered to, and what a plan is made of after fusion.
#pragma once

#include "graph/sizes.h"

// No plan has a shared buffer: it is a part of a block's shared memory, which a kernel's generator makes.
typedef enum { BUFFER_ARENA, BUFFER_INPUT, BUFFER_OUTPUT, BUFFER_CONSTANT, BUFFER_SHARED } BufferRole;

struct Buffer {
    BufferRole role;
    size_t number; // in a plan: from 1, in order of first use
    Type type;
    int rank;
    int64_t dims[MAX_RANK];
    Ex extents[MAX_RANK];      // null, or how much of the dimension means anything in this run
    int64_t strides[MAX_RANK]; // in elements; inputs, outputs and the operands of TopK and NMS are dense and row-major
    int64_t length;            // elements from the first address to the last, padding included
    const void *data;          // BUFFER_CONSTANT
    size_t port;               // BUFFER_INPUT, BUFFER_OUTPUT: the index in the plan's list
    size_t offset;             // BUFFER_ARENA: bytes into the arena, a multiple of ARENA_ALIGNMENT
    bool bounded;              // BUFFER_INPUT: the memory may be shorter than `length`; only what is there is read
    bool halved;               // BUFFER_INPUT: float32, but every step that reads it first rounds it to float16
    Ex limit;                  // null, or the elements that an input's or output's memory has in this run
    bool kept;                 // it is written whether or not anything loads it, as a size or a check must be
    Buffer *softmax_of;        // null, or the scores that it is the softmax of, along the last axis
    int overflow_fault;        // if not 0, float32 narrowed to float16: the fault for a finite value that does not fit
};

enum { ARENA_ALIGNMENT = 128 };

static inline size_t buffer_bytes(const Buffer *buffer) {
    return (size_t)buffer->length * stoker_type_size(buffer->type);
}

// A dense row-major buffer in the arena.
Buffer *buffer_create(Pool *pool, Type type, int rank, const int64_t *dims);

// An element of a dense buffer, an index an axis. That of a constant at a known place is a constant expression.
Ex buffer_read(Exprs *exprs, Buffer *buffer, const Ex *index);

// The places of a product's variables in Step.variables, Product.a_variables and Product.b_variables.
enum { OUT_GROUP, OUT_IMAGE, OUT_Y, OUT_X, OUT_COLUMN, PRODUCT_RANK };
enum { A_GROUP, A_IMAGE, A_Y, A_X, A_CHANNEL };
enum { B_GROUP, B_COLUMN, B_TAP_Y, B_TAP_X, B_CHANNEL };

// A grouped 2-D convolution, which a matrix product is with one tap. Its float sum at (group, image, y, x, column) is
//     a(group, image, y * stride[0] + tap_y * dilation[0], x * stride[1] + tap_x * dilation[1], channel)
//     * b(group, column, tap_y, tap_x, channel)
// over the taps and channels. Padding is a select inside `a`. Extents are those of the variables; none is empty.
// With one tap, strides and dilations are 1, and every output position is along x: image and y have extent 1.
typedef struct {
    Ex a, b;
    Ex a_variables[PRODUCT_RANK], b_variables[PRODUCT_RANK];
    int64_t stride[2], dilation[2];
    // What the GPU multiplies in: float32, float16, or a byte that holds `a` + `zero_point`, with `b` as int8.
    Type type;
    int64_t zero_point;
    bool float8;        // `a` and `b` are int8 that hold the bits of the E4M3 floats that are multiplied
    int overflow_fault; // as in Buffer, for operands that are narrowed on their way in
} Product;

typedef enum { STEP_MAP, STEP_PRODUCT, STEP_TOP_K, STEP_NMS, STEP_BUNDLE, STEP_PLUGIN, STEP_ATTENTION } StepKind;

typedef VECTOR(Buffer *) Buffers;

// The nodes behind a step: one, or those of two steps. Fusion only links them, so long chains cost nothing.
typedef struct Origin {
    const struct Node *node;
    const struct Origin *parts[2];
} Origin;

typedef struct Step {
    StepKind kind;
    const char *name; // of a node that it came from, for messages; never put into generated source

    // STEP_MAP and STEP_PRODUCT: for every point of `variables`, `value` is stored in writes.at[0] at `address`. In a
    // plan, a map's variables are in the order of the output's strides, the fastest last. `value` has the kind of the
    // buffer's type, and an integer is within the type's range.
    int rank;
    Ex variables[MAX_RANK];
    Ex value;
    Ex index[MAX_RANK]; // the position in the output, an index an axis
    Ex address;         // the same, flat; set in a plan
    Product product;

    // STEP_ATTENTION, on a GPU: a product of one tap whose `a` goes through a softmax along its channels, the keys. The
    // accumulator in that `a` is the sum of `scores`, whose groups, rows and columns are its groups, rows and channels.
    Product scores;
    bool zeroes_nan; // a row of that softmax that is NaN, as it is where all keys are masked, counts as 0

    // In a plan, every buffer that the step reads, once, and what it writes. TopK and NMS list their operands by
    // position instead, never null; ops/selection.h gives their meaning and that of `settings`. So does a plugin, whose
    // workspace is the last that it writes.
    Buffers reads, writes;
    const void *settings;

    // STEP_BUNDLE, on a GPU: a product, and steps after it that one kernel can run too, since no block of it needs
    // another's results. Either a block has a slice of the channels in every stage, or each has all of the product.
    VECTOR(struct Step *) stages;
    bool sliced;
    bool hidden; // of a stage: only other stages read its result

    VECTOR(size_t) after; // in a plan: earlier steps to wait for, by index; the rest may run at the same time
    const Origin *origin; // null for the copy of an output
} Step;

typedef VECTOR(Step *) Steps;

// Notes that `whole` now does the work of `part` too. A step's stages need no such note.
void step_absorb(Pool *pool, Step *whole, const Step *part);
// The nodes whose work a step does, once each and in no particular order.
typedef VECTOR(const struct Node *) StepNodes;
StepNodes step_nodes(Pool *pool, const Step *step);
// Whether one of its `writes` passes only between its stages, and is never stored.
bool step_hides(const Step *step, const Buffer *buffer);
// Such as "map" or "product".
const char *step_kind_name(const Step *step);

// Whether its value is a function of the sum of `product`.
static inline bool step_multiplies(const Step *step) {
    return step->kind == STEP_PRODUCT || step->kind == STEP_ATTENTION;
}

// The expressions of a step that may load, as far as it has them. Returns how many there are.
enum { BODY_VALUE, BODY_A, BODY_B, BODY_QUERY, BODY_KEY, MAX_BODIES };
int step_bodies(Step *step, Ex *bodies[MAX_BODIES]);
// ex_rewrite() of each of them.
void rewrite_step(Step *step, Ex (*visit)(void *context, Ex e), void *context);

bool loads_only_constants(Pool *pool, Ex e);

// Whether a map or product depends on a size that varies.
bool step_varies(const Step *step);

// The trips of the reductions' loops that `e`, a part of the step's value, stands in.
double inner_trips(const Step *step, Ex e);

// A row map, such as a norm or a softmax, has a long reduction along one of its own variables. The threads of a row
// share that, so it is computed once. Gives the variable's place, or -1.
enum { SHORTEST_ROW = 33, LONGEST_ROW = 4096 };
int row_variable(Pool *pool, const Step *step);
// The place of a map's variable of `length` values that `e` does not depend on, if rows may be that long; else -1.
int row_beside(const Step *step, Ex e, int64_t length);

// Whether each group of a product has so few channels and columns that it is better looped over than multiplied as
// matrices, as in a depthwise convolution. Its tensors are then laid out with the groups innermost.
bool product_is_thin(const Step *step);
// Whether a GPU may run it as loops: it is thin, or has one row, which wastes the tensor cores, or its operand loops.
bool product_may_loop(const Step *step);
// The product's sum as a reduction over the step's variables.
Ex product_as_reduction(const Step *step);
// The product's value with `sum` in place of the accumulator.
Ex product_value_of(const Step *step, Ex sum);
// A map or product of a plan as a map, with the variables that have more than one value.
Step step_as_map(const Step *step);
// The number of points of `variables`.
int64_t points_of(int count, const Ex *variables);
