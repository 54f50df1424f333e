// The disk cache of compiled kernels and tuning choices: a file an entry, named by the hash of all that it depends on.
//
// It can only save time. An entry that is missing, cut or changed is a miss, and one that cannot be written is dropped.
// Threads and processes may share it.
#pragma once

#include "base/files.h"

typedef struct {
    uint64_t high, low;
} Key;

// The hash of `key` followed by more content. Where one piece ends and the next starts is part of it.
Key key_with_bytes(Key key, const void *data, size_t size);
Key key_with_text(Key key, const char *text);
Key key_with_number(Key key, uint64_t number);
// As 32 hexadecimal digits.
const char *key_text(Pool *pool, Key key);

// The folder for one kind of entry, such as "kernels". Null if the environment names no place for a cache; the two
// calls below accept that.
const char *cache_folder(Pool *pool, const char *kind);

// An entry's content, in `pool`. `at` is null for a miss.
Bytes cache_read(Pool *pool, const char *folder, Key key);
void cache_write(Pool *pool, const char *folder, Key key, Bytes content);
