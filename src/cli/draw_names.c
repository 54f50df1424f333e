// Where the drawings of --draw go. All are settled before the first is written, so this lists every picture.
#include <search.h>
#include <string.h>
#include <sys/stat.h>

#include "pictures.h"

void pictures_append(Sink *sink, Picture picture) {
    Pictures *pictures = (Pictures *)sink;
    if (pictures->count == pictures->room) {
        pictures->room = (2 * pictures->room) + 64;
        pictures->at = cli_need(reallocarray(pictures->at, pictures->room, sizeof *pictures->at));
    }
    pictures->at[pictures->count++] = picture;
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

int pictures_place_drawings(char *const *paths, int path_count, const char *draw_folder, Pictures *pictures) {
    struct stat about;
    if (stat(draw_folder, &about) == 0 && !S_ISDIR(about.st_mode))
        return cli_fail("--draw needs a folder, but '%s' is a file", draw_folder);
    pictures->sink.take = pictures_append;
    pictures_find(paths, path_count, draw_folder, &pictures->sink);
    name_drawings(draw_folder, pictures);
    struct stat *inputs = cli_need(calloc(pictures->count + 1, sizeof *inputs));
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
    for (size_t i = 0; i < pictures->count; i++) picture_free(&pictures->at[i]);
    free(pictures->at);
}
