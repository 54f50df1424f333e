// A listening socket, which is on loopback unless the user has chosen who may call.
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "serve/server.h"

static bool is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24U == IN_LOOPBACKNET;
}

// Connections inherit the options.
static int open_socket(const struct addrinfo *place) {
    const int listener = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), on = 1;
    if (listener < 0) return -1;
    (void)setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    (void)setsockopt(listener, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    (void)setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (bind(listener, place->ai_addr, place->ai_addrlen) == 0 && listen(listener, SOMAXCONN) == 0) return listener;
    const int error = errno;
    (void)close(listener);
    errno = error;
    return -1;
}

static void describe(int listener, char address[ADDRESS_BYTES]) {
    struct sockaddr_storage bound = {};
    socklen_t size = sizeof bound;
    char host[ADDRESS_BYTES / 2] = "", port[8] = "";
    (void)getsockname(listener, (struct sockaddr *)&bound, &size);
    (void)getnameinfo((struct sockaddr *)&bound, size, host, sizeof host, port, sizeof port,
                      NI_NUMERICHOST | NI_NUMERICSERV);
    (void)snprintf(address, ADDRESS_BYTES, bound.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

int listen_on(Server *server, int port, char address[ADDRESS_BYTES]) {
    char service[16];
    (void)snprintf(service, sizeof service, "%d", port);
    struct addrinfo *place;
    const int error = getaddrinfo(server->host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &place);
    if (error) {
        cli_note("cannot listen on '%s': %s", server->host, gai_strerror(error));
        return -1;
    }
    server->loopback = is_loopback(place->ai_addr);
    const bool allowed = server->loopback || server->token || server->no_auth;
    const int listener = allowed ? open_socket(place) : -1;
    if (listener >= 0)
        describe(listener, address);
    else if (allowed)
        cli_note("cannot listen on port %d of %s: %s", port, server->host, strerror(errno));
    else
        cli_note("other machines could reach %s; give --token-file, or --no-auth to let them all in", server->host);
    freeaddrinfo(place);
    return listener;
}
