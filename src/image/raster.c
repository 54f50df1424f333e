#include "image/raster.h"

#include <stdlib.h>

Status scratch_reserve(Scratch *scratch, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) return no_host_memory();
    if (bytes <= scratch->room) return STOKER_OK;
    const size_t room = bytes > 2 * scratch->room ? bytes : 2 * scratch->room;
    void *grown = realloc(scratch->at, room);
    if (!grown) return no_host_memory();
    *scratch = (Scratch){grown, room};
    return STOKER_OK;
}
