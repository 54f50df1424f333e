// Other forms of the same product, for those whose channels are few or whose patches are too large.
// Each gives a copy of the step with other operands.
#pragma once

#include "plan/plan.h"

// The phases of the strides become channels, and the strides 1. It needs dilations of 1.
Step product_space_to_depth(const Step *step);
// The taps become channels, and all positions one row.
Step product_unfolded(const Step *step);

// A product of one tap gets a second in the same place, whose weights are what float16 loses of the first's.
Step product_with_two_terms(const Step *step);

// One of a product's operands at `index`, and 0 where that passes the extents of its `variables`.
Ex zero_beyond(Ex operand, const Ex *variables, const Ex *index);
// A product of bytes with integer operands, as they are stored. Its result takes off what the zero point has added.
Step product_of_bytes(Plan *plan, const Step *step);
