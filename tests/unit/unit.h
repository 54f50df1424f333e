// cmocka with the headers that it needs first, and seeded random numbers.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

// From `least` to `most`, inclusive.
static inline int64_t random_between(unsigned *seed, int64_t least, int64_t most) {
    return least + (rand_r(seed) % (most - least + 1));
}
