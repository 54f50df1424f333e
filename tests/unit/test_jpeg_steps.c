// The steps that the JPEG kernels are made of, run in turn on the host and judged by libjpeg-turbo.
#include "unit.h"

#include <string.h>

#include "image/formats.h"
#include "image/jpeg_frame.h"
#include "ops/jpeg_pixels.h"
#include "ops/jpeg_scan.h"

enum { LONGEST = 50, MOST_BYTES = 1 << 16, MOST_BLOCKS = 1024 };

// Any sampling factors that divide each other, a subsampled luma too.
static void choose_sampling(unsigned *seed, struct jpeg_compress_struct *jpeg) {
    for (int blocks = JPEG_MEMBERS + 1; blocks > JPEG_MEMBERS;) {
        blocks = 0;
        for (jpeg_component_info *part = jpeg->comp_info; part < jpeg->comp_info + jpeg->num_components; part++) {
            part->h_samp_factor = 1 << random_between(seed, 0, 2);
            part->v_samp_factor = 1 << random_between(seed, 0, 2);
            blocks += part->h_samp_factor * part->v_samp_factor;
        }
    }
}

static void keep_quiet(j_common_ptr, int) {}

static stoker_picture random_file(unsigned *seed, uint8_t room[MOST_BYTES]) {
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    errors.emit_message = keep_quiet;
    jpeg_create_compress(&jpeg);
    unsigned long bytes = MOST_BYTES;
    jpeg_mem_dest(&jpeg, &room, &bytes);
    jpeg.image_width = (unsigned)random_between(seed, 1, LONGEST);
    jpeg.image_height = (unsigned)random_between(seed, 1, LONGEST);
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_colorspace(&jpeg, (J_COLOR_SPACE[]){JCS_GRAYSCALE, JCS_RGB, JCS_YCbCr, JCS_YCbCr}[rand_r(seed) % 4]);
    choose_sampling(seed, &jpeg);
    jpeg_set_quality(&jpeg, (int)random_between(seed, 1, 100), rand_r(seed) % 2);
    jpeg.optimize_coding = rand_r(seed) % 2;
    jpeg.restart_interval = (unsigned)(random_between(seed, 0, 1) * random_between(seed, 1, 5));
    jpeg_start_compress(&jpeg, TRUE);
    uint8_t row[3 * LONGEST] = {};
    for (const int64_t roughness = 1 << random_between(seed, 0, 8); jpeg.next_scanline < jpeg.image_height;) {
        for (size_t i = 0; i < sizeof row; i++) row[i] += (uint8_t)random_between(seed, i % 3 ? 0 : -3, roughness);
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){row}, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return (stoker_picture){room, bytes};
}

typedef struct {
    unsigned words[(MOST_BYTES + JPEG_OVERREAD) / 4], starts[MOST_BLOCKS], ends[MOST_BLOCKS];
    unsigned entries[JPEG_ENTRIES];
    unsigned short symbols[JPEG_ENTRIES];
    unsigned long long samples[MOST_BLOCKS * JPEG_AREA / 8];
} Work;

// The scan is empty if its markers are out of turn.
static JpegScan unstuff(stoker_picture file, const PictureHeader *header, Work *work) {
    const JpegFrame *frame = &header->frame;
    JpegScan scan = {work->words, work->starts, 0, frame->intervals, frame->second_pair, jpeg_period(frame)};
    const uint8_t *bytes = file.data;
    unsigned kept = 0, restarts = 0;
    for (size_t i = header->scan_start; i + 1 < file.bytes; i++) {
        if (jpeg_is_marker(bytes[i], bytes[i + 1])) {
            if (!jpeg_is_in_turn(bytes[i + 1], restarts, frame->intervals)) break;
            work->starts[restarts++] = 8 * kept;
            if (restarts == frame->intervals) return scan.end = 8 * kept, scan;
        }
        if (jpeg_is_kept(bytes[i - 1], bytes[i], bytes[i + 1])) ((uint8_t *)work->words)[kept++ ^ 3] = bytes[i];
    }
    return scan;
}

// Each piece starts from no more than what a node keeps.
static void find_ends(unsigned *seed, const JpegFrame *frame, const JpegScan *scan, Work *work) {
    for (unsigned i = 0; i < JPEG_ENTRIES; i++) {
        work->entries[i] = jpeg_entry(frame->codes, i);
        work->symbols[i] = (unsigned short)work->entries[i];
    }
    JpegWalk walk = {};
    for (unsigned stop = 0; stop < scan->end;) {
        const unsigned blocks = walk.blocks;
        walk = jpeg_walk_from(scan, walk.position, walk.place, walk.member);
        walk.blocks = blocks;
        stop += 32 * (unsigned)random_between(seed, 1, 8);
        jpeg_walk(scan, work->entries, &walk, stop, work->ends, frame->blocks);
    }
}

// False on any doubt.
static bool read_blocks(const JpegFrame *frame, const JpegScan *scan, Work *work) {
    bool sure = true;
    JpegLevels levels = 0;
    for (unsigned block = 0; block < frame->blocks; block++) {
        const unsigned member = block % frame->member_count, plane = frame->members[member].plane;
        const unsigned short *symbols = work->symbols + jpeg_dc_table(frame->second_pair, member);
        JpegBits bits = jpeg_bits_at(scan, jpeg_block_start(frame, scan, work->ends, block));
        levels = (block % frame->interval_blocks ? levels : 0) + jpeg_read_difference(symbols, &bits, plane);
        short coefficients[JPEG_AREA] = {};
        sure &= jpeg_read_block(symbols + JPEG_TABLE, frame->quantisers[plane], &bits, jpeg_level(levels, plane),
                                coefficients);
        sure &= jpeg_block_meets_next(frame, scan, work->ends, block, bits.position);
        jpeg_transform(frame, block, coefficients, (unsigned char *)work->samples);
    }
    return sure;
}

// Whether the steps vouch for the file. If they do, libjpeg-turbo must accept it, with the same pixels.
static bool decodes(unsigned *seed, stoker_picture file, const PictureHeader *header) {
    static Work work; // it keeps the last picture's data, as a GPU's memory does
    const JpegScan scan = unstuff(file, header, &work);
    find_ends(seed, &header->frame, &scan, &work);
    if (!read_blocks(&header->frame, &scan, &work)) return false;
    stoker_image wanted;
    assert_int_equal(stoker_image_decode(file.data, file.bytes, &wanted), STOKER_OK);
    const uint8_t *byte = wanted.pixels;
    for (int y = 0; y < wanted.height; y++) {
        for (int x = 0; x < wanted.width; x += JPEG_RUN) {
            int channels[JPEG_PLANES][JPEG_RUN];
            jpeg_pixels(&header->frame.layout, (const unsigned char *)work.samples, x, y, channels);
            for (int i = 0; i < 3 * JPEG_RUN && x + (i / 3) < wanted.width; i++)
                assert_int_equal(channels[i % 3][i / 3], *byte++);
        }
    }
    free(wanted.pixels);
    return true;
}

static void good_files_and_then_damaged_ones_are_right_or_doubted(void **) {
    static uint8_t room[MOST_BYTES];
    const char *asked = getenv("STOKER_MUTATIONS");
    const unsigned rounds = asked ? (unsigned)strtoul(asked, nullptr, 10) : 12;
    unsigned vouched = 0;
    for (unsigned round = 0; round < 25 * rounds; round++) {
        unsigned seed = round;
        const stoker_picture file = random_file(&seed, room);
        PictureHeader header;
        assert_int_equal(picture_describe(file, &header), STOKER_OK);
        assert_true(header.has_frame && decodes(&seed, file, &header));
        room[random_between(&seed, (int64_t)header.scan_start, (int64_t)file.bytes - 1)] ^= 1 << rand_r(&seed) % 8;
        vouched += decodes(&seed, file, &header);
    }
    assert_in_range(vouched, rounds, 24 * rounds);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(good_files_and_then_damaged_ones_are_right_or_doubted)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
