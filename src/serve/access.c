// Who may call. A browser sends requests for any page that it shows, so a page must be told from its user: by its
// origin, and by the host's name in case the page's own name has been pointed at this machine.
#include <arpa/inet.h>
#include <gnutls/gnutls.h>
#include <string.h>

#include "serve/server.h"

// Whether a stranger cannot own the name in a Host header.
static bool is_own_name(const Server *server, const char *host) {
    const bool bracketed = *host == '[';
    char name[256];
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(host + bracketed, bracketed ? "]" : ":"), host + bracketed);
    for (size_t i = 0; i < server->host_names.count; i++)
        if (strcasecmp(name, server->host_names.at[i]) == 0) return true;
    return strcasecmp(name, "localhost") == 0 || strcasecmp(name, server->host) == 0 ||
           inet_pton(bracketed ? AF_INET6 : AF_INET, name, &(struct in6_addr){}) == 1;
}

static bool is_same_origin(const Credentials *credentials) {
    const char *authority = strstr(credentials->origin, "://");
    return authority && credentials->host && strcasecmp(authority + strlen("://"), credentials->host) == 0;
}

static bool has_token(const Server *server, const char *authorization) {
    static const char scheme[] = "Bearer ";
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0) return false;
    const char *given = authorization + strlen(scheme);
    given += strspn(given, " ");
    return strlen(given) == strlen(server->token) && gnutls_memcmp(given, server->token, strlen(given)) == 0;
}

bool access_check(const Server *server, const Credentials *credentials, bool open, Failure *failure) {
    if (credentials->origin && !is_same_origin(credentials))
        return REFUSE(failure, CODE_FORBIDDEN, "a page from another origin, %s, may not call", credentials->origin);
    if (server->token)
        return open || has_token(server, credentials->authorization) ||
               REFUSE(failure, CODE_NO_TOKEN, "the header 'Authorization: Bearer TOKEN' is missing or wrong");
    // On a network, programs know the server by names that it cannot know.
    if (!credentials->host || !(server->loopback || credentials->origin) || is_own_name(server, credentials->host))
        return true;
    return REFUSE(failure, CODE_FORBIDDEN, "the server does not answer to the name %s; see --allow-host",
                  credentials->host);
}
