// Takes a list of pictures through the model in batches. While one batch runs, a thread reads the files of the next.
// Batches grow as long as they are quick, so a GPU has work queued and a slow model still reports each picture
// promptly.
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "pictures.h"

enum { MAX_BATCH = 512, BATCH_BYTES = 128 << 20, MAX_FILE_BYTES = 512 << 20, MAX_THREADS = 64 };
static constexpr double QUICK_SECONDS = 0.1;

typedef struct {
    const Picture *pictures;
    size_t count;
    stoker_picture files[MAX_BATCH];
    const char *problems[MAX_BATCH]; // null for a file that was read
    stoker_result results[MAX_BATCH];
    char draw_errors[MAX_BATCH][DRAW_ERROR_BYTES];
    atomic_size_t next_to_draw;
} Batch;

static double seconds_now(void) { return cli_now_ms() / 1e3; }

// Gives null, or what went wrong. The stream may be a pipe, whose size is not known.
static const char *read_stream(FILE *stream, stoker_picture *file) {
    struct stat about;
    if (fstat(fileno(stream), &about) != 0) return strerror(errno);
    for (size_t expected = (size_t)about.st_size; !feof(stream); expected = 2 * file->bytes) {
        if (expected > MAX_FILE_BYTES) return "the file is larger than 512 MiB";
        char *data = cli_need(realloc((void *)file->data, expected + 1));
        file->data = data;
        file->bytes += fread(data + file->bytes, 1, expected + 1 - file->bytes, stream);
        if (ferror(stream)) return strerror(errno);
    }
    return nullptr;
}

static const char *read_picture(const Picture *picture, stoker_picture *file) {
    *file = (stoker_picture){};
    if (picture->problem) return picture->problem;
    FILE *stream = fopen(picture->path, "rbe");
    if (!stream) return strerror(errno);
    const char *problem = read_stream(stream, file);
    (void)fclose(stream);
    if (problem) file->bytes = 0;
    return problem;
}

// Reads the batch's files, and cuts it short if they are large.
static void *read_batch(void *context) {
    Batch *batch = context;
    size_t read = 0;
    for (size_t bytes = 0; read < batch->count && bytes < BATCH_BYTES; bytes += batch->files[read++].bytes)
        batch->problems[read] = read_picture(&batch->pictures[read], &batch->files[read]);
    batch->count = read;
    return nullptr;
}

static void release_files(Batch *batch) {
    for (size_t i = 0; i < batch->count; i++) free((void *)batch->files[i].data);
    batch->count = 0;
}

static void *draw_some(void *context) {
    Batch *batch = context;
    for (size_t i = batch->next_to_draw++; i < batch->count; i = batch->next_to_draw++) {
        batch->draw_errors[i][0] = 0;
        if (batch->results[i].status == STOKER_OK && batch->pictures[i].drawing)
            drawing_write(batch->pictures[i].drawing, batch->files[i], &batch->results[i], batch->draw_errors[i]);
    }
    return nullptr;
}

static void draw_batch(Batch *batch, size_t threads) {
    size_t wanted = 0, started = 0;
    for (size_t i = 0; i < batch->count; i++) wanted += wanted < threads && batch->pictures[i].drawing;
    pthread_t helpers[MAX_THREADS];
    batch->next_to_draw = 0;
    while (started + 1 < wanted && pthread_create(&helpers[started], nullptr, draw_some, batch) == 0) started++;
    (void)draw_some(batch);
    while (started) (void)pthread_join(helpers[--started], nullptr);
}

static int run_batch(stoker_vision *vision, Batch *batch, size_t threads, Report *report) {
    CLI_TRY(cli_check(stoker_vision_run(vision, batch->files, batch->count, batch->results)));
    draw_batch(batch, threads);
    for (size_t i = 0; i < batch->count; i++) {
        const char *error = batch->problems[i]         ? batch->problems[i]
                            : batch->draw_errors[i][0] ? batch->draw_errors[i]
                                                       : batch->results[i].error;
        if (error)
            report_failure(report, &batch->pictures[i], error);
        else
            report_result(report, &batch->pictures[i], &batch->results[i]);
    }
    // main() reports a failed write.
    return fflush(stdout) == 0 && !ferror(stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static size_t drawing_threads(int asked) {
    cpu_set_t cores;
    if (!asked) asked = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : MAX_THREADS;
    return asked < MAX_THREADS ? (size_t)asked : MAX_THREADS;
}

static size_t next_batch_size(size_t size, double seconds) {
    if (seconds < QUICK_SECONDS) return 2 * size < MAX_BATCH ? 2 * size : MAX_BATCH;
    return seconds > 4 * QUICK_SECONDS && size > 1 ? size / 2 : size;
}

int pictures_run(stoker_vision *vision, const Pictures *pictures, bool detects, int threads) {
    const double start = seconds_now();
    Batch *batches = cli_need(calloc(2, sizeof *batches));
    Report report = report_open(detects);
    int status = EXIT_SUCCESS;
    size_t done = 0, size = 2;
    // The first turn runs an empty batch, and the last one reads an empty one.
    for (size_t turn = 0; done < pictures->count && status == EXIT_SUCCESS; turn++) {
        Batch *current = &batches[turn % 2], *next = &batches[1 - (turn % 2)];
        if (pictures->count > 1) cli_progress(nullptr, detects ? "Detecting" : "Classifying", done, pictures->count);
        done += current->count;
        next->pictures = pictures->at + done;
        next->count = pictures->count - done < size ? pictures->count - done : size;
        pthread_t reader;
        const bool reads_ahead = pthread_create(&reader, nullptr, read_batch, next) == 0;
        const double before = seconds_now();
        status = run_batch(vision, current, drawing_threads(threads), &report);
        if (current->count) size = next_batch_size(current->count, seconds_now() - before);
        release_files(current);
        if (reads_ahead)
            (void)pthread_join(reader, nullptr);
        else
            (void)read_batch(next);
        if (status != EXIT_SUCCESS) release_files(next);
    }
    free(batches);
    report_close(&report, seconds_now() - start);
    return report.failures ? EXIT_FAILURE : status;
}
