// The life of the server: it listens, loads the models, and on a signal finishes what it has accepted.
#include "serve/server.h"

#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "serve/repository.h"

const char *const TASK_NAMES[TASKS] = {"infer", "detect", "classify"};

void failure_set(Failure *failure, Code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *line = cli_format_line(format, arguments);
    va_end(arguments);
    failure->code = code;
    (void)snprintf(failure->text, sizeof failure->text, "%s", line);
    free(line);
}

Code code_of(stoker_status status) {
    if (status == STOKER_NO_MEMORY) return CODE_UNAVAILABLE;
    return status == STOKER_DEVICE || status == STOKER_IO ? CODE_INTERNAL : CODE_INVALID;
}

bool succeeded(Failure *failure, stoker_status status) {
    return status == STOKER_OK || REFUSE(failure, code_of(status), "%s", stoker_last_error());
}

void await_none(const Server *server, const atomic_size_t *count) {
    for (double busy = cli_now_ms(); *count; (void)usleep(1000)) {
        if (server->running) busy = cli_now_ms();
        if (cli_now_ms() - busy < server->idle_seconds * 1e3) continue;
        cli_note("leaving the clients that are still sending or not reading");
        _exit(EXIT_SUCCESS);
    }
}

Server server_default(const CliArguments *arguments) {
    return (Server){.host = "127.0.0.1",
                    .port = 8000,
                    .grpc_port = 8001,
                    .body_mib = 256,
                    .memory_mib = 2048,
                    .max_queue = 1024,
                    .max_connections = 4096,
                    .idle_seconds = 60,
                    .arguments = arguments,
                    .settings = {TASK_CHOICE, preparation_default(), DEFAULT_LIMITS, .max_batch = -1}};
}

static void prepare_process(sigset_t *signals) {
    (void)signal(SIGPIPE, SIG_IGN);
    (void)sigemptyset(signals);
    (void)sigaddset(signals, SIGTERM);
    (void)sigaddset(signals, SIGINT);
    (void)pthread_sigmask(SIG_BLOCK, signals, nullptr);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    // Bodies and tensors come and go with each request, and fresh pages cost more than receiving them.
    (void)mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    (void)mallopt(M_TRIM_THRESHOLD, 64 * MIB);
}

static void await_signal(const sigset_t *signals) {
    (void)sigwait(signals, &(int){});
    cli_note("stopping once the accepted requests are answered");
    // A second signal ends the process at once.
    (void)signal(SIGINT, SIG_DFL);
    (void)pthread_sigmask(SIG_UNBLOCK, signals, nullptr);
}

int server_run(Server *server) {
    sigset_t signals;
    prepare_process(&signals);
    char addresses[2][ADDRESS_BYTES];
    const int http_socket = listen_on(server, server->port, addresses[0]);
    const int grpc_socket = http_socket < 0 ? -1 : listen_on(server, server->grpc_port, addresses[1]);
    if (grpc_socket < 0) return EXIT_FAILURE;
    server->stop_event = eventfd(0, EFD_CLOEXEC);
    repository_open(server);

    struct Grpc *grpc = grpc_start(server, grpc_socket);
    struct MHD_Daemon *http = grpc ? http_start(server, http_socket) : nullptr;
    if (http) {
        cli_note("listening on %s://%s, and for gRPC on %s", server->key ? "https" : "http", addresses[0],
                 addresses[1]);
        repository_watch(server);
        await_signal(&signals);
    }
    server->stopping = true;
    (void)eventfd_write(server->stop_event, 1);
    if (grpc) grpc_stop(grpc);
    if (http) http_stop(server, http);
    repository_close(server);
    return http ? EXIT_SUCCESS : EXIT_FAILURE;
}
