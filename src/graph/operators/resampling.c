// Resize's tables, worked out in double precision while lowering.
#include "graph/operators/resampling.h"

#include <math.h>

#include "ops/scalar.h"

static double unscaled(const Stretch *stretch, double position) {
    return position * stretch->original / stretch->stretched;
}

static double source_position(Coordinates coordinates, const Stretch *stretch, double position) {
    const double last_input = (double)(stretch->input - 1);
    const double last_output = (double)(stretch->output - 1);
    const double half_pixel = unscaled(stretch, position + 0.5) - 0.5;
    switch (coordinates) {
    case HALF_PIXEL_SYMMETRIC:
        return half_pixel + (((double)stretch->input - unscaled(stretch, (double)stretch->output)) / 2);
    case PYTORCH_HALF_PIXEL: return stretch->output > 1 ? half_pixel : 0;
    case ALIGN_CORNERS: return stretch->output > 1 ? position * last_input / last_output : 0;
    case ASYMMETRIC: return unscaled(stretch, position);
    case TF_HALF_PIXEL_FOR_NN: return unscaled(stretch, position + 0.5);
    case TF_CROP_AND_RESIZE: {
        const double region = (stretch->end - stretch->start) * last_input;
        return (stretch->start * last_input) + (stretch->output > 1 ? position * region / last_output : region / 2);
    }
    default: return half_pixel;
    }
}

static double round_position(Rounding rounding, const Stretch *stretch, double position) {
    switch (rounding) {
    case ROUND_PREFER_FLOOR: return ceil(position - 0.5);
    case ROUND_PREFER_CEIL: return floor(position + 0.5);
    case ROUND_FLOOR: return floor(position);
    case ROUND_CEIL: return ceil(position);
    default: return stretch->stretched < stretch->original ? ceil(position) : floor(position);
    }
}

static double filter(const Method *method, double distance) {
    const double x = fabs(distance);
    const double a = method->cubic_a;
    if (method->mode == RESIZE_LINEAR) return fmax(1 - x, 0);
    if (x <= 1) return ((((a + 2) * x) - (a + 3)) * x * x) + 1;
    return x < 2 ? a * (((((x - 5) * x) + 8) * x) - 4) : 0;
}

static Ex polynomial(Ex x, double a, double b, double c, double d) {
    Ex sum = ex_like(x, a);
    const double rest[] = {b, c, d};
    for (size_t i = 0; i < COUNT_OF(rest); i++) sum = ex_add(ex_mul(sum, x), ex_like(x, rest[i]));
    return sum;
}

Ex resampling_cubic(Ex distance, double a) {
    return ex_select(ex_less(distance, ex_like(distance, 1)), polynomial(distance, a + 2, -(a + 3), 0, 1),
                     polynomial(distance, a, -5 * a, 8 * a, -4 * a));
}

// `narrowing` is below 1 when antialiasing widens the filter.
static void weigh(const Method *method, const Stretch *stretch, double position, double narrowing, Samples *samples,
                  int64_t i) {
    double *weights = samples->weights + (i * samples->taps);
    samples->first[i] = real_to_integer(floor(position)) + 1 - (samples->taps / 2);
    double total = 0;
    for (int64_t tap = 0; tap < samples->taps; tap++) {
        const int64_t source = samples->first[i] + tap;
        const bool excluded = method->exclude_outside && (source < 0 || source >= stretch->input);
        weights[tap] = excluded ? 0 : filter(method, ((double)source - position) * narrowing);
        total += weights[tap];
    }
    for (int64_t tap = 0; total != 0 && tap < samples->taps; tap++) weights[tap] /= total;
}

Samples resampling_samples(Pool *pool, const Method *method, const Stretch *stretch) {
    const size_t count = (size_t)stretch->output;
    const double narrowing = method->antialias ? fmin(stretch->stretched / stretch->original, 1) : 1;
    Samples samples = {.taps = 1, .first = NEW_ARRAY(pool, int64_t, count)};
    if (method->mode != RESIZE_NEAREST) {
        samples.taps = 2 * real_to_integer(ceil((method->mode == RESIZE_LINEAR ? 1 : 2) / narrowing));
        samples.weights = NEW_ARRAY(pool, double, count *(size_t)samples.taps);
    }
    for (int64_t i = 0; i < stretch->output; i++) {
        double position = source_position(method->coordinates, stretch, (double)i);
        if (method->coordinates == TF_CROP_AND_RESIZE && !(position >= 0 && position <= (double)(stretch->input - 1))) {
            if (!samples.extrapolate) samples.extrapolate = NEW_ARRAY(pool, uint8_t, count);
            samples.extrapolate[i] = 1;
            position = 0;
        }
        if (samples.weights)
            weigh(method, stretch, position, narrowing, &samples, i);
        else
            samples.first[i] = max64(
                0, min64(real_to_integer(round_position(method->rounding, stretch, position)), stretch->input - 1));
    }
    return samples;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

// Each position bounds `plus` from both sides, but from only one where clamping could have produced it.
bool resampling_formula(const Stretch *stretch, const int64_t *first, Formula *formula) {
    const int64_t divisor = common_divisor(stretch->input, stretch->output);
    const int64_t times = stretch->input / divisor;
    const int64_t over = stretch->output / divisor;
    int64_t low = INT64_MIN;
    int64_t high = INT64_MAX;
    for (int64_t i = 0; i < stretch->output; i++) {
        const int64_t least = (first[i] * over) - (i * times);
        if (first[i] > 0) low = max64(low, least);
        if (first[i] < stretch->input - 1) high = min64(high, least + over - 1);
    }
    *formula = (Formula){times, max64(low, min64(0, high)), over};
    return low <= high;
}
