// gRPC's sockets: a thread that accepts, and one for each connection, with or without TLS.
#include <errno.h>
#include <gnutls/gnutls.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "serve/streams.h"

enum { RECEIVE_BYTES = 128 << 10, LINGER_MS = 1000, RETRY_MS = 10 };

typedef struct Grpc {
    Server *server;
    int listener;
    gnutls_certificate_credentials_t credentials; // null without TLS
    pthread_t acceptor;
    atomic_size_t connections;
} Grpc;

typedef struct {
    Grpc *grpc;
    int socket, wake;
    gnutls_session_t tls;
    char received[RECEIVE_BYTES];
} Channel;

static bool shake_hands(Channel *channel) {
    NEED(gnutls_init(&channel->tls, GNUTLS_SERVER) == 0);
    NEED(gnutls_priority_set_direct(channel->tls, TLS_PRIORITIES, nullptr) == 0);
    NEED(gnutls_credentials_set(channel->tls, GNUTLS_CRD_CERTIFICATE, channel->grpc->credentials) == 0);
    NEED(gnutls_alpn_set_protocols(channel->tls, &(gnutls_datum_t){(unsigned char *)"h2", 2}, 1, 0) == 0);
    gnutls_transport_set_int(channel->tls, channel->socket);
    return gnutls_handshake(channel->tls) == 0;
}

static bool send_all(const Channel *channel, Streams *streams, Buffer *out) {
    for (out->size = 0; streams_send(streams, out); out->size = 0) {
        if (!out->size) return true;
        for (size_t sent = 0; sent < out->size;) {
            const ssize_t size = channel->tls ? gnutls_record_send(channel->tls, out->at + sent, out->size - sent)
                                              : send(channel->socket, out->at + sent, out->size - sent, 0);
            NEED(size > 0);
            sent += (size_t)size;
        }
    }
    return false;
}

static bool receive(Channel *channel, Streams *streams) {
    const ssize_t size = channel->tls ? gnutls_record_recv(channel->tls, channel->received, RECEIVE_BYTES)
                                      : recv(channel->socket, channel->received, RECEIVE_BYTES, 0);
    if (channel->tls && size < 0) return !gnutls_error_is_fatal((int)size);
    return size > 0 && streams_receive(streams, channel->received, (size_t)size);
}

// Gives true if it was the server that ended the connection.
static bool converse(Channel *channel, Streams *streams, Buffer *out) {
    const Server *server = channel->grpc->server;
    enum { SOCKET, WAKE, STOP, EVENTS };
    struct pollfd events[EVENTS] = {{channel->socket, POLLIN}, {channel->wake, POLLIN}, {server->stop_event, POLLIN}};
    while (send_all(channel, streams, out)) {
        if (streams_have_ended(streams)) return true;
        const int ready = poll(events, EVENTS, server->idle_seconds * 1000);
        const bool idle = ready == 0 && !streams_may_rest(streams);
        if (ready > 0 && events[WAKE].revents) (void)eventfd_read(channel->wake, &(eventfd_t){});
        if (ready > 0 && events[SOCKET].revents) NEED(receive(channel, streams));
        if (idle || (ready > 0 && events[STOP].revents)) {
            events[STOP].fd = -1;
            streams_stop(streams);
        }
        if (idle) return send_all(channel, streams, out);
    }
    return false;
}

// Closing a socket with unread bytes would take the last replies with it.
static void linger(Channel *channel) {
    (void)shutdown(channel->socket, SHUT_WR);
    const double until = cli_now_ms() + LINGER_MS;
    while (cli_now_ms() < until && poll(&(struct pollfd){channel->socket, POLLIN}, 1, LINGER_MS) > 0 &&
           recv(channel->socket, channel->received, RECEIVE_BYTES, 0) > 0) {
    }
}

static void close_channel(Channel *channel) {
    Grpc *grpc = channel->grpc;
    gnutls_deinit(channel->tls);
    (void)close(channel->socket);
    if (channel->wake >= 0) (void)close(channel->wake);
    free(channel);
    grpc->connections--;
}

static void *serve_channel(void *context) {
    Channel *channel = context;
    Server *server = channel->grpc->server;
    const struct timeval patience = {server->idle_seconds};
    (void)setsockopt(channel->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    (void)setsockopt(channel->socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    struct pollfd events[] = {{channel->socket, POLLIN}, {server->stop_event, POLLIN}};
    const bool spoke = poll(events, COUNT_OF(events), server->idle_seconds * 1000) > 0 && events->revents;
    if (spoke && (!channel->grpc->credentials || shake_hands(channel))) {
        Streams *streams = streams_open(server, channel->wake);
        Buffer out = {};
        const bool ended = converse(channel, streams, &out);
        buffer_free(&out);
        streams_close(streams);
        if (ended) linger(channel);
    }
    close_channel(channel);
    return nullptr;
}

static void start_channel(Grpc *grpc, int socket) {
    Channel *channel = cli_need(malloc(sizeof *channel));
    channel->grpc = grpc;
    channel->socket = socket;
    channel->wake = eventfd(0, EFD_CLOEXEC);
    channel->tls = nullptr;
    pthread_t thread;
    if (++grpc->connections <= (size_t)grpc->server->max_connections && channel->wake >= 0 &&
        pthread_create(&thread, nullptr, serve_channel, channel) == 0)
        (void)pthread_detach(thread);
    else
        close_channel(channel);
}

static void *accept_channels(void *context) {
    Grpc *grpc = context;
    struct pollfd events[] = {{grpc->listener, POLLIN}, {grpc->server->stop_event, POLLIN}};
    while (poll(events, COUNT_OF(events), -1) < 0 || !grpc->server->stopping) {
        const int socket = accept4(grpc->listener, nullptr, nullptr, SOCK_CLOEXEC);
        if (socket >= 0)
            start_channel(grpc, socket);
        else if (errno != EAGAIN && errno != ECONNABORTED) // such as too many files, which lasts a while
            (void)poll(nullptr, 0, RETRY_MS);
    }
    (void)close(grpc->listener);
    return nullptr;
}

static int read_credentials(Grpc *grpc) {
    const Server *server = grpc->server;
    const gnutls_datum_t certificate = {(unsigned char *)server->certificate, (unsigned)strlen(server->certificate)};
    const gnutls_datum_t key = {(unsigned char *)server->key, (unsigned)strlen(server->key)};
    const int error = gnutls_certificate_allocate_credentials(&grpc->credentials);
    return error ? error
                 : gnutls_certificate_set_x509_key_mem(grpc->credentials, &certificate, &key, GNUTLS_X509_FMT_PEM);
}

static void free_grpc(Grpc *grpc) {
    if (grpc->credentials) gnutls_certificate_free_credentials(grpc->credentials);
    free(grpc);
}

Grpc *grpc_start(Server *server, int listener) {
    Grpc *grpc = cli_need(malloc(sizeof *grpc));
    *grpc = (Grpc){server, listener};
    const int error = server->key ? read_credentials(grpc) : 0;
    if (error < 0)
        cli_note("cannot use the certificate and its key: %s", gnutls_strerror(error));
    else if (pthread_create(&grpc->acceptor, nullptr, accept_channels, grpc) != 0)
        cli_note("cannot start a thread");
    else
        return grpc;
    free_grpc(grpc);
    return nullptr;
}

void grpc_stop(Grpc *grpc) {
    (void)pthread_join(grpc->acceptor, nullptr);
    await_none(grpc->server, &grpc->connections);
    free_grpc(grpc);
}
