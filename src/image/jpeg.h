// JPEG on the host, through libjpeg-turbo. It alone decides whether a file is whole, so every device gives one verdict.
#pragma once

#include "image/raster.h"

typedef struct {
    int size[2]; // as stored
    int orientation;
    // What cameras write, and what a GPU decoder is trusted with: YCbCr in one Huffman-coded scan, with the chroma at
    // full or half resolution along each axis.
    bool ordinary;
    bool halved[2];
    size_t scan_start; // where the first coded data is in the file
} JpegHeader;

Status jpeg_describe(stoker_picture file, JpegHeader *header);

// Decodes to RGB in `memory`, as stored.
Status jpeg_decode(stoker_picture file, Scratch *memory, Raster *raster);

// Gives jpeg_decode()'s verdict for the cost of the entropy decoding alone. `*irregular` says that the file has a
// harmless flaw, such as stray bytes, which another decoder may read differently.
Status jpeg_verify(stoker_picture file, bool *irregular);

// The orientation in the content of an APP1 segment, from 1 to 8; 0 if it states none.
int exif_orientation(const uint8_t *segment, size_t size);
