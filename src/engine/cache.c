// An entry is a checksum of its key and content, then the content. Its file's time is that of its last use.
#include "engine/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/numbers.h"

static constexpr uint64_t DEFAULT_LIMIT = UINT64_C(1) << 30U;
// A build that holds its claim for longer may have been stopped, and is no longer waited for.
enum { PATIENCE_MS = 300'000, POLL_MS = 10 };

const char *const CACHE_KIND_NAMES[CACHE_KINDS] = {[CACHE_KERNELS] = "kernels", [CACHE_CHOICES] = "choices"};

static const char *find_folder(Pool *pool) {
    const char *own = getenv("STOKER_CACHE_DIR"), *xdg = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (own && *own) return pool_format(pool, "%s", own);
    // The XDG specification has a relative path ignored.
    if (xdg && *xdg == '/') return pool_format(pool, "%s/stoker", xdg);
    if (home && *home) return pool_format(pool, "%s/.cache/stoker", home);
    return nullptr;
}

static bool parse_bytes(const char *text, uint64_t *bytes) {
    static const char units[] = "KkMmGgTt";
    char *end;
    errno = 0;
    *bytes = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : nullptr;
    const unsigned shift = unit ? 10 * (unsigned)(((unit - units) / 2) + 1) : 0;
    if (*text < '0' || *text > '9' || errno || end[unit != nullptr] || *bytes > (uint64_t)INT64_MAX >> shift)
        return false;
    *bytes <<= shift;
    return true;
}

Status cache_settings(Pool *pool, CacheSettings *settings) {
    *settings = (CacheSettings){find_folder(pool), DEFAULT_LIMIT};
    const char *limit = getenv("STOKER_CACHE_LIMIT");
    if (!limit || !*limit || parse_bytes(limit, &settings->limit)) return STOKER_OK;
    return FAIL(STOKER_INVALID, "STOKER_CACHE_LIMIT is '%s', but must be a number of bytes, such as 500M or 2G", limit);
}

// Claims

// A claim is a lock on the one byte of the lock file that the work's key picks, so the file stays empty and is never
// removed. The lock belongs to the descriptor: it holds between threads too, and ends with a process that is killed.
static bool set_lock(const Cache *cache, short type) {
    const struct flock byte = {.l_type = type, .l_start = (off_t)(cache->work.low >> 2U), .l_len = 1};
    return fcntl(cache->lock, F_OFD_SETLK, &byte) == 0;
}

// Where the file cannot be written or locked, the build goes ahead without a claim.
static void claim(Pool *pool, Cache *cache) {
    cache->claimed = true;
    if (folder_make(cache->settings.folder) != STOKER_OK) return;
    cache->lock = open(pool_format(pool, "%s/lock", cache->settings.folder), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    for (int waited = 0; cache->lock >= 0 && waited < PATIENCE_MS; waited += POLL_MS) {
        if (set_lock(cache, F_WRLCK) || (errno != EAGAIN && errno != EACCES)) return;
        (void)nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1'000'000L}, nullptr);
    }
}

static void release_claim(void *resource) {
    const Cache *cache = resource;
    if (cache->lock < 0) return;
    (void)set_lock(cache, F_UNLCK); // closing is not enough if a forked child has the descriptor too
    (void)close(cache->lock);
}

Status cache_open(Pool *pool, Entries carried, Cache **cache) {
    *cache = NEW(pool, Cache);
    (*cache)->carried = carried;
    (*cache)->lock = -1;
    pool_defer(pool, release_claim, *cache);
    return cache_settings(pool, &(*cache)->settings);
}

// Entries

static const char *kind_folder(Pool *pool, const Cache *cache, CacheKind kind) {
    return pool_format(pool, "%s/%s", cache->settings.folder, CACHE_KIND_NAMES[kind]);
}

static const char *entry_path(Pool *pool, const Cache *cache, CacheKind kind, Key key) {
    return pool_format(pool, "%s/%s", kind_folder(pool, cache, kind), key_text(pool, key));
}

static Bytes read_entry(Pool *pool, const char *path, Key key) {
    Bytes file;
    if (file_read(pool, path, SIZE_MAX, &file) != STOKER_OK || file.size < sizeof(Key)) return (Bytes){};
    const Bytes content = {file.at + sizeof(Key), file.size - sizeof(Key)};
    const Key checksum = key_with_bytes(key, content.at, content.size);
    if (memcmp(&checksum, file.at, sizeof checksum) != 0) return (Bytes){};
    (void)utimensat(AT_FDCWD, path, nullptr, 0);
    return content;
}

Bytes cache_read(Pool *pool, Cache *cache, CacheKind kind, Key key) {
    Bytes content = entries_find(cache->carried, key);
    if (content.at || !cache->settings.folder) return content;
    const char *path = entry_path(pool, cache, kind, key);
    content = read_entry(pool, path, key);
    if (content.at || cache->claimed) return content;
    claim(pool, cache);
    return read_entry(pool, path, key);
}

void cache_write(Pool *pool, Cache *cache, CacheKind kind, Entry entry) {
    if (!cache->settings.folder || folder_make(kind_folder(pool, cache, kind)) != STOKER_OK) return;
    const Key checksum = key_with_bytes(entry.key, entry.content.at, entry.content.size);
    const Bytes parts[] = {{(const unsigned char *)&checksum, sizeof checksum}, entry.content};
    const char *path = entry_path(pool, cache, kind, entry.key);
    if (file_replace_parts(path, COUNT_OF(parts), parts, false) == STOKER_OK) cache->grown = true;
}
