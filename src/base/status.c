#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

enum { MESSAGE_BYTES = 2048 };

static thread_local char message[MESSAGE_BYTES];

void set_error(const char *format, ...) {
    char line[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    size_t i = 0;
    for (; line[i]; i++) message[i] = (char)((unsigned char)line[i] < ' ' ? ' ' : line[i]);
    message[i] = 0;
}

const char *stoker_last_error(void) { return message; }

const char *stoker_version(void) { return STOKER_VERSION; }
