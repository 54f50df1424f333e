// gRPC's side of one connection, from bytes to bytes, over nghttp2. One thread uses it.
#pragma once

#include "serve/server.h"

typedef struct Streams Streams;

// Other threads write to the eventfd `wake` when streams_send() has something new to say.
Streams *streams_open(Server *server, int wake);
// Waits for the calls that are still running, and drops their replies.
void streams_close(Streams *streams);

// These two give false if the connection is beyond use. The second adds to `out`, which is left empty if there is
// nothing to send.
bool streams_receive(Streams *streams, const void *bytes, size_t size);
bool streams_send(Streams *streams, Buffer *out);

// Takes no more calls, so the connection ends when those that it has are answered.
void streams_stop(Streams *streams);
bool streams_have_ended(Streams *streams);
// Whether the client has a reason to be silent: it awaits a reply, or has a stream open between two requests.
bool streams_may_rest(const Streams *streams);
