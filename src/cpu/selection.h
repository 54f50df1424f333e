// STEP_TOP_K and STEP_NMS on the host.
#pragma once

#include "graph/step.h"

size_t selection_scratch_bytes(const Step *step);

// `reads` and `writes` hold the memory of the step's buffers, by position, each aligned to its element size. `scratch`
// is 64-byte aligned and holds whatever was left there. It allocates nothing.
void selection_run(const Step *step, void *const *reads, void *const *writes, void *scratch);
