// Which files the user means. They are handed on as they are found.
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/utf8.h"
#include "pictures.h"

void picture_free(const Picture *picture) {
    free(picture->path);
    free(picture->drawing);
}

typedef struct {
    Sink *sink;
    const struct stat *draw_folder; // may be null
} Search;

static void add(void *search, const char *path, size_t name_start, const char *problem) {
    Sink *sink = ((Search *)search)->sink;
    char *copy = cli_need(strdup(path));
    sink->expected++;
    sink->take(sink, (Picture){copy, copy + name_start + strspn(copy + name_start, "/"), problem});
}

static void search_path(Search *search, const char *path) {
    Sink *sink = search->sink;
    const size_t foreign = folder_search(
        (FolderSearch){add, search, &sink->expected, &sink->stopped, search->draw_folder, is_drawing}, path);
    if (foreign)
        cli_note("%s: passing over %zu picture%s not JPEG, PNG or WebP", path, foreign,
                 foreign == 1 ? " that is" : "s that are");
}

// Lists

// Blanks or quotes around a path, and the backslashes of Windows, belong to it only if a file has them.
static void search_row(Search *search, char *row) {
    static const char blanks[] = " \t";
    row += bom_bytes(row, strnlen(row, PATH_MAX));
    char *start = row + strspn(row, blanks), *end = row + strlen(row);
    while (end > start && strchr(blanks, end[-1])) end--;
    if (end - start >= 2 && *start == '"' && end[-1] == '"') start++, end--;
    if (start == end) return;
    if ((size_t)(end - start) < strlen(row) && access(row, F_OK) != 0) {
        *end = 0;
        row = start;
    }
    if (strchr(row, '\\') && access(row, F_OK) != 0)
        for (char *slash = row; (slash = strchr(slash, '\\'));) *slash = '/';
    search_path(search, row);
}

// As read(). What has come so far is sent on before a wait, so that a slow writer gets each result at once.
static ssize_t read_input(Sink *sink, char *bytes, size_t room) {
    enum { PATIENCE_MS = 100 }; // between looks at `stopped`
    for (int wait = 0; !sink->stopped; wait = PATIENCE_MS) {
        if (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, wait) > 0) return read(STDIN_FILENO, bytes, room);
        if (!wait && sink->pause) sink->pause(sink);
    }
    return 0;
}

static void search_input(Search *search) {
    char bytes[1 << 16], row[PATH_MAX + 1];
    size_t length = 0;
    ssize_t count;
    while ((count = read_input(search->sink, bytes, sizeof bytes)) > 0) {
        for (const char *c = bytes; c < bytes + count; c++) {
            if (!*c || length == sizeof row) {
                add(search, "-", 0, "standard input is not a list of paths; give one a line, in UTF-8");
                return;
            }
            const bool ends = *c == '\n' || *c == '\r';
            row[length] = ends ? '\0' : *c;
            length = ends ? 0 : length + 1;
            if (ends) search_row(search, row);
        }
    }
    if (count < 0) add(search, "-", 0, strerror(errno));
    row[length < sizeof row ? length : PATH_MAX] = 0;
    if (!count) search_row(search, row);
}

void pictures_find(char *const *paths, int count, const char *draw_folder, Sink *sink) {
    struct stat drawings;
    Search search = {sink, draw_folder && stat(draw_folder, &drawings) == 0 ? &drawings : nullptr};
    sink->expected += (size_t)count;
    for (char *const *path = paths; path < paths + count && !sink->stopped; path++) {
        sink->expected--;
        if (strcmp(*path, "-") == 0)
            search_input(&search);
        else
            search_path(&search, *path);
    }
}
