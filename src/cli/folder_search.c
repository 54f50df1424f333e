// Only the names in the folders that are being searched are ever held.
#include "folder_search.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

char *path_join_or_null(const char *folder, const char *name) {
    char *path;
    const char *slash = *folder && folder[strlen(folder) - 1] != '/' ? "/" : "";
    return asprintf(&path, "%s%s%s", folder, slash, name) < 0 ? nullptr : path;
}

static void add(FolderSearch *search, const char *path, size_t name_start, const char *problem) {
    search->taken++;
    search->take(search->context, path, name_start, problem);
}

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

static void search_folder(FolderSearch *search, const char *path, const Folder *folder);

// A link that leads nowhere counts as a file, so that it fails if it is named as a picture.
static void search_entry(FolderSearch *search, const char *path, const struct dirent *entry, const Folder *folder) {
    Folder inner = {{.st_mode = S_IFREG}, folder};
    if (entry->d_type != DT_REG && stat(path, &inner.about) != 0 && entry->d_type == DT_DIR) {
        add(search, path, 0, strerror(errno));
    } else if (S_ISDIR(inner.about.st_mode)) {
        if (!is_within(folder, &inner.about)) search_folder(search, path, &inner);
    } else if (S_ISREG(inner.about.st_mode)) {
        search->foreign += ending_of(entry->d_name, FOREIGN_ENDINGS) != nullptr;
        if (!has_picture_ending(entry->d_name)) return;
        if (search->draw_folder && is_within(folder, search->draw_folder) && search->is_drawing(path)) return;
        add(search, path, search->name_start, nullptr);
    }
}

static void search_folder(FolderSearch *search, const char *path, const Folder *folder) {
    struct dirent **entries;
    const int count = scandir(path, &entries, is_visible, by_name);
    if (count < 0) {
        add(search, path, 0, strerror(errno));
        return;
    }
    for (int i = 0; i < count; i++) *search->expected += has_picture_ending(entries[i]->d_name);
    for (int i = 0; i < count; i++) {
        char *inner = path_join_or_null(path, entries[i]->d_name);
        *search->expected -= has_picture_ending(entries[i]->d_name);
        if (!inner) add(search, path, 0, strerror(ENOMEM));
        if (inner && !*search->stopped) search_entry(search, inner, entries[i], folder);
        free(inner);
        free(entries[i]);
    }
    free((void *)entries);
}

size_t folder_search(FolderSearch search, const char *path) {
    Folder top = {};
    const char *problem = stat(path, &top.about) == 0 ? nullptr : strerror(errno);
    if (problem || !S_ISDIR(top.about.st_mode)) {
        add(&search, path, (size_t)(basename(path) - path), problem);
        return 0;
    }
    search.name_start = strlen(path);
    search_folder(&search, path, &top);
    if (search.taken) return search.foreign;
    add(&search, path, 0, "the folder holds no JPEG, PNG or WebP files");
    return 0;
}
