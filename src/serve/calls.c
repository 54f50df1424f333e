#include "serve/calls.h"

#include <arpa/inet.h>
#include <string.h>

#define MESSAGE(...) ((const Field[]){__VA_ARGS__, {}})

static const char *const DATA_TYPES[] = {
    "TYPE_INVALID", "TYPE_BOOL",  "TYPE_UINT8", "TYPE_UINT16", "TYPE_UINT32", "TYPE_UINT64", "TYPE_INT8", "TYPE_INT16",
    "TYPE_INT32",   "TYPE_INT64", "TYPE_FP16",  "TYPE_FP32",   "TYPE_FP64",   "TYPE_STRING", "TYPE_BF16", nullptr};
static const char *const KINDS[] = {"KIND_AUTO", "KIND_GPU", "KIND_CPU", nullptr};
static const char *const FORMATS[] = {"FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW", nullptr};
static const char *const HEALTHS[] = {"UNKNOWN", "SERVING", "NOT_SERVING", nullptr};

static const Field READY[] = {{"live", 1}, {"ready", 1}, {}}, NOTHING[] = {{}};
static const Field TENSOR[] = {{"name", 1}, {"datatype", 2}, {"shape", 3}, {}};
static const Field METADATA[] = {{"name", 1},           {"versions", 2},        {"platform", 3},
                                 {"inputs", 4, TENSOR}, {"outputs", 5, TENSOR}, {}};
static const Field CONFIG[] = {
    {"name", 1},
    {"platform", 2},
    {"max_batch_size", 4},
    {"input", 5,
     MESSAGE({"name", 1}, {"data_type", 2, .words = DATA_TYPES}, {"format", 3, .words = FORMATS}, {"dims", 4})},
    {"output", 6, MESSAGE({"name", 1}, {"data_type", 2, .words = DATA_TYPES}, {"dims", 3})},
    {"instance_group", 7, MESSAGE({"count", 2}, {"kind", 4, .words = KINDS})},
    {"dynamic_batching", 11, MESSAGE({"max_queue_delay_microseconds", 2})},
    {"parameters", 14, MESSAGE({"string_value", 1}), .is_map = true},
    {"backend", 17},
    {},
};
static const Field DURATION[] = {{"count", 1}, {"ns", 2}, {}};
static const Field STATISTICS[] = {
    {"name", 1},
    {"version", 2},
    {"last_inference", 3},
    {"inference_count", 4},
    {"execution_count", 5},
    {"inference_stats", 6,
     MESSAGE({"success", 1, DURATION}, {"fail", 2, DURATION}, {"queue", 3, DURATION}, {"compute_input", 4, DURATION},
             {"compute_infer", 5, DURATION}, {"compute_output", 6, DURATION})},
    {},
};

static const Method METHODS[] = {
    {"ModelInfer"},
    {"ModelStreamInfer", .streams = true},
    {"ServerLive", answer_live, READY, .open = true},
    {"ServerReady", answer_ready, READY, .open = true},
    {"ModelReady", answer_model_ready, READY, 1},
    {"ServerMetadata", answer_server, MESSAGE({"name", 1}, {"version", 2}, {"extensions", 3})},
    {"ModelMetadata", answer_metadata, METADATA, 1},
    {"ModelConfig", answer_config, MESSAGE({"", 1, CONFIG}), 1},
    {"ModelStatistics", answer_statistics, MESSAGE({"model_stats", 1, STATISTICS}), 1},
    {"RepositoryIndex", answer_index,
     MESSAGE({"", 1, MESSAGE({"name", 1}, {"version", 2}, {"state", 3}, {"reason", 4})})},
    {"RepositoryModelLoad", answer_load, NOTHING, 2},
    {"RepositoryModelUnload", answer_unload, NOTHING, 2},
    {"Check", answer_health, MESSAGE({"status", 1, .words = HEALTHS}), .open = true,
     .service = "/grpc.health.v1.Health/"},
};

const Method *method_find(const char *path) {
    for (const Method *method = METHODS; method < METHODS + COUNT_OF(METHODS); method++) {
        const char *service = method->service ? method->service : "/inference.GRPCInferenceService/";
        if (strncmp(path, service, strlen(service)) == 0 && strcmp(path + strlen(service), method->name) == 0)
            return method;
    }
    return nullptr;
}

static void *ask(void *context) {
    enum { VERSION = 2, ONLY_READY = 2, LOAD_PARAMETERS = 3 };
    Call *call = context;
    Job *job = &call->job;
    const Method *method = call->method;
    Wire wire = {};
    const Message request = {&wire, {(unsigned char *)job->body.at, job->body.size}};
    const Question question = {job->server,
                               method->name_field ? job_text(job, wire_field(request, method->name_field).bytes) : "",
                               method->name_field == 1 ? job_text(job, wire_field(request, VERSION).bytes) : "",
                               method->answer == answer_index && wire_integer(request, ONLY_READY, 0),
                               method->answer == answer_load &&
                                   wire_next(&(Message){&wire, request.bytes}, LOAD_PARAMETERS, &(Message){}),
                               &job->failure};
    if (wire.damage) (void)INVALID(job, "the message is no request of %s", method->name);
    if (!job->failure.code) call->answer = method->answer(&question);
    job->done(job);
    return nullptr;
}

void call_start(Call *call, bool may_run) {
    Job *job = &call->job;
    const Method *method = call->method;
    pthread_t thread;
    if (job->failure.code || !job_inflate(job, call->compressed ? "deflate" : nullptr) ||
        (!method->answer && !proto_read_request(job)))
        job->done(job);
    else if (!method->answer)
        job_submit(job, may_run);
    // A load takes long, and the connection's other calls go on meanwhile.
    else if (method->reply == NOTHING && job->server->allow_load && pthread_create(&thread, nullptr, ask, call) == 0)
        (void)pthread_detach(thread);
    else
        (void)ask(call);
}

static void write_reply(Call *call, Buffer *out) {
    enum { STREAM_ERROR = 1, STREAM_REPLY = 2 };
    Job *job = &call->job;
    const Method *method = call->method;
    const size_t start = out->size;
    buffer_put(out, (char[PREFIX]){}, PREFIX);
    if (method->answer)
        proto_json(out, method->reply, call->answer);
    else
        proto_write_reply(job, method->streams, out);
    if (method->streams) proto_enclose(out, STREAM_REPLY, start + PREFIX);
    if (job->failure.code) proto_text(out, STREAM_ERROR, job->failure.text);
    if (out->failed) return;
    const size_t size = out->size - start - PREFIX;
    memcpy(out->at + start + 1, &(uint32_t){htonl((uint32_t)size)}, sizeof(uint32_t));
}

// Protocol Buffers cannot hold more.
static bool check_size(Job *job) {
    size_t bytes = 0;
    for (size_t i = 0; i < job->wanted_count; i++) bytes += job->outputs[job->wanted[i].place].bytes;
    return bytes < (size_t)2047 * MIB ||
           REFUSE(&job->failure, CODE_TOO_LARGE, "the outputs are too large for gRPC; use HTTP");
}

void call_finish(Call *call, Buffer *out) {
    Job *job = &call->job;
    if (out && !call->method->answer && job_settle(job)) (void)check_size(job);
    if (out && (!job->failure.code || !call->fails_stream)) write_reply(call, out);
    json_decref(call->answer);
    job_close(job);
}
