// The server's requests, from their bytes to their replies, with real models behind them. The first byte picks the
// protocol: a body over HTTP, a message of gRPC, or all that a client of gRPC sends on a connection.
#include <libgen.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "fuzz.h"
#include "serve/calls.h"
#include "serve/repository.h"
#include "serve/routes.h"
#include "serve/streams.h"

static Server server;

// seeds.py writes the models beside the corpora.
int LLVMFuzzerInitialize(int *, char ***argv) { // NOLINT(misc-use-internal-linkage)
    static CliArguments arguments = {.model = {sizeof(stoker_options), "cpu", .threads = 1}};
    server = server_default(&arguments);
    server.folder = path_join(dirname(strdupa(**argv)), "../corpus/request-models");
    server.body_mib = 1;
    repository_open(&server);
    for (const char *name = "abc"; *name; name++) assert(repository_load(&server, (char[]){*name, 0}, &(Failure){}));
    return 0;
}

// A request with binary tensors has a zero after its JSON, which stands for the header that gives its length.
static char json_bytes[24];

static const char *header(Exchange *, const char *name) { return *name == 'I' && *json_bytes ? json_bytes : nullptr; }

static void by_http(char model, Bytes body) {
    Exchange exchange = {{&server}, .header = header};
    const unsigned char *zero = memchr(body.at, 0, body.size);
    const size_t before = zero ? (size_t)(zero - body.at) : body.size;
    (void)snprintf(json_bytes, sizeof json_bytes, zero ? "%zu" : "%.0zu", zero ? before : 0);
    char path[] = "/v2/models/?/infer";
    *strchr(path, '?') = model;
    assert(route_find(&exchange, "POST", path));
    job_receive(&exchange.job, body.at, before, 0);
    if (zero) job_receive(&exchange.job, zero + 1, body.size - before - 1, 0);
    assert(exchange.route->handle(&exchange) == !exchange.job.failure.code);
    job_close(&exchange.job);
    buffer_free(&exchange.reply);
}

static void note_done(Job *job) { (void)eventfd_write(*(int *)job->owner, 1); }

static void by_message(const char *method, int wake, Bytes message) {
    Call call = {{&server, .done = note_done, .owner = &wake}, method_find(method)};
    job_receive(&call.job, message.at, message.size, message.size);
    call_start(&call, true);
    while (eventfd_read(wake, &(eventfd_t){}) != 0) {
    } // libFuzzer's timer interrupts it
    Buffer out = {};
    call_finish(&call, &out);
    assert(out.size || call.job.failure.code);
    buffer_free(&out);
}

static void by_connection(int wake, Bytes sent) {
    Streams *streams = streams_open(&server, wake);
    Buffer out = {};
    const size_t half = sent.size / 2;
    if (streams_receive(streams, sent.at, half) && streams_send(streams, &out) &&
        streams_receive(streams, sent.at + half, sent.size - half)) {
        if (sent.size % 2) streams_stop(streams);
        (void)streams_send(streams, &out);
    }
    streams_close(streams);
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size) return 0;
    const Bytes rest = {data + 1, size - 1};
    const int wake = eventfd(0, 0);
    if (*data >= 'a' && *data <= 'c') by_http((char)*data, rest);
    if (*data == 'm') by_message("/inference.GRPCInferenceService/ModelStreamInfer", wake, rest);
    if (*data == 'q') by_message("/inference.GRPCInferenceService/ModelConfig", wake, rest);
    if (*data == 'h') by_connection(wake, rest);
    (void)close(wake);
    return 0;
}
