// HTTP/1.1, on libmicrohttpd. Each connection has a thread, which parses its requests, sleeps while they run, and
// writes the replies. So a slow client costs only its own thread, and one that leaves takes nothing from under a batch.
#include <microhttpd.h>
#include <string.h>
#include <unistd.h>

#include "serve/routes.h"

// Holds a request's headers and each piece of its body. It is cleared after each request.
enum { CONNECTION_BYTES = 64 << 10 };
// So many times the limit on bodies is read of one that is refused.
enum { MAX_DROPPED = 2 };

typedef struct {
    Exchange exchange;
    struct MHD_Connection *connection;
    size_t expected; // bytes of the body; 0 if it does not say
    bool accepted;   // the server will not stop before the reply is sent
} Request;

// The last quarter of the connections is neither queued nor kept open, so that a health check can always get one.
static bool is_crowded(const Server *server, size_t count) {
    return count > (size_t)(server->max_connections - (server->max_connections / 4));
}

static void count_connection(void *server, struct MHD_Connection *, void **,
                             enum MHD_ConnectionNotificationCode event) {
    ((Server *)server)->connections += event == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1;
}

static const char *header(Exchange *exchange, const char *name) {
    return MHD_lookup_connection_value(((Request *)exchange)->connection, MHD_HEADER_KIND, name);
}

static enum MHD_Result take_parameter(void *job, enum MHD_ValueKind, const char *name, const char *value) {
    return job_set(job, name, value ? value : "", true) ? MHD_YES : MHD_NO;
}

static bool read_query(Exchange *exchange) {
    (void)MHD_get_connection_values(((Request *)exchange)->connection, MHD_GET_ARGUMENT_KIND, take_parameter,
                                    &exchange->job);
    return !exchange->job.failure.code;
}

static void add_headers(const Exchange *exchange, struct MHD_Response *response) {
    const Server *server = exchange->job.server;
    const Code code = exchange->job.failure.code;
    char json_bytes[24];
    (void)snprintf(json_bytes, sizeof json_bytes, "%zu", exchange->json_bytes);
    const struct {
        bool applies;
        const char *name, *value;
    } headers[] = {
        {true, "Content-Type", exchange->content_type && !code ? exchange->content_type : "application/json"},
        {true, "X-Content-Type-Options", "nosniff"},
        {exchange->json_bytes && !code, "Inference-Header-Content-Length", json_bytes},
        {code == CODE_BUSY, "Retry-After", "1"},
        {code == CODE_NO_TOKEN, "WWW-Authenticate", "Bearer"},
        {code == CODE_WRONG_METHOD, "Allow", exchange->route && exchange->route->post ? "POST" : "GET, HEAD"},
        {server->stopping || is_crowded(server, server->connections), "Connection", "close"},
        {exchange->is_page, "Content-Security-Policy",
         "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        if (headers[i].applies) (void)MHD_add_response_header(response, headers[i].name, headers[i].value);
}

// The job ends first, so that it is in the statistics when the client has its reply.
static enum MHD_Result reply(Request *request) {
    Exchange *exchange = &request->exchange;
    Buffer *text = &exchange->reply;
    Failure *failure = &exchange->job.failure;
    if (text->failed) (void)job_out_of_memory(&exchange->job);
    job_close(&exchange->job);
    if (failure->code) {
        buffer_free(text);
        buffer_json_text(text, "{\"error\": ", failure->text);
        buffer_text(text, "}\n");
    }
    struct MHD_Response *response = MHD_create_response_from_buffer(text->size, text->at, MHD_RESPMEM_PERSISTENT);
    if (!response) return MHD_NO;
    add_headers(exchange, response);
    const unsigned status = failure->code ? failure->code : exchange->status ? exchange->status : MHD_HTTP_OK;
    const enum MHD_Result result = MHD_queue_response(request->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static bool admit(Request *request, const char *method, const char *path) {
    Exchange *exchange = &request->exchange;
    Server *server = exchange->job.server;
    const bool found = route_find(exchange, method, path), open = found && exchange->route->open;
    const Credentials credentials = {header(exchange, "Host"), header(exchange, "Origin"),
                                     header(exchange, "Authorization")};
    NEED(access_check(server, &credentials, open, &exchange->job.failure) && found);
    if (!exchange->route->post && (request->expected || header(exchange, "Transfer-Encoding")))
        return INVALID(&exchange->job, "a GET takes no body");
    const bool crowded = is_crowded(server, ++server->accepted);
    request->accepted = !server->stopping;
    if (!request->accepted) server->accepted--;
    if (crowded && exchange->route->post)
        return REFUSE(&exchange->job.failure, CODE_BUSY, "too many connections have a request in progress");
    return request->accepted || open || REFUSE(&exchange->job.failure, CODE_UNAVAILABLE, "the server is stopping");
}

// The body of a refused request is read and dropped, since a client that is cut off while it sends never sees why. Only
// one that is too large, or that waits for leave to send, gets its answer at once.
static enum MHD_Result begin(Request *request, const char *method, const char *path) {
    Exchange *exchange = &request->exchange;
    const char *length = header(exchange, "Content-Length");
    request->expected = length ? strtoull(length, nullptr, 10) : 0;
    (void)admit(request, method, path);
    job_receive(&exchange->job, nullptr, 0, request->expected);
    const bool at_once =
        request->expected > MAX_DROPPED * (size_t)exchange->job.server->body_mib * MIB || header(exchange, "Expect");
    return exchange->job.failure.code && at_once ? reply(request) : MHD_YES;
}

static enum MHD_Result step(void *server, struct MHD_Connection *connection, const char *path, const char *method,
                            const char *, const char *part, size_t *part_bytes, void **state) {
    Request *request = *state;
    if (!request) {
        request = *state = malloc(sizeof *request);
        if (!request) return MHD_NO;
        *request = (Request){{{server}, .header = header, .read_query = read_query}, connection};
        return begin(request, method, path);
    }
    Exchange *exchange = &request->exchange;
    Job *job = &exchange->job;
    if (*part_bytes) {
        job_receive(job, part, *part_bytes, request->expected);
        *part_bytes = 0;
        return job->received > MAX_DROPPED * (size_t)job->server->body_mib * MIB ? MHD_NO : MHD_YES;
    }
    if (!job->failure.code && job_inflate(job, header(exchange, "Content-Encoding")))
        (void)exchange->route->handle(exchange);
    return reply(request);
}

static void end(void *server, struct MHD_Connection *, void **state, enum MHD_RequestTerminationCode) {
    Request *request = *state;
    if (!request) return;
    job_close(&request->exchange.job);
    buffer_free(&request->exchange.reply);
    if (request->accepted) ((Server *)server)->accepted--;
    free(request);
    *state = nullptr;
}

struct MHD_Daemon *http_start(Server *server, int listener) {
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener},
        {MHD_OPTION_CONNECTION_LIMIT, server->max_connections},
        {MHD_OPTION_CONNECTION_TIMEOUT, server->idle_seconds},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES},
        {server->key ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, 0, (void *)server->key},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)server->certificate},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, (void *)TLS_PRIORITIES},
        {MHD_OPTION_END},
    };
    const unsigned flags = (unsigned)MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                           (server->key ? (unsigned)MHD_USE_TLS : 0);
    struct MHD_Daemon *daemon = MHD_start_daemon(flags, 0, nullptr, nullptr, step, server, MHD_OPTION_NOTIFY_COMPLETED,
                                                 end, server, MHD_OPTION_NOTIFY_CONNECTION, count_connection, server,
                                                 MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (!daemon) cli_note("cannot start the HTTP server");
    return daemon;
}

void http_stop(Server *server, struct MHD_Daemon *daemon) {
    await_none(server, &server->accepted);
    MHD_stop_daemon(daemon);
}
