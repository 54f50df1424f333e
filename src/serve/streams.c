// Each HTTP/2 stream has a queue of calls, whose replies leave in the order of their requests. A stream that the client
// has closed stays until its calls have ended, since a batch may still be reading them.
#include "serve/streams.h"

#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <string.h>
#include <sys/eventfd.h>

#include "serve/calls.h"
#include "serve/metadata.h"

enum { MAX_STREAMS = 1024, WINDOW = 16 * MIB, MAX_CALLS = 1 << 16, SEND_AT_ONCE = 256 << 10 };
enum { PATH, AUTHORITY, ORIGIN, AUTHORIZATION, CONTENT_TYPE, ENCODING, TIMEOUT, STRICT, HEADERS };
enum { MAX_OPEN_REQUEST = 1024 }; // from a client that needs no token

typedef struct Stream {
    Streams *owner;
    int32_t id;
    char *headers[HEADERS];
    const Method *method;
    double deadline_ms;
    Failure failure; // of the whole stream, which is told after the replies that are due
    bool spoilt;     // that is a call's, so no later reply is due

    unsigned char prefix[PREFIX];
    size_t prefix_size, expected;
    Call *arriving, *first, **end;
    bool ended; // no more requests are taken

    Buffer out;
    size_t sent;
    bool answering, closed;
    struct Stream *next, **link;
} Stream;

struct Streams {
    Server *server;
    nghttp2_session *session;
    Stream *streams;
    Call *unstarted, **unstarted_end;
    size_t running, calls; // that are not done, and that are not answered
    bool stopping;

    pthread_t thread;
    int wake;
    pthread_mutex_t lock; // of the two below
    pthread_cond_t some_done;
    Call *done;
};

// Replies

static nghttp2_nv field(const char *name, const char *value) {
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value)};
}

static bool is_over(const Stream *stream) { return stream->ended && !stream->first; }

static bool is_grpc(const Stream *stream) {
    const char *type = stream->headers[CONTENT_TYPE];
    return type && strncmp(type, "application/grpc", strlen("application/grpc")) == 0;
}

static ssize_t provide(nghttp2_session *session, int32_t id, uint8_t *to, size_t room, uint32_t *flags,
                       nghttp2_data_source *source, void *);

// The fields before any reply, those after all, or both at once, which lets a client try again.
static void send_fields(Stream *stream, bool leading, bool trailing) {
    Buffer message = {};
    if (trailing && stream->failure.code) grpc_message(&message, stream->failure.text);
    enum { LEADING_FIELDS = 3 };
    // Any other client would take 200 for a success.
    const nghttp2_nv fields[] = {
        field(":status", is_grpc(stream) ? "200" : "415"), field("content-type", "application/grpc"),
        field("grpc-accept-encoding", "identity,deflate,gzip"), field("grpc-status", grpc_status(stream->failure.code)),
        field("grpc-message", message.at ? message.at : "")};
    const size_t status_fields = !trailing ? 0 : stream->failure.code ? 2 : 1;
    nghttp2_session *session = stream->owner->session;
    if (leading)
        (void)nghttp2_submit_response(session, stream->id, fields, LEADING_FIELDS + status_fields,
                                      trailing ? nullptr : &(nghttp2_data_provider){{.ptr = stream}, provide});
    else
        (void)nghttp2_submit_trailer(session, stream->id, fields + LEADING_FIELDS, status_fields);
    buffer_free(&message);
}

static ssize_t provide(nghttp2_session *, int32_t, uint8_t *to, size_t room, uint32_t *flags,
                       nghttp2_data_source *source, void *) {
    Stream *stream = source->ptr;
    Buffer *out = &stream->out;
    const size_t size = out->size - stream->sent < room ? out->size - stream->sent : room;
    if (size) memcpy(to, out->at + stream->sent, size);
    stream->sent += size;
    if (stream->sent == out->size) {
        buffer_free(out);
        stream->sent = 0;
    } else if (stream->method->streams && stream->sent > out->size / 2) { // it may never run empty
        out->size -= stream->sent;
        memmove(out->at, out->at + stream->sent, out->size);
        stream->sent = 0;
    }
    if (out->size || !is_over(stream)) return size ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;
    *flags |= (uint32_t)NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    send_fields(stream, false, true);
    return (ssize_t)size;
}

static void free_call(Call *call, Buffer *out) {
    Stream *stream = call->job.owner;
    call_finish(call, out);
    if (out && call->fails_stream && call->job.failure.code) {
        stream->failure = call->job.failure;
        stream->spoilt = true;
    }
    stream->owner->calls--;
    free(call);
}

static void stop_taking(Stream *stream) {
    if (stream->arriving) free_call(stream->arriving, nullptr);
    stream->arriving = nullptr;
    stream->ended = true;
}

static void cancel_calls(Stream *stream) {
    stop_taking(stream);
    for (Call *call = stream->first; call && !call->job.cancelled; call = call->next) call->job.cancelled = true;
}

static void free_stream(Stream *stream) {
    *stream->link = stream->next;
    if (stream->next) stream->next->link = stream->link;
    for (int i = 0; i < HEADERS; i++) free(stream->headers[i]);
    buffer_free(&stream->out);
    free(stream);
}

// Writes what is due, or frees the stream if it is closed and has no more calls.
static void advance(Stream *stream) {
    for (Call *call; (call = stream->first) && call->finished;) {
        stream->first = call->next;
        if (!stream->first) stream->end = &stream->first;
        free_call(call, stream->closed || stream->spoilt ? nullptr : &stream->out);
    }
    if (stream->closed || stream->spoilt) cancel_calls(stream);
    nghttp2_session *session = stream->owner->session;
    if (stream->closed) {
        if (!stream->first) free_stream(stream);
    } else if (stream->out.failed) {
        (void)nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream->id, NGHTTP2_INTERNAL_ERROR);
    } else if (stream->answering) {
        (void)nghttp2_session_resume_data(session, stream->id);
    } else if (stream->out.size || is_over(stream)) {
        stream->answering = true;
        send_fields(stream, true, !stream->out.size);
    }
}

static void fail_stream(Stream *stream, Code code, const char *why) {
    if (stream->ended) return;
    failure_set(&stream->failure, code, "%s", why);
    stop_taking(stream);
    advance(stream);
}

// Calls

// The owner's thread may free everything as soon as it has the lock.
static void note_done(Job *job) {
    Call *call = (Call *)job;
    Streams *streams = ((Stream *)job->owner)->owner;
    (void)pthread_mutex_lock(&streams->lock);
    call->next_listed = streams->done;
    streams->done = call;
    if (!call->next_listed && !pthread_equal(pthread_self(), streams->thread)) (void)eventfd_write(streams->wake, 1);
    (void)pthread_cond_signal(&streams->some_done);
    (void)pthread_mutex_unlock(&streams->lock);
}

static void collect(Streams *streams, bool wait) {
    (void)pthread_mutex_lock(&streams->lock);
    while (wait && !streams->done) (void)pthread_cond_wait(&streams->some_done, &streams->lock);
    Call *call = streams->done;
    streams->done = nullptr;
    (void)pthread_mutex_unlock(&streams->lock);
    for (Call *next; call; call = next) {
        next = call->next_listed;
        call->finished = true;
        streams->running--;
        advance(call->job.owner);
    }
}

static void begin_call(Stream *stream) {
    Streams *streams = stream->owner;
    uint32_t length;
    memcpy(&length, stream->prefix + 1, sizeof length);
    stream->expected = ntohl(length);
    // Refusals are replies too, so a client that never reads them could make them pile up.
    const bool unread =
        stream->out.size - stream->sent > MIB && memory_held(streams->server) > memory_limit(streams->server);
    if (unread || streams->calls >= MAX_CALLS) {
        fail_stream(stream, CODE_BUSY, "too many replies are waiting to be read");
        return;
    }
    Call *call = stream->arriving = cli_need(malloc(sizeof *call));
    const char *strict = stream->headers[STRICT];
    *call = (Call){{streams->server, .deadline_ms = stream->deadline_ms, .owner = stream, .done = note_done},
                   stream->method,
                   .compressed = *stream->prefix,
                   .fails_stream = !stream->method->streams || (strict && strcmp(strict, "true") == 0)};
    streams->calls++;
    job_receive(&call->job, nullptr, 0, stream->expected);
    if (call->compressed) (void)grpc_check_encoding(stream->headers[ENCODING], &call->job.failure);
    if (stream->method->open && stream->expected > MAX_OPEN_REQUEST)
        (void)INVALID(&call->job, "a health check may have at most %d bytes", MAX_OPEN_REQUEST);
    if (call->job.failure.code) fail_stream(stream, call->job.failure.code, call->job.failure.text);
}

static void queue_call(Stream *stream) {
    Streams *streams = stream->owner;
    Call *call = stream->arriving;
    *stream->end = *streams->unstarted_end = call;
    stream->end = &call->next;
    streams->unstarted_end = &call->next_listed;
    streams->running++;
    stream->arriving = nullptr;
    stream->prefix_size = 0;
    stream->ended = !stream->method->streams;
    if (streams->stopping) fail_stream(stream, CODE_UNAVAILABLE, "the server is stopping");
}

// nghttp2's callbacks

static int on_data(nghttp2_session *session, uint8_t, int32_t id, const uint8_t *data, size_t size, void *) {
    Stream *stream = nghttp2_session_get_stream_user_data(session, id);
    while (stream && !stream->ended && size) {
        size_t taken;
        if (stream->arriving) {
            Job *job = &stream->arriving->job;
            taken = (size_t)min64((int64_t)size, (int64_t)(stream->expected - job->received));
            job_receive(job, data, taken, stream->expected);
        } else {
            taken = (size_t)min64((int64_t)size, (int64_t)(PREFIX - stream->prefix_size));
            memcpy(stream->prefix + stream->prefix_size, data, taken);
            stream->prefix_size += taken;
            if (stream->prefix_size == PREFIX) begin_call(stream);
        }
        data += taken;
        size -= taken;
        if (stream->arriving && stream->arriving->job.received == stream->expected) queue_call(stream);
    }
    return 0;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
    Streams *streams = context;
    Stream *stream = cli_need(malloc(sizeof *stream));
    *stream = (Stream){streams, frame->hd.stream_id, .end = &stream->first, .next = streams->streams,
                       .link = &streams->streams};
    if (stream->next) stream->next->link = &stream->next;
    streams->streams = stream;
    return nghttp2_session_set_stream_user_data(session, stream->id, stream);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t,
                     const uint8_t *value, size_t, uint8_t, void *) {
    enum { MAX_VALUE = 4096 };
    static const char *const names[HEADERS] = {":path",        ":authority",    "origin",       "authorization",
                                               "content-type", "grpc-encoding", "grpc-timeout", "triton_grpc_error"};
    Stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    for (int i = 0; stream && i < HEADERS; i++)
        if (!stream->headers[i] && strcmp((const char *)name, names[i]) == 0)
            stream->headers[i] = cli_need(strndup((const char *)value, MAX_VALUE));
    return 0;
}

static bool admit(Stream *stream, Failure *failure) {
    char *const *headers = stream->headers;
    const char *path = headers[PATH] ? headers[PATH] : "";
    stream->method = method_find(path);
    stream->deadline_ms = grpc_deadline_ms(headers[TIMEOUT]);
    // No page can send gRPC to another origin unasked, so a program may give any authority.
    const Credentials credentials = {headers[ORIGIN] ? headers[AUTHORITY] : nullptr, headers[ORIGIN],
                                     headers[AUTHORIZATION]};
    NEED(access_check(stream->owner->server, &credentials, stream->method && stream->method->open, failure));
    if (!is_grpc(stream)) return REFUSE(failure, CODE_INVALID, "this port is for gRPC");
    return stream->method || REFUSE(failure, CODE_UNIMPLEMENTED, "the method %s is not supported", path);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *) {
    Stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)) return 0;
    Failure failure;
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST && !admit(stream, &failure))
        fail_stream(stream, failure.code, failure.text);
    if (stream->ended || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM)) return 0;
    const bool whole = stream->method->streams && !stream->prefix_size;
    fail_stream(stream, whole ? CODE_OK : CODE_INVALID, whole ? "" : "the request ends early");
    return 0;
}

// Tells a client that is still sending that the answer is complete.
static int on_sent(nghttp2_session *session, const nghttp2_frame *frame, void *) {
    const int32_t id = frame->hd.stream_id;
    if (frame->hd.type == NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) &&
        nghttp2_session_get_stream_remote_close(session, id) == 0)
        (void)nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_NO_ERROR);
    return 0;
}

static void abandon(Stream *stream) {
    stream->closed = true;
    advance(stream);
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t, void *) {
    Stream *stream = nghttp2_session_get_stream_user_data(session, id);
    (void)nghttp2_session_set_stream_user_data(session, id, nullptr);
    if (stream) abandon(stream);
    return 0;
}

// The connection

Streams *streams_open(Server *server, int wake) {
    Streams *streams = cli_need(malloc(sizeof *streams));
    *streams = (Streams){server,       .unstarted_end = &streams->unstarted, .thread = pthread_self(),
                         .wake = wake, .lock = PTHREAD_MUTEX_INITIALIZER,    .some_done = PTHREAD_COND_INITIALIZER};
    nghttp2_session_callbacks *callbacks = nullptr;
    (void)nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(cli_need(callbacks), on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    (void)nghttp2_session_server_new(&streams->session, callbacks, streams);
    nghttp2_session_callbacks_del(callbacks);
    const nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
                                               {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW},
                                               {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MIB}};
    (void)nghttp2_submit_settings(cli_need(streams->session), NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings));
    (void)nghttp2_session_set_local_window_size(streams->session, NGHTTP2_FLAG_NONE, 0, 4 * WINDOW);
    return streams;
}

void streams_close(Streams *streams) {
    for (Stream *stream = streams->streams, *next; stream; stream = next) {
        next = stream->next;
        abandon(stream);
    }
    while (streams->running) collect(streams, true);
    nghttp2_session_del(streams->session);
    free(streams);
}

// Calls start only once all that has come is read, so that a lone one is known for what it is.
bool streams_receive(Streams *streams, const void *bytes, size_t size) {
    const bool read = nghttp2_session_mem_recv(streams->session, bytes, size) >= 0;
    for (Call *call = streams->unstarted, *next; call; call = next) {
        next = call->next_listed;
        call_start(call, streams->calls == 1);
    }
    streams->unstarted = nullptr;
    streams->unstarted_end = &streams->unstarted;
    return read;
}

bool streams_send(Streams *streams, Buffer *out) {
    collect(streams, false);
    ssize_t size = 1;
    for (const uint8_t *bytes;
         out->size < SEND_AT_ONCE && (size = nghttp2_session_mem_send(streams->session, &bytes)) > 0;)
        buffer_put(out, bytes, (size_t)size);
    return size >= 0 && !out->failed;
}

// A stream of requests that lies between two of them.
static bool is_resting(const Stream *stream) {
    return !stream->ended && stream->method && stream->method->streams && !stream->prefix_size;
}

void streams_stop(Streams *streams) {
    streams->stopping = true;
    (void)nghttp2_submit_goaway(streams->session, NGHTTP2_FLAG_NONE,
                                nghttp2_session_get_last_proc_stream_id(streams->session), NGHTTP2_NO_ERROR, nullptr,
                                0);
    for (Stream *stream = streams->streams; stream; stream = stream->next)
        if (is_resting(stream)) fail_stream(stream, CODE_UNAVAILABLE, "the server is stopping");
}

bool streams_have_ended(Streams *streams) {
    return !nghttp2_session_want_read(streams->session) && !nghttp2_session_want_write(streams->session);
}

bool streams_may_rest(const Streams *streams) {
    bool resting = false;
    for (const Stream *stream = streams->streams; stream; stream = stream->next) {
        if (!streams->running && (stream->out.size || stream->arriving)) return false;
        resting |= is_resting(stream);
    }
    return resting || streams->running;
}
