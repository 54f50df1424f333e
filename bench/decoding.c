// From JPEG bytes on the host to RGB on the GPU, with four host threads: build/programs/decoding [--no-peer] FILE...
//
// Stoker gets a time only if it gives libjpeg-turbo's pixels. nvJPEG is called directly, in each of its ways.
#include <cuda.h>
#include <dlfcn.h>
#include <nvjpeg.h>
#include <pthread.h>
#include <string.h>

#include "program.h"

#define CALL(library, call, ...) ((typeof(call) *)dlsym(library, #call))(__VA_ARGS__)

enum { THREADS = 4, MAX_BATCH = 256, MAX_BATCH_PIXELS = 1 << 28, WARM_UP = 2, MAX_CALLS = 1 << 16 };
static constexpr double MEASURED_MS = 250;

// The given files, repeated to fill a batch.
static stoker_picture files[MAX_BATCH];
static size_t batch;
static stoker_reader *reader;
static void *driver, *nvjpeg;

static stoker_album *decode(size_t first, size_t count) {
    stoker_album *album;
    check(stoker_reader_decode(reader, files + first, count, &album));
    return album;
}

static void check_pixels(size_t first, size_t count) {
    stoker_album *album = decode(first, count);
    for (size_t i = 0; i < count; i++) {
        stoker_image wanted;
        check(stoker_image_decode(files[first + i].data, files[first + i].bytes, &wanted));
        const stoker_decoded *found = &stoker_album_pictures(album)[i];
        need(found->decoder == STOKER_DECODER_STOKER, "a file was decoded on the host");
        need(found->image.width == wanted.width && found->image.height == wanted.height, "a size is wrong");
        const size_t bytes = (size_t)3 * (size_t)wanted.width * (size_t)wanted.height;
        void *pixels = malloc(bytes);
        check(stoker_album_copy(album, i, pixels));
        need(memcmp(pixels, wanted.pixels, bytes) == 0, "the pixels are not libjpeg-turbo's");
        free(pixels);
        free(wanted.pixels);
    }
    stoker_album_destroy(album);
}

// A thread that decodes `count` files a call.
typedef struct Caller {
    void (*call)(struct Caller *caller, size_t first);
    size_t count;
    nvjpegHandle_t handle;
    nvjpegJpegState_t state;
    bool batched, failed;
    stoker_album *album; // for its memory
    nvjpegImage_t images[MAX_BATCH];
    pthread_barrier_t *warm;
    double median_ms, rate;
} Caller;

static void call_stoker(Caller *caller, size_t first) { stoker_album_destroy(decode(first, caller->count)); }

static void call_nvjpeg(Caller *caller, size_t first) {
    const unsigned char *data[MAX_BATCH] = {};
    size_t bytes[MAX_BATCH] = {};
    for (size_t i = 0; i < caller->count; i++) {
        data[i] = files[first + i].data;
        bytes[i] = files[first + i].bytes;
    }
    nvjpegImage_t *images = caller->images + first;
    caller->failed |= caller->batched ? CALL(nvjpeg, nvjpegDecodeBatched, caller->handle, caller->state, data, bytes,
                                             images, CU_STREAM_PER_THREAD)
                                      : CALL(nvjpeg, nvjpegDecode, caller->handle, caller->state, data[0], bytes[0],
                                             NVJPEG_OUTPUT_RGBI, images, CU_STREAM_PER_THREAD);
    caller->failed |= CALL(driver, cuStreamSynchronize, CU_STREAM_PER_THREAD);
}

static void *measure(void *argument) {
    Caller *caller = argument;
    static thread_local double times[MAX_CALLS];
    for (int i = 0; i < WARM_UP; i++) caller->call(caller, 0);
    if (caller->warm) (void)pthread_barrier_wait(caller->warm);
    size_t calls = 0;
    double total = 0;
    while (total < MEASURED_MS && calls < MAX_CALLS) {
        const double start = now_ms();
        caller->call(caller, calls * caller->count % batch);
        times[calls] = now_ms() - start;
        total += times[calls++];
    }
    caller->median_ms = median(times, calls);
    caller->rate = 1000 * (double)(calls * caller->count) / total;
    return nullptr;
}

static void set_up_peer(Caller *caller) {
    caller->album = decode(0, batch);
    for (size_t i = 0; i < batch; i++) {
        const stoker_image *image = &stoker_album_pictures(caller->album)[i].image;
        caller->images[i] = (nvjpegImage_t){{image->pixels}, {(size_t)3 * (size_t)image->width}};
    }
    need(!CALL(nvjpeg, nvjpegJpegStateCreate, caller->handle, &caller->state), "nvJPEG gives no state");
    caller->failed = caller->batched && CALL(nvjpeg, nvjpegDecodeBatchedInitialize, caller->handle, caller->state,
                                             (int)caller->count, 1, NVJPEG_OUTPUT_RGBI);
}

// Improves `*best`, the time of a single file or else the rate of batches, if this back end is there and does better.
static void time_peer(nvjpegBackend_t backend, bool single, double *best) {
    nvjpegHandle_t handle;
    if (CALL(nvjpeg, nvjpegCreateEx, backend, nullptr, nullptr, NVJPEG_FLAGS_DEFAULT, &handle)) return;
    static Caller callers[THREADS];
    pthread_t threads[THREADS];
    pthread_barrier_t warm;
    const unsigned count = single ? 1 : THREADS;
    need(!pthread_barrier_init(&warm, nullptr, count), "no barrier");
    for (unsigned i = 0; i < count; i++) {
        const bool batched = backend != NVJPEG_BACKEND_DEFAULT;
        callers[i] = (Caller){call_nvjpeg, single || !batched ? 1 : batch, handle, .batched = batched, .warm = &warm};
        set_up_peer(&callers[i]);
    }
    for (unsigned i = 0; i < count; i++) need(!pthread_create(&threads[i], nullptr, measure, &callers[i]), "no thread");
    for (unsigned i = 0; i < count; i++) (void)pthread_join(threads[i], nullptr);
    double rate = 0;
    bool failed = false;
    for (unsigned i = 0; i < count; i++) {
        rate += callers[i].rate;
        failed |= callers[i].failed;
        (void)CALL(nvjpeg, nvjpegJpegStateDestroy, callers[i].state);
        stoker_album_destroy(callers[i].album);
    }
    (void)CALL(nvjpeg, nvjpegDestroy, handle);
    (void)pthread_barrier_destroy(&warm);
    if (!failed && single && (*best == 0 || callers->median_ms < *best)) *best = callers->median_ms;
    if (!failed && !single && rate > *best) *best = rate;
}

static void time_peers(double *ms, double *rate) {
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    nvjpeg = dlopen("libnvjpeg.so.13", RTLD_NOW);
    if (!nvjpeg) nvjpeg = dlopen(STOKER_NVJPEG_DIR "/libnvjpeg.so.13", RTLD_NOW);
    need(driver && nvjpeg, "nvJPEG is not installed");
    const nvjpegBackend_t backends[] = {NVJPEG_BACKEND_DEFAULT, NVJPEG_BACKEND_GPU_HYBRID, NVJPEG_BACKEND_HARDWARE};
    for (size_t i = 0; i < sizeof backends / sizeof *backends; i++) {
        time_peer(backends[i], true, ms);
        time_peer(backends[i], false, rate);
    }
}

int main(int argc, char **argv) {
    const bool alone = argc > 1 && strcmp(argv[1], "--no-peer") == 0;
    char **paths = argv + 1 + alone;
    const size_t given = (size_t)argc - 1 - alone;
    need(given, "usage: decoding [--no-peer] FILE...");
    const stoker_options options = {sizeof options, "cuda", .threads = THREADS};
    check(stoker_reader_create(&options, STOKER_DECODER_STOKER, &reader));
    for (double pixels = 0; batch < MAX_BATCH && pixels < MAX_BATCH_PIXELS; batch++) {
        files[batch] = read_picture(paths[batch % given]);
        if (batch < given) check_pixels(batch, 1);
        stoker_album *album = decode(batch, 1);
        pixels += (double)stoker_album_pictures(album)->image.width * stoker_album_pictures(album)->image.height;
        stoker_album_destroy(album);
    }
    check_pixels(0, batch);

    static Caller single = {call_stoker, 1}, many = {call_stoker};
    many.count = batch;
    (void)measure(&single);
    (void)measure(&many);
    double peer_ms = 0, peer_rate = 0;
    if (!alone) time_peers(&peer_ms, &peer_rate);
    printf("{\"batch\": %zu, \"rate\": %.0f, \"alone_ms\": %.4f, \"nvjpeg_rate\": %.0f, \"nvjpeg_alone_ms\": %.4f}\n",
           batch, many.rate, single.median_ms, peer_rate, peer_ms);
    stoker_reader_destroy(reader);
    return 0;
}
