// Failure reporting: a status code travels by return value, its one-line message in thread-local storage.
#pragma once

#include <stdarg.h>

#include "stoker.h"

typedef stoker_status Status;

enum { MESSAGE_BYTES = 2048 };

// Control characters become spaces, so names from files cannot break the line.
[[gnu::format(printf, 2, 0)]] void format_line(char line[MESSAGE_BYTES], const char *format, va_list arguments);

// Sets the calling thread's message to such a line. The arguments may include stoker_last_error().
[[gnu::format(printf, 1, 2)]] void set_error(const char *format, ...);

// Sets the message and gives `status`: `return FAIL(STOKER_INVALID, "...", ...)`.
#define FAIL(status, ...) (set_error(__VA_ARGS__), (Status)(status))

static inline Status no_host_memory(void) { return FAIL(STOKER_NO_MEMORY, "out of host memory"); }

// A status with the start of its message, which would otherwise stay on the thread that failed.
enum { VERDICT_BYTES = 320 };
typedef struct {
    Status status;
    char message[VERDICT_BYTES];
} Verdict;

void verdict_record(Verdict *verdict, Status status);
// Gives the status, and makes a failure's message the calling thread's.
Status verdict_raise(const Verdict *verdict);

// Returns from the caller if `call` fails.
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        const Status tried = (call);                                                                                   \
        if (tried != STOKER_OK) return tried;                                                                          \
    } while (0)
