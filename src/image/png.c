// PNG through libpng. As in Pillow, transparency and gamma are ignored, and an animation gives its default picture.
#include <png.h>
#include <string.h>

#include "image/formats.h"
#include "image/orientation.h"

// A chunk is its length, its type, its data and a checksum. The first is the header, which starts with the size.
enum { SIGNATURE_BYTES = 8, CHUNK_DATA = 8, CHUNK_BYTES = 12 };
// A pixel has one bit at the least, and deflate shrinks nothing by more than 1032 times.
enum { MAX_PIXELS_A_BYTE = 8 * 1032 };

typedef struct {
    stoker_picture rest;
    Status status;
} Reader;

static Status ends_early(void) { return FAIL(STOKER_INVALID, "the PNG data ends early"); }
static Status damaged(const char *cause) { return FAIL(STOKER_INVALID, "the PNG data is damaged (%s)", cause); }

static void on_error(png_structp png, const char *cause) {
    ((Reader *)png_get_error_ptr(png))->status = damaged(cause);
    png_longjmp(png, 1);
}

static void on_warning(png_structp, const char *) {}

static void on_read(png_structp png, png_bytep to, size_t bytes) {
    stoker_picture *rest = &((Reader *)png_get_io_ptr(png))->rest;
    if (bytes > rest->bytes) png_error(png, "it ends early");
    memcpy(to, rest->data, bytes);
    *rest = (stoker_picture){(const uint8_t *)rest->data + bytes, rest->bytes - bytes};
}

// Pillow keeps the high byte of 16-bit colours, but clips 16-bit grey to 255.
static void clip_grey(png_structp, png_row_infop row, png_bytep samples) {
    for (size_t i = 0; i < row->rowbytes / 2; i++) samples[i] = samples[2 * i] ? UINT8_MAX : samples[(2 * i) + 1];
}

static Status read_pixels(png_structp png, png_infop info, const PictureHeader *header, uint8_t *pixels) {
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1); // all that are not needed for the pixels
    png_read_info(png, info);
    TRY(header_check_size(header, png_get_image_width(png, info), png_get_image_height(png, info)));
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY && png_get_bit_depth(png, info) == 16) {
        png_set_read_user_transform_fn(png, clip_grey);
        png_set_user_transform_info(png, nullptr, 8, 3);
    } else {
        png_set_strip_16(png);
    }
    png_set_expand(png);
    png_set_gray_to_rgb(png);
    png_set_strip_alpha(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    const size_t pitch = (size_t)3 * (size_t)header->size[AXIS_X];
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < header->size[AXIS_Y]; y++) png_read_row(png, pixels + ((size_t)y * pitch), nullptr);
    return STOKER_OK;
}

static Status decode_with(Reader *reader, const PictureHeader *header, uint8_t *pixels) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, reader, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    if (!info) {
        reader->status = no_host_memory();
    } else if (!setjmp(png_jmpbuf(png))) { // NOLINT(cert-err52-cpp): libpng has no other way out
        png_set_read_fn(png, reader, on_read);
        reader->status = read_pixels(png, info, header, pixels);
    }
    png_destroy_read_struct(&png, &info, nullptr);
    return reader->status;
}

static Status decode(stoker_picture file, const PictureHeader *header, uint8_t *pixels) {
    return decode_with(&(Reader){file}, header, pixels);
}

// libpng would find metadata that follows the pixels only by decoding them, so the chunks are stepped through here.
Status png_describe(stoker_picture file, PictureHeader *header) {
    static const char xmp_keyword[] = "XML:com.adobe.xmp";
    header->decode = decode;
    int by_xmp = 0;
    for (size_t at = SIGNATURE_BYTES; at + CHUNK_BYTES <= file.bytes;) {
        const uint8_t *chunk = (const uint8_t *)file.data + at, *type = chunk + 4, *data = chunk + CHUNK_DATA;
        const size_t size = png_get_uint_32(chunk);
        if (size > file.bytes - at - CHUNK_BYTES) break;
        if (at == SIGNATURE_BYTES) {
            if (memcmp(type, "IHDR", 4) != 0 || size < 8) return damaged("it has no header");
            const int32_t width = png_get_int_32(data), height = png_get_int_32(data + 4);
            if (width <= 0 || height <= 0) return damaged("its size is not positive");
            TRY(header_set_size(header, width, height));
            if ((size_t)width * (size_t)height / MAX_PIXELS_A_BYTE > file.bytes) return ends_early();
        }
        if (memcmp(type, "eXIf", 4) == 0) header->orientation = exif_orientation(data, size);
        if (memcmp(type, "iTXt", 4) == 0 && size > sizeof xmp_keyword && !memcmp(data, xmp_keyword, sizeof xmp_keyword))
            by_xmp = xmp_orientation(data, size);
        if (memcmp(type, "IEND", 4) == 0) {
            if (!header->orientation) header->orientation = by_xmp;
            return STOKER_OK;
        }
        at += size + CHUNK_BYTES;
    }
    return ends_early();
}
