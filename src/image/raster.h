// Decoded pictures as they lie in memory, and how to address them as if they stood upright.
#pragma once

#include "base/status.h"

enum { AXIS_X, AXIS_Y };

// Either interleaved RGB, or three planes of YCbCr as the file coded them. Pairs are by stored axis.
typedef struct {
    uint8_t *data;
    size_t bytes;
    stoker_memory memory;
    int size[2];
    int orientation; // EXIF's, from 1 to 8
    int step[2];     // bytes from one sample of the first component to the next
    bool ycbcr;
    int chroma_start[2]; // bytes from `data` to the second and to the third component
    int chroma_step[2];
    bool halved[2]; // the chroma has one sample for two pixels
} Raster;

Raster raster_rgb(uint8_t *data, const int size[2], int orientation);

// The stored axis that an upright axis runs along.
static inline int stored_axis(int orientation, int axis) { return orientation > 4 ? 1 - axis : axis; }

static inline int raster_upright_size(const Raster *raster, int axis) {
    return raster->size[stored_axis(raster->orientation, axis)];
}

// The stored position, along stored_axis(), of an upright position along `axis`.
static inline int raster_stored_position(const Raster *raster, int axis, int position) {
    static const unsigned reversed[] = {[AXIS_X] = 1U << 2 | 1U << 3 | 1U << 6 | 1U << 7,
                                        [AXIS_Y] = 1U << 3 | 1U << 4 | 1U << 7 | 1U << 8};
    return reversed[axis] >> raster->orientation & 1 ? raster_upright_size(raster, axis) - 1 - position : position;
}

// The bytes that an upright position along `axis` adds to the address of a pixel's first component.
static inline int raster_offset(const Raster *raster, int axis, int position) {
    return raster_stored_position(raster, axis, position) * raster->step[stored_axis(raster->orientation, axis)];
}

// Copies an RGB raster in host memory to dense upright rows.
void raster_copy_upright(const Raster *raster, uint8_t *pixels);

// Host memory that grows and never shrinks, so that warm work allocates nothing. Zeroed, it is empty.
typedef struct {
    void *at;
    size_t room;
} Scratch;

// What to allocate for memory that is slow to replace, and may have to hold a little more next time.
static inline size_t scratch_room_for(size_t bytes) { return bytes + (bytes / 2); }

// Makes room for `count` items of `size` bytes, and keeps the content.
Status scratch_reserve(Scratch *scratch, size_t count, size_t size);
