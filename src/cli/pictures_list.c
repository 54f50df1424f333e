// Which files the user means. They are handed on as they are found, so only the names in the folders that are being
// searched are ever held.
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/utf8.h"
#include "pictures.h"

const char *const JPEG_ENDINGS[] = {".jpg", ".jpeg", ".jpe", ".jfif", nullptr};
static const char *const FURTHER_ENDINGS[] = {".png", ".webp", nullptr};
static const char *const FOREIGN_ENDINGS[] = {".heic", ".heif", ".avif", ".bmp", ".gif", ".tif", ".tiff", nullptr};

const char *ending_of(const char *name, const char *const *endings) {
    const char *dot = strrchr(name, '.');
    for (; dot && *endings; endings++)
        if (strcasecmp(dot, *endings) == 0) return dot;
    return nullptr;
}

int compare_files(const void *first, const void *second) {
    const struct stat *a = first, *b = second;
    if (a->st_dev != b->st_dev) return a->st_dev < b->st_dev ? -1 : 1;
    return (a->st_ino > b->st_ino) - (a->st_ino < b->st_ino);
}

void picture_free(const Picture *picture) {
    free(picture->path);
    free(picture->drawing);
}

typedef struct {
    Sink *sink;
    const struct stat *draw_folder; // may be null
    size_t taken;
    size_t name_start, foreign; // of the folder that the user named
} Search;

static void add(Search *search, const char *path, size_t name_start, const char *problem) {
    char *copy = cli_need(strdup(path));
    search->taken++;
    search->sink->expected++;
    search->sink->take(search->sink, (Picture){copy, copy + name_start + strspn(copy + name_start, "/"), problem});
}

// Folders

typedef struct Folder {
    struct stat about;
    const struct Folder *parent;
} Folder;

static bool is_within(const Folder *folder, const struct stat *about) {
    while (folder && compare_files(&folder->about, about) != 0) folder = folder->parent;
    return folder;
}

// macOS leaves a "._NAME.jpg" beside each picture.
static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

static int by_name(const struct dirent **a, const struct dirent **b) { return strcmp((*a)->d_name, (*b)->d_name); }

static bool has_picture_ending(const char *name) {
    return ending_of(name, JPEG_ENDINGS) || ending_of(name, FURTHER_ENDINGS);
}

static void search_folder(Search *search, const char *path, const Folder *folder);

// A link that leads nowhere counts as a file, so that it fails if it is named as a picture.
static void search_entry(Search *search, const char *path, const struct dirent *entry, const Folder *folder) {
    Folder inner = {{.st_mode = S_IFREG}, folder};
    if (entry->d_type != DT_REG && stat(path, &inner.about) != 0 && entry->d_type == DT_DIR) {
        add(search, path, 0, strerror(errno));
    } else if (S_ISDIR(inner.about.st_mode)) {
        if (!is_within(folder, &inner.about)) search_folder(search, path, &inner);
    } else if (S_ISREG(inner.about.st_mode)) {
        search->foreign += ending_of(entry->d_name, FOREIGN_ENDINGS) != nullptr;
        if (!has_picture_ending(entry->d_name)) return;
        if (search->draw_folder && is_within(folder, search->draw_folder) && is_drawing(path)) return;
        add(search, path, search->name_start, nullptr);
    }
}

static void search_folder(Search *search, const char *path, const Folder *folder) {
    struct dirent **entries;
    const int count = scandir(path, &entries, is_visible, by_name);
    if (count < 0) {
        add(search, path, 0, strerror(errno));
        return;
    }
    for (int i = 0; i < count; i++) search->sink->expected += has_picture_ending(entries[i]->d_name);
    for (int i = 0; i < count; i++) {
        char *inner = path_join(path, entries[i]->d_name);
        search->sink->expected -= has_picture_ending(entries[i]->d_name);
        if (!search->sink->stopped) search_entry(search, inner, entries[i], folder);
        free(inner);
        free(entries[i]);
    }
    free((void *)entries);
}

static void search_path(Search *search, const char *path) {
    Folder top = {};
    const char *problem = stat(path, &top.about) == 0 ? nullptr : strerror(errno);
    if (problem || !S_ISDIR(top.about.st_mode)) {
        add(search, path, (size_t)(basename(path) - path), problem);
        return;
    }
    const size_t before = search->taken;
    search->name_start = strlen(path);
    search->foreign = 0;
    search_folder(search, path, &top);
    if (search->taken == before)
        add(search, path, 0, "the folder holds no JPEG, PNG or WebP files");
    else if (search->foreign)
        cli_note("%s: passing over %zu picture%s not JPEG, PNG or WebP", path, search->foreign,
                 search->foreign == 1 ? " that is" : "s that are");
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
