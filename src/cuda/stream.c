#include "cuda/stream.h"

typedef struct {
    Stream stream;
    Held *held;
} CudaStream;

static Status create(void *context) {
    Held *held = context;
    TRY(CU(cuStreamCreate, &held->stream, CU_STREAM_NON_BLOCKING));
    return CU(cuEventCreate, &held->event, CU_EVENT_DISABLE_TIMING);
}

Status stream_open(Pool *pool, Device *device, Stream **stream) {
    CudaStream *made = NEW(pool, CudaStream);
    made->held = card_hold(pool, (Card *)device);
    TRY(card_guarded((Card *)device, create, made->held));
    made->stream.handle = made->held->stream;
    *stream = &made->stream;
    return STOKER_OK;
}

// One event serves every call: a wait is for what the event held then, whatever is recorded later.
Status stream_wait(Stream *stream, void *other) {
    const Held *held = ((CudaStream *)stream)->held;
    TRY(cuda_device_enter(&held->card->device));
    Status status = CU(cuEventRecord, held->event, other);
    if (status == STOKER_OK) status = CU(cuStreamWaitEvent, held->stream, held->event, 0);
    cuda_device_leave(&held->card->device);
    return status;
}
