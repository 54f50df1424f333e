// The arithmetic of Resize along one axis: where each output position falls in the input, and what is read there.
#pragma once

#include "graph/expr.h"

typedef enum { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC } ResizeMode;

typedef enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL_FOR_NN,
    TF_CROP_AND_RESIZE
} Coordinates;

// The last is the rule of opsets before 11, which rounds up when shrinking.
typedef enum { ROUND_PREFER_FLOOR, ROUND_PREFER_CEIL, ROUND_FLOOR, ROUND_CEIL, FLOOR_IF_ENLARGING } Rounding;

typedef struct {
    ResizeMode mode;
    Coordinates coordinates;
    Rounding rounding;
    bool antialias, exclude_outside;
    double cubic_a;
} Method;

typedef struct {
    int64_t input, output; // sizes, neither of them 0
    // The scale is `stretched` / `original`. As a ratio of sizes, it puts ties exactly where they belong.
    double stretched, original;
    double start, end; // the region that TF_CROP_AND_RESIZE takes, as fractions
} Stretch;

// Output position i is the sum over t of weights[i * taps + t] times the input at first[i] + t, clamped to its ends.
typedef struct {
    int64_t taps;
    int64_t *first;
    double *weights;      // null for RESIZE_NEAREST, which has one tap, and `first` inside the input
    uint8_t *extrapolate; // null, or 1 for each position that falls outside the input and takes a constant instead
} Samples;

Samples resampling_samples(Pool *pool, const Method *method, const Stretch *stretch);

// Keys' cubic filter with the coefficient `a`, at a distance from 0 to 2.
Ex resampling_cubic(Ex distance, double a);

// Position i is (i * times + plus) / over, rounded down and clamped to the input.
typedef struct {
    int64_t times, plus, over;
} Formula;

// Whether such a formula gives every one of the nearest positions `first`, and then the formula.
bool resampling_formula(const Stretch *stretch, const int64_t *first, Formula *formula);
