// Hashes of content, and things that are known by such a hash.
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

static inline bool key_equals(Key a, Key b) { return a.high == b.high && a.low == b.low; }

// A result that is slow to derive, such as a compiled kernel, under the hash of all that it depends on.
typedef struct {
    Key key;
    Bytes content;
} Entry;

typedef VECTOR(Entry) Entries;

// The content under a key; `at` is null if there is none.
Bytes entries_find(Entries entries, Key key);
// Adds a copy of the entry and its content.
void entries_keep(Pool *pool, Entries *entries, Entry entry);
