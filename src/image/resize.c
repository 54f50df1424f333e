// Placement, and the host's loops over ops/resize.h.
#include "image/resize.h"

#include "base/numbers.h"

static_assert(+OPENCV_LINEAR == STOKER_RESIZE_OPENCV && +PILLOW_LINEAR == STOKER_RESIZE_PILLOW &&
              +PILLOW_CUBIC == STOKER_RESIZE_PILLOW_BICUBIC && +OPENCV_CUBIC == STOKER_RESIZE_OPENCV_BICUBIC);

// One axis of a picture.
typedef struct {
    double scaled; // its extent after resizing
    double start;  // where that begins on the canvas
    double ratio;  // canvas pixels to a picture's pixel
} Place;

// YOLOX truncates the size. Ultralytics rounds it, and gives an odd pixel of padding to the far side.
static Place place_whole(const Canvas *canvas, const int size[2], int axis) {
    const double ratio = fmin((double)canvas->size[0] / size[0], (double)canvas->size[1] / size[1]);
    if (canvas->fit == STOKER_FIT_CORNER) return (Place){fmax(floor(size[axis] * ratio), 1), 0, ratio};
    const double scaled = fmax(rint(size[axis] * ratio), 1);
    return (Place){scaled, floor((canvas->size[axis] - scaled) / 2), ratio};
}

// As torchvision's Resize and CenterCrop: the tighter side gets its size, and the other follows, truncated.
static Place place_centre(const Canvas *canvas, const int size[2], int axis) {
    const double wanted[] = {floor(canvas->size[0] / canvas->crop), floor(canvas->size[1] / canvas->crop)};
    const int tight = wanted[AXIS_X] * size[AXIS_Y] >= wanted[AXIS_Y] * size[AXIS_X] ? AXIS_X : AXIS_Y;
    const double scaled = floor(wanted[tight] * size[axis] / size[tight]);
    return (Place){scaled, -rint((scaled - canvas->size[axis]) / 2), scaled / size[axis]};
}

static Place place_along(const Canvas *canvas, const int size[2], int axis) {
    if (canvas->fit == STOKER_FIT_STRETCH)
        return (Place){canvas->size[axis], 0, (double)canvas->size[axis] / size[axis]};
    return (canvas->fit == STOKER_FIT_CROP ? place_centre : place_whole)(canvas, size, axis);
}

static size_t most_taps(Filter filter, const Span *span) {
    const double width = is_pillows(filter) ? fmax(span->source / (double)span->scaled, 1) : 1;
    return (size_t)ceil(2 * radius_of(filter) * width) + 1;
}

void canvas_place(const Canvas *canvas, const int size[2], Sampling *sampling, size_t *words, WayBack back[2]) {
    for (int axis = 0; axis < 2; axis++) {
        const Place place = place_along(canvas, size, axis);
        Span *span = axis == AXIS_X ? &sampling->x : &sampling->y;
        *span = (Span){.scaled = (int64_t)place.scaled,
                       .start = (int64_t)place.start,
                       .source = size[axis],
                       .first = (int)fmax(place.start, 0),
                       .end = (int)fmin(place.start + place.scaled, canvas->size[axis]),
                       .taps = (int)*words};
        *words += (size_t)(span->end - span->first) * (TAPS_WEIGHTS + most_taps((Filter)canvas->resize, span));
        back[axis] = (WayBack){(float)place.start, (float)place.ratio, (float)size[axis]};
    }
    // Pillow 13 starts with the height if that loses over twice as many pixels as the width.
    const int64_t lost_rows = size[AXIS_Y] - sampling->y.scaled, lost_columns = size[AXIS_X] - sampling->x.scaled;
    sampling->y_first = is_pillows((Filter)canvas->resize) && lost_rows > 0 && lost_rows > 2 * lost_columns;
}

typedef struct {
    const Canvas *canvas;
    const Sampling *sampling;
    const int32_t *table;
    int32_t *pixels;
} Filling;

// Pillow's pixels go along the axis of its second pass, where they share lines. OpenCV's share few, and go by rows.
static bool goes_by_rows(const Filling *filling) {
    return filling->sampling->y_first || !is_pillows((Filter)filling->canvas->resize);
}

static void fill_strip_with(Filter filter, const Filling *filling, int strip, Memo *memo) {
    const int *size = filling->canvas->size;
    const Sampling sampling = *filling->sampling; // which the stores cannot change
    const bool by_rows = goes_by_rows(filling);
    for (int i = 0; i < size[by_rows ? AXIS_X : AXIS_Y]; i++) {
        const int x = by_rows ? i : strip, y = by_rows ? strip : i;
        filling->pixels[((ptrdiff_t)y * size[AXIS_X]) + x] =
            canvas_pixel(filter, &sampling, x, y, filling->table, memo);
    }
}

// Each filter gets loops of its own, though Pillow's two differ only in their taps.
[[gnu::flatten]] static void fill_strip(void *context, size_t strip, int) {
    const Filling *filling = context;
    switch ((Filter)filling->canvas->resize) {
    case OPENCV_LINEAR: fill_strip_with(OPENCV_LINEAR, filling, (int)strip, nullptr); break;
    case OPENCV_CUBIC: fill_strip_with(OPENCV_CUBIC, filling, (int)strip, nullptr); break;
    default: fill_strip_with(PILLOW_LINEAR, filling, (int)strip, &(Memo){});
    }
}

void canvas_fill(const Canvas *canvas, const Sampling *sampling, Workers *workers, int32_t *table, int32_t *pixels) {
    for (int x = 0; x < canvas->size[AXIS_X]; x++) write_taps((Filter)canvas->resize, sampling->x, x, table);
    for (int y = 0; y < canvas->size[AXIS_Y]; y++) write_taps((Filter)canvas->resize, sampling->y, y, table);
    Filling filling = {canvas, sampling, table, pixels};
    workers_run(workers, (size_t)canvas->size[goes_by_rows(&filling) ? AXIS_Y : AXIS_X], fill_strip, &filling);
}
