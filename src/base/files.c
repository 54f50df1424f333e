// Whole-file reading and writing over POSIX calls. No descriptor stays open after a call returns.
#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static Status failed(const char *action, const char *path, int error) {
    return FAIL(STOKER_IO, "cannot %s '%s': %s", action, path, strerrordesc_np(error));
}

// The rest of a mapping's last page is readable, so AddressSanitizer must be told that it is not the file's.
static inline size_t page_rest(size_t size) { return -size % (size_t)getpagesize(); }

static void unmap(void *resource) {
    const Bytes *mapping = resource;
    ASAN_UNPOISON_MEMORY_REGION(mapping->at + mapping->size, page_rest(mapping->size));
    (void)munmap((void *)mapping->at, mapping->size);
}

static Status read_all(int descriptor, const char *path, Bytes room) {
    for (size_t done = 0; done < room.size;) {
        const ssize_t got = read(descriptor, (void *)(room.at + done), room.size - done);
        if (got == 0) return FAIL(STOKER_IO, "cannot read '%s': it was cut short meanwhile", path);
        if (got < 0 && errno != EINTR) return failed("read", path, errno);
        if (got > 0) done += (size_t)got;
    }
    return STOKER_OK;
}

static Status map_descriptor(int descriptor, const char *path, bool copied, Bytes *mapping) {
    struct stat about;
    if (fstat(descriptor, &about) != 0) return failed("read", path, errno);
    if (!S_ISREG(about.st_mode))
        return FAIL(STOKER_IO, "cannot read '%s': it is %s", path,
                    S_ISDIR(about.st_mode) ? "a folder" : "not a regular file");
    if (about.st_size == 0) return STOKER_OK;
    const size_t size = (size_t)about.st_size;
    const void *at = copied ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                            : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (at == MAP_FAILED) return failed("map", path, errno);
    *mapping = (Bytes){at, size};
    ASAN_POISON_MEMORY_REGION(mapping->at + size, page_rest(size));
    return copied ? read_all(descriptor, path, *mapping) : STOKER_OK;
}

Status file_map(Pool *pool, const char *path, Bytes *bytes) { return file_take(pool, path, false, bytes); }

Status file_take(Pool *pool, const char *path, bool copied, Bytes *bytes) {
    Bytes *mapping = NEW(pool, Bytes);
    mapping->at = (const unsigned char *)"";
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return failed("read", path, errno);
    const Status status = map_descriptor(descriptor, path, copied, mapping);
    (void)close(descriptor);
    if (mapping->size) pool_defer(pool, unmap, mapping);
    *bytes = *mapping;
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
