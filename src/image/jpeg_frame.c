// libjpeg checks tables and sampling factors only once it starts to decode, so whatever is odd about them is refused
// here, and gets its verdict from there.
#include "image/jpeg_frame.h"

#include <string.h>

#include "base/numbers.h"
#include "ops/jpeg_codes.h"

// Each place of a block, in the scan's order: along the diagonals, up and down in turn.
static const uint8_t ZIGZAG[JPEG_AREA] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,
                                          12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
                                          35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
                                          58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

static bool take_quantisers(const struct jpeg_decompress_struct *jpeg, int number, unsigned *quantisers) {
    const JQUANT_TBL *table = number < NUM_QUANT_TBLS ? jpeg->quant_tbl_ptrs[number] : nullptr;
    for (int i = 0; table && i < JPEG_AREA; i++) {
        const unsigned quantiser = table->quantval[ZIGZAG[i]];
        if (quantiser == 0 || quantiser > INT16_MAX) return false;
        quantisers[i] = quantiser << 8 | ZIGZAG[i];
    }
    return table;
}

bool jpeg_code_of(JHUFF_TBL *const *tables, int number, JpegCode *code) {
    const JHUFF_TBL *table = number < NUM_HUFF_TBLS ? tables[number] : nullptr;
    if (!table) return false;
    memcpy(code->counts, table->bits + 1, sizeof code->counts);
    memcpy(code->symbols, table->huffval, sizeof code->symbols);
    return true;
}

// Gives the pair of codes that a component uses, or -1. A file may have the same codes under several numbers.
static int take_pair(const struct jpeg_decompress_struct *jpeg, const jpeg_component_info *component, JpegFrame *frame,
                     long *pair_count) {
    JpegCode pair[2];
    if (!jpeg_code_of(jpeg->dc_huff_tbl_ptrs, component->dc_tbl_no, &pair[0]) || !jpeg_code_fits(&pair[0], true) ||
        !jpeg_code_of(jpeg->ac_huff_tbl_ptrs, component->ac_tbl_no, &pair[1]) || !jpeg_code_fits(&pair[1], false))
        return -1;
    for (long i = 0; i < JPEG_CODES / 2; i++) {
        if (i == *pair_count) memcpy(&frame->codes[2 * (*pair_count)++], pair, sizeof pair);
        if (memcmp(&frame->codes[2 * i], pair, sizeof pair) == 0) return (int)i;
    }
    return -1;
}

// A scan of one component has units of one block, whatever its sampling factors.
static bool take_plane(const struct jpeg_decompress_struct *jpeg, const jpeg_component_info *component,
                       JpegPlane *plane) {
    const int own[] = {component->h_samp_factor, component->v_samp_factor};
    const int most[] = {jpeg->max_h_samp_factor, jpeg->max_v_samp_factor};
    *plane = (JpegPlane){.size = {(int)component->downsampled_width, (int)component->downsampled_height}};
    for (int axis = 0; axis < 2; axis++) {
        plane->blocks[axis] = jpeg->num_components == 1 ? 1 : own[axis];
        plane->shift[axis] = __builtin_ctz((unsigned)(most[axis] / own[axis]));
        if (own[axis] << plane->shift[axis] != most[axis]) return false;
    }
    // libjpeg-turbo repeats the samples of other ratios, and of the narrowest pictures.
    const bool smooths = plane->shift[0] <= 1 && plane->shift[1] <= 1 && (!plane->shift[0] || plane->size[0] > 2);
    for (int axis = 0; axis < 2; axis++) plane->smooth[axis] = smooths ? plane->shift[axis] : 0;
    return true;
}

static void count_blocks(int plane_count, unsigned restart_units, JpegFrame *frame) {
    JpegLayout *layout = &frame->layout;
    int units[2];
    for (int axis = 0; axis < 2; axis++)
        units[axis] = (int)ceil_div(layout->size[axis], (int64_t)layout->planes[0].blocks[axis] * JPEG_SIDE
                                                            << layout->planes[0].shift[axis]);
    for (JpegPlane *plane = layout->planes; plane < layout->planes + plane_count; plane++) {
        plane->start = frame->sample_bytes;
        plane->pitch = units[0] * plane->blocks[0] * JPEG_SIDE;
        frame->sample_bytes += (unsigned)(plane->pitch * units[1] * plane->blocks[1] * JPEG_SIDE);
    }
    for (int i = plane_count; i < JPEG_PLANES; i++) layout->planes[i] = layout->planes[0];
    frame->units_across = (unsigned)units[0];
    frame->blocks = frame->sample_bytes / JPEG_AREA;
    frame->interval_blocks = restart_units ? restart_units * frame->member_count : frame->blocks;
    frame->intervals = (unsigned)ceil_div(frame->blocks, frame->interval_blocks);
}

bool jpeg_frame_of(const struct jpeg_decompress_struct *jpeg, JpegFrame *frame) {
    const int count = jpeg->num_components;
    if (jpeg->progressive_mode || jpeg->arith_code || jpeg->data_precision != 8 || jpeg->comps_in_scan != count ||
        (count != 1 && count != JPEG_PLANES))
        return false;
    *frame = (JpegFrame){
        {.size = {(int)jpeg->image_width, (int)jpeg->image_height}, .ycbcr = jpeg->jpeg_color_space == JCS_YCbCr}};
    long pair_count = 0;
    for (int i = 0; i < count; i++) {
        const jpeg_component_info *component = &jpeg->comp_info[i];
        JpegPlane *plane = &frame->layout.planes[i];
        const int pair = take_pair(jpeg, component, frame, &pair_count);
        if (pair < 0 || jpeg->cur_comp_info[i] != component || !take_plane(jpeg, component, plane) ||
            !take_quantisers(jpeg, component->quant_tbl_no, frame->quantisers[i]))
            return false;
        for (int block = 0; block < plane->blocks[0] * plane->blocks[1]; block++) {
            if (frame->member_count == JPEG_MEMBERS) return false;
            frame->second_pair |= (unsigned)pair << frame->member_count;
            frame->members[frame->member_count++] =
                (JpegMember){(uint8_t)i, (uint8_t)(block % plane->blocks[0]), (uint8_t)(block / plane->blocks[0])};
        }
    }
    count_blocks(count, jpeg->restart_interval, frame);
    return true;
}
