// The stages of plan_create(), in order. Until plan_lay_out(), a load has one index an axis.
#pragma once

#include "plan/plan.h"

// Has each node's rule say what it computes, and sets the plan's inputs and outputs.
Status plan_lower(Plan *plan, const Graph *graph);

// Makes one product of two that are added.
void plan_join_products(Plan *plan);

// Inlines maps into their users, joins maps to the products before them, drops unused steps, and sets `reads`.
void plan_fuse(Plan *plan);

// Chooses the type of each arena buffer and product.
void plan_choose_types(Plan *plan);

// Chooses each buffer's strides, and makes every load and store flat.
void plan_lay_out(Plan *plan);

// Gives long reductions with few results a first step that many blocks can share.
void plan_split_reductions(Plan *plan);

// Puts small steps into the kernel of the product before them.
void plan_bundle(Plan *plan);

// Sets the `reads` of a map or product from its expressions.
void step_list_reads(Pool *pool, Step *step);
// The distinct loads in `e`.
ExList loads_of(Pool *pool, Ex e);
