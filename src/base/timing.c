#include "base/timing.h"

#include <stdlib.h>
#include <time.h>

double seconds_now(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec / 1e9);
}

static int by_value(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

void sort_times(size_t count, double *values) { qsort(values, count, sizeof *values, by_value); }

double median(int count, double *values) {
    sort_times((size_t)count, values);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
