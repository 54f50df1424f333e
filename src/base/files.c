// Whole-file reading and writing over POSIX calls. No descriptor stays open after a call returns.
#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"

// A part is large enough that threads seldom fault on the same huge page.
enum { PART_BYTES = 8 << 20, CUT_SHORT = -1 };

static Status failed(const char *action, const char *path, int error) {
    return FAIL(STOKER_IO, "cannot %s '%s': %s", action, path, strerrordesc_np(error));
}

// An open regular file.
typedef struct {
    const char *path;
    int descriptor;
    struct stat about;
    size_t size;
    unsigned char *copy;
    atomic_int error; // of any part that was read: an errno, or CUT_SHORT
} Source;

static void close_source(void *source) { (void)close(((Source *)source)->descriptor); }

// It stays open until `scratch` is destroyed.
static Status open_source(Pool *scratch, const char *path, Source **opened) {
    Source *source = *opened = NEW(scratch, Source);
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    *source = (Source){path, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (source->descriptor < 0) return failed("read", path, errno);
    pool_defer(scratch, close_source, source);
    if (fstat(source->descriptor, &source->about) != 0) return failed("read", path, errno);
    source->size = (size_t)source->about.st_size;
    if (S_ISREG(source->about.st_mode)) return STOKER_OK;
    return FAIL(STOKER_IO, "cannot read '%s': it is %s", path,
                S_ISDIR(source->about.st_mode) ? "a folder" : "not a regular file");
}

static Status changed(const Source *source) {
    return FAIL(STOKER_IO, "cannot read '%s': it was changed meanwhile", source->path);
}

static void read_part(void *context, size_t part, int) {
    Source *source = context;
    const int64_t end = min64((int64_t)(part + 1) * PART_BYTES, (int64_t)source->size);
    // A hole costs neither time nor memory, since the copy starts as zeros.
    const int64_t first = (int64_t)part * PART_BYTES, data = part ? lseek(source->descriptor, first, SEEK_DATA) : 0;
    for (int64_t at = max64(first, data); at < end && !source->error;) {
        const ssize_t got = pread(source->descriptor, source->copy + at, (size_t)(end - at), at);
        if (got > 0)
            at += got;
        else if (got == 0 || errno != EINTR)
            source->error = got ? errno : CUT_SHORT;
    }
}

static Status read_source(Pool *pool, Workers *workers, Source *source, Bytes *bytes) {
    source->copy = pool_allocate(pool, source->size, 1);
    workers_run(workers, (size_t)ceil_div((int64_t)source->size, PART_BYTES), read_part, source);
    *bytes = (Bytes){source->copy, source->size};
    if (source->error == CUT_SHORT) return changed(source);
    return source->error ? failed("read", source->path, source->error) : STOKER_OK;
}

Status file_read(Pool *pool, const char *path, size_t most, Bytes *bytes) {
    Pool *scratch = pool_child(pool);
    Source *source;
    Status status = open_source(scratch, path, &source);
    if (!status && source->size > most)
        status = FAIL(STOKER_UNSUPPORTED, "cannot read '%s': it is larger than %zu MiB", path, most >> 20U);
    if (!status) status = read_source(pool, nullptr, source, bytes);
    pool_destroy(scratch);
    return status;
}

// Weights have no checksum, so a mixture of two versions of a file would pass for a model.
static Status check_unchanged(const Source *source) {
    struct stat now;
    if (fstat(source->descriptor, &now) != 0) return failed("read", source->path, errno);
    const struct timespec then = source->about.st_mtim;
    return now.st_mtim.tv_sec == then.tv_sec && now.st_mtim.tv_nsec == then.tv_nsec ? STOKER_OK : changed(source);
}

static Status ask(Admit *admit, const Source *source) {
    unsigned char start[ADMISSION_BYTES];
    const ssize_t got = TEMP_FAILURE_RETRY(pread(source->descriptor, start, sizeof start, 0));
    if (got < 0) return failed("read", source->path, errno);
    const Status status = admit((Bytes){start, (size_t)got}, source->size);
    return status ? FAIL(status, "%s: %s", source->path, stoker_last_error()) : STOKER_OK;
}

Status file_take(Pool *pool, Workers *workers, const char *path, Admit *admit, Bytes *bytes) {
    Pool *scratch = pool_child(pool);
    Source *source;
    Status status = open_source(scratch, path, &source);
    if (!status && admit) status = ask(admit, source);
    if (!status) status = read_source(pool, workers, source, bytes);
    if (!status) status = check_unchanged(source);
    pool_destroy(scratch);
    return status;
}

// Gives 0 or an errno.
static int write_all(int descriptor, Bytes bytes) {
    while (bytes.size) {
        const ssize_t written = write(descriptor, bytes.at, bytes.size);
        if (written < 0 && errno != EINTR) return errno;
        if (written > 0) bytes = (Bytes){bytes.at + written, bytes.size - (size_t)written};
    }
    return 0;
}

bool is_temporary_suffix(const char *suffix) { return fnmatch(".????????.tmp", suffix, 0) == 0; }

Status file_replace(const char *path, const void *data, size_t size) {
    return file_replace_parts(path, 1, &(Bytes){data, size}, false);
}

Status file_replace_parts(const char *path, size_t count, const Bytes *parts, bool durable) {
    // The name is random, since thread ids repeat between containers that share a folder. mkstemp() would ignore the
    // user's umask.
    char temporary[PATH_MAX];
    if (snprintf(temporary, sizeof temporary, "%s.%08x.tmp", path, arc4random()) >= (int)sizeof temporary)
        return failed("write", path, ENAMETOOLONG);
    const int descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0) return failed("write", path, errno);
    int error = 0;
    for (size_t i = 0; i < count && !error; i++) error = write_all(descriptor, parts[i]);
    if (!error && durable && fsync(descriptor) != 0) error = errno;
    if (close(descriptor) != 0 && !error) error = errno;
    if (!error && rename(temporary, path) != 0) error = errno;
    if (!error) return STOKER_OK;
    (void)unlink(temporary);
    return failed("write", path, error);
}

Status folder_make(const char *path) {
    char prefix[PATH_MAX];
    const size_t length = strlen(path);
    if (length >= sizeof prefix) return failed("make the folder", path, ENAMETOOLONG);
    int error = ENOENT;
    for (size_t end = 1; end <= length; end++) {
        if (path[end] && path[end] != '/') continue;
        memcpy(prefix, path, end);
        prefix[end] = 0;
        // Whatever is wrong with a parent shows in the end; its first cause is the one worth reporting.
        if (mkdir(prefix, 0777) != 0 && errno != EEXIST && error == ENOENT) error = errno;
    }
    struct stat about;
    if (stat(path, &about) != 0) return failed("make the folder", path, error);
    return S_ISDIR(about.st_mode) ? STOKER_OK : failed("make the folder", path, ENOTDIR);
}
