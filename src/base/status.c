#include "base/status.h"

#include <stdio.h>
#include <string.h>

static thread_local char message[MESSAGE_BYTES];

void format_line(char line[MESSAGE_BYTES], const char *format, va_list arguments) {
    (void)vsnprintf(line, MESSAGE_BYTES, format, arguments);
    for (char *at = line; *at; at++)
        if ((unsigned char)*at < ' ') *at = ' ';
}

void set_error(const char *format, ...) {
    char line[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    format_line(line, format, arguments);
    va_end(arguments);
    memcpy(message, line, strlen(line) + 1);
}

void verdict_record(Verdict *verdict, Status status) {
    verdict->status = status;
    if (status) (void)snprintf(verdict->message, sizeof verdict->message, "%.*s", VERDICT_BYTES - 1, message);
}

Status verdict_raise(const Verdict *verdict) {
    return verdict->status ? FAIL(verdict->status, "%s", verdict->message) : STOKER_OK;
}

const char *stoker_last_error(void) { return message; }

const char *stoker_version(void) { return STOKER_VERSION; }
