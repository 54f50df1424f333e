// The values that a tensor takes, and the 256 steps that serve them best.
#pragma once

#include "passes/quantise.h"

// A bin has the floats whose first bits agree, so it is 3% wide at any size and no range is needed beforehand.
enum { HISTOGRAM_BITS = 14 };

typedef struct {
    uint64_t counts[1U << HISTOGRAM_BITS];
} Histogram;

// Of a dense tensor of reals on the host.
void histogram_add(Histogram *histogram, const stoker_tensor *tensor);

// Sets the type, zero point and scale, for the least weighted squared error. With `no_zero_point` the steps start at 0
// or are symmetric about it. False if the values were all zero, or if one was not finite.
bool histogram_choose(const Histogram *histogram, bool no_zero_point, Quantum *quantum);
