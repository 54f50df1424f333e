// Headers of every format, lossless JPEG, and the steps of the GPU's decoder, which must be right or have a doubt.
#include "../unit/jpeg_steps.h"
#include "fuzz.h"

enum { MOST_PIXELS = 1 << 16 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const stoker_picture file = {data, size};
    PictureHeader header;
    if (!fuzz_succeeded(picture_describe(file, &header)) || picture_bytes(&header) / 3 > MOST_PIXELS) return 0;
    unsigned seed = (unsigned)size;
    const bool fits = header.has_frame && size <= MOST_BYTES && header.frame.blocks <= MOST_BLOCKS;
    if (fits && decodes(&seed, file, &header) && header.orientation == 1) return 0;
    stoker_image image;
    (void)fuzz_succeeded(stoker_image_decode(data, size, &image));
    free(image.pixels);
    return 0;
}
