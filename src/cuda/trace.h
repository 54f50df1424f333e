// Where a run's microseconds go: for a profile, and for the report that STOKER_TRACE=FILE asks of a build.
#pragma once

#include "cuda/chain.h"
#include "cuda/program.h"

// Times the steps on the data of a run that has ended in `places`. `sizes` are that run's, or null if it has none.
Status trace_profile(Pool *pool, const CudaProgram *program, const Places *places, const int64_t *sizes,
                     Profile *profile);

// Does nothing unless the variable is set. `store` holds the builder's chosen recipes.
Status trace_write(Builder *builder, const Store *store);
