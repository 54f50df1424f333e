// libjpeg-turbo, with its defaults, which give the pixels of Pillow and OpenCV.
//
// Left to itself, libjpeg warns of missing data and makes up the rest of the picture. Here such a warning ends the
// decoding as an error does. Each call has a decompressor of its own, so no table survives from an earlier file.
#include "image/jpeg.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

// Each scan of a progressive file costs a pass over the picture. Encoders write about ten.
enum { MAX_SCANS = 500 };
enum { MARKER_EXIF = JPEG_APP0 + 1 };

typedef struct {
    struct jpeg_decompress_struct jpeg; // first, so that libjpeg's callbacks can find the rest
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    Status status;
    bool irregular;
    JpegHeader header;
    Scratch *memory;
} Reader;

[[noreturn]] static void give_up(Reader *reader, Status status) {
    reader->status = status;
    longjmp(reader->escape, 1); // NOLINT(cert-err52-cpp): libjpeg has no other way out
}

static Status explain(j_common_ptr jpeg) {
    char text[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, text);
    switch (jpeg->err->msg_code) {
    case JWRN_JPEG_EOF:
    case JWRN_HIT_MARKER: return FAIL(STOKER_INVALID, "the JPEG data ends early");
    case JERR_OUT_OF_MEMORY: return FAIL(STOKER_NO_MEMORY, "out of memory");
    case JERR_BAD_PRECISION:
    case JERR_CONVERSION_NOTIMPL:
    case JERR_EMPTY_IMAGE:
    case JERR_FRACT_SAMPLE_NOTIMPL:
    case JERR_IMAGE_TOO_BIG:
    case JERR_NOT_COMPILED:
    case JERR_SOF_UNSUPPORTED: return FAIL(STOKER_UNSUPPORTED, "this kind of JPEG is not supported (%s)", text);
    default: return FAIL(STOKER_INVALID, "the JPEG data is damaged (%s)", text);
    }
}

static void on_error(j_common_ptr jpeg) { give_up((Reader *)jpeg, explain(jpeg)); }

static void on_message(j_common_ptr jpeg, int level) {
    if (level >= 0) return;
    const int code = jpeg->err->msg_code;
    // Cameras really write these, and no pixel is made up for them.
    if (code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM &&
        code != JWRN_NOT_SEQUENTIAL)
        on_error(jpeg);
    ((Reader *)jpeg)->irregular = true;
}

static void on_progress(j_common_ptr jpeg) {
    Reader *reader = (Reader *)jpeg;
    if (reader->jpeg.input_scan_number > MAX_SCANS)
        give_up(reader, FAIL(STOKER_UNSUPPORTED, "the JPEG has more than %d scans", MAX_SCANS));
}

static bool has_at(stoker_picture file, size_t offset, const char *signature) {
    const size_t length = strlen(signature);
    return file.bytes >= offset + length && memcmp((const char *)file.data + offset, signature, length) == 0;
}

static Status check_signature(stoker_picture file) {
    if (!file.data || !file.bytes) return FAIL(STOKER_INVALID, "the file is empty");
    if (has_at(file, 0, "\xFF\xD8")) return STOKER_OK;
    const char *kind = has_at(file, 0, "\x89PNG") ? "PNG"
                       : has_at(file, 8, "WEBP")  ? "WebP"
                       : has_at(file, 0, "GIF8")  ? "GIF"
                       : has_at(file, 4, "ftyp")  ? "HEIF, AVIF or video"
                                                  : nullptr;
    if (kind) return FAIL(STOKER_UNSUPPORTED, "it is a %s file, and only JPEG is supported", kind);
    return FAIL(STOKER_INVALID, "it is not a JPEG file");
}

static bool is_ordinary(struct jpeg_decompress_struct *jpeg) {
    if (jpeg->jpeg_color_space != JCS_YCbCr || jpeg->arith_code || jpeg_has_multiple_scans(jpeg)) return false;
    for (int i = 0; i < 3; i++) {
        const jpeg_component_info *component = &jpeg->comp_info[i];
        const int most = i == 0 ? 2 : 1;
        if (component->h_samp_factor > most || component->v_samp_factor > most) return false;
    }
    // Frames of motion JPEG leave their Huffman tables out.
    return jpeg->dc_huff_tbl_ptrs[0] && jpeg->ac_huff_tbl_ptrs[0];
}

static Status read_header(Reader *reader, stoker_picture file) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_mem_src(jpeg, file.data, file.bytes);
    jpeg_save_markers(jpeg, MARKER_EXIF, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    if ((int64_t)jpeg->image_width * jpeg->image_height > STOKER_MAX_PIXELS)
        return FAIL(STOKER_UNSUPPORTED, "the picture is %u x %u, above the limit of %d pixels", jpeg->image_width,
                    jpeg->image_height, STOKER_MAX_PIXELS);
    int orientation = 0;
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker && !orientation; marker = marker->next)
        orientation = exif_orientation(marker->data, marker->data_length);
    reader->header = (JpegHeader){.size = {(int)jpeg->image_width, (int)jpeg->image_height},
                                  .orientation = orientation ? orientation : 1,
                                  .ordinary = is_ordinary(jpeg),
                                  .halved = {jpeg->max_h_samp_factor == 2, jpeg->max_v_samp_factor == 2},
                                  .scan_start = file.bytes - jpeg->src->bytes_in_buffer};
    return STOKER_OK;
}

// Reads the header and then runs `rest`, if there is one.
static Status read_file(Reader *reader, stoker_picture file, Status (*rest)(Reader *reader)) {
    TRY(check_signature(file));
    reader->jpeg.err = jpeg_std_error(&reader->errors);
    reader->errors.error_exit = on_error;
    reader->errors.emit_message = on_message;
    reader->progress.progress_monitor = on_progress;
    if (!setjmp(reader->escape)) { // NOLINT(cert-err52-cpp)
        reader->status = read_header(reader, file);
        if (reader->status == STOKER_OK && rest) reader->status = rest(reader);
    }
    jpeg_destroy_decompress(&reader->jpeg);
    return reader->status;
}

static JSAMPROW spare_row(struct jpeg_decompress_struct *jpeg) {
    const JDIMENSION bytes = jpeg->output_width * (JDIMENSION)jpeg->output_components;
    return *jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, bytes, 1);
}

// Files hold their inks inverted, as Photoshop writes them, so each colour is its product with the black.
static void inks_to_rgb(const uint8_t *inks, size_t width, uint8_t *rgb) {
    for (size_t x = 0; x < width; x++, inks += 4)
        for (int channel = 0; channel < 3; channel++) *rgb++ = (uint8_t)(((inks[channel] * inks[3]) + 127) / 255);
}

static Status read_pixels(Reader *reader) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    const bool has_inks = jpeg->out_color_space == JCS_CMYK;
    if (!has_inks) jpeg->out_color_space = JCS_RGB;
    jpeg_start_decompress(jpeg);
    const size_t pitch = (size_t)3 * jpeg->output_width;
    TRY(scratch_reserve(reader->memory, jpeg->output_height, pitch));
    JSAMPROW inks = has_inks ? spare_row(jpeg) : nullptr;
    for (uint8_t *row = reader->memory->at; jpeg->output_scanline < jpeg->output_height; row += pitch) {
        jpeg_read_scanlines(jpeg, inks ? &inks : &row, 1);
        if (inks) inks_to_rgb(inks, jpeg->output_width, row);
    }
    jpeg_finish_decompress(jpeg);
    return STOKER_OK;
}

// At an eighth of the size, in grey, libjpeg reads every code but transforms nothing.
static Status skim_pixels(Reader *reader) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    jpeg->scale_num = 1;
    jpeg->scale_denom = DCTSIZE;
    if (jpeg->jpeg_color_space == JCS_YCbCr) jpeg->out_color_space = JCS_GRAYSCALE;
    jpeg_start_decompress(jpeg);
    JSAMPROW row = spare_row(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) jpeg_read_scanlines(jpeg, &row, 1);
    jpeg_finish_decompress(jpeg);
    return STOKER_OK;
}

Status jpeg_describe(stoker_picture file, JpegHeader *header) {
    Reader reader = {};
    TRY(read_file(&reader, file, nullptr));
    *header = reader.header;
    return STOKER_OK;
}

Status jpeg_decode(stoker_picture file, Scratch *memory, Raster *raster) {
    Reader reader = {.memory = memory};
    TRY(read_file(&reader, file, read_pixels));
    *raster = raster_rgb(memory->at, reader.header.size, reader.header.orientation);
    return STOKER_OK;
}

Status jpeg_verify(stoker_picture file, bool *irregular) {
    Reader reader = {};
    TRY(read_file(&reader, file, skim_pixels));
    *irregular = reader.irregular;
    return STOKER_OK;
}
