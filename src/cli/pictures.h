// The parts of `stoker detect` and `stoker classify`.
#pragma once

#include <stdatomic.h>

#include "buffer.h"
#include "folder_search.h"

typedef struct {
    char *path;
    const char *name;    // the end of `path`: what is below the folder that the user named, or else the file's name
    const char *problem; // null, or why there is nothing to read
    char *drawing;       // where its drawing goes, or null
} Picture;

void picture_free(const Picture *picture);

// pictures_list.c

// Where pictures go as they are found.
typedef struct Sink {
    void (*take)(struct Sink *sink, Picture picture); // and own
    void (*pause)(struct Sink *sink);                 // may be null; the next picture may be long in coming
    size_t expected;                                  // how many are known of so far, taken or not
    atomic_bool stopped;                              // no more are wanted
} Sink;

// Finds the files that are named, the pictures below the folders that are named, and for "-" those of the paths on
// standard input. `draw_folder` may be null.
void pictures_find(char *const *paths, int count, const char *draw_folder, Sink *sink);

// draw_names.c

typedef struct {
    Sink sink;
    Picture *at;
    size_t count, room;
} Pictures;

// The `take` of their sink.
void pictures_append(Sink *sink, Picture picture);
// Lists all that pictures_find() does, and gives each picture a `drawing` of its own. It fails if one would replace an
// input, or any file but a drawing. Call pictures_free() even then.
int pictures_place_drawings(char *const *paths, int path_count, const char *draw_folder, Pictures *pictures);
void pictures_free(Pictures *pictures);

// pictures_run.c

typedef struct {
    stoker_vision *visions[CLI_MAX_DEVICES]; // one for each device
    size_t vision_count;
    bool detects;
    int threads;
    char *const *paths;
    int path_count;
    Pictures *listed; // null, or the pictures of those paths, which it takes over
} PictureJob;

// Runs every picture and reports on it. It fails if any picture does.
int pictures_run(const PictureJob *job);

// pictures_report.c

// JSON lines, or on a terminal a table for each page of pictures.
typedef struct {
    bool detects, on_terminal;
    CliTable table;
    size_t pictures, failures;
    Buffer line;
} Report;

Report report_open(bool detects);
void report_result(Report *report, const Picture *picture, const stoker_result *result);
void report_failure(Report *report, const Picture *picture, const char *error);
// Shows what has been reported, but for the start of a table unless `all`. False if standard output has failed.
bool report_flush(Report *report, bool all);
void report_close(Report *report, double seconds);

// draw.c

// Paints each finding's box, label and score.
void draw_findings(const stoker_image *image, const stoker_finding *findings, size_t count);

// draw_file.c

enum { DRAW_ERROR_BYTES = 512 };

// Writes the picture with its findings to `path`, whole or not at all, making folders as needed. `error` is left empty,
// or says why it failed. Threads may call it at once.
void drawing_write(const char *path, stoker_picture file, const stoker_result *result, char error[DRAW_ERROR_BYTES]);
// Whether drawing_write() wrote this file.
bool is_drawing(const char *path);
