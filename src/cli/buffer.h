// Growing bytes, and the JSON that is written too often to go through Jansson.
#pragma once

#include "cli.h"

// Zeroed, it is empty. When memory runs out it sets `failed` and takes no more, so a writer checks once, at the end.
typedef struct {
    char *at; // a zero follows the bytes
    size_t size, room;
    bool failed;
} Buffer;

// Makes room for so many bytes more, and gives false if it has failed.
bool buffer_reserve(Buffer *buffer, size_t more);
// Adds bytes that the caller fills in. Null if it has failed.
void *buffer_extend(Buffer *buffer, size_t more);
void buffer_put(Buffer *buffer, const void *bytes, size_t size);
void buffer_text(Buffer *buffer, const char *text);
[[gnu::format(printf, 2, 3)]] void buffer_format(Buffer *buffer, const char *format, ...);
// Adds a file of at most `most` bytes, which may be a pipe. Gives 0, or a value of errno.
int buffer_read_file(Buffer *buffer, const char *path, size_t most);
// Leaves it empty.
void buffer_free(Buffer *buffer);
// The memory that all buffers of the process hold.
size_t buffers_held(void);

// These two write `before` first. The text is as cli_json_text() makes it, or null. The number is rounded to `decimals`
// places, with no zeros at the end but one after the point.
void buffer_json_text(Buffer *buffer, const char *before, const char *text);
void buffer_json_number(Buffer *buffer, const char *before, double number, int decimals);
// A picture's size and findings, as further members of an object.
void buffer_json_result(Buffer *buffer, const stoker_result *result, bool detects);
