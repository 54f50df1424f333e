// From a JPEG's coefficients to pixels, in the integer arithmetic of libjpeg-turbo's defaults, so that every bit is the
// same. GCC and NVRTC both compile this.
#pragma once

#include "ops/jpeg_frame.h"
#include "ops/orientation.h"

#ifdef __CUDACC_RTC__
#define JPEG_UNROLLED _Pragma("unroll")
#else
#define JPEG_UNROLLED
#endif

// The inverse DCT of eight numbers that lie `step` apart, after Loeffler, Ligtenberg and Moschytz. The factors have 13
// bits of fraction. It is unsigned so that a damaged block wraps around.
OP_FUNCTION void jpeg_transform_line(int *line, long step, int shift) {
    unsigned x[JPEG_SIDE];
    JPEG_UNROLLED
    for (int i = 0; i < JPEG_SIDE; i++) x[i] = (unsigned)line[i * step];

    const unsigned rounding = 1U << (shift - 1), turn = (x[2] + x[6]) * 4433;
    const unsigned sum = ((x[0] + x[4]) << 13) + rounding, difference = ((x[0] - x[4]) << 13) + rounding;
    const unsigned outer = turn + (x[2] * 6270), inner = turn - (x[6] * 15137);
    const unsigned even[] = {sum + outer, difference + inner, difference - inner, sum - outer};

    const unsigned all = (x[1] + x[3] + x[5] + x[7]) * 9633;
    const unsigned with_15 = all - ((x[1] + x[5]) * 3196), with_37 = all - ((x[3] + x[7]) * 16069);
    const unsigned with_17 = (x[1] + x[7]) * 7373, with_35 = (x[3] + x[5]) * 20995;
    const unsigned odd[] = {(x[1] * 12299) + with_15 - with_17, (x[3] * 25172) + with_37 - with_35,
                            (x[5] * 16819) + with_15 - with_35, (x[7] * 2446) + with_37 - with_17};
    JPEG_UNROLLED
    for (int i = 0; i < JPEG_SIDE / 2; i++) {
        line[i * step] = (int)(even[i] + odd[i]) >> shift;
        line[(JPEG_SIDE - 1 - i) * step] = (int)(even[i] - odd[i]) >> shift;
    }
}

// Writes the samples of a block of the scan. `samples` is aligned to 8 bytes.
OP_FUNCTION void jpeg_transform(const JpegFrame *frame, unsigned block, const short *coefficients,
                                unsigned char *samples) {
    const unsigned unit = block / frame->member_count;
    const JpegMember member = frame->members[block % frame->member_count];
    const JpegPlane *plane = &frame->layout.planes[member.plane];
    const long x = ((long)(unit % frame->units_across) * plane->blocks[0]) + member.x;
    const long y = ((long)(unit / frame->units_across) * plane->blocks[1]) + member.y;
    const long pitch = plane->pitch / JPEG_SIDE;
    unsigned long long *rows = (unsigned long long *)(samples + plane->start) + (y * JPEG_SIDE * pitch) + x;

    int numbers[JPEG_AREA];
    JPEG_UNROLLED
    for (int i = 0; i < JPEG_AREA; i++) numbers[i] = coefficients[i];
    JPEG_UNROLLED
    for (int column = 0; column < JPEG_SIDE; column++) jpeg_transform_line(numbers + column, JPEG_SIDE, 11);
    JPEG_UNROLLED
    for (long row = 0; row < JPEG_SIDE; row++) {
        int *line = numbers + (row * JPEG_SIDE);
        jpeg_transform_line(line, 1, 18);
        unsigned long long bytes = 0;
        JPEG_UNROLLED
        for (int i = 0; i < JPEG_SIDE; i++) bytes |= (unsigned long long)jpeg_clamp(line[i] + 128, 255) << 8 * i;
        rows[row * pitch] = bytes;
    }
}

// A plane at a stored pixel. Along a smooth axis that is three parts of the nearest sample and one of the next.
OP_FUNCTION int jpeg_upsample(const JpegPlane *plane, const unsigned char *samples, int x, int y) {
    const int across = plane->smooth[0], down = plane->smooth[1];
    const int column = x >> plane->shift[0], row = y >> plane->shift[1];
    const unsigned near = plane->start + (unsigned)(row * plane->pitch);
    if (!(across | down)) return samples[near + (unsigned)column];
    const int other_column = jpeg_clamp(column + (x & 1 ? across : -across), plane->size[0] - 1);
    const int other_row = jpeg_clamp(row + (y & 1 ? down : -down), plane->size[1] - 1);
    const unsigned far = plane->start + (unsigned)(other_row * plane->pitch);
    // Neighbours round in opposite directions.
    const int rounding = across & down ? 8 - (x & 1) : 4 + (4 * ((across ? x : y) & 1));
    return ((9 * samples[near + (unsigned)column]) + (3 * samples[near + (unsigned)other_column]) +
            (3 * samples[far + (unsigned)column]) + samples[far + (unsigned)other_column] + rounding) >>
           4;
}

// Red in the lowest byte, then green and blue. The factors are JFIF's, with 16 bits of fraction.
OP_FUNCTION unsigned jpeg_colour(int luma, int blue, int red) {
    const int half = 1 << 15, cb = blue - 128, cr = red - 128;
    const int r = luma + (((91881 * cr) + half) >> 16), b = luma + (((116130 * cb) + half) >> 16);
    const int g = luma + ((half - (22554 * cb) - (46802 * cr)) >> 16);
    return (unsigned)(jpeg_clamp(r, 255) | jpeg_clamp(g, 255) << 8 | jpeg_clamp(b, 255) << 16);
}

// The pixel at an upright position.
OP_FUNCTION unsigned jpeg_pixel(const JpegLayout *layout, const unsigned char *samples, int upright_x, int upright_y) {
    const int orientation = layout->orientation;
    const int along[] = {exif_transposes(orientation) ? upright_y : upright_x,
                         exif_transposes(orientation) ? upright_x : upright_y};
    const int x = exif_reverses(orientation, 0) ? layout->size[0] - 1 - along[0] : along[0];
    const int y = exif_reverses(orientation, 1) ? layout->size[1] - 1 - along[1] : along[1];
    const int first = jpeg_upsample(&layout->planes[0], samples, x, y);
    if (layout->plane_count == 1) return (unsigned)first * 0x10101;
    const int second = jpeg_upsample(&layout->planes[1], samples, x, y);
    const int third = jpeg_upsample(&layout->planes[2], samples, x, y);
    return layout->ycbcr ? jpeg_colour(first, second, third) : (unsigned)(first | second << 8 | third << 16);
}
