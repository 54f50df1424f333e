// libjpeg-turbo, with its defaults, which give the pixels of Pillow and OpenCV.
//
// Left to itself, libjpeg warns of missing data and makes up the rest of the picture. Here such a warning ends the
// decoding as an error does. Each call has a decompressor of its own, so no table survives from an earlier file.
#include <setjmp.h>
#include <string.h>

#include "image/formats.h"
#include "image/jpeg_frame.h"
#include "image/lossless.h"
#include "image/orientation.h"

#include <jerror.h>

// Each scan of a progressive file costs a pass over the picture. Encoders write about ten.
enum { MAX_SCANS = 500 };
enum { MARKER_SEQUENTIAL = 0xC1, MARKER_LOSSLESS = 0xC3, MARKER_METADATA = JPEG_APP0 + 1 };

typedef struct {
    struct jpeg_decompress_struct jpeg; // first, so that libjpeg's callbacks can find the rest
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    Status status;
    stoker_picture file;
    bool strict; // even a harmless flaw is an error
    bool lossless;
    PictureHeader *described;
    const PictureHeader *header;
    uint8_t *pixels;
} Reader;

[[noreturn]] static void give_up(Reader *reader, Status status) {
    reader->status = status;
    longjmp(reader->escape, 1); // NOLINT(cert-err52-cpp): libjpeg has no other way out
}

static Status ends_early(void) { return FAIL(STOKER_INVALID, "the JPEG data ends early"); }

static Status explain(j_common_ptr jpeg) {
    char text[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, text);
    switch (jpeg->err->msg_code) {
    case JWRN_JPEG_EOF:
    case JWRN_HIT_MARKER: return ends_early();
    case JERR_OUT_OF_MEMORY: return no_host_memory();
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
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                          code == JWRN_NOT_SEQUENTIAL;
    if (!harmless || ((Reader *)jpeg)->strict) on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    Reader *reader = (Reader *)jpeg;
    if (reader->jpeg.input_scan_number > MAX_SCANS)
        give_up(reader, FAIL(STOKER_UNSUPPORTED, "the JPEG has more than %d scans", MAX_SCANS));
}

static void open_file(Reader *reader) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_mem_src(jpeg, reader->file.data, reader->file.bytes);
    if (reader->described) jpeg_save_markers(jpeg, MARKER_METADATA, UINT16_MAX);
}

// libjpeg refuses a lossless frame before it reads any of it. The header has the form of a sequential frame's, so it
// can go on under that marker.
static bool go_on_as_lossless(Reader *reader) {
    if (reader->errors.msg_code != JERR_SOF_UNSUPPORTED || reader->jpeg.unread_marker != MARKER_LOSSLESS) return false;
    reader->jpeg.unread_marker = MARKER_SEQUENTIAL;
    return reader->lossless = true;
}

// Reads the header and then runs `rest`.
static Status read_file(Reader *reader, Status (*rest)(Reader *reader)) {
    reader->jpeg.err = jpeg_std_error(&reader->errors);
    reader->errors.error_exit = on_error;
    reader->errors.emit_message = on_message;
    reader->progress.progress_monitor = on_progress;
    if (!setjmp(reader->escape)) // NOLINT(cert-err52-cpp)
        open_file(reader);
    else if (!go_on_as_lossless(reader))
        goto done;
    jpeg_read_header(&reader->jpeg, TRUE);
    reader->status = reader->lossless ? lossless_check(&reader->jpeg) : STOKER_OK;
    if (reader->status == STOKER_OK) reader->status = rest(reader);
done:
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
    TRY(header_check_size(reader->header, jpeg->image_width, jpeg->image_height));
    if (reader->lossless) {
        lossless_decode(jpeg, reader->pixels);
        return STOKER_OK;
    }
    const bool has_inks = jpeg->out_color_space == JCS_CMYK;
    if (!has_inks) jpeg->out_color_space = JCS_RGB;
    jpeg_start_decompress(jpeg);
    const size_t pitch = (size_t)3 * jpeg->output_width;
    JSAMPROW inks = has_inks ? spare_row(jpeg) : nullptr;
    for (uint8_t *row = reader->pixels; jpeg->output_scanline < jpeg->output_height; row += pitch) {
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

Status jpeg_check_flawless(stoker_picture file) {
    return read_file(&(Reader){.file = file, .strict = true}, skim_pixels);
}

static Status decode(stoker_picture file, const PictureHeader *header, uint8_t *pixels) {
    return read_file(&(Reader){.file = file, .header = header, .pixels = pixels}, read_pixels);
}

static int orientation_in(jpeg_saved_marker_ptr marker, const char *signature, int (*read)(const uint8_t *, size_t)) {
    int orientation = 0;
    for (; marker && !orientation; marker = marker->next)
        if (marker->data_length > strlen(signature) && memcmp(marker->data, signature, strlen(signature) + 1) == 0)
            orientation = read(marker->data, marker->data_length);
    return orientation;
}

// A few bytes must not have memory set aside for a huge picture. With Huffman codes a block of the first scan takes two
// bits at the least, or one if it is progressive.
static bool is_too_short(const struct jpeg_decompress_struct *jpeg) {
    size_t blocks = 0;
    for (int i = 0; i < jpeg->comps_in_scan; i++)
        blocks += (size_t)jpeg->cur_comp_info[i]->width_in_blocks * jpeg->cur_comp_info[i]->height_in_blocks;
    return !jpeg->arith_code && blocks / (jpeg->progressive_mode ? 8 : 4) > jpeg->src->bytes_in_buffer;
}

static Status describe(Reader *reader) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    PictureHeader *header = reader->described;
    TRY(header_set_size(header, jpeg->image_width, jpeg->image_height));
    if (is_too_short(jpeg)) return ends_early();
    header->decode = decode;
    header->orientation = orientation_in(jpeg->marker_list, "Exif", exif_orientation);
    if (!header->orientation)
        header->orientation = orientation_in(jpeg->marker_list, "http://ns.adobe.com/xap/1.0/", xmp_orientation);
    if (reader->lossless) return STOKER_OK;
    header->scan_start = reader->file.bytes - jpeg->src->bytes_in_buffer;
    // Frames of motion JPEG leave out their Huffman tables. libjpeg supplies the standard's once it starts to decode.
    if (!jpeg->dc_huff_tbl_ptrs[0] && !jpeg->arith_code && !jpeg_has_multiple_scans(jpeg)) jpeg_start_decompress(jpeg);
    header->has_frame = jpeg_frame_of(jpeg, &header->frame);
    return STOKER_OK;
}

Status jpeg_describe(stoker_picture file, PictureHeader *header) {
    return read_file(&(Reader){.file = file, .described = header}, describe);
}
