// Listing, pruning and clearing the cache. Only files with the names that it gives are counted or removed, since the
// user may have pointed it at a folder that holds other things.
#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/json.h"
#include "base/numbers.h"
#include "engine/cache.h"

enum { DISK_BLOCK = 4096, KEY_DIGITS = 32, ABANDONED_SECONDS = 3600 };

typedef struct {
    const char *path;
    CacheKind kind;
    uint64_t bytes; // on the disk
    struct timespec used;
    bool temporary;
} File;

typedef VECTOR(File) Files;

static void close_folder(void *folder) { (void)closedir(folder); }

static Status scan_kind(Pool *pool, const char *path, CacheKind kind, Files *files) {
    DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT ? STOKER_OK : FAIL(STOKER_IO, "cannot read '%s': %s", path, strerrordesc_np(errno));
    pool_defer(pool, close_folder, folder);
    for (const struct dirent *item; (item = readdir(folder));) {
        const char *name = item->d_name;
        if (strspn(name, "0123456789abcdef") != KEY_DIGITS) continue;
        const bool temporary = is_temporary_suffix(name + KEY_DIGITS);
        if (name[KEY_DIGITS] && !temporary) continue;
        struct stat about;
        const char *file = pool_format(pool, "%s/%s", path, name);
        if (lstat(file, &about) != 0 || !S_ISREG(about.st_mode)) continue;
        const uint64_t bytes = (uint64_t)round_up(max64(about.st_size, 1), DISK_BLOCK);
        PUSH(pool, *files, (File){file, kind, bytes, about.st_mtim, temporary});
    }
    return STOKER_OK;
}

static Status scan(Pool *pool, const char *folder, Files *files) {
    for (CacheKind kind = 0; folder && kind < CACHE_KINDS; kind++)
        TRY(scan_kind(pool, pool_format(pool, "%s/%s", folder, CACHE_KIND_NAMES[kind]), kind, files));
    return STOKER_OK;
}

static int latest_first(const void *a, const void *b) {
    const struct timespec first = ((const File *)a)->used, second = ((const File *)b)->used;
    if (first.tv_sec != second.tv_sec) return first.tv_sec > second.tv_sec ? -1 : 1;
    return (first.tv_nsec < second.tv_nsec) - (first.tv_nsec > second.tv_nsec);
}

Status cache_prune(Pool *pool, CacheSettings settings) {
    Files files = {};
    TRY(scan(pool, settings.folder, &files));
    if (files.count) qsort(files.at, files.count, sizeof(File), latest_first);
    const time_t now = time(nullptr);
    uint64_t total = 0;
    Status status = STOKER_OK;
    FOR_EACH (file, files) {
        const bool abandoned = file->temporary && now - file->used.tv_sec > ABANDONED_SECONDS;
        if (!abandoned) total += file->bytes;
        if (!abandoned && total <= settings.limit) continue;
        if (unlink(file->path) != 0 && errno != ENOENT)
            status = FAIL(STOKER_IO, "cannot remove '%s': %s", file->path, strerrordesc_np(errno));
    }
    return status;
}

static Status prune(Pool *pool, void *clears) {
    CacheSettings settings;
    TRY(cache_settings(pool, &settings));
    if (*(bool *)clears) settings.limit = 0;
    return cache_prune(pool, settings);
}

Status stoker_cache_prune(void) { return with_scratch(prune, &(bool){false}); }

Status stoker_cache_clear(void) { return with_scratch(prune, &(bool){true}); }

static json_t *describe_kind(Files files, CacheKind kind) {
    json_int_t entries = 0, bytes = 0;
    FOR_EACH (file, files) {
        if (file->kind != kind) continue;
        entries += !file->temporary;
        bytes += (json_int_t)file->bytes;
    }
    return json_pack("{ss sI sI}", "kind", CACHE_KIND_NAMES[kind], "entries", entries, "bytes", bytes);
}

static Status list(Pool *pool, void *json) {
    CacheSettings settings;
    Files files = {};
    TRY(cache_settings(pool, &settings));
    TRY(scan(pool, settings.folder, &files));
    json_int_t bytes = 0;
    FOR_EACH (file, files) bytes += (json_int_t)file->bytes;
    const char *folder = settings.folder ? printable_in_json(pool, settings.folder) : nullptr;
    json_t *root = json_pack("{ss? sI sI s[oo]}", "folder", folder, "limit_bytes", (json_int_t)settings.limit, "bytes",
                             bytes, "kinds", describe_kind(files, CACHE_KERNELS), describe_kind(files, CACHE_CHOICES));
    json_hold(pool, root);
    return json_finish(root, (char **)json);
}

Status stoker_cache_list(char **json) {
    if (!json) return FAIL(STOKER_INVALID, "%s: an argument that is needed is NULL", __func__);
    *json = nullptr;
    return with_scratch(list, (void *)json);
}
