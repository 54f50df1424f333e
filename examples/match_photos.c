// Matches the points of two photos on the GPU, and prints "x y x y score" for each pair:
//
//     match_photos xfeat_2048_640x360.onnx scaler.onnx lighterglue_L3.onnx A.jpg B.jpg
//
// XFeat finds as many keypoints as a photo has. They stay on the GPU, where the scaler of make_scaler.py and then
// LighterGlue take them at that length. They are read back only to print the result.
#include <stdio.h>
#include <stdlib.h>

#include <stoker.h>

enum { WIDTH = 360, HEIGHT = 640, MOST_POINTS = 2048 };
enum { FINDER, SCALER, MATCHER, MODELS };

static stoker_model *models[MODELS];
static stoker_session *sessions[MODELS];

static void need(int success, const char *failure) {
    if (success) return;
    (void)fprintf(stderr, "match_photos: %s\n", failure);
    exit(EXIT_FAILURE);
}

static void check(stoker_status status) { need(status == STOKER_OK, status ? stoker_last_error() : ""); }

static void load(int model, const char *path, const stoker_dim *dims, size_t dim_count) {
    const stoker_options options = {sizeof options, "cuda", .dims = dims, .dim_count = dim_count};
    check(stoker_model_load(path, &options, &models[model]));
    check(stoker_session_create(models[model], &sessions[model]));
}

// Runs a model into new GPU memory. The outputs then have their true shapes.
static void run(int model, const stoker_tensor *inputs, size_t input_count, stoker_tensor *outputs, size_t count) {
    check(stoker_session_prepare(sessions[model], inputs, input_count, outputs, count));
    for (size_t i = 0; i < count; i++) {
        outputs[i].memory = STOKER_GPU;
        check(stoker_gpu_allocate(models[FINDER], outputs[i].bytes, &outputs[i].data));
    }
    check(stoker_session_run(sessions[model], inputs, input_count, outputs, count));
}

// A matrix, as the only one of a batch.
static stoker_tensor as_batch(const char *name, stoker_tensor matrix) {
    return (stoker_tensor){name,       matrix.type, 3,           {1, matrix.shape[0], matrix.shape[1]},
                           STOKER_GPU, matrix.data, matrix.bytes};
}

static stoker_image read_photo(const char *path) {
    static unsigned char jpeg[64 << 20];
    FILE *file = fopen(path, "rb");
    need(file != NULL, "a photo cannot be read");
    const size_t bytes = fread(jpeg, 1, sizeof jpeg, file);
    (void)fclose(file);
    stoker_image image;
    check(stoker_image_decode(jpeg, bytes, &image));
    return image;
}

typedef struct {
    int width, height;
    stoker_tensor points, descriptors, scaled;
} Photo;

static Photo find_points(const char *path) {
    static float planes[3][HEIGHT][WIDTH];
    const stoker_image image = read_photo(path);
    for (size_t y = 0; y < HEIGHT; y++)
        for (size_t x = 0; x < WIDTH; x++) {
            const size_t nearest = (y * image.height / HEIGHT * image.width) + (x * image.width / WIDTH);
            for (size_t c = 0; c < 3; c++) planes[c][y][x] = (float)image.pixels[(3 * nearest) + c] / 255;
        }
    free(image.pixels);

    const stoker_tensor input = {"images", STOKER_FLOAT32, 4, {1, 3, HEIGHT, WIDTH}, STOKER_HOST,
                                 planes,   sizeof planes};
    stoker_tensor found[2];
    run(FINDER, &input, 1, found, 2);
    Photo photo = {image.width, image.height, found[0], found[1]};
    photo.points.name = "pixels";
    run(SCALER, &photo.points, 1, &photo.scaled, 1);
    return photo;
}

static void fetch(void *to, const stoker_tensor *rows, size_t row_bytes) {
    check(stoker_gpu_copy(models[FINDER], to, rows->data, (size_t)rows->shape[0] * row_bytes));
}

static void print_matches(const Photo *photos) {
    const stoker_tensor inputs[] = {as_batch("kpts0", photos[0].scaled), as_batch("desc0", photos[0].descriptors),
                                    as_batch("kpts1", photos[1].scaled), as_batch("desc1", photos[1].descriptors)};
    stoker_tensor found[2];
    run(MATCHER, inputs, 4, found, 2);

    static int64_t pairs[MOST_POINTS][2];
    static float scores[MOST_POINTS], points[2][MOST_POINTS][2];
    fetch(pairs, &found[0], sizeof *pairs);
    fetch(scores, &found[1], sizeof *scores);
    for (int side = 0; side < 2; side++) fetch(points[side], &photos[side].points, sizeof **points);
    for (int64_t i = 0; i < found[0].shape[0]; i++) {
        for (int side = 0; side < 2; side++) {
            const float *point = points[side][pairs[i][side]];
            printf("%.9g %.9g ", point[0] * (float)photos[side].width / WIDTH,
                   point[1] * (float)photos[side].height / HEIGHT);
        }
        printf("%.3f\n", scores[i]);
    }
    for (int i = 0; i < 2; i++) stoker_gpu_free(models[FINDER], found[i].data);
}

int main(int argc, char **argv) {
    need(argc == 6, "usage: match_photos XFEAT SCALER LIGHTERGLUE A.jpg B.jpg");
    load(FINDER, argv[1], NULL, 0);
    check(stoker_session_set_outputs(sessions[FINDER], (const char *[]){"keypoints", "descriptors"}, 2));
    load(SCALER, argv[2], &(stoker_dim){"count", 0, MOST_POINTS, MOST_POINTS}, 1);
    const stoker_dim counts[] = {{"num_keypoints0", 0, MOST_POINTS, MOST_POINTS},
                                 {"num_keypoints1", 0, MOST_POINTS, MOST_POINTS}};
    load(MATCHER, argv[3], counts, 2);

    const Photo photos[] = {find_points(argv[4]), find_points(argv[5])};
    // LighterGlue picks the best partner of each point, so it refuses points on one side and none on the other.
    if (!photos[0].points.shape[0] == !photos[1].points.shape[0]) print_matches(photos);

    for (int side = 0; side < 2; side++) {
        stoker_gpu_free(models[FINDER], photos[side].points.data);
        stoker_gpu_free(models[FINDER], photos[side].descriptors.data);
        stoker_gpu_free(models[FINDER], photos[side].scaled.data);
    }
    for (int model = 0; model < MODELS; model++) {
        stoker_session_destroy(sessions[model]);
        stoker_model_destroy(models[model]);
    }
    return EXIT_SUCCESS;
}
