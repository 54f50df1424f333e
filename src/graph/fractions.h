// Sizes that a model computes in floating point, such as ceil(height / 7.0).
#pragma once

#include "graph/expr.h"

// The real formula `e` without its fraction, as a formula of integers. Null unless the two are sure to be equal
// throughout the symbols' ranges, however each step of `e` is rounded.
Ex ex_truncated(Ex e);
