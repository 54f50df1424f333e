// One kernel's source while it is written: its constants, its functions and the arguments that they use.
//
// Arguments are named in order of first use and fault numbers travel in an argument, so nothing in the text tells apart
// two steps that differ only in their buffers. No text of the model's ever gets into it.
#pragma once

#include "cuda/recipe.h"

enum { WARP = 32 };

typedef struct {
    Plan *plan;
    Pool *pool; // scratch, until source_finish()
    Text head, body;
    Buffers arguments;
    VECTOR(int32_t) faults;
    ExList sizes;
    Ex live_blocks;     // as in Launch
    int overflow_fault; // for what the kernel passes to Overflow::watch()
} Source;

Source *source_start(Plan *plan);

// A macro for the templates.
void source_define(Source *source, const char *name, int64_t value);
// The pointer to a buffer, in a function that has `Memory &m`.
const char *source_buffer(Source *source, Buffer *buffer);
// The value of an EX_SIZE, likewise.
const char *source_size(Source *source, Ex size);
// The expression for one of the plan's fault numbers.
const char *source_fault(Source *source, int fault);

// A recipe whose kernel calls `compute(Memory &m)`. `body` defines that, or includes the template that does.
Recipe *source_finish(Source *source, const char *label, int64_t blocks, int64_t threads, size_t shared_bytes);

// A constant of `type` that holds `value` at each point of `variables`, computed when recipe_constant() asks for it.
Buffer *derived_constant(Plan *plan, Type type, Ex value, int rank, const Ex *variables);
// Has such a constant of float32 rounded as round_to_tf32() of ptx.cuh would.
void derived_round_to_tf32(Plan *plan, Buffer *constant);

// CUDA's name for how a buffer stores an element.
const char *stored_type_name(Type type);
