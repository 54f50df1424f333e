// Which files the user means, and where their drawings go.
#include <errno.h>
#include <fts.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "pictures.h"

static const char *const JPEG_ENDINGS[] = {".jpg", ".jpeg", ".jpe", ".jfif", nullptr};
static const char *const OTHER_ENDINGS[] = {".png", ".webp", ".heic", ".heif", ".avif",
                                            ".bmp", ".gif",  ".tif",  ".tiff", nullptr};

// Where the name's ending starts, if it is one of these in any case; else null.
static const char *ending_of(const char *name, const char *const *endings) {
    const char *dot = strrchr(name, '.');
    for (; dot && *endings; endings++)
        if (strcasecmp(dot, *endings) == 0) return dot;
    return nullptr;
}

static void add(Pictures *pictures, const char *path, size_t name_start, const char *problem) {
    if (pictures->count == pictures->room) {
        pictures->room = (2 * pictures->room) + 64;
        pictures->at = cli_need(reallocarray(pictures->at, pictures->room, sizeof *pictures->at));
    }
    char *copy = cli_need(strdup(path));
    pictures->at[pictures->count++] = (Picture){copy, copy + name_start + strspn(copy + name_start, "/"), problem};
}

static int compare_files(const void *first, const void *second) {
    const struct stat *a = first, *b = second;
    if (a->st_dev != b->st_dev) return a->st_dev < b->st_dev ? -1 : 1;
    return (a->st_ino > b->st_ino) - (a->st_ino < b->st_ino);
}

static bool is_below(const FTSENT *entry, const struct stat *folder) {
    for (entry = entry->fts_parent; entry->fts_level >= FTS_ROOTLEVEL; entry = entry->fts_parent)
        if (compare_files(entry->fts_statp, folder) == 0) return true;
    return false;
}

static int compare_entries(const FTSENT **a, const FTSENT **b) { return strcmp((*a)->fts_name, (*b)->fts_name); }

// Hidden files are left out, since macOS leaves a "._NAME.jpg" beside each picture. So are our earlier drawings.
static void add_folder(Pictures *pictures, char *folder, const struct stat *draw_folder) {
    const size_t before = pictures->count;
    size_t others = 0;
    FTS *walk = cli_need(fts_open((char *[]){folder, nullptr}, FTS_LOGICAL, compare_entries));
    for (FTSENT *entry = fts_read(walk); entry; entry = fts_read(walk)) {
        const int kind = entry->fts_info;
        if (entry->fts_level > FTS_ROOTLEVEL && entry->fts_name[0] == '.') {
            (void)fts_set(walk, entry, FTS_SKIP);
        } else if (kind == FTS_DNR || kind == FTS_ERR) {
            add(pictures, entry->fts_path, 0, strerror(entry->fts_errno));
        } else if (kind == FTS_F || kind == FTS_NS || kind == FTS_SLNONE) {
            others += ending_of(entry->fts_name, OTHER_ENDINGS) != nullptr;
            if (!ending_of(entry->fts_name, JPEG_ENDINGS)) continue;
            if (draw_folder && is_below(entry, draw_folder) && is_drawing(entry->fts_path)) continue;
            add(pictures, entry->fts_path, strlen(folder), nullptr);
        }
    }
    if (errno) add(pictures, folder, 0, strerror(errno));
    (void)fts_close(walk);
    if (pictures->count == before)
        add(pictures, folder, 0, "the folder holds no JPEG files");
    else if (others)
        cli_note("%s: passing over %zu picture%s not JPEG", folder, others, others == 1 ? " that is" : "s that are");
}

void pictures_find(char *const *paths, int count, const char *draw_folder, Pictures *pictures) {
    struct stat drawings, about;
    const bool has_drawings = draw_folder && stat(draw_folder, &drawings) == 0;
    for (char *const *path = paths; path < paths + count; path++) {
        if (stat(*path, &about) != 0)
            add(pictures, *path, 0, strerror(errno));
        else if (S_ISDIR(about.st_mode))
            add_folder(pictures, *path, has_drawings ? &drawings : nullptr);
        else
            add(pictures, *path, (size_t)(basename(*path) - *path), nullptr);
    }
}

// The picture's name below `folder`, with a JPEG's ending, and before that `number` unless it is 0.
static char *drawing_path(const char *folder, const char *name, size_t number) {
    const char *ending = ending_of(name, JPEG_ENDINGS);
    const int stem = (int)(ending ? (size_t)(ending - name) : strlen(name));
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    char suffix[24] = "", *path;
    if (number) (void)snprintf(suffix, sizeof suffix, "-%zu", number);
    const int length = asprintf(&path, "%s%s%.*s%s%s", folder, slash, stem, name, suffix, ending ? ending : ".jpg");
    return cli_need(length < 0 ? nullptr : path);
}

// The disk may not tell upper case from lower.
static int compare_paths(const void *a, const void *b) { return strcasecmp(a, b); }

static void keep(void *) {}

// A name that is taken gets the picture's number in the list.
static void name_drawings(const char *folder, Pictures *pictures) {
    void *taken = nullptr;
    for (size_t i = 0; i < pictures->count; i++) {
        Picture *picture = &pictures->at[i];
        if (picture->problem) continue;
        picture->drawing = drawing_path(folder, picture->name, 0);
        for (size_t number = i + 1; tfind(picture->drawing, &taken, compare_paths); number++) {
            free(picture->drawing);
            picture->drawing = drawing_path(folder, picture->name, number);
        }
        (void)cli_need(tsearch(picture->drawing, &taken, compare_paths));
    }
    tdestroy(taken, keep);
}

// `inputs` is sorted by compare_files().
static int check_target(const char *path, const struct stat *inputs, size_t count) {
    struct stat about;
    if (lstat(path, &about) != 0) return EXIT_SUCCESS;
    if (stat(path, &about) == 0 && bsearch(&about, inputs, count, sizeof about, compare_files))
        return cli_fail("a drawing would replace the input '%s'; name another folder with --draw", path);
    if (S_ISREG(about.st_mode) && is_drawing(path)) return EXIT_SUCCESS;
    return cli_fail("a drawing would replace '%s', which Stoker did not draw; name another folder with --draw", path);
}

int pictures_place_drawings(const char *draw_folder, Pictures *pictures) {
    struct stat about;
    if (stat(draw_folder, &about) == 0 && !S_ISDIR(about.st_mode))
        return cli_fail("--draw needs a folder, but '%s' is a file", draw_folder);
    name_drawings(draw_folder, pictures);
    struct stat *inputs = cli_need(calloc(pictures->count, sizeof *inputs));
    size_t count = 0;
    for (size_t i = 0; i < pictures->count; i++) count += stat(pictures->at[i].path, &inputs[count]) == 0;
    qsort(inputs, count, sizeof *inputs, compare_files);
    int status = EXIT_SUCCESS;
    for (size_t i = 0; i < pictures->count && status == EXIT_SUCCESS; i++)
        if (pictures->at[i].drawing) status = check_target(pictures->at[i].drawing, inputs, count);
    free(inputs);
    return status;
}

void pictures_free(Pictures *pictures) {
    for (size_t i = 0; i < pictures->count; i++) {
        free(pictures->at[i].path);
        free(pictures->at[i].drawing);
    }
    free(pictures->at);
}
