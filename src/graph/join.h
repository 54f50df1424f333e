// Each part of a join is an argument of its kernel, so many are joined as a tree. This walks one in an array of parts:
//
//     for (Join join = {count, width}; join_next(&join);) parts[join.to] = joined(parts + join.first, join.count);
//
// The whole ends up in the first place. There must be at least one part.
#pragma once

#include <stddef.h>

#include "base/numbers.h"

// The width for the results of a loop's trips.
enum { JOINED_AT_ONCE = 16 };

typedef struct {
    size_t total, width; // the parts of this level, and the most that are joined at once
    size_t first, count, to;
    bool inner; // the result is not yet the whole
} Join;

static inline bool join_next(Join *join) {
    join->first += join->count;
    if (join->first == join->total) {
        if (!join->inner) return false;
        *join = (Join){join->to + 1, join->width};
    }
    join->count = (size_t)min64((int64_t)join->width, (int64_t)(join->total - join->first));
    join->to = join->first / join->width;
    join->inner = join->total > join->width;
    return true;
}
