// Whole-file reading and writing. Messages name the path and the cause.
#pragma once

#include "base/pool.h"

typedef struct {
    const unsigned char *at;
    size_t size;
} Bytes;

// Maps a regular file read-only until `pool` is destroyed. An empty file gives zero bytes.
Status file_map(Pool *pool, const char *path, Bytes *bytes);
// The same, but with `copied` the bytes are read into memory, so that writing over the file changes nothing.
Status file_take(Pool *pool, const char *path, bool copied, Bytes *bytes);

// Writes beside `path` and renames, so that a reader sees the old file or the new one, never a part.
Status file_replace(const char *path, const void *data, size_t size);
// The same for content in several parts. A `durable` file is on the disk before it takes the old one's place.
Status file_replace_parts(const char *path, size_t count, const Bytes *parts, bool durable);
// Whether these two put `suffix` after a path while they write it. A process that is killed leaves such a file behind.
bool is_temporary_suffix(const char *suffix);

// Makes a folder and its missing parents.
Status folder_make(const char *path);
