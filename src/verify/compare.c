// The error of a tensor. For reals it is the relative L2 norm. Integers are mostly indices and classes, of which a near
// miss is no better than any other, so theirs is the share of elements that differ.
#include <math.h>

#include "verify/verify.h"

// Moves `index` to the next element in row-major order, and gives the change of its address.
static int64_t advance(const stoker_tensor *tensor, int64_t *index) {
    if (!tensor->strides) return 1;
    int64_t step = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        step += tensor->strides[axis];
        if (++index[axis] < tensor->shape[axis]) break;
        step -= tensor->shape[axis] * tensor->strides[axis];
        index[axis] = 0;
    }
    return step;
}

Difference tensor_difference(const stoker_tensor *found, const stoker_tensor *expected) {
    if (found->rank != expected->rank ||
        memcmp(found->shape, expected->shape, (size_t)found->rank * sizeof(int64_t)) != 0)
        return (Difference){INFINITY};
    const int64_t count = element_count(found->rank, found->shape);
    const bool real = type_is_real(expected->type);
    Difference difference = {};
    long double lost = 0, norm = 0; // whose range holds the square of any double
    int64_t index[MAX_RANK] = {}, unequal = 0;
    for (int64_t i = 0, at = 0; i < count; i++, at += advance(found, index)) {
        if (!real) {
            unequal +=
                element_integer(found->type, found->data, at) != element_integer(expected->type, expected->data, i);
            continue;
        }
        const long double a = element_real(found->type, found->data, at);
        const long double b = element_real(expected->type, expected->data, i);
        if (isfinite(a) && isfinite(b)) {
            lost += (a - b) * (a - b);
            norm += b * b;
        } else if (a == b || (isnan(a) && isnan(b))) {
            difference.non_finite++;
        } else {
            unequal++;
        }
    }
    if (unequal) difference.error = real ? INFINITY : (double)unequal / (double)count;
    if (!unequal && lost > 0) difference.error = norm > 0 ? (double)sqrtl(lost / norm) : INFINITY;
    return difference;
}
