// The steps of the JPEG kernels, on seeded files of every sampling.
#include "unit.h"

#include "image/jpeg_frame.h"
#include "jpeg_steps.h"

enum { LONGEST = 50 };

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
