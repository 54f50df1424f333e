#include "image/formats.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

// Those with no function are known only to be refused by name.
static const struct {
    size_t offset;
    const char *signature, *name;
    Status (*describe)(stoker_picture file, PictureHeader *header);
} FORMATS[] = {{0, "\xFF\xD8", "JPEG", jpeg_describe},
               {0, "\x89PNG", "PNG", png_describe},
               {8, "WEBP", "WebP", webp_describe},
               {0, "GIF8", "GIF"},
               {0, "BM", "BMP"},
               {0, "II*", "TIFF"},
               {0, "MM", "TIFF"},
               {0, "\xFF\x0A", "JPEG XL"},
               {4, "JXL ", "JPEG XL"},
               {4, "jP  ", "JPEG 2000"},
               {4, "ftyp", "HEIF, AVIF or video"}};

// libpng and libwebp report a lack of memory as they do damage, and only malloc()'s errno tells the two apart.
static Status with_true_cause(Status status) { return status && errno == ENOMEM ? no_host_memory() : status; }

Status picture_describe(stoker_picture file, PictureHeader *header) {
    if (!file.data || !file.bytes) return FAIL(STOKER_INVALID, "the file is empty");
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        const size_t offset = FORMATS[i].offset, length = strlen(FORMATS[i].signature);
        if (file.bytes < offset + length || memcmp((const char *)file.data + offset, FORMATS[i].signature, length) != 0)
            continue;
        if (!FORMATS[i].describe)
            return FAIL(STOKER_UNSUPPORTED, "it is a %s file, and only JPEG, PNG and WebP are supported",
                        FORMATS[i].name);
        header->orientation = 0;
        header->has_frame = false;
        errno = 0;
        TRY(with_true_cause(FORMATS[i].describe(file, header)));
        if (!header->orientation) header->orientation = 1;
        header->frame.layout.orientation = header->orientation;
        return STOKER_OK;
    }
    return FAIL(STOKER_INVALID, "it is not a JPEG, PNG or WebP file");
}

Status header_set_size(PictureHeader *header, int64_t width, int64_t height) {
    if (width * height > STOKER_MAX_PIXELS)
        return FAIL(STOKER_UNSUPPORTED, "the picture is %lld x %lld, above the limit of %d pixels", (long long)width,
                    (long long)height, STOKER_MAX_PIXELS);
    header->size[AXIS_X] = (int)width;
    header->size[AXIS_Y] = (int)height;
    return STOKER_OK;
}

Status header_check_size(const PictureHeader *header, int64_t width, int64_t height) {
    if (width == header->size[AXIS_X] && height == header->size[AXIS_Y]) return STOKER_OK;
    return FAIL(STOKER_INVALID, "the file changed while it was being decoded");
}

static void turn_upright(const PictureHeader *header, const uint8_t *stored, uint8_t *pixels) {
    const Turn turn = exif_turn(header->orientation, header->size, 3 * upright_size(header, AXIS_X));
    for (int y = 0; y < header->size[AXIS_Y]; y++) {
        uint8_t *line = pixels + turn.start + ((ptrdiff_t)y * turn.steps[AXIS_Y]);
        for (ptrdiff_t x = 0; x < header->size[AXIS_X]; x++, stored += 3)
            memcpy(line + (x * turn.steps[AXIS_X]), stored, 3);
    }
}

Status picture_decode(stoker_picture file, const PictureHeader *header, Scratch *spare, uint8_t *pixels) {
    const bool turned = header->orientation != 1;
    if (turned) TRY(scratch_reserve(spare, picture_bytes(header), 1));
    errno = 0;
    TRY(with_true_cause(header->decode(file, header, turned ? spare->at : pixels)));
    if (turned) turn_upright(header, spare->at, pixels);
    return STOKER_OK;
}

stoker_status stoker_image_measure(const void *file, size_t bytes, stoker_image *image) {
    *image = (stoker_image){};
    PictureHeader header;
    TRY(picture_describe((stoker_picture){file, bytes}, &header));
    *image = (stoker_image){upright_size(&header, AXIS_X), upright_size(&header, AXIS_Y)};
    return STOKER_OK;
}

stoker_status stoker_image_decode(const void *file, size_t bytes, stoker_image *image) {
    *image = (stoker_image){};
    const stoker_picture picture = {file, bytes};
    PictureHeader header;
    TRY(picture_describe(picture, &header));
    Scratch pixels = {}, spare = {};
    Status status = scratch_reserve(&pixels, picture_bytes(&header), 1);
    if (status == STOKER_OK) status = picture_decode(picture, &header, &spare, pixels.at);
    free(spare.at);
    if (status == STOKER_OK)
        *image = (stoker_image){upright_size(&header, AXIS_X), upright_size(&header, AXIS_Y), pixels.at};
    else
        free(pixels.at);
    return status;
}
