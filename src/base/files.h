// Whole-file reading and writing. Messages name the path and the cause.
#pragma once

#include "base/pool.h"

typedef struct {
    const unsigned char *at;
    size_t size;
} Bytes;

// Maps a regular file read-only until `pool` is destroyed. An empty file gives zero bytes.
Status file_map(Pool *pool, const char *path, Bytes *bytes);

// Writes beside `path` and renames, so that a reader sees the old file or the new one, never a part.
Status file_replace(const char *path, const void *data, size_t size);

// Makes a folder and its missing parents.
Status folder_make(const char *path);
