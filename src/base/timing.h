// What measurements share.
#pragma once

#include <stddef.h>

// By a clock that never jumps.
double seconds_now(void);

// The shortest first.
void sort_times(size_t count, double *values);

// Sorts `values`. Medians, unlike means, shrug off a round in which something else used the machine.
double median(int count, double *values);
