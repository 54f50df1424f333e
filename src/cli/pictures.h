// The parts of `stoker detect` and `stoker classify`.
#pragma once

#include "cli.h"

// pictures_list.c

typedef struct {
    char *path;
    const char *name;    // the end of `path`: what is below the folder that the user named, or else the file's name
    const char *problem; // null, or why there is nothing to read
    char *drawing;       // where its drawing goes, or null
} Picture;

typedef struct {
    Picture *at;
    size_t count, room;
} Pictures;

// Lists the files that are named, and the JPEG files below the folders that are named. `draw_folder` may be null.
void pictures_find(char *const *paths, int count, const char *draw_folder, Pictures *pictures);
// Gives each picture a `drawing` of its own. It fails if one would replace an input, or any file but a drawing.
int pictures_place_drawings(const char *draw_folder, Pictures *pictures);
void pictures_free(Pictures *pictures);

// pictures_run.c

// Runs every picture and reports on it. It fails if any picture does.
int pictures_run(stoker_vision *vision, const Pictures *pictures, bool detects, int threads);

// pictures_report.c

// JSON lines as they come, or on a terminal one table at the end.
typedef struct {
    bool detects, on_terminal;
    CliTable table;
    size_t pictures, failures, by_nvjpeg;
} Report;

Report report_open(bool detects);
void report_result(Report *report, const Picture *picture, const stoker_result *result);
void report_failure(Report *report, const Picture *picture, const char *error);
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
