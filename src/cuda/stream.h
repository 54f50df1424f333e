// A session's streams: its own, and the caller's where it has handed one over.
//
// Runs keep their order whichever stream each goes on. The caller may destroy a stream of its own once a run is queued,
// so that run is awaited through an event.
#pragma once

#include "cuda/card.h"

// For the executor's table.
Status stream_open(Pool *pool, Device *device, Stream **stream);
Status stream_use(Stream *stream, void *handle);
Status stream_wait(Stream *stream, void *other, bool is_event);
Status stream_is_capturing(Stream *stream, bool *capturing);
Status stream_catch_up(Stream *stream);
Status stream_catch_up_own(Stream *stream);

// The rest is called inside the context. A run stands between stream_begin() and stream_end().

typedef enum { RUN_BEGUN, INPUTS_SENT, KERNELS_DONE, OUTPUTS_FETCHED, MOMENT_COUNT } Moment;

Status stream_begin(Stream *stream, Manner manner);
// Notes the GPU's time, if the stream is timed.
Status stream_mark(Stream *stream, Moment moment);
Status stream_end(Stream *stream);
// Waits for the runs that have ended, and reads the times of the latest.
Status stream_drain(Stream *stream);
