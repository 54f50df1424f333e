// Where a caller's pointer leads. A kernel that touched host memory or another context's would spoil the context for
// the whole process, so a claim is checked before it is believed. This header brings in nothing of CUDA's.
#pragma once

#include "plan/executor.h"

typedef enum { HOME_UNKNOWN, HOME_PINNED, HOME_ELSEWHERE, HOME_HERE } Home;

// The driver knows nothing of ordinary host memory. HOME_ELSEWHERE is another GPU or another context.
Status pointer_home(Device *device, const void *pointer, Home *home);
