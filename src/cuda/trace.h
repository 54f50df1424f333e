// The report that STOKER_TRACE=FILE asks of a build.
#pragma once

#include "cuda/program.h"

// Does nothing unless the variable is set. `store` holds the builder's chosen recipes.
Status trace_write(Builder *builder, const Store *store);
