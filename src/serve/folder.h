// The models in the server's folder. A request's text never becomes a path: names are only looked up in these lists.
#pragma once

#include "serve/config.h"

// Changes when any of some files does.
typedef uint64_t Stamp;

// NAME.onnx and its like, or a folder NAME of versions.
typedef struct {
    char *name, *path, *config; // the last may be null
    bool is_folder;
    char *rival; // null, or another path that gives the same name
    Stamp stamp;
} Found;

typedef struct {
    Found *at;
    size_t count;
} Founds;

// False if the folder cannot be read.
bool folder_list(const char *folder, Founds *founds);
// Null if there is none.
const Found *found_named(const Founds *founds, const char *name);
void founds_free(Founds *founds);

typedef struct {
    int64_t number;
    char *path; // of the model's file; null if `why` says that there is none
    const char *why;
    Stamp stamp; // of its own files, and those that all versions share
} Edition;

// That of a version as it is now; 0 if it is gone.
Stamp folder_stamp(const char *folder, const char *name, int64_t version);
// The versions that the configuration allows, newest first. Free the list and its paths with free().
Edition *folder_editions(const Found *found, const Config *config, size_t *count);
