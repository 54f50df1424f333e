// gRPC's methods: one message in, one message out.
#pragma once

#include "serve/job.h"
#include "serve/proto.h"
#include "serve/questions.h"

// Before each message: whether it is compressed, in a byte, and its length in four.
enum { PREFIX = 5 };

typedef struct {
    const char *name;
    Answer *answer; // null for inference
    const Field *reply;
    int name_field; // of the request; 0 if it names no model
    bool open;      // it needs no token
    bool streams;
    const char *service; // null for that of inference
} Method;

// Null if there is none at the path.
const Method *method_find(const char *path);

typedef struct Call {
    Job job; // holds the message and the failure of any call
    const Method *method;
    json_t *answer;
    bool compressed;
    bool fails_stream; // its failure is the stream's status, and no reply
    // The stream's own.
    bool finished;
    struct Call *next, *next_listed;
} Call;

// The job's done() follows, perhaps on another thread. `may_run` is as for job_submit().
void call_start(Call *call, bool may_run);
// Once it is done: adds the reply to `out` with gRPC's prefix, or else fails the job. It then closes the job.
// `out` is null if the client has gone.
void call_finish(Call *call, Buffer *out);
