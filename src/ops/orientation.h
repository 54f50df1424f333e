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

// Where the pixels of a stored rectangle go, in bytes from the upright one's corner.
typedef struct {
    int start, steps[2]; // by stored axis
} Turn;

// For RGB whose upright rows are `pitch` bytes apart.
OP_FUNCTION Turn exif_turn(int orientation, const int size[2], int pitch) {
    Turn turn = {};
    for (int axis = 0; axis < 2; axis++) {
        const int step = exif_transposes(orientation) == (axis == 0) ? pitch : 3;
        const bool reversed = exif_reverses(orientation, axis);
        turn.start += reversed ? step * (size[axis] - 1) : 0;
        turn.steps[axis] = reversed ? -step : step;
    }
    return turn;
}
