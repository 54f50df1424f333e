// What the stand-in NVRTC gives as a cubin and the stand-in driver loads: this header, a shared object for the host,
// and the kernel's source with its terminator.
#pragma once

#include <stdint.h>

constexpr uint64_t IMAGE_MAGIC = 0x6c756d656b6f7473;

typedef struct {
    uint64_t magic;
    int64_t architecture;
    uint64_t object_bytes;
} Image;
