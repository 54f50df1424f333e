#include "buffer.h"

#include <errno.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

static atomic_size_t held;

size_t buffers_held(void) { return held; }

bool buffer_reserve(Buffer *buffer, size_t more) {
    enum { LEAST_ROOM = 256 };
    if (buffer->failed || more < buffer->room - buffer->size) return !buffer->failed;
    const size_t needed = buffer->size + more + 1, usual = buffer->room ? 2 * buffer->room : LEAST_ROOM;
    const size_t room = needed > usual ? needed : usual;
    char *moved = more < PTRDIFF_MAX / 2 ? realloc(buffer->at, room) : nullptr;
    buffer->failed = !moved;
    if (!moved) return false;
    held += room - buffer->room;
    moved[buffer->size] = 0;
    buffer->at = moved;
    buffer->room = room;
    return true;
}

void *buffer_extend(Buffer *buffer, size_t more) {
    if (!buffer_reserve(buffer, more)) return nullptr;
    buffer->size += more;
    buffer->at[buffer->size] = 0;
    return buffer->at + buffer->size - more;
}

void buffer_put(Buffer *buffer, const void *bytes, size_t size) {
    void *to = buffer_extend(buffer, size);
    if (to && size) memcpy(to, bytes, size);
}

void buffer_text(Buffer *buffer, const char *text) { buffer_put(buffer, text, strlen(text)); }

void buffer_format(Buffer *buffer, const char *format, ...) {
    for (size_t length = 0; buffer_reserve(buffer, length);) {
        va_list arguments;
        va_start(arguments, format);
        length = (size_t)vsnprintf(buffer->at + buffer->size, buffer->room - buffer->size, format, arguments);
        va_end(arguments);
        if (length >= buffer->room - buffer->size) continue;
        buffer->size += length;
        return;
    }
}

int buffer_read_file(Buffer *buffer, const char *path, size_t most) {
    FILE *file = fopen(path, "rbe");
    if (!file) return errno;
    buffer_text(buffer, "");
    for (int c; buffer->size <= most && !buffer->failed && (c = getc(file)) != EOF;)
        buffer_put(buffer, &(char){(char)c}, 1);
    const int error = ferror(file) ? errno : buffer->failed ? ENOMEM : buffer->size > most ? EFBIG : 0;
    (void)fclose(file);
    return error;
}

void buffer_free(Buffer *buffer) {
    held -= buffer->room;
    free(buffer->at);
    *buffer = (Buffer){};
}

void buffer_json_text(Buffer *buffer, const char *before, const char *text) {
    buffer_text(buffer, before);
    const char *c = text;
    while (c && *c >= ' ' && *c <= '~' && *c != '"' && *c != '\\') c++;
    if (!c) {
        buffer_text(buffer, "null");
    } else if (*c) {
        json_t *value = cli_json_text(text);
        char *escaped = cli_need(json_dumps(value, JSON_ENCODE_ANY));
        buffer_text(buffer, escaped);
        free(escaped);
        json_decref(value);
    } else {
        buffer_text(buffer, "\"");
        buffer_text(buffer, text);
        buffer_text(buffer, "\"");
    }
}

void buffer_json_number(Buffer *buffer, const char *before, double number, int decimals) {
    buffer_text(buffer, before);
    double scaled = fabs(number);
    for (int i = 0; i < decimals; i++) scaled *= 10;
    if (scaled > 1e18) {
        buffer_format(buffer, "%.7g", number);
        return;
    }
    long long digits = llround(scaled);
    for (; decimals > 1 && digits % 10 == 0; decimals--) digits /= 10;
    char text[32], *end = text + sizeof text, *start = end;
    for (int i = 0; digits || i <= decimals; i++, digits /= 10) {
        if (i && i == decimals) *--start = '.';
        *--start = (char)('0' + (digits % 10));
    }
    if (number < 0) *--start = '-';
    buffer_put(buffer, start, (size_t)(end - start));
}

void buffer_json_result(Buffer *buffer, const stoker_result *result, bool detects) {
    buffer_json_number(buffer, ", \"width\": ", result->width, 0);
    buffer_json_number(buffer, ", \"height\": ", result->height, 0);
    buffer_text(buffer, detects ? ", \"detections\": [" : ", \"classes\": [");
    for (size_t i = 0; i < result->count; i++) {
        const stoker_finding *finding = &result->findings[i];
        buffer_json_number(buffer, i ? ", {\"class\": " : "{\"class\": ", finding->class_index, 0);
        buffer_json_text(buffer, ", \"label\": ", finding->label);
        buffer_json_number(buffer, ", \"score\": ", finding->score, 6);
        for (int k = 0; detects && k < 4; k++)
            buffer_json_number(buffer, k ? ", " : ", \"box\": [", finding->box[k], 2);
        buffer_text(buffer, detects ? "]}" : "}");
    }
    buffer_text(buffer, "]");
    if (result->dropped) buffer_json_number(buffer, ", \"dropped\": ", (double)result->dropped, 0);
}
