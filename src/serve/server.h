// The server as a whole: what the command was asked for, and the state that all of its threads share.
//
// A request arrives through http.c or channel.c and becomes a job (job.h) of a model that the repository serves
// (repository.h). It waits in one of that model's lanes (lane.h) until an instance runs it, alone or in a batch.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/files.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/buffer.h"
#include "cli/preparation.h"

// The numbers are HTTP's.
typedef enum {
    CODE_OK = 0,
    CODE_INVALID = 400,
    CODE_NO_TOKEN = 401,
    CODE_FORBIDDEN = 403,
    CODE_NOT_FOUND = 404,
    CODE_WRONG_METHOD = 405,
    CODE_TOO_LARGE = 413,
    CODE_BUSY = 429,
    CODE_INTERNAL = 500,
    CODE_UNIMPLEMENTED = 501,
    CODE_UNAVAILABLE = 503,
    CODE_EXPIRED = 504
} Code;

typedef struct {
    Code code;
    char text[1024]; // one line
} Failure;

[[gnu::format(printf, 3, 4)]] void failure_set(Failure *failure, Code code, const char *format, ...);
// Sets a failure and gives false: `return REFUSE(failure, CODE_INVALID, "...")`.
#define REFUSE(failure, ...) (failure_set(failure, __VA_ARGS__), false)
Code code_of(stoker_status status);
// Whether a call of the library succeeded. If not, the failure gets its message.
bool succeeded(Failure *failure, stoker_status status);

// Returns false from the caller unless `call` gives true.
#define NEED(call)                                                                                                     \
    do {                                                                                                               \
        if (!(call)) return false;                                                                                     \
    } while (0)

// Each has a lane of its own.
typedef enum { TASK_TENSORS, TASK_DETECT, TASK_CLASSIFY, TASKS } Task;
extern const char *const TASK_NAMES[TASKS];
#define TASK_CHOICE ((Choice){{TASK_NAMES[TASK_DETECT], TASK_NAMES[TASK_CLASSIFY]}})

// What the command line sets for all models, and a model's configuration for that one.
typedef struct {
    Choice task; // a Task; TASK_TENSORS if none is named
    Preparation preparation;
    Limits limits;
    const char *labels;
    int top;
    int max_batch; // negative if none is named
    int instances; // on each device; 0 if none is named
} Settings;

// clang-format off
#define SETTINGS_OPTIONS(all)                                                                                          \
    {"task", "TASK", "detect or classify: get ready for pictures at once", take_choice, &(all).task},                  \
    HEAD_OPTION((all).preparation), LIMIT_OPTIONS((all).limits), TOP_OPTION((all).top), LABELS_OPTION((all).labels),   \
    PREPARATION_OPTIONS((all).preparation)
// clang-format on

enum { MIB = 1 << 20 };

#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

static inline Bytes without_bom(Bytes text) {
    const size_t mark = bom_bytes(text.at, text.size);
    return (Bytes){text.at + mark, text.size - mark};
}

typedef struct {
    // Constant while it runs.
    const char *folder, *host;
    int port, grpc_port;
    const char *token;             // null if none is needed
    const char *certificate, *key; // the text of PEM files; null without TLS
    CliTexts host_names;           // that requests may address it by
    bool loopback, no_auth, allow_load, strict_readiness;
    int body_mib, memory_mib, max_queue, max_connections, idle_seconds;
    const CliArguments *arguments;
    Settings settings;

    struct Repository *repository;
    int stop_event; // becomes readable when `stopping` is set
    atomic_bool stopping;
    atomic_bool broken;                  // a GPU has failed for good
    atomic_size_t running;               // jobs in all lanes
    atomic_size_t pixel_bytes;           // of decoded pictures, which the library holds
    atomic_size_t connections, accepted; // over HTTP; the second are requests that await their reply
} Server;

// What requests, batches and replies may hold, and do.
static inline size_t memory_limit(const Server *server) { return (size_t)server->memory_mib * MIB; }
static inline size_t memory_held(const Server *server) { return buffers_held() + server->pixel_bytes; }
// What an instance keeps for its next batch counts too, so it must never be enough to turn requests away.
static inline bool memory_may_be_kept(const Server *server) { return memory_held(server) <= memory_limit(server) / 2; }

// A server with every default, which listens nowhere yet.
Server server_default(const CliArguments *arguments);
// Serves until SIGTERM or SIGINT, and gives an exit status.
int server_run(Server *server);
// While it stops: waits until a count of clients has come down to 0. Once no job is left to run they get the idle time,
// and then the process ends.
void await_none(const Server *server, const atomic_size_t *count);

// access.c

// A request's headers; null for those that it lacks.
typedef struct {
    const char *host, *origin, *authorization;
} Credentials;

// Whether a request may go on. An `open` one needs no token.
bool access_check(const Server *server, const Credentials *credentials, bool open, Failure *failure);

// listen.c

enum { ADDRESS_BYTES = 128 };

// Gives a listening socket, or -1 after a message. It sets `server->loopback`, and `address` to HOST:PORT.
int listen_on(Server *server, int port, char address[ADDRESS_BYTES]);

// The two protocols. Each takes over the socket, and gives null after a message. Once the server is stopping, a stop
// waits for the replies to all that was accepted.

struct MHD_Daemon *http_start(Server *server, int listener);
void http_stop(Server *server, struct MHD_Daemon *daemon);
struct Grpc *grpc_start(Server *server, int listener);
void grpc_stop(struct Grpc *grpc);
