// Decoded pictures as they lie in memory, and memory to keep them in.
#pragma once

#include "base/status.h"

enum { AXIS_X, AXIS_Y };

// Upright, dense RGB. STOKER_MAX_PIXELS keeps every offset within an int.
typedef struct {
    uint8_t *data;
    size_t bytes;
    stoker_memory memory;
    int size[2];
} Raster;

// Host memory that grows and never shrinks, so that warm work allocates nothing. Zeroed, it is empty.
typedef struct {
    void *at;
    size_t room;
} Scratch;

// What to allocate for memory that is slow to replace, and may have to hold a little more next time.
static inline size_t scratch_room_for(size_t bytes) { return bytes + (bytes / 2); }

// Makes room for `count` items of `size` bytes, and keeps the content.
Status scratch_reserve(Scratch *scratch, size_t count, size_t size);
