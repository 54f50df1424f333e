// The files of --draw. Each starts with a comment that marks it as ours, so a later run can tell it from a photo.
#include <errno.h>
#include <limits.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include <jpeglib.h>

#include "pictures.h"

static const char MARK[] = "Drawn by Stoker";
// The mark follows the start of the image (2 bytes), the JFIF segment (18) and the comment's own marker and length (4).
enum { MARK_START = 24, MARK_BYTES = sizeof MARK - 1, QUALITY = 92 };

bool is_drawing(const char *path) {
    char start[MARK_START + MARK_BYTES];
    FILE *file = fopen(path, "rbe");
    if (!file) return false;
    const bool marked = fread(start, sizeof start, 1, file) == 1 && memcmp(start + MARK_START, MARK, MARK_BYTES) == 0;
    (void)fclose(file);
    return marked;
}

// NOLINTNEXTLINE(cert-err52-cpp,modernize-avoid-setjmp-longjmp): libjpeg has no other way out
static void on_error(j_common_ptr jpeg) { longjmp(jpeg->client_data, 1); }

static void compress(struct jpeg_compress_struct *jpeg, const stoker_image *image, FILE *file) {
    jpeg_create_compress(jpeg);
    jpeg_stdio_dest(jpeg, file);
    jpeg->image_width = (JDIMENSION)image->width;
    jpeg->image_height = (JDIMENSION)image->height;
    jpeg->input_components = 3;
    jpeg->in_color_space = JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, QUALITY, TRUE);
    // Halved chroma would smear the thin coloured lines.
    jpeg->comp_info[0].h_samp_factor = jpeg->comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(jpeg, TRUE);
    jpeg_write_marker(jpeg, JPEG_COM, (const JOCTET *)MARK, MARK_BYTES);
    for (JSAMPROW row = image->pixels; jpeg->next_scanline < jpeg->image_height; row += (size_t)3 * jpeg->image_width)
        (void)jpeg_write_scanlines(jpeg, &row, 1);
    jpeg_finish_compress(jpeg);
}

// These give 0 or an errno. A decoded picture can always be encoded, so libjpeg fails only where the system does.

static int encode(const void *image, FILE *file) {
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = escape};
    errors.error_exit = on_error;
    volatile int error = 0;
    if (setjmp(escape)) // NOLINT(cert-err52-cpp)
        error = errno ? errno : EIO;
    else
        compress(&jpeg, image, file);
    jpeg_destroy_compress(&jpeg);
    return error;
}

static int make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        const bool exists = mkdir(path, 0777) == 0 || errno == EEXIST;
        *slash = '/';
        if (!exists) return errno;
    }
    return 0;
}

static int save(const stoker_image *image, const char *path) {
    char *copy = cli_need(strdup(path));
    const int error = make_parents(copy);
    free(copy);
    return error ? error : cli_replace_file(path, encode, image);
}

void drawing_write(const char *path, stoker_picture file, const stoker_result *result, char error[DRAW_ERROR_BYTES]) {
    stoker_image image;
    if (stoker_image_decode(file.data, file.bytes, &image) != STOKER_OK) {
        (void)snprintf(error, DRAW_ERROR_BYTES, "%s", stoker_last_error());
        return;
    }
    draw_findings(&image, result->findings, result->count);
    const int failure = save(&image, path);
    if (failure) (void)snprintf(error, DRAW_ERROR_BYTES, "cannot write '%.400s': %s", path, strerror(failure));
    free(image.pixels);
}
