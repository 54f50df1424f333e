// From a decoded picture to a pixel of a model's canvas, with the arithmetic of OpenCV or Pillow, so that the model
// sees the pixels that it was trained on. GCC and NVRTC both compile it.
//
// The order of the floating-point operations matters here: it decides the roundings.
#pragma once

#include "ops/scalar.h"

#ifndef __CUDACC_RTC__
#include <math.h>
#endif

// The numbers are those of stoker_resize and stoker_format.
typedef enum { OPENCV_LINEAR = 1, PILLOW_LINEAR, PILLOW_CUBIC, OPENCV_CUBIC } Filter;
typedef enum { FORMAT_RGB = 1, FORMAT_BGR, FORMAT_NV12 } Format;

// The fraction bits of a tap's weight: in OpenCV's bilinear filter, and in the others.
enum { SHORT_WEIGHT_BITS = 11, WEIGHT_BITS = 22 };
enum { PADDING_GREY = 114 };

typedef struct {
    const unsigned char *data, *chroma;
    long long pitch, chroma_pitch;
    Format format;
} Frame;

// One axis of a picture on the canvas.
typedef struct {
    long long scaled; // its extent after resizing
    long long start;  // where that begins on the canvas; negative when it is cropped
    int source;       // the picture's extent
    int first, end;   // the part of the canvas that it covers
    int taps;         // where its table starts, in words
} Span;

// A span's table has these rows, with a word for each position that it covers: the first source position, the number
// of taps, and then a row for each weight.
enum { TAPS_FIRST, TAPS_COUNT, TAPS_WEIGHTS };

typedef struct {
    Frame frame;
    Span x, y;
    bool y_first; // the order of the two passes, between which Pillow rounds and clips
} Sampling;

OP_FUNCTION bool is_pillows(Filter filter) { return filter == PILLOW_LINEAR || filter == PILLOW_CUBIC; }
OP_FUNCTION int radius_of(Filter filter) { return filter == OPENCV_LINEAR || filter == PILLOW_LINEAR ? 1 : 2; }
OP_FUNCTION bool span_covers(Span span, int position) { return position >= span.first && position < span.end; }
OP_FUNCTION int clamped(int value, int most) { return value < 0 ? 0 : value > most ? most : value; }

// The place of a word in a span's table.
OP_FUNCTION int taps_at(Span span, int row, int position) {
    return span.taps + (row * (span.end - span.first)) + position - span.first;
}

// Taps

// A triangle, or Keys' cubic.
OP_FUNCTION double filter_at(Filter filter, double distance) {
    const double x = fabs(distance), a = filter == PILLOW_CUBIC ? -0.5 : -0.75;
    if (x >= radius_of(filter)) return 0;
    if (radius_of(filter) == 1) return 1 - x;
    return x < 1 ? ((((a + 2) * x) - (a + 3)) * x * x) + 1 : a * (((((x - 5) * x) + 8) * x) - 4);
}

// These may lie outside the picture, where its edge repeats.
OP_FUNCTION void write_opencv_taps(Filter filter, Span span, int position, int *table) {
    const double reduction = 1 / ((double)span.scaled / span.source);
    const float centre = (float)((((double)(position - span.start) + 0.5) * reduction) - 0.5);
    const int radius = radius_of(filter), first = (int)floorf(centre) + 1 - radius;
    const double unit = 1 << (filter == OPENCV_LINEAR ? SHORT_WEIGHT_BITS : WEIGHT_BITS);
    table[taps_at(span, TAPS_FIRST, position)] = first;
    table[taps_at(span, TAPS_COUNT, position)] = 2 * radius;
    for (int i = 0; i < 2 * radius; i++)
        table[taps_at(span, TAPS_WEIGHTS + i, position)] =
            (int)rint((float)filter_at(filter, (double)centre - (first + i)) * unit);
}

OP_FUNCTION void write_pillow_taps(Filter filter, Span span, int position, int *table) {
    const double reduction = span.source / (double)span.scaled, width = fmax(reduction, 1.0), step = 1 / width;
    const double centre = ((double)(position - span.start) + 0.5) * reduction, reach = radius_of(filter) * width;
    const int first = (int)fmax(centre - reach + 0.5, 0.0);
    const int count = (int)fmin(centre + reach + 0.5, (double)span.source) - first;
    double total = 0;
    for (int i = 0; i < count; i++) total += filter_at(filter, (first + i - centre + 0.5) * step);
    table[taps_at(span, TAPS_FIRST, position)] = first;
    table[taps_at(span, TAPS_COUNT, position)] = count;
    for (int i = 0; i < count; i++)
        table[taps_at(span, TAPS_WEIGHTS + i, position)] =
            (int)round(filter_at(filter, (first + i - centre + 0.5) * step) / total * (1 << WEIGHT_BITS));
}

OP_FUNCTION void write_taps(Filter filter, Span span, int position, int *table) {
    if (!span_covers(span, position)) return;
    if (is_pillows(filter))
        write_pillow_taps(filter, span, position, table);
    else
        write_opencv_taps(filter, span, position, table);
}

// Pixels

typedef struct {
    int channel[3];
} Pixel;

// BT.601 in the video range, with OpenCV's 20 fraction bits.
OP_FUNCTION Pixel pixel_from_yuv(int y, int u, int v) {
    const int luma = (clamped(y - 16, 255) * 1220542) + (1 << 19);
    const Pixel pixel = {{clamped((luma + (1673527 * v)) >> 20, 255),
                          clamped((luma - (852492 * v) - (409993 * u)) >> 20, 255),
                          clamped((luma + (2116026 * u)) >> 20, 255)}};
    return pixel;
}

// BGR stays in its order.
OP_FUNCTION Pixel pixel_at(Frame frame, bool nv12, int x, int y) {
    const unsigned char *row = frame.data + (y * frame.pitch);
    if (nv12) {
        const unsigned char *pair = frame.chroma + ((y >> 1) * frame.chroma_pitch) + (x & ~1);
        return pixel_from_yuv(row[x], pair[0] - 128, pair[1] - 128);
    }
    const unsigned char *bytes = row + (3LL * x);
    const Pixel pixel = {{bytes[0], bytes[1], bytes[2]}};
    return pixel;
}

OP_FUNCTION int level_of(long long sum, int bits) { return clamped((int)((sum + (1LL << (bits - 1))) >> bits), 255); }

// What a line's sum adds to the pixel. OpenCV's bilinear filter drops 4 bits of the line and 16 of the product.
OP_FUNCTION long long weighted_line(Filter filter, int line, int weight) {
    if (filter == OPENCV_CUBIC) return (long long)weight * line;
    const int product = weight * (filter == OPENCV_LINEAR ? line >> 4 : level_of(line, WEIGHT_BITS));
    return filter == OPENCV_LINEAR ? product >> 16 : product;
}

// The taps of one position.
typedef struct {
    const int *weights;
    int stride, first, count, last;
} Taps;

OP_FUNCTION Taps taps_of(Filter filter, Span span, int position, const int *table) {
    const Taps taps = {table + taps_at(span, TAPS_WEIGHTS, position), span.end - span.first,
                       table[taps_at(span, TAPS_FIRST, position)],
                       is_pillows(filter) ? table[taps_at(span, TAPS_COUNT, position)] : 2 * radius_of(filter),
                       span.source - 1};
    return taps;
}

OP_FUNCTION int tap_position(Filter filter, Taps taps, int i) {
    return is_pillows(filter) ? taps.first + i : clamped(taps.first + i, taps.last);
}

// The first pass at one position, unrounded, in the line `across`.
OP_FUNCTION Pixel sum_line(Filter filter, Frame frame, bool nv12, bool y_first, Taps taps, int across) {
    Pixel line = {{0, 0, 0}};
    for (int i = 0; i < taps.count; i++) {
        const int along = tap_position(filter, taps, i), weight = taps.weights[(long long)i * taps.stride];
        const Pixel pixel = pixel_at(frame, nv12, y_first ? across : along, y_first ? along : across);
        line.channel[0] += weight * pixel.channel[0];
        line.channel[1] += weight * pixel.channel[1];
        line.channel[2] += weight * pixel.channel[2];
    }
    return line;
}

// The latest sums at one position of the first pass. Zeroed, it is empty.
enum { MEMO_LINES = 256 };
typedef struct {
    int after[MEMO_LINES]; // the line's number plus 1
    Pixel sums[MEMO_LINES];
} Memo;

// Both passes at once, so that nothing lies between them that would grow with the picture. With no memo, neighbours
// repeat each other's lines, which a GPU hardly notices: two or four times over, whatever the reduction.
OP_FUNCTION Pixel blend(Filter filter, Frame frame, bool nv12, bool y_first, Taps inner, Taps outer, Memo *memo) {
    long long sums[3] = {0, 0, 0};
    for (int j = 0; j < outer.count; j++) {
        const int across = tap_position(filter, outer, j), slot = across % MEMO_LINES;
        const bool known = memo && memo->after[slot] == across + 1;
        const Pixel line = known ? memo->sums[slot] : sum_line(filter, frame, nv12, y_first, inner, across);
        if (memo) {
            memo->after[slot] = across + 1;
            memo->sums[slot] = line;
        }
        const int weight = outer.weights[(long long)j * outer.stride];
        sums[0] += weighted_line(filter, line.channel[0], weight);
        sums[1] += weighted_line(filter, line.channel[1], weight);
        sums[2] += weighted_line(filter, line.channel[2], weight);
    }
    const int bits = filter == OPENCV_LINEAR ? 2 : filter == OPENCV_CUBIC ? 2 * WEIGHT_BITS : WEIGHT_BITS;
    const Pixel pixel = {{level_of(sums[0], bits), level_of(sums[1], bits), level_of(sums[2], bits)}};
    return pixel;
}

// A pixel of the canvas, with red in the lowest byte. `table` has the taps of both spans. `memo` is null, or has only
// served this row if `y_first`, and else this column.
OP_FUNCTION int canvas_pixel(Filter filter, const Sampling *sampling, int x, int y, const int *table, Memo *memo) {
    if (!span_covers(sampling->x, x) || !span_covers(sampling->y, y)) return PADDING_GREY * 0x010101;
    const Frame frame = sampling->frame;
    const Taps along_x = taps_of(filter, sampling->x, x, table), along_y = taps_of(filter, sampling->y, y, table);
    const bool nv12 = frame.format == FORMAT_NV12, bgr = frame.format == FORMAT_BGR;
    // Each call is compiled for its constants.
    const Pixel pixel = is_pillows(filter) && sampling->y_first
                            ? blend(filter, frame, nv12, true, along_y, along_x, memo)
                        : nv12 ? blend(filter, frame, true, false, along_x, along_y, memo)
                               : blend(filter, frame, false, false, along_x, along_y, memo);
    const int low = pixel.channel[0], high = pixel.channel[2];
    return (bgr ? high : low) | pixel.channel[1] << 8 | (bgr ? low : high) << 16;
}
