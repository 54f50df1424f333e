#include "cuda/pointers.h"

#include "cuda/card.h"

Status pointer_home(Device *device, const void *pointer, Home *home) {
    Card *card = (Card *)device;
    unsigned type = 0;
    int ordinal = -1;
    CUcontext context = nullptr; // memory from a pool has none
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_CONTEXT};
    void *answers[] = {&type, &ordinal, (void *)&context};
    TRY(IN_CONTEXT(card, CU(cuPointerGetAttributes, COUNT_OF(asked), asked, answers, (CUdeviceptr)pointer)));
    const bool here =
        type == CU_MEMORYTYPE_DEVICE && ordinal == card->ordinal && (!context || context == card->context);
    *home = here ? HOME_HERE : type == CU_MEMORYTYPE_HOST ? HOME_PINNED : type ? HOME_ELSEWHERE : HOME_UNKNOWN;
    return STOKER_OK;
}
