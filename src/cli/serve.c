// stoker serve: its options, and the files that they name.
#include <dirent.h>
#include <errno.h>
#include <string.h>

#include "serve/server.h"

enum { MAX_PORT = 65535, MAX_BODY_MIB = 2047, MAX_IDLE_SECONDS = 86400, MAX_TOKEN = 1024 };

static bool take_port(const char *text, void *target) {
    return cli_take_whole(text, target) && *(int *)target <= MAX_PORT;
}

static bool take_body(const char *text, void *target) {
    return cli_take_count(text, target) && *(int *)target <= MAX_BODY_MIB;
}

static bool take_idle(const char *text, void *target) {
    return cli_take_count(text, target) && *(int *)target <= MAX_IDLE_SECONDS;
}

// `path` may be null.
static int read_file(const char *path, Buffer *text) {
    const int error = path ? buffer_read_file(text, path, MIB) : 0;
    return error ? cli_fail("cannot read '%s': %s", path, strerror(error)) : EXIT_SUCCESS;
}

// A token that is named but empty must not leave the server open.
static int read_token(const char *path, Buffer *text, Server *server) {
    static const char space[] = " \t\r\n";
    const char *variable = getenv("STOKER_TOKEN");
    CLI_TRY(read_file(path, text));
    if (!path && variable) buffer_text(text, variable);
    if (!text->at) return EXIT_SUCCESS;
    char *token = (char *)without_bom((Bytes){(unsigned char *)text->at, text->size}).at;
    token += strspn(token, space);
    size_t length = 0;
    while (token[length] > ' ' && token[length] <= '~') length++;
    if (!length || length > MAX_TOKEN || token + length + strspn(token + length, space) != text->at + text->size)
        return cli_fail("the token in %s must be one word of 1 to %d ASCII characters", path ? path : "STOKER_TOKEN",
                        MAX_TOKEN);
    token[length] = 0;
    server->token = token;
    return server->no_auth ? cli_misuse("--no-auth is given, and a token too") : EXIT_SUCCESS;
}

enum { TOKEN, CERTIFICATE, KEY, SECRETS };

static int run(Server *server, const char *const paths[SECRETS], Buffer texts[SECRETS]) {
    if (!paths[CERTIFICATE] != !paths[KEY]) return cli_misuse("--tls-cert and --tls-key go together");
    CLI_TRY(preparation_apply(&server->settings.preparation, &(stoker_vision_options){}));
    DIR *folder = opendir(server->folder);
    if (!folder) return cli_fail("cannot read the folder '%s': %s", server->folder, strerror(errno));
    (void)closedir(folder);
    CLI_TRY(read_token(paths[TOKEN], &texts[TOKEN], server));
    CLI_TRY(read_file(paths[CERTIFICATE], &texts[CERTIFICATE]));
    CLI_TRY(read_file(paths[KEY], &texts[KEY]));
    server->certificate = texts[CERTIFICATE].at;
    server->key = texts[KEY].at;
    return server_run(server);
}

int serve_command(int argc, char **argv) {
    CliArguments arguments = {};
    Server server = server_default(&arguments);
    const char *paths[SECRETS] = {};
    const CliOption options[] = {
        {"host", "H", "the address to listen on (default 127.0.0.1)", cli_take_text, (void *)&server.host},
        {"port", "P", "the port for HTTP (default 8000); 0 takes a free one", take_port, &server.port},
        {"grpc-port", "P", "the port for gRPC (default 8001); 0 takes a free one", take_port, &server.grpc_port},
        {"token-file", "FILE", "holds the bearer token that clients must send (default: STOKER_TOKEN)", cli_take_text,
         (void *)&paths[TOKEN]},
        {"no-auth", nullptr, "listen beyond loopback with no token", nullptr, &server.no_auth},
        {"tls-cert", "FILE", "a certificate chain in PEM, for TLS on both ports", cli_take_text,
         (void *)&paths[CERTIFICATE]},
        {"tls-key", "FILE", "its private key in PEM", cli_take_text, (void *)&paths[KEY]},
        {"allow-host", "NAME", "a name that a server with no token answers to; it may be given again", cli_take_another,
         &server.host_names},
        {"allow-load", nullptr, "let clients load and unload the folder's models", nullptr, &server.allow_load},
        {"strict-readiness", nullptr, "be ready only if every model serves, as in KServe and Triton", nullptr,
         &server.strict_readiness},
        {"max-body", "MIB", "the largest request, up to 2047 (default 256)", take_body, &server.body_mib},
        {"max-memory", "MIB", "what all requests in progress may hold (default 2048)", cli_take_count,
         &server.memory_mib},
        {"max-queue", "N", "the most requests that wait for one model (default 1024)", cli_take_count,
         &server.max_queue},
        {"max-connections", "N", "the most connections of each protocol (default 4096)", cli_take_count,
         &server.max_connections},
        {"idle-timeout", "SECONDS", "close a connection that is silent for so long, up to 86400 (default 60)",
         take_idle, &server.idle_seconds},
        SETTINGS_OPTIONS(server.settings),
        {},
    };
    const CliSyntax syntax = {
        "serve DIR [OPTION]...",
        "Serves DIR/NAME.onnx and Triton's DIR/NAME/VERSION/model.onnx with the KServe v2 protocol, over HTTP and\n"
        "gRPC, and follows the folder as it changes. The options from --task on are defaults for every model.",
        options,
        1,
        1,
        true,
        true};
    cli_parse(argc, argv, &syntax, &arguments);
    arguments.model.progress = nullptr; // several models may be built at once, between the log's lines
    server.folder = arguments.operands[0];
    Buffer texts[SECRETS] = {};
    const int status = run(&server, paths, texts);
    for (int i = 0; i < SECRETS; i++) buffer_free(&texts[i]);
    free((void *)server.host_names.at);
    return status;
}
