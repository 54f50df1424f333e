// Whole-file reading and writing. Messages name the path and the cause.
#pragma once

#include "base/workers.h"

typedef struct {
    const unsigned char *at;
    size_t size;
} Bytes;

// Reads a regular file into the pool, or refuses one of more than `most` bytes.
Status file_read(Pool *pool, const char *path, size_t most, Bytes *bytes);

// Judges a file by its size and its first ADMISSION_BYTES, or all that it has.
enum { ADMISSION_BYTES = 8 };
typedef Status Admit(Bytes start, size_t size);

// Reads a file of a model's, unless `admit` refuses it. That and the team may be null. A mapping would change, or
// crash its reader, when someone wrote over the file.
Status file_take(Pool *pool, Workers *workers, const char *path, Admit *admit, Bytes *bytes);

// Writes beside `path` and renames, so that a reader sees the old file or the new one, never a part.
Status file_replace(const char *path, const void *data, size_t size);
// The same for content in several parts. A `durable` file is on the disk before it takes the old one's place.
Status file_replace_parts(const char *path, size_t count, const Bytes *parts, bool durable);
// Whether these two put `suffix` after a path while they write it. A process that is killed leaves such a file behind.
bool is_temporary_suffix(const char *suffix);

// Makes a folder and its missing parents.
Status folder_make(const char *path);
