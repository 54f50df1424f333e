// JPEG, PNG and WebP on the host, told apart by content. The pixels are those of Pillow's convert("RGB").
//
// The host's libraries alone decide that a file is bad, so every device gives one verdict.
#pragma once

#include "image/raster.h"
#include "ops/jpeg_frame.h"
#include "ops/orientation.h"

typedef struct PictureHeader PictureHeader;

// Writes dense RGB as the file stores it, of the header's size.
typedef Status PictureDecoding(stoker_picture file, const PictureHeader *header, uint8_t *pixels);

struct PictureHeader {
    int size[2]; // as stored
    int orientation;
    PictureDecoding *decode;
    // Whether it is a JPEG that the rest describes, with its coded data from `scan_start` on.
    bool has_frame;
    size_t scan_start;
    JpegFrame frame;
};

// It reads no more than it must, and refuses a picture of more than STOKER_MAX_PIXELS.
Status picture_describe(stoker_picture file, PictureHeader *header);
// Writes dense upright RGB. `spare` is used if the picture must be turned.
Status picture_decode(stoker_picture file, const PictureHeader *header, Scratch *spare, uint8_t *pixels);

static inline int upright_size(const PictureHeader *header, int axis) {
    return header->size[exif_transposes(header->orientation) ? 1 - axis : axis];
}

static inline size_t picture_bytes(const PictureHeader *header) {
    return (size_t)3 * (size_t)header->size[AXIS_X] * (size_t)header->size[AXIS_Y];
}

// Reads all of a JPEG's codes, at a fraction of the cost of its pixels. It fails even for a harmless flaw, such as
// stray bytes, which another decoder may read differently.
Status jpeg_check_flawless(stoker_picture file);

// For the files of the formats

// Each sets the size through header_set_size(), the function, and the orientation if the file states one.
Status jpeg_describe(stoker_picture file, PictureHeader *header);
Status png_describe(stoker_picture file, PictureHeader *header);
Status webp_describe(stoker_picture file, PictureHeader *header);

Status header_set_size(PictureHeader *header, int64_t width, int64_t height);
// A second reading of a header must find the size that the pixels have room for.
Status header_check_size(const PictureHeader *header, int64_t width, int64_t height);
