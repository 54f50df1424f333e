// Which pictures a path stands for. Python's extension compiles this in too, so it uses nothing else of the command's.
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <sys/stat.h>

typedef struct {
    // Gets each file as it is found. Its name below the searched folder starts at `name_start`; `problem` may be null.
    void (*take)(void *context, const char *path, size_t name_start, const char *problem);
    void *context;
    size_t *expected; // counts the pictures that have been seen and not yet taken
    const atomic_bool *stopped;
    // May be null. Else drawings inside that folder are left out.
    const struct stat *draw_folder;
    bool (*is_drawing)(const char *path);

    size_t taken, foreign, name_start; // the search's own
} FolderSearch;

// Takes a file, or the pictures below a folder in the order of their names; a folder with none stands for itself. It
// gives the number of pictures in other formats that it passed over.
size_t folder_search(FolderSearch search, const char *path);

// Where the name's ending starts if it is one of these, up to a null, in any case; else null.
const char *ending_of(const char *name, const char *const *endings);
extern const char *const JPEG_ENDINGS[];
// Orders two struct stat by the file that they describe.
int compare_files(const void *first, const void *second);
// For free(); null if there is no memory.
char *path_join_or_null(const char *folder, const char *name);
