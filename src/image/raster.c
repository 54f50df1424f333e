// Rasters and the memory behind them. STOKER_MAX_PIXELS keeps every offset within an int.
#include "image/raster.h"

#include <stdlib.h>
#include <string.h>

Raster raster_rgb(uint8_t *data, const int size[2], int orientation) {
    const int pitch = 3 * size[AXIS_X];
    return (Raster){.data = data,
                    .bytes = (size_t)pitch * (size_t)size[AXIS_Y],
                    .size = {size[AXIS_X], size[AXIS_Y]},
                    .orientation = orientation,
                    .step = {3, pitch},
                    .chroma_start = {1, 2},
                    .chroma_step = {3, pitch}};
}

void raster_copy_upright(const Raster *raster, uint8_t *pixels) {
    const int width = raster_upright_size(raster, AXIS_X), height = raster_upright_size(raster, AXIS_Y);
    for (int y = 0; y < height; y++) {
        const uint8_t *line = raster->data + raster_offset(raster, AXIS_Y, y);
        for (int x = 0; x < width; x++, pixels += 3) memcpy(pixels, line + raster_offset(raster, AXIS_X, x), 3);
    }
}

Status scratch_reserve(Scratch *scratch, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) return FAIL(STOKER_NO_MEMORY, "out of memory");
    if (bytes <= scratch->room) return STOKER_OK;
    const size_t room = bytes > 2 * scratch->room ? bytes : 2 * scratch->room;
    void *grown = realloc(scratch->at, room);
    if (!grown) return FAIL(STOKER_NO_MEMORY, "out of memory");
    *scratch = (Scratch){grown, room};
    return STOKER_OK;
}
