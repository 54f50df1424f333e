// Does some work again and again: the first call of some kind fails, then the second, and so on until none is left.
//
//     failures model|decode|detect KIND DEVICE THREADS STRIDE FILE...
//
// mishaps.h has the kinds. Only each STRIDEth call gets its turn. Whichever call of Stoker's then fails must say why,
// and work when it is repeated. Every round must give the same results and leave nothing open. It prints how many
// rounds there were, and how many of Stoker's calls failed.
#include <dirent.h>
#include <limits.h>

#include "mishaps.h"
#include "stoker.h"

enum { MOST_FILES = 8, ROOM = 1 << 18 };

static stoker_options options = {sizeof options, .precision = STOKER_PRECISION_EXACT};
static char **paths;
static stoker_picture pictures[MOST_FILES];
static size_t picture_count;
static uint64_t digest; // of the round's results
static long refusals;

[[noreturn]] static void complain(const char *call, const char *complaint) {
    mishap.armed = false;
    (void)fprintf(stderr, "%s, after the failure of call %ld (%s): %s\n", complaint, mishap.doomed, mishap.where, call);
    (void)fprintf(stderr, "the latest error: %s\n", stoker_last_error());
    exit(EXIT_FAILURE);
}

static void note(const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) digest = (digest * 131) + ((const uint8_t *)data)[i];
}

static const char *item_error; // of the picture that failed a call, or null

static bool must_repeat(const char *call, stoker_status status) {
    const bool struck = mishap.armed && mishap.where;
    if (struck) mishap.armed = false;
    const char *error = item_error ? item_error : stoker_last_error();
    item_error = nullptr;
    if (status == STOKER_OK) return false;
    if (!struck) complain(call, "a call fails with no new cause");
    if (!mishap_explains(status, error)) complain(error, "the error does not name the cause");
    refusals++;
    return true;
}

#define DO(call) while (must_repeat(#call, call))

// A model has one float32 input, whose first axis is "batch", and one output.
static void run_batches(stoker_model *model, stoker_memory memory) {
    static float input[ROOM], output[ROOM];
    for (int i = 0; i < ROOM; i += 97) input[i] = (float)(i % 5);
    void *places[] = {input, output};
    for (int i = 0; memory == STOKER_GPU && i < 2; i++) DO(stoker_gpu_allocate(model, sizeof input, &places[i]));
    if (memory == STOKER_GPU) DO(stoker_gpu_copy(model, places[0], input, sizeof input));
    stoker_session *session;
    DO(stoker_session_create(model, &session));
    const stoker_port *port = stoker_model_inputs(model, nullptr);
    stoker_tensor x = {port->name, port->type, port->rank, .memory = memory, places[0], sizeof input};
    stoker_tensor y = {.memory = memory, places[1], sizeof output};
    memcpy(x.shape, port->shape, sizeof x.shape);
    for (x.shape[0] = 1; x.shape[0] <= 3; x.shape[0]++) {
        DO(stoker_session_run(session, &x, 1, &y, 1));
        size_t bytes = sizeof(float);
        for (int axis = 0; axis < y.rank; axis++) bytes *= (size_t)y.shape[axis];
        if (memory == STOKER_GPU) DO(stoker_gpu_copy(model, output, places[1], bytes));
        note(output, bytes);
    }
    stoker_session_destroy(session);
    for (int i = 0; memory == STOKER_GPU && i < 2; i++) stoker_gpu_free(model, places[i]);
}

// The files are a model, and the engine to write.
static void use_model(void) {
    static const stoker_dim batch = {"batch", 1, 1, 3};
    options.dims = &batch;
    options.dim_count = 1;
    char *json;
    DO(stoker_inspect(paths[0], &json));
    note(json, strlen(json));
    free(json);
    stoker_model *model;
    DO(stoker_model_load(paths[0], &options, &model));
    DO(stoker_model_build(model, nullptr));
    run_batches(model, STOKER_HOST);
    DO(stoker_model_save(model, paths[1]));
    stoker_model_destroy(model);
    DO(stoker_model_load(paths[1], &options, &model));
    run_batches(model, strcmp(stoker_model_device(model, nullptr), "cpu") == 0 ? STOKER_HOST : STOKER_GPU);
    stoker_model_destroy(model);
}

// The failure of a picture stands for that of its call.
static stoker_status item_status(stoker_status so_far, stoker_status status, const char *error) {
    if (so_far || !status) return so_far;
    item_error = error;
    return status;
}

static stoker_status decode_all(stoker_reader *reader, stoker_album **album) {
    stoker_album_destroy(*album);
    stoker_status status = stoker_reader_decode(reader, pictures, picture_count, album);
    for (size_t i = 0; *album && i < picture_count; i++)
        status = item_status(status, stoker_album_pictures(*album)[i].status, stoker_album_pictures(*album)[i].error);
    return status;
}

// The files are pictures.
static void use_reader(void) {
    static uint8_t pixels[ROOM];
    stoker_reader *reader;
    stoker_album *album = nullptr;
    DO(stoker_reader_create(&options, STOKER_DECODER_AUTO, &reader));
    DO(decode_all(reader, &album));
    stoker_reader_destroy(reader);
    for (size_t i = 0; i < picture_count; i++) {
        const stoker_image *image = &stoker_album_pictures(album)[i].image;
        DO(stoker_album_copy(album, i, pixels));
        note(pixels, (size_t)3 * (size_t)(image->width * image->height));
    }
    stoker_album_destroy(album);
}

static stoker_status detect_all(stoker_vision *vision, stoker_result *results) {
    stoker_status status = stoker_vision_run(vision, pictures, picture_count, results);
    for (size_t i = 0; !status && i < picture_count; i++)
        status = item_status(status, results[i].status, results[i].error);
    return status;
}

// The files are a model, its labels or else "", and pictures.
static void use_detector(void) {
    const stoker_vision_options chosen = {sizeof chosen, &options, *paths[1] ? paths[1] : nullptr};
    stoker_vision *vision;
    stoker_result results[MOST_FILES];
    DO(stoker_detector_load(paths[0], &chosen, &vision));
    DO(detect_all(vision, results));
    for (const stoker_result *result = results; result < results + picture_count; result++) {
        for (const stoker_finding *found = result->findings; found < result->findings + result->count; found++) {
            note(&(long){(long)(10 * found->score)}, sizeof(long));
            if (found->label) note(found->label, strlen(found->label));
        }
    }
    stoker_vision_destroy(vision);
}

static void read_pictures(char **path) {
    static uint8_t room[MOST_FILES][ROOM];
    for (; *path && picture_count < MOST_FILES; path++, picture_count++) {
        FILE *file = fopen(*path, "rbe");
        if (!file) complain(*path, "a picture is missing");
        pictures[picture_count] = (stoker_picture){room[picture_count], fread(room[picture_count], 1, ROOM, file)};
        (void)fclose(file);
    }
}

// All that LeakSanitizer cannot see.
static long things_held(void) {
    long count = emulator_count("emulator_live_allocations") + emulator_count("emulator_context_references");
    DIR *descriptors = opendir("/proc/self/fd");
    while (descriptors && readdir(descriptors)) count++;
    if (descriptors) (void)closedir(descriptors);
    FILE *mappings = fopen("/proc/self/maps", "re");
    for (char line[PATH_MAX]; mappings && fgets(line, sizeof line, mappings);)
        count += strchr(line, '/') && !strstr(line, ".so"); // a library stays once a round has needed it
    if (mappings) (void)fclose(mappings);
    return count;
}

int main(int argc, char **argv) {
    if (argc < 7) return 2;
    options.device = argv[3];
    options.threads = (int)strtol(argv[4], nullptr, 10);
    const long stride = strtol(argv[5], nullptr, 10);
    paths = argv + 6;
    void (*work)(void) = strcmp(argv[1], "model") == 0    ? use_model
                         : strcmp(argv[1], "decode") == 0 ? use_reader
                                                          : use_detector;
    if (work != use_model) read_pictures(work == use_reader ? paths : paths + 2);
    work(); // it opens libraries, whose own start is not ours to test
    if (!mishaps_choose(argv[2])) return 2;
    const uint64_t wanted = digest;
    const long held = things_held();
    long rounds = 0;
    do {
        digest = 0;
        if (getenv("STOKER_COLD_CACHE")) (void)stoker_cache_clear();
        mishap_arm(rounds++ * stride);
        work();
        mishap.armed = false;
        if (digest != wanted) complain("", "the results differ");
        if (things_held() != held) complain("", "a descriptor, a mapping, GPU memory or the context has leaked");
    } while (mishap.where);
    printf("%ld %ld\n", rounds, refusals);
    return EXIT_SUCCESS;
}
