#include "calibrate/pictures.h"

#include <stdlib.h>

#include "base/files.h"
#include "verify/verify.h"
#include "vision/vision.h"

// Every row of a fixed batch gets the picture.
static void fill_canvases(Pool *pool, const stoker_vision *vision, stoker_image image, stoker_tensor *canvases) {
    const Canvas *canvas = &vision->assembly.canvas;
    const size_t rows = (size_t)vision->assembly.batching.least;
    const size_t pixels = (size_t)canvas->size[AXIS_X] * (size_t)canvas->size[AXIS_Y];
    Sampling sampling = {.frame = {image.pixels, .pitch = 3LL * image.width, .format = FORMAT_RGB}};
    size_t words = 0;
    canvas_place(canvas, (int[]){image.width, image.height}, &sampling, &words, (WayBack[2]){});
    int32_t *all = NEW_ARRAY(pool, int32_t, rows *pixels);
    canvas_fill(canvas, &sampling, vision->workers, NEW_ARRAY(pool, int32_t, words), all);
    for (size_t row = 1; row < rows; row++) memcpy(all + (row * pixels), all, pixels * sizeof *all);
    canvases->shape[0] = (int64_t)rows;
    canvases->memory = STOKER_HOST;
    canvases->data = all;
    canvases->bytes = rows * pixels * sizeof *all;
}

Status picture_as_input(Pool *pool, const stoker_vision *vision, const char *path, const stoker_tensor **input) {
    Bytes file;
    TRY(file_read(pool, path, SIZE_MAX, &file));
    stoker_image *image = NEW(pool, stoker_image);
    const Status decoded = stoker_image_decode(file.at, file.size, image);
    if (decoded) return FAIL(decoded, "%s: %s", path, stoker_last_error());
    pool_defer(pool, free, image->pixels);

    stoker_tensor *inputs = pool_copy(pool, vision->inputs, INPUT_COUNT, sizeof *inputs);
    fill_canvases(pool, vision, *image, &inputs[INPUT_CANVAS]);
    const Graph *graph = vision->model->graph;
    Node *const *normalise = graph->nodes.at;
    while (strcmp((*normalise)->type, "NormalisePixels") != 0) normalise++;
    Run run;
    TRY(run_graph(pool, &(Trial){vision->model, nullptr, inputs, vision->input_count}, graph, (*normalise)->outputs,
                  vision->device, STOKER_PRECISION_EXACT, &run));
    *input = run.outputs;
    return STOKER_OK;
}
