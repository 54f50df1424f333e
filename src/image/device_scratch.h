// A Scratch in the memory of a device, be it the CPU or a GPU. No queued work may be using it when it grows or goes.
#pragma once

#include "image/raster.h"
#include "plan/executor.h"

// Unlike scratch_reserve(), it does not keep the content.
Status device_scratch_reserve(Device *device, Scratch *scratch, size_t bytes);
void device_scratch_free(Device *device, Scratch *scratch);
