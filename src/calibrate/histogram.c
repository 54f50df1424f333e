#include "calibrate/histogram.h"

#include <math.h>
#include <string.h>

#include "ops/scalar.h"

enum {
    BINS = 1U << HISTOGRAM_BITS,
    DROPPED_BITS = 32 - HISTOGRAM_BITS,
    TRIALS = 100, // of a range, each 4% narrower than the one before
};

// What is cut off always has one sign and comes from the strongest features, whereas rounding averages out.
static constexpr double CUT_WEIGHT = 256;

// Floats are as precise at any scale, so room for larger values than the samples' costs only the very smallest.
// The scale is a power of two, which rounds nothing.
static constexpr double FLOAT8_HEADROOM = 1.5;

static float float_of(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static double bin_middle(uint32_t bin) { return float_of((bin << DROPPED_BITS) | (1U << (DROPPED_BITS - 1))); }
static double bin_end(uint32_t bin) { return float_of(((bin + 1) << DROPPED_BITS) - 1); }

// Zero is always one of the steps, so it is not counted.
void histogram_add(Histogram *histogram, const stoker_tensor *tensor) {
    const int64_t count = element_count(tensor->rank, tensor->shape);
    for (int64_t i = 0; i < count; i++) {
        const float x = (float)element_real(tensor->type, tensor->data, i);
        uint32_t bits;
        memcpy(&bits, &x, sizeof bits);
        histogram->counts[bits >> DROPPED_BITS] += x != 0;
    }
}

// The range is cut to `reach` on either side.
static Quantum quantum_for(double least, double most, double reach, bool no_zero_point) {
    if (least < 0 && no_zero_point) return (Quantum){.type = STOKER_INT8, .scale = (float)(reach / INT8_MAX)};
    least = fmax(least, -reach);
    const double scale = (fmin(most, reach) - least) / UINT8_MAX;
    return (Quantum){.type = STOKER_UINT8, .zero_point = llround(-least / scale), .scale = (float)scale};
}

static double squared_error(const Histogram *histogram, Quantum quantum) {
    const double scale = quantum.scale;
    const double least = (double)(type_min(quantum.type) - quantum.zero_point) * scale;
    const double most = (double)(type_max(quantum.type) - quantum.zero_point) * scale;
    double sum = 0;
    for (uint32_t bin = 0; bin < BINS; bin++) {
        if (!histogram->counts[bin]) continue;
        const double x = bin_middle(bin), cut = fmax(fmax(least - x, x - most), 0);
        sum += (double)histogram->counts[bin] * (cut > 0 ? CUT_WEIGHT * cut * cut : fmin(x * x, scale * scale / 12));
    }
    return sum;
}

bool histogram_choose(const Histogram *histogram, bool no_zero_point, Quantum *quantum) {
    double least = 0, most = 0, best = INFINITY;
    for (uint32_t bin = 0; bin < BINS; bin++) {
        if (!histogram->counts[bin]) continue;
        if (!isfinite(bin_end(bin))) return false;
        least = fmin(least, bin_end(bin));
        most = fmax(most, bin_end(bin));
    }
    if (quantum->float8) {
        quantum->type = STOKER_INT8;
        quantum->scale = (float)exp2(ceil(log2(FLOAT8_HEADROOM * fmax(-least, most) / E4M3_MAX)));
        return isnormal(quantum->scale);
    }
    for (int trial = 0; trial < TRIALS && least < most; trial++) {
        Quantum tried = quantum_for(least, most, fmax(-least, most) * pow(0.96, trial), no_zero_point);
        const double error = squared_error(histogram, tried);
        if (!isnormal(tried.scale) || error >= best) continue;
        best = error;
        tried.name = quantum->name;
        *quantum = tried;
    }
    return best < INFINITY;
}
