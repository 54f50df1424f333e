// Placement and filter weights. The order of the floating-point operations matters here: it decides the roundings, and
// with them whether a pixel equals OpenCV's or Pillow's.
#include "image/resize.h"

#include <math.h>

#include "base/numbers.h"

static Span span_of(int source, int canvas, double scaled, double ratio) {
    return (Span){.source = source, .scaled = max64(1, (int64_t)scaled), .end = canvas, .ratio = ratio};
}

// YOLOX truncates the size. Ultralytics rounds it, and gives an odd pixel of padding to the far side.
static void place_whole(const Canvas *canvas, const int upright[2], Span spans[2]) {
    const double ratio = fmin((double)canvas->size[0] / upright[0], (double)canvas->size[1] / upright[1]);
    const bool centred = canvas->fit == STOKER_FIT_LETTERBOX;
    for (int axis = 0; axis < 2; axis++) {
        const double scaled = upright[axis] * ratio;
        spans[axis] = span_of(upright[axis], canvas->size[axis], centred ? rint(scaled) : scaled, ratio);
        if (centred) spans[axis].start = (canvas->size[axis] - spans[axis].scaled) / 2;
    }
}

// As torchvision's Resize and CenterCrop: the tighter side gets its size, and the other follows, truncated.
static void place_centre(const Canvas *canvas, const int upright[2], Span spans[2]) {
    const double wanted[] = {floor(canvas->size[0] / canvas->crop), floor(canvas->size[1] / canvas->crop)};
    const int tight = wanted[AXIS_X] * upright[AXIS_Y] >= wanted[AXIS_Y] * upright[AXIS_X] ? AXIS_X : AXIS_Y;
    for (int axis = 0; axis < 2; axis++) {
        const double scaled = floor(wanted[tight] * upright[axis] / upright[tight]);
        spans[axis] = span_of(upright[axis], canvas->size[axis], scaled, scaled / upright[axis]);
        spans[axis].start = -(int64_t)rint((scaled - canvas->size[axis]) / 2);
    }
}

void canvas_place(const Canvas *canvas, const int upright[2], Span spans[2]) {
    if (canvas->fit == STOKER_FIT_CROP) {
        place_centre(canvas, upright, spans);
    } else if (canvas->fit == STOKER_FIT_STRETCH) {
        for (int axis = 0; axis < 2; axis++) {
            const int size = canvas->size[axis];
            spans[axis] = span_of(upright[axis], size, size, (double)size / upright[axis]);
        }
    } else {
        place_whole(canvas, upright, spans);
    }
    for (Span *span = spans; span < spans + 2; span++) {
        span->first = (int)max64(span->start, 0);
        span->end = (int)min64(span->start + span->scaled, span->end);
    }
}

static int opencv_taps(const Span *span, int64_t position, int *first, int32_t *weights) {
    const double reduction = 1 / ((double)span->scaled / span->source);
    const float centre = (float)((((double)position + 0.5) * reduction) - 0.5);
    const float fraction = centre - floorf(centre), unit = 1 << OPENCV_WEIGHT_BITS;
    *first = (int)floorf(centre);
    weights[0] = (int32_t)rintf((1 - fraction) * unit);
    weights[1] = (int32_t)rintf(fraction * unit);
    return 2;
}

static double radius_of(stoker_resize resize) { return resize == STOKER_RESIZE_PILLOW_BICUBIC ? 2 : 1; }

// A triangle, or Keys' cubic with a = -1/2.
static double filter_at(stoker_resize resize, double distance) {
    const double x = fabs(distance);
    if (x >= radius_of(resize)) return 0;
    if (resize == STOKER_RESIZE_PILLOW) return 1 - x;
    return x < 1 ? (((1.5 * x) - 2.5) * x * x) + 1 : -0.5 * (((((x - 5) * x) + 8) * x) - 4);
}

static int pillow_taps(stoker_resize resize, const Span *span, int64_t position, int *first, int32_t *weights) {
    const double reduction = span->source / (double)span->scaled, width = fmax(reduction, 1);
    const double centre = ((double)position + 0.5) * reduction, reach = radius_of(resize) * width;
    *first = (int)fmax(centre - reach + 0.5, 0);
    const int count = (int)fmin(centre + reach + 0.5, span->source) - *first;
    const double offset = *first - centre + 0.5;
    double total = 0;
    for (int i = 0; i < count; i++) total += filter_at(resize, (offset + i) / width);
    for (int i = 0; i < count; i++)
        weights[i] = (int32_t)lround(filter_at(resize, (offset + i) / width) / total * (1 << PILLOW_WEIGHT_BITS));
    return count;
}

int resize_tap_bound(stoker_resize resize, double reduction) {
    return resize == STOKER_RESIZE_OPENCV ? 2 : (int)ceil(2 * radius_of(resize) * fmax(reduction, 1)) + 1;
}

int resize_taps(stoker_resize resize, const Span *span, int position, int *first, int32_t *weights) {
    if (resize == STOKER_RESIZE_OPENCV) return opencv_taps(span, position - span->start, first, weights);
    return pillow_taps(resize, span, position - span->start, first, weights);
}

// The taps of each visible position of a span: its first pixel, its count, and then room for `bound` weights.
typedef struct {
    int32_t *at;
    int positions, bound;
} TapList;

enum { LIST_FIRST, LIST_COUNT, LIST_WEIGHTS };

static int32_t *taps_of(const TapList *list, int position) {
    return list->at + ((ptrdiff_t)position * (LIST_WEIGHTS + list->bound));
}

static void blend(const int32_t *taps, const uint8_t *pixel, ptrdiff_t step, uint8_t *result) {
    constexpr int32_t half = 1 << (PILLOW_WEIGHT_BITS - 1);
    int32_t sums[] = {half, half, half};
    for (int i = 0; i < taps[LIST_COUNT]; i++) {
        const int32_t weight = taps[LIST_WEIGHTS + i];
        sums[0] += weight * pixel[i * step];
        sums[1] += weight * pixel[(i * step) + 1];
        sums[2] += weight * pixel[(i * step) + 2];
    }
    for (int channel = 0; channel < 3; channel++)
        result[channel] = (uint8_t)min64(max64(sums[channel] >> PILLOW_WEIGHT_BITS, 0), UINT8_MAX);
}

// `lines` has room for every line of the picture, resized along x alone.
static void blend_both_ways(const Raster *raster, const TapList lists[2], uint8_t *lines, uint8_t *result) {
    const int width = lists[AXIS_X].positions, height = lists[AXIS_Y].positions;
    const ptrdiff_t pitch = (ptrdiff_t)3 * width;
    const ptrdiff_t step = raster_offset(raster, AXIS_X, 1) - raster_offset(raster, AXIS_X, 0);
    const int32_t *last = taps_of(&lists[AXIS_Y], height - 1);
    for (int y = lists[AXIS_Y].at[LIST_FIRST]; y < last[LIST_FIRST] + last[LIST_COUNT]; y++) {
        const uint8_t *line = raster->data + raster_offset(raster, AXIS_Y, y);
        uint8_t *pixel = lines + (y * pitch);
        for (int x = 0; x < width; x++, pixel += 3) {
            const int32_t *taps = taps_of(&lists[AXIS_X], x);
            blend(taps, line + raster_offset(raster, AXIS_X, taps[LIST_FIRST]), step, pixel);
        }
    }
    for (int y = 0; y < height; y++) {
        const int32_t *taps = taps_of(&lists[AXIS_Y], y);
        for (ptrdiff_t x = 0; x < pitch; x += 3, result += 3)
            blend(taps, lines + (taps[LIST_FIRST] * pitch) + x, pitch, result);
    }
}

Status resize_on_host(stoker_resize resize, Raster *raster, Span spans[2], Scratch *memory) {
    TapList lists[2];
    size_t words[2];
    for (int axis = 0; axis < 2; axis++) {
        const Span *span = &spans[axis];
        const int bound = resize_tap_bound(resize, span->source / (double)span->scaled);
        lists[axis] = (TapList){.positions = span->end - span->first, .bound = bound};
        words[axis] = (size_t)lists[axis].positions * (size_t)(LIST_WEIGHTS + bound);
    }
    const int size[] = {lists[AXIS_X].positions, lists[AXIS_Y].positions};
    const size_t pitch = (size_t)3 * (size_t)size[AXIS_X], line_bytes = pitch * (size_t)spans[AXIS_Y].source;
    const size_t list_bytes = (words[AXIS_X] + words[AXIS_Y]) * sizeof(int32_t);
    TRY(scratch_reserve(memory, list_bytes + line_bytes + (pitch * (size_t)size[AXIS_Y]), 1));
    lists[AXIS_X].at = memory->at;
    lists[AXIS_Y].at = lists[AXIS_X].at + words[AXIS_X];
    for (int axis = 0; axis < 2; axis++) {
        Span *span = &spans[axis];
        for (int i = 0; i < size[axis]; i++) {
            int32_t *taps = taps_of(&lists[axis], i);
            taps[LIST_COUNT] = resize_taps(resize, span, span->first + i, &taps[LIST_FIRST], &taps[LIST_WEIGHTS]);
        }
        span->scaled = span->source = size[axis];
        span->start = span->first;
    }
    uint8_t *lines = (uint8_t *)memory->at + list_bytes;
    blend_both_ways(raster, lists, lines, lines + line_bytes);
    *raster = raster_rgb(lines + line_bytes, size, 1);
    return STOKER_OK;
}
