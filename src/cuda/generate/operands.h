// What the sources of products and of attention share: how operands reach the tensor cores, and sums the result.
#pragma once

#include "cuda/generate/emit.h"

enum { GRANULE_BYTES = 16, MMA_ROWS = 16, MMA_COLUMNS = 8 };

// Rounding errors do not average out in a short sum, and networks of thin layers magnify them. Such a product waits for
// memory anyway, so it gets more precision: corrected TF32, or float16 weights in two terms.
enum { SHORT_TF32_SUM = 64, SHORT_HALF_SUM = 32 };

// Whether the step's products are in float32 with no tensor cores.
bool multiplies_exactly(const Plan *plan, const Target *target, const Step *step);

// How many values a variable takes at the sizes that kernels are made for; its bound if the data decides.
int64_t usual_extent(const Plan *plan, Ex variable);

bool fits_int_coordinates(const Step *step);

typedef struct {
    const char *name;
    int64_t value;
} Size;

// Adds a template's macros, and Element as the type that it multiplies.
void sizes_write(Source *source, const Step *step, size_t count, const Size *sizes);
// Adds work_of(), which says how much there is to do in this run. Where no size varies, the compiler sees constants.
void work_write(Source *source, const char *members, size_t count, const Ex *values);

static inline int granule_lanes(const Step *step) { return GRANULE_BYTES / (int)stoker_type_size(step->product.type); }

static inline Ex first_lane_times(const Emitter *emitter, Ex vector) {
    return ex_add(ex_times(vector, emitter->lanes), emitter->lane);
}

// Whether a granule of an operand is in memory as the product wants it, or else is zero.
bool can_copy(const Emitter *emitter, const Step *step, Ex granule);
// The C expression of an operand's lanes as the product's elements.
const char *emit_elements(Emitter *emitter, const Step *step, Ex value);

// Adds LANES, and the struct Output that finishes so many consecutive columns. `extents` are those of the step's
// variables, rounded up to whole tiles.
void output_write(Source *source, const Step *step, int lanes, const int64_t *extents, Stores stores);
