#include "cuda/stream.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    Stream stream;
    Card *card;
    CUstream own;
    pthread_mutex_t lock; // of `awaited`: a run and its caller's other thread may both call stream_wait()
    CUevent awaited;
    CUevent handover; // from our stream to the caller's
    CUevent done;     // after a run that was left on the caller's stream
    CUevent moments[MOMENT_COUNT];
    atomic_bool own_has_work; // that a run on another stream must follow
    Manner manner;            // of the latest run
    bool marked;              // it was timed
    enum { IDLE, BUSY_ON_STREAM, BUSY_UNTIL_DONE } state;
    CUstream busy;
} CudaStream;

typedef struct {
    Pool *pool;
    CudaStream *made;
} Opening;

static Status create_event(const Opening *opening, unsigned flags, CUevent *event) {
    Held *held = card_hold(opening->pool, opening->made->card);
    TRY(CU(cuEventCreate, &held->event, flags));
    *event = held->event;
    return STOKER_OK;
}

static Status create(void *context) {
    const Opening *opening = context;
    CudaStream *made = opening->made;
    Held *held = card_hold(opening->pool, made->card);
    TRY(CU(cuStreamCreate, &held->stream, CU_STREAM_NON_BLOCKING));
    made->stream.own = made->stream.current = made->own = held->stream;
    TRY(create_event(opening, CU_EVENT_DISABLE_TIMING, &made->awaited));
    TRY(create_event(opening, CU_EVENT_DISABLE_TIMING, &made->handover));
    TRY(create_event(opening, CU_EVENT_DISABLE_TIMING, &made->done));
    for (int i = 0; i < MOMENT_COUNT; i++) TRY(create_event(opening, CU_EVENT_DEFAULT, &made->moments[i]));
    return STOKER_OK;
}

Status stream_open(Pool *pool, Device *device, Stream **stream) {
    Opening opening = {pool, NEW(pool, CudaStream)};
    *opening.made = (CudaStream){.card = (Card *)device, .lock = PTHREAD_MUTEX_INITIALIZER};
    *stream = &opening.made->stream;
    return card_guarded((Card *)device, create, &opening);
}

static Status check_context(const Card *card, CUstream handle) {
    CUcontext context;
    TRY(CU(cuStreamGetCtx, handle, &context));
    if (context == card->context) return STOKER_OK;
    return FAIL(STOKER_INVALID,
                "the stream belongs to another CUDA context or GPU than the model; make it in the model's context, or "
                "load the model with stoker_options.context");
}

Status stream_use(Stream *stream, void *handle) {
    Card *card = ((CudaStream *)stream)->card;
    TRY(IN_CONTEXT(card, check_context(card, handle)));
    stream->current = handle;
    return STOKER_OK;
}

static Status is_capturing(CUstream handle, bool *capturing) {
    CUstreamCaptureStatus status;
    TRY(CU(cuStreamIsCapturing, handle, &status));
    *capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
    return STOKER_OK;
}

Status stream_is_capturing(Stream *stream, bool *capturing) {
    return IN_CONTEXT(((CudaStream *)stream)->card, is_capturing(stream->current, capturing));
}

static Status record_anew(CUstream other, CUevent *event) {
    TRY(CU(cuEventCreate, event, CU_EVENT_DISABLE_TIMING));
    return CU(cuEventRecord, *event, other);
}

// An event is recorded in its own context, and can be awaited in any.
static Status follow_foreign(const CudaStream *stream, CUstream other, CUcontext context) {
    Card foreign = {.context = context};
    CUevent event = nullptr;
    Status status = IN_CONTEXT(&foreign, record_anew(other, &event));
    if (!status) status = CU(cuStreamWaitEvent, stream->own, event, 0);
    if (event) (void)driver.cuEventDestroy(event);
    return status;
}

// One event serves every call: a wait is for what the event held then, whatever is recorded later.
static Status follow_stream(CudaStream *stream, CUstream other) {
    CUcontext context;
    TRY(CU(cuStreamGetCtx, other, &context));
    bool capturing;
    TRY(is_capturing(other, &capturing));
    // Waiting would draw our own stream into the capture.
    if (capturing) return FAIL(STOKER_INVALID, "the stream is being captured: run on it, and do not wait for it");
    if (context != stream->card->context) return follow_foreign(stream, other, context);
    pthread_mutex_lock(&stream->lock);
    Status status = CU(cuEventRecord, stream->awaited, other);
    if (!status) status = CU(cuStreamWaitEvent, stream->own, stream->awaited, 0);
    pthread_mutex_unlock(&stream->lock);
    return status;
}

Status stream_wait(Stream *stream, void *other, bool is_event) {
    CudaStream *self = (CudaStream *)stream;
    TRY(IN_CONTEXT(self->card, is_event ? CU(cuStreamWaitEvent, self->own, other, 0) : follow_stream(self, other)));
    self->own_has_work = true;
    return STOKER_OK;
}

static Status catch_up(const CudaStream *self) {
    if (self->state == BUSY_UNTIL_DONE) TRY(CU(cuEventSynchronize, self->done));
    if (self->stream.current != self->own) TRY(CU(cuStreamSynchronize, self->own));
    return CU(cuStreamSynchronize, self->stream.current);
}

Status stream_catch_up(Stream *stream) {
    return IN_CONTEXT(((CudaStream *)stream)->card, catch_up((CudaStream *)stream));
}

Status stream_catch_up_own(Stream *stream) {
    return IN_CONTEXT(((CudaStream *)stream)->card, CU(cuStreamSynchronize, stream->own));
}

Status stream_begin(Stream *stream, Manner manner) {
    CudaStream *self = (CudaStream *)stream;
    self->manner = manner;
    self->marked = false;
    const bool behind_own = stream->current != self->own && atomic_exchange(&self->own_has_work, false);
    // A captured graph cannot wait for work outside it.
    if (manner == RUN_CAPTURED) return behind_own ? CU(cuStreamSynchronize, self->own) : STOKER_OK;
    if (behind_own) {
        TRY(CU(cuEventRecord, self->handover, self->own));
        TRY(CU(cuStreamWaitEvent, stream->current, self->handover, 0));
    }
    if (self->state == BUSY_UNTIL_DONE) TRY(CU(cuStreamWaitEvent, stream->current, self->done, 0));
    return stream_mark(stream, RUN_BEGUN);
}

Status stream_mark(Stream *stream, Moment moment) {
    CudaStream *self = (CudaStream *)stream;
    if (!stream->timed || self->manner == RUN_CAPTURED) return STOKER_OK;
    TRY(CU(cuEventRecord, self->moments[moment], stream->current));
    self->marked = moment == OUTPUTS_FETCHED;
    return STOKER_OK;
}

Status stream_end(Stream *stream) {
    CudaStream *self = (CudaStream *)stream;
    if (self->manner == RUN_CAPTURED) return STOKER_OK;
    self->state = BUSY_ON_STREAM;
    self->busy = stream->current;
    if (self->manner == RUN_AWAITED) return STOKER_OK;
    if (stream->current == self->own) {
        self->own_has_work = true;
        return STOKER_OK;
    }
    TRY(CU(cuEventRecord, self->done, stream->current));
    self->state = BUSY_UNTIL_DONE;
    return STOKER_OK;
}

Status stream_drain(Stream *stream) {
    CudaStream *self = (CudaStream *)stream;
    const typeof(self->state) state = self->state;
    if (state == IDLE) return STOKER_OK;
    self->state = IDLE;
    TRY(state == BUSY_ON_STREAM ? CU(cuStreamSynchronize, self->busy) : CU(cuEventSynchronize, self->done));
    for (int i = 0; i + 1 < MOMENT_COUNT; i++) {
        stream->milliseconds[i] = 0;
        if (self->marked) TRY(CU(cuEventElapsedTime, &stream->milliseconds[i], self->moments[i], self->moments[i + 1]));
    }
    return STOKER_OK;
}
