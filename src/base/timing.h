// What measurements share.
#pragma once

// By a clock that never jumps.
double seconds_now(void);

// Sorts `values`. Medians, unlike means, shrug off a round in which something else used the machine.
double median(int count, double *values);
