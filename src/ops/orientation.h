// What EXIF's orientations, 1 to 8, mean. GCC and NVRTC both compile this.
#pragma once

#include "ops/scalar.h"

// Whether the stored rows are the upright picture's columns.
OP_FUNCTION bool exif_transposes(int orientation) { return orientation > 4; }

// Whether a stored axis, 0 across or 1 down, runs backwards in the upright picture.
OP_FUNCTION bool exif_reverses(int orientation, int stored_axis) {
    const unsigned across = 1U << 2 | 1U << 3 | 1U << 7 | 1U << 8, down = 1U << 3 | 1U << 4 | 1U << 6 | 1U << 7;
    return (stored_axis ? down : across) >> orientation & 1;
}
