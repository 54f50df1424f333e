// Writing files whole or not at all, and the checks that come before it.
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli.h"
#include "folder_search.h"

char *path_join(const char *folder, const char *name) { return cli_need(path_join_or_null(folder, name)); }

int cli_replace_file(const char *path, int (*write)(const void *content, FILE *file), const void *content) {
    char temporary[PATH_MAX];
    const char *slash = strrchr(path, '/');
    const int folder = slash ? (int)(slash + 1 - path) : 0;
    if (snprintf(temporary, sizeof temporary, "%.*s.%08x.tmp", folder, path, arc4random()) >= PATH_MAX)
        return ENAMETOOLONG;
    FILE *file = fopen(temporary, "wbxe");
    if (!file) return errno;
    int error = write(content, file);
    if (fclose(file) != 0 && !error) error = errno;
    if (!error && rename(temporary, path) != 0) error = errno;
    if (error) (void)remove(temporary);
    return error;
}

static int write_json(const void *value, FILE *file) {
    errno = 0;
    // Nine digits give every float32 back.
    if (json_dumpf(value, file, JSON_REAL_PRECISION(9)) == 0 && fputc('\n', file) != EOF) return 0;
    return errno ? errno : EIO;
}

int cli_write_file(const char *path, int (*write)(const void *content, FILE *file), const void *content) {
    char *target = realpath(path, nullptr);
    const int error = cli_replace_file(target ? target : path, write, content);
    free(target);
    return error ? cli_fail("cannot write '%s': %s", path, strerror(error)) : EXIT_SUCCESS;
}

int cli_write_json(const char *path, json_t *value) {
    const int status = cli_write_file(path, write_json, cli_need(value));
    json_decref(value);
    return status;
}

int cli_check_writable(const char *path) {
    if (!path) return EXIT_SUCCESS;
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
        return cli_fail("cannot write '%s': it is %s", path,
                        S_ISDIR(about.st_mode) ? "a folder" : "not a regular file");
    char *copy = cli_need(strdup(path));
    const int error = access(dirname(copy), W_OK) == 0 ? 0 : errno;
    free(copy);
    return error ? cli_fail("cannot write '%s': %s", path, strerror(error)) : EXIT_SUCCESS;
}

int cli_check_distinct(const char *written, const char *read) {
    struct stat first, second;
    if (!written || !read || stat(written, &first) != 0 || stat(read, &second) != 0) return EXIT_SUCCESS;
    if (first.st_dev != second.st_dev || first.st_ino != second.st_ino) return EXIT_SUCCESS;
    return cli_fail("cannot write '%s': it is also read by this command", written);
}
