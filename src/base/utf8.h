// UTF-8, which JSON and labels must be. Jansson tells only by making a string, which also fails for lack of memory.
#pragma once

#include <stddef.h>
#include <string.h>

// False for a NUL, a surrogate or a character with more bytes than it needs, too.
bool is_utf8_text(const char *bytes, size_t length);

// Those of the byte order mark that Windows puts before a text, or 0.
static inline size_t bom_bytes(const void *text, size_t length) {
    return length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}
