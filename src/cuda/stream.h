// A session's stream, and its ordering after other people's streams: the executor's `open_stream` and `wait`.
#pragma once

#include "cuda/card.h"

Status stream_open(Pool *pool, Device *device, Stream **stream);
Status stream_wait(Stream *stream, void *other);
