// From the header that libjpeg-turbo has read to the frame that Stoker's own decoder works by.
#pragma once

#include <stdio.h>

#include <jpeglib.h>

#include "ops/jpeg_frame.h"

// False unless it is one Huffman-coded scan of one or three components that libjpeg-turbo would start to decode.
bool jpeg_frame_of(const struct jpeg_decompress_struct *jpeg, JpegFrame *frame);
// False if the header has no table of this number.
bool jpeg_code_of(JHUFF_TBL *const *tables, int number, JpegCode *code);
