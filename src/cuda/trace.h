// The report that STOKER_TRACE=FILE asks of a build: where its seconds went, and where a run's microseconds go.
#pragma once

#include "cuda/store.h"

// Does nothing unless the variable is set. `store` holds the builder's chosen recipes.
Status trace_write(Builder *builder, const Store *store);
