#include "plan/executor.h"

void device_log(const Device *device, stoker_level level, const char *format, ...) {
    if (!device->log) return;
    char line[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    format_line(line, format, arguments);
    va_end(arguments);
    device->log(device->log_user, level, line);
}
