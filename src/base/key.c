#include "base/key.h"

#include <inttypes.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

Key key_with_bytes(Key key, const void *data, size_t size) {
    const XXH128_hash_t piece = XXH3_128bits(data, size);
    const uint64_t both[] = {key.high, key.low, piece.high64, piece.low64};
    const XXH128_hash_t hash = XXH3_128bits(both, sizeof both);
    return (Key){hash.high64, hash.low64};
}

Key key_with_text(Key key, const char *text) { return key_with_bytes(key, text, strlen(text)); }

Key key_with_number(Key key, uint64_t number) { return key_with_bytes(key, &number, sizeof number); }

const char *key_text(Pool *pool, Key key) { return pool_format(pool, "%016" PRIx64 "%016" PRIx64, key.high, key.low); }

Bytes entries_find(Entries entries, Key key) {
    FOR_EACH (entry, entries)
        if (key_equals(entry->key, key)) return entry->content;
    return (Bytes){};
}

void entries_keep(Pool *pool, Entries *entries, Entry entry) {
    entry.content.at = pool_copy(pool, entry.content.at, entry.content.size, 1);
    PUSH(pool, *entries, entry);
}
