// Lossless JPEG of 8 bits, which Pillow opens and libjpeg-turbo reads only from its version 3 on.
#pragma once

#include "image/jpeg_frame.h"

#include "base/status.h"

// Both take a decompressor that has read the header as if the file were sequential.
Status lossless_check(const struct jpeg_decompress_struct *jpeg);
// Writes dense RGB. A flaw in the data goes to the decompressor's error handler.
void lossless_decode(struct jpeg_decompress_struct *jpeg, uint8_t *pixels);
