// The stages of plan_create(), in order. Until plan_lay_out(), a load has one index an axis.
#pragma once

#include "plan/plan.h"

// Has each node's rule say what it computes, and sets the plan's inputs and outputs.
Status plan_lower(Plan *plan, const Graph *graph);

static inline bool multiplies_bytes(const Plan *plan) {
    return plan->options.gpu && uses_bytes(plan->options.precision);
}
// Whether products write the buffer, or read it, as bytes.
static inline bool is_quantised(const Plan *plan, const Buffer *buffer) {
    return multiplies_bytes(plan) && type_is_byte(buffer->type);
}

// With the int8 precision, has products of dequantised bytes multiply the bytes.
void plan_find_bytes(Plan *plan);

// Makes one step of a product, a softmax of it, and the product that multiplies that.
void plan_find_attention(Plan *plan);

// Makes one product of two that are added.
void plan_join_products(Plan *plan);

// Inlines maps into their users, joins maps to the products before them, drops unused steps, and sets `reads`.
void plan_fuse(Plan *plan);

// Makes one product of those that give an attention its queries, keys and values.
void plan_join_projections(Plan *plan);

// Divides the sum of a deep, small product between more blocks, where a row map then adds the parts.
void plan_split_products(Plan *plan);

// Chooses the type of each arena buffer and product.
void plan_choose_types(Plan *plan);

// Chooses each buffer's strides, and makes every load and store flat.
void plan_lay_out(Plan *plan);

// Gives long reductions with few results a first step that many blocks can share.
void plan_split_reductions(Plan *plan);

// Puts small steps into the kernel of the product before them.
void plan_bundle(Plan *plan);

// stages.c

// Sets the `reads` of a map or product from its expressions.
void step_list_reads(Pool *pool, Step *step);
// The distinct loads in `e`.
ExList loads_of(Pool *pool, Ex e);
bool has_op(Pool *pool, Ex e, ExprOp op);
// Whether the step's variables are its output's index, as they are for every map but a lowered product.
bool is_indexed_plainly(const Step *step);
Ex replace_load(Ex e, Ex load, Ex value);
// What a product adds to its sum, or null if it does anything else.
Ex bias_of(Pool *pool, const Step *step);
// Two expressions of products, one after the other along the variable at `place`. `variables` are the first's, and get
// a longer one there.
Ex chain_along(int place, Ex first, Ex *variables, Ex second, const Ex *second_variables);
void plan_drop_null_steps(Plan *plan);

// Who uses a buffer. Maps and products are among the readers only once fusion has set their `reads`.
typedef struct {
    Step **writer; // its place in the plan, or null
    Steps readers;
    bool opaque;  // one of them has no expressions
    size_t loads; // for the caller to count
} Traffic;

Table plan_traffic(Pool *pool, const Plan *plan);
Traffic *traffic_of(Table *table, const Buffer *buffer);
// The step whose result `load` reads. Null if there is none, or if `load` is another expression.
Step *writer_of(Table *table, Ex load);
// The same, if that is a map with no loop and no check.
const Step *plain_map_behind(Table *table, Ex load);
