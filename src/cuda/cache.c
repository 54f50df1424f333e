// An entry is a checksum of its key and content, then the content.
#include "cuda/cache.h"

#include <inttypes.h>
#include <stdlib.h>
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

const char *cache_folder(Pool *pool, const char *kind) {
    const char *own = getenv("STOKER_CACHE_DIR"), *xdg = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (own && *own) return pool_format(pool, "%s/%s", own, kind);
    // The XDG specification has a relative path ignored.
    if (xdg && *xdg == '/') return pool_format(pool, "%s/stoker/%s", xdg, kind);
    if (home && *home) return pool_format(pool, "%s/.cache/stoker/%s", home, kind);
    return nullptr;
}

static const char *entry_path(Pool *pool, const char *folder, Key key) {
    return pool_format(pool, "%s/%s", folder, key_text(pool, key));
}

Bytes cache_read(Pool *pool, const char *folder, Key key) {
    if (!folder) return (Bytes){};
    Pool *mapping = pool_child(pool);
    Bytes file, content = {};
    if (file_map(mapping, entry_path(mapping, folder, key), &file) == STOKER_OK && file.size >= sizeof(Key)) {
        const size_t size = file.size - sizeof(Key);
        const Key checksum = key_with_bytes(key, file.at + sizeof(Key), size);
        if (memcmp(&checksum, file.at, sizeof checksum) == 0)
            content = (Bytes){pool_copy(pool, file.at + sizeof(Key), size, 1), size};
    }
    pool_destroy(mapping);
    return content;
}

void cache_write(Pool *pool, const char *folder, Key key, Bytes content) {
    if (!folder || folder_make(folder) != STOKER_OK) return;
    const Key checksum = key_with_bytes(key, content.at, content.size);
    unsigned char *entry = pool_allocate(pool, sizeof checksum + content.size, 1);
    memcpy(entry, &checksum, sizeof checksum);
    memcpy(entry + sizeof checksum, content.at, content.size);
    (void)file_replace(entry_path(pool, folder, key), entry, sizeof checksum + content.size);
}
