// What the header of a sequential, Huffman-coded JPEG says. Like scalar.h, this is compiled by GCC and by NVRTC.
//
// The scan is a row of units, which the standard calls MCUs, and each unit has the same members: blocks of 8 x 8
// samples. Blocks are numbered through the scan. A restart interval is a run of units that starts on a byte of its own.
#pragma once

#include "ops/scalar.h"

enum { JPEG_SIDE = 8, JPEG_AREA = 64, JPEG_PLANES = 3, JPEG_MEMBERS = 10, JPEG_CODE_BITS = 16 };

// Codes come in two pairs, each a DC code and then an AC code.
enum { JPEG_CODES = 4 };

typedef struct {
    unsigned char counts[JPEG_CODE_BITS]; // of the words of each length, from 1
    unsigned char symbols[256];
} JpegCode;

// The samples of one component. Pairs are across and down.
typedef struct {
    unsigned start; // in the picture's samples
    int pitch;
    int size[2];
    int blocks[2]; // in a unit
    int shift[2];  // from a pixel's position to its sample's
    int smooth[2]; // 1 where a pixel is mixed from two samples
} JpegPlane;

typedef struct {
    unsigned char plane, x, y;
} JpegMember;

// How samples become pixels.
typedef struct {
    int size[2]; // as stored
    int orientation;
    int ycbcr;
    JpegPlane planes[JPEG_PLANES]; // those of a grey picture are all the same
} JpegLayout;

typedef struct {
    JpegLayout layout;
    unsigned sample_bytes;
    unsigned blocks, member_count, units_across;
    unsigned interval_blocks, intervals;
    unsigned second_pair; // a bit for each member that uses it
    JpegMember members[JPEG_MEMBERS];

    // In the scan's zigzag order: each quantiser times 256, plus the coefficient's place in its block.
    unsigned quantisers[JPEG_PLANES][JPEG_AREA];
    JpegCode codes[JPEG_CODES];
} JpegFrame;

OP_FUNCTION unsigned jpeg_min(unsigned a, unsigned b) { return a < b ? a : b; }
OP_FUNCTION int jpeg_max(int a, int b) { return a > b ? a : b; }
OP_FUNCTION int jpeg_clamp(int x, int most) { return jpeg_max(x < most ? x : most, 0); }
