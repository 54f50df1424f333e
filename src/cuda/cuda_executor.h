// The CUDA executor, as the layers above see it. This header brings in nothing of CUDA's.
#pragma once

#include "plan/executor.h"

// Loads the driver and takes the context of GPU `ordinal`, which is -1 for any. STOKER_DEVICE, with the reason, if it
// cannot be used.
Status cuda_device_open(Pool *pool, int ordinal, const stoker_options *options, Device **device);

// For other CUDA libraries, such as nvJPEG: makes the device's context current on this thread, and restores the
// caller's.
Status cuda_device_enter(Device *device);
void cuda_device_leave(Device *device);

// Around another library's call that may wait for the whole GPU: no guest is captured in between, on any thread.
void cuda_captures_suspend(void);
void cuda_captures_resume(void);
