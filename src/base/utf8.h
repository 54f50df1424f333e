// UTF-8, which JSON and labels must be. Jansson tells only by making a string, which also fails for lack of memory.
#pragma once

#include <stddef.h>

// False for a NUL, a surrogate or a character with more bytes than it needs, too.
bool is_utf8_text(const char *bytes, size_t length);
