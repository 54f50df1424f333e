// Each sample is coded as a DC coefficient is: as its difference from a prediction, here one from its neighbours.
#include "image/lossless.h"

#include <jerror.h>

#include "ops/jpeg_scan.h"

typedef struct {
    struct jpeg_decompress_struct *jpeg;
    const uint8_t *at, *last;
    uint64_t bits; // from the top
    unsigned count;
} Source;

Status lossless_check(const struct jpeg_decompress_struct *jpeg) {
    const bool rgb = jpeg->num_components == 3 && !jpeg->saw_JFIF_marker && !jpeg->Adobe_transform;
    if ((!rgb && jpeg->num_components != 1) || jpeg->comps_in_scan != jpeg->num_components ||
        jpeg->max_h_samp_factor * jpeg->max_v_samp_factor != 1 || jpeg->restart_interval % jpeg->image_width)
        return FAIL(STOKER_UNSUPPORTED,
                    "this kind of JPEG is not supported (lossless, but not one scan of grey or RGB)");
    if (jpeg->Ss < 1 || jpeg->Ss > 7 || jpeg->Ah || jpeg->Al > 7)
        return FAIL(STOKER_INVALID, "the JPEG data is damaged (it names no lossless predictor)");
    return STOKER_OK;
}

// It stops at a marker.
static void fill(Source *source) {
    for (; source->count <= 56 && source->at < source->last; source->at++) {
        const uint8_t *at = source->at;
        if (jpeg_is_marker(at[0], at[1])) return;
        if (!jpeg_is_kept(at[-1], at[0], at[1])) continue;
        source->bits |= (uint64_t)at[0] << (56 - source->count);
        source->count += 8;
    }
}

static void pass_marker(Source *source, unsigned restarts, unsigned intervals) {
    fill(source);
    if (source->at >= source->last) ERREXIT(source->jpeg, JWRN_JPEG_EOF);
    if (source->count >= 8 || !jpeg_is_in_turn(source->at[1], restarts, intervals))
        ERREXIT(source->jpeg, JWRN_HUFF_BAD_CODE);
    *source = (Source){source->jpeg, source->at + 2, source->last};
}

static int read_difference(Source *source, const JpegCode *code) {
    fill(source);
    const unsigned window = (unsigned)(source->bits >> 32), symbol = jpeg_search(code, true, window);
    if (jpeg_bits(symbol) > source->count) ERREXIT(source->jpeg, JWRN_HIT_MARKER);
    if (jpeg_places(symbol) != 1) ERREXIT(source->jpeg, JWRN_HUFF_BAD_CODE);
    source->bits <<= jpeg_bits(symbol);
    source->count -= jpeg_bits(symbol);
    return jpeg_value(symbol, window);
}

// Samples are stored shifted left by Al.
static int predict(const struct jpeg_decompress_struct *jpeg, const uint8_t *sample, bool has_left, bool has_above) {
    const uint8_t *over = sample - (has_above ? (size_t)3 * jpeg->image_width : 0);
    if (!has_left || !has_above) return (has_left ? sample[-3] : has_above ? *over : 128) >> jpeg->Al;
    const int left = sample[-3] >> jpeg->Al, above = *over >> jpeg->Al, corner = over[-3] >> jpeg->Al;
    const int predictions[] = {left,
                               above,
                               corner,
                               left + above - corner,
                               left + ((above - corner) >> 1),
                               above + ((left - corner) >> 1),
                               (left + above) >> 1};
    return predictions[jpeg->Ss - 1];
}

static void read_row(Source *source, const JpegCode *codes, bool has_above, uint8_t *pixel) {
    struct jpeg_decompress_struct *jpeg = source->jpeg;
    for (unsigned x = 0; x < jpeg->image_width; x++, pixel += 3) {
        for (int i = 0; i < jpeg->num_components; i++) {
            uint8_t *sample = &pixel[jpeg->cur_comp_info[i]->component_index];
            const int value = predict(jpeg, sample, x > 0, has_above) + read_difference(source, &codes[i]);
            if (value < 0 || value << jpeg->Al > UINT8_MAX) ERREXIT(jpeg, JWRN_HUFF_BAD_CODE);
            *sample = (uint8_t)(value << jpeg->Al);
        }
        if (jpeg->num_components == 1) pixel[1] = pixel[2] = pixel[0];
    }
}

void lossless_decode(struct jpeg_decompress_struct *jpeg, uint8_t *pixels) {
    JpegCode codes[JPEG_PLANES];
    for (int i = 0; i < jpeg->num_components; i++) {
        const int number = jpeg->cur_comp_info[i]->dc_tbl_no;
        if (!jpeg_code_of(jpeg->dc_huff_tbl_ptrs, number, &codes[i])) ERREXIT1(jpeg, JERR_NO_HUFF_TABLE, number);
    }
    const uint8_t *start = jpeg->src->next_input_byte;
    Source source = {jpeg, start, start + jpeg->src->bytes_in_buffer - 1};
    const unsigned rows = jpeg->restart_interval ? jpeg->restart_interval / jpeg->image_width : jpeg->image_height;
    const unsigned height = jpeg->image_height, intervals = ((height - 1) / rows) + 1;
    for (unsigned y = 0; y < height; y++) {
        read_row(&source, codes, y % rows, pixels + ((size_t)3 * y * jpeg->image_width));
        if ((y + 1) % rows == 0 || y + 1 == height) pass_marker(&source, y / rows, intervals);
    }
}
