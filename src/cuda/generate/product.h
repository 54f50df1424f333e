// Products on a GPU.
#pragma once

#include "cuda/generate/emit.h"
#include "cuda/generate/tiles.h"

// The promising tilings of all of a product's forms.
Tilings product_tilings(Pool *pool, Plan *plan, const Target *target, const Step *step, Span span);

// Adds what kernels/product.cuh or pipeline.cuh needs to the source, but for a Tail, and gives a label.
const char *product_write(Source *source, const Tiling *tiling, Stores stores);

// Counts the loads of an input granule that cannot be copied, and the operations on it.
void product_weigh_input(Plan *plan, Problem *problem);

// The part of product_write() that adds packed_weights(), or compute_weights() if they are not constant.
void weights_write(Source *source, const Tiling *tiling);
