// From a JPEG's coefficients to pixels, in the integer arithmetic of libjpeg-turbo's defaults, so that every bit is the
// same. GCC and NVRTC both compile this.
#pragma once

#include "ops/jpeg_frame.h"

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

// Pixels are made a few at a time, from a multiple of as many in a stored row. Those past its end mean nothing.
enum { JPEG_RUN = 4 };

// Along a smooth axis a pixel is three parts of the nearest sample and one of the next, and neighbours round in
// opposite directions.
OP_FUNCTION void jpeg_upsample(const JpegPlane *plane, const unsigned char *samples, int x, int y, int *run) {
    const int down = plane->smooth[1], row = y >> plane->shift[1];
    const int other_row = jpeg_clamp(row + (y & 1 ? down : -down), plane->size[1] - 1);
    const unsigned char *near = samples + (plane->start + (unsigned)(row * plane->pitch));
    const unsigned char *far = samples + (plane->start + (unsigned)(other_row * plane->pitch));
    if (plane->smooth[0]) {
        int sums[JPEG_RUN]; // of the run's two columns, and of one on each side
        JPEG_UNROLLED
        for (int i = 0; i < JPEG_RUN; i++) {
            const unsigned column = (unsigned)jpeg_clamp((x >> 1) - 1 + i, plane->size[0] - 1);
            sums[i] = (3 * near[column]) + far[column];
        }
        JPEG_UNROLLED
        for (int i = 0; i < JPEG_RUN; i++)
            run[i] = ((3 * sums[1 + (i / 2)]) + sums[(i / 2) + (i % 2 * 2)] + (down ? 8 - (i % 2) : 4 << i % 2)) >> 4;
    } else if (plane->shift[0]) {
        JPEG_UNROLLED
        for (int i = 0; i < JPEG_RUN; i++) run[i] = near[(x + i) >> plane->shift[0]];
    } else {
        JPEG_UNROLLED
        for (int i = 0; i < JPEG_RUN; i++)
            run[i] = down ? ((3 * near[x + i]) + far[x + i] + 1 + (y & 1)) >> 2 : near[x + i];
    }
}

// The factors are JFIF's, with 16 bits of fraction.
OP_FUNCTION void jpeg_to_rgb(int *first, int *second, int *third) {
    const int luma = (*first << 16) + (1 << 15), cb = *second - 128, cr = *third - 128;
    *first = jpeg_clamp((luma + (91881 * cr)) >> 16, 255);
    *second = jpeg_clamp((luma - (22554 * cb) - (46802 * cr)) >> 16, 255);
    *third = jpeg_clamp((luma + (116130 * cb)) >> 16, 255);
}

OP_FUNCTION void jpeg_pixels(const JpegLayout *layout, const unsigned char *samples, int x, int y,
                             int channels[JPEG_PLANES][JPEG_RUN]) {
    JPEG_UNROLLED
    for (int plane = 0; plane < JPEG_PLANES; plane++)
        jpeg_upsample(&layout->planes[plane], samples, x, y, channels[plane]);
    if (!layout->ycbcr) return;
    JPEG_UNROLLED
    for (int i = 0; i < JPEG_RUN; i++) jpeg_to_rgb(&channels[0][i], &channels[1][i], &channels[2][i]);
}
