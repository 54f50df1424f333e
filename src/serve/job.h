// One request for inference, whichever protocol brought it. A protocol receives its body, describes it with the calls
// below, submits it, writes the reply and closes it. A call that gives false has set the job's failure.
#pragma once

#include "serve/server.h"

// KServe's BYTES: each element is its length, in four bytes, and then its bytes.
#define TYPE_BYTES STOKER_NO_TYPE

enum { MAX_TENSORS = 4096, MAX_PICTURES = 1024 }; // of one request

typedef enum { STAGE_QUEUE, STAGE_DECODE, STAGE_COPY_IN, STAGE_EXECUTE, STAGE_COPY_OUT, STAGE_WHOLE, STAGES } Stage;

// An output that the reply carries.
typedef struct {
    const char *name;
    size_t place; // among the job's outputs
    bool binary;
    int classes; // if not 0, so many of its greatest elements stand for it
} Wanted;

typedef struct Job {
    Server *server;
    Buffer body, packed; // the second while it is decompressed
    Buffer memory;       // the latest of job_allocate()'s blocks
    size_t received, allocated, parameter_count;

    struct Served *served;
    Task task;
    const char *id; // null if it has none
    Limits limits;
    int timeout_us;     // of its wait in the queue; 0 for none
    double deadline_ms; // after which the client takes no reply; 0 for none
    stoker_tensor *inputs, *outputs;
    size_t input_count, output_count;
    Wanted *wanted;
    size_t wanted_count;
    bool binary; // the outputs that do not say
    stoker_picture *pictures;
    size_t *pixel_bytes; // of each, once it is decoded
    stoker_result *results;

    // For the lane.
    int64_t rows; // of every input, or pictures; 0 if the inputs differ
    size_t bytes; // of all inputs, or decoded pictures
    struct Job *next;
    void (*done)(struct Job *job); // on any thread; the job is then its owner's again
    void *owner;
    atomic_bool cancelled;
    double arrived_ms, queued_ms, stage_ms[STAGES];
    size_t runs; // that it was the first job of

    Failure failure;
} Job;

#define INVALID(job, ...) REFUSE(&(job)->failure, CODE_INVALID, __VA_ARGS__)

// Adds a part of the body, which will have `expected` bytes if that is not 0. Once the job has failed, parts are only
// counted.
void job_receive(Job *job, const void *part, size_t size, size_t expected);
bool can_inflate(const char *encoding, Code refusal, Failure *failure);
// Replaces a body that is compressed. `encoding` is HTTP's name of the method, or null.
bool job_inflate(Job *job, const char *encoding);
// Fails it if the other requests hold more than so many times the limit on memory.
bool job_check_memory(Job *job, size_t times);
// Fails it.
bool job_out_of_memory(Job *job);
// Memory that lasts as long as the job and is not zeroed; null if the job has failed for want of it.
void *job_allocate(Job *job, size_t count, size_t size);
// A copy that ends with a zero. It fails if the text holds one.
const char *job_text(Job *job, Bytes text);

// Finds the model. `version` may be empty.
bool job_open(Job *job, const char *name, const char *version);
// Takes a parameter of the request. One that is unknown fails only if `strict`.
bool job_set(Job *job, const char *name, const char *value, bool strict);
// Makes room for inputs and for the outputs that are asked for; if none is, all are.
bool job_expect(Job *job, size_t inputs, size_t wanted);
// Takes a parameter of an output that is asked for, or with null of an input.
bool job_set_for_tensor(Job *job, Wanted *wanted, const char *name, const char *value);
// Queues it, or fails it; done() follows either way. With `may_run` the caller may run it, if an instance is idle.
void job_submit(Job *job, bool may_run);
// Once it is done: whether it succeeded. All of `wanted` then have their places.
bool job_settle(Job *job);
// Counts it in its model's statistics, and frees it.
void job_close(Job *job);

// elements.c: the inputs.

// KServe's name of a type.
const char *datatype_name(stoker_type type);
// Sets all but the data of an input whose shape the caller has filled in, as far as it fits.
bool input_describe(Job *job, stoker_tensor *input, const char *datatype, size_t rank);
// Takes its data as it lies in the body.
bool input_take(Job *job, stoker_tensor *input, Bytes data);
// Makes room for `given` elements, which must be as many as its shape has; for BYTES, `text_bytes` in all.
bool input_make_room(Job *job, stoker_tensor *input, size_t given, size_t text_bytes);
bool input_set_integer(Job *job, stoker_tensor *input, size_t index, int64_t value);
// These two add an element to a tensor of BYTES that has the room, and take one from the front of `*rest`.
void bytes_append(stoker_tensor *tensor, Bytes element);
bool bytes_next(Bytes *rest, Bytes *element);

// findings.c: pictures and their results as tensors.

// Makes the job one of pictures, from its only input.
bool findings_take_pictures(Job *job);
// Reads their headers for the memory that they will take.
bool findings_measure_pictures(Job *job);
// Makes its outputs.
bool findings_describe(Job *job);

// classes.c: replaces an output by its best classes.
bool classes_describe(Job *job, const Wanted *wanted);

// The protocols' messages. Each reply is of a job that has settled well.

// `header_bytes` of the body are JSON, and binary tensors follow.
bool json_read_request(Job *job, size_t header_bytes);
// Gives the bytes of JSON before the binary tensors, or 0 if there are none.
size_t json_write_reply(const Job *job, Buffer *reply);
// It opens the job too.
bool proto_read_request(Job *job);
void proto_write_reply(const Job *job, bool streamed, Buffer *reply);
