#include "image/device_scratch.h"

#include <stdlib.h>

void device_scratch_free(Device *device, Scratch *scratch) {
    if (!device->executor->gpu)
        free(scratch->at);
    else if (scratch->at)
        device->executor->free(device, scratch->at);
    *scratch = (Scratch){};
}

Status device_scratch_reserve(Device *device, Scratch *scratch, size_t bytes) {
    if (bytes <= scratch->room) return STOKER_OK;
    // What has grown once is likely to grow again.
    const size_t room = scratch->room ? scratch_room_for(bytes) : bytes;
    device_scratch_free(device, scratch);
    if (!device->executor->gpu) return scratch_reserve(scratch, room, 1);
    TRY(device->executor->allocate(device, room, &scratch->at));
    scratch->room = room;
    return STOKER_OK;
}
