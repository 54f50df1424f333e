// Tensors that are kept in files beside the model.
//
// A model comes from someone else, so it must not be able to read any other file of the user's as its weights. Once
// every link is followed, a data file has to lie under the folder that the model was named in, or under the one that
// the model really is in. The second allows download caches, where both are links into one folder of blobs.
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "onnx/reader.h"

// The folder part of a path, with its slash.
static const char *folder_of(Pool *pool, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? pool_format(pool, "%.*s", (int)(slash + 1 - path), path) : "./";
}

static Status follow_links(Pool *pool, const char *path, const char **real) {
    char resolved[PATH_MAX];
    if (!realpath(path, resolved)) return FAIL(STOKER_IO, "cannot read '%s': %s", path, strerrordesc_np(errno));
    *real = pool_format(pool, "%s", resolved);
    return STOKER_OK;
}

// Both are real paths; `folder` may end in a slash.
static bool lies_under(const char *path, const char *folder) {
    const size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (folder[length - 1] == '/' || path[length] == '/');
}

static Status outside(const char *location) {
    return FAIL(STOKER_INVALID, "its data file '%s' is outside the model's folder", location);
}

static Status take_data_file(Reader *reader, const char *location, Bytes *file) {
    Pool *pool = reader->pool;
    const char *path = reader->source->path;
    if (!path) return FAIL(STOKER_INVALID, "its data file '%s' is not in the engine file", location);
    if (*location == '/' || strstr(pool_format(pool, "/%s/", location), "/../")) return outside(location);
    const char *named_folder, *real_model, *real_file;
    TRY(follow_links(pool, folder_of(pool, path), &named_folder));
    TRY(follow_links(pool, path, &real_model));
    const char *real_folder = folder_of(pool, real_model);

    // A link to the model alone leaves the data beside the real file.
    const char *beside_name = pool_format(pool, "%s%s", folder_of(pool, path), location);
    const char *beside_real = pool_format(pool, "%s%s", real_folder, location);
    const bool only_beside_real = access(beside_name, F_OK) != 0 && access(beside_real, F_OK) == 0;
    TRY(follow_links(pool, only_beside_real ? beside_real : beside_name, &real_file));
    if (!lies_under(real_file, named_folder) && !lies_under(real_file, real_folder)) return outside(location);
    return file_take(pool, reader->workers, real_file, nullptr, file);
}

static Status parse_size(const char *key, const char *text, size_t *size) {
    char *end;
    errno = 0;
    *size = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno)
        return FAIL(STOKER_INVALID, "the %s of its external data is '%s', which is no number of bytes", key, text);
    return STOKER_OK;
}

Status read_external(Reader *reader, Message tensor, size_t size, Bytes *bytes) {
    const char *location = "";
    size_t offset = 0, length = 0;
    for (Message entry; wire_next(&tensor, TENSOR_EXTERNAL, &entry);) {
        const char *key = read_text(reader, entry, ENTRY_KEY), *text = read_text(reader, entry, ENTRY_VALUE);
        if (strcmp(key, "location") == 0) location = text;
        if (strcmp(key, "offset") == 0) TRY(parse_size(key, text, &offset));
        if (strcmp(key, "length") == 0) TRY(parse_size(key, text, &length));
    }
    if (!*location) return FAIL(STOKER_INVALID, "its data is external, but it names no file");
    if (length && length != size)
        return FAIL(STOKER_INVALID, "it has %zu bytes in '%s', but its shape needs %zu", length, location, size);

    Bytes *file = table_get(&reader->files, location);
    if (!file) {
        file = NEW(reader->pool, Bytes);
        TRY(take_data_file(reader, location, file));
        table_set(&reader->files, location, file);
        PUSH(reader->pool, reader->source->data, (DataFile){location, *file});
    }
    if (offset > file->size || size > file->size - offset)
        return FAIL(STOKER_INVALID,
                    "its data file '%s' is too short: it has %zu bytes, and %zu are needed from byte %zu", location,
                    file->size, size, offset);
    *bytes = (Bytes){file->at + offset, size};
    return STOKER_OK;
}
