// Streams pictures through the model in chunks. Three threads pass a ring of them round: one finds and reads files, one
// runs the model, and one draws and reports. Chunks grow as long as they are quick, so a GPU has work queued and a slow
// model still reports each picture promptly.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pictures.h"

enum { MAX_CHUNK = 512, CHUNK_BYTES = 64 << 20, MAX_FILE_BYTES = 512 << 20 };
enum { MAX_THREADS = 64, READING_THREADS = 4, FILES_A_THREAD = 4 };
static constexpr double QUICK_MS = 100;

typedef enum { READING, RUNNING, REPORTING, STAGES } Stage;

typedef struct {
    Picture pictures[MAX_CHUNK];
    size_t count, expected;
    bool last, paused; // no chunk follows; or none for a while

    // Files lie in `arena` as far as they fit, since fresh memory for each would cost more than reading it does.
    char *arena;
    atomic_size_t bytes;
    stoker_picture files[MAX_CHUNK];
    char *spilt[MAX_CHUNK];

    stoker_result results[MAX_CHUNK];
    stoker_finding *findings;
    size_t finding_room;
    char errors[MAX_CHUNK][DRAW_ERROR_BYTES];
    atomic_size_t next; // picture to read or to draw, or device to run
    const PictureJob *job;
    atomic_bool failed; // a device has
} Chunk;

typedef struct {
    Sink sink; // first, so that its functions find the rest
    const PictureJob *job;
    size_t threads;
    atomic_size_t chunk_size;
    Picture found[MAX_CHUNK]; // and in no chunk yet
    size_t found_count;

    Chunk chunks[STAGES];
    sem_t waiting[STAGES]; // chunks that a stage may take
    size_t turns[STAGES];
    Report report;
} Line;

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static Chunk *chunk_take(Line *line, Stage stage) {
    while (sem_wait(&line->waiting[stage]) != 0) {
    }
    return &line->chunks[line->turns[stage]++ % STAGES];
}

static void chunk_pass(Line *line, Stage stage) { (void)sem_post(&line->waiting[(stage + 1) % STAGES]); }

// Each thread takes pictures by the chunk's `next`.
static void share_out(Chunk *chunk, size_t threads, void *(*work)(void *chunk)) {
    pthread_t helpers[MAX_THREADS];
    size_t started = 0;
    chunk->next = 0;
    while (started + 1 < threads && pthread_create(&helpers[started], nullptr, work, chunk) == 0) started++;
    (void)work(chunk);
    while (started) (void)pthread_join(helpers[--started], nullptr);
}

// Reading

// Gives null, or what went wrong. The file may be a pipe, whose size is not known.
static const char *read_file(Chunk *chunk, size_t i, int descriptor) {
    struct stat about;
    if (fstat(descriptor, &about) != 0) return strerror(errno);
    char *data = nullptr;
    size_t bytes = 0, room = 0;
    while (!S_ISREG(about.st_mode) || !bytes || bytes != (size_t)about.st_size) {
        if (bytes > MAX_FILE_BYTES || about.st_size > MAX_FILE_BYTES) return "the file is larger than 512 MiB";
        if (bytes == room) {
            room = room ? 2 * room : (size_t)about.st_size + 1;
            const size_t start = atomic_fetch_add(&chunk->bytes, room - bytes);
            const bool fits = S_ISREG(about.st_mode) && !bytes && start + room <= CHUNK_BYTES;
            char *grown = fits ? chunk->arena + start : cli_need(malloc(room));
            if (bytes) memcpy(grown, data, bytes);
            free(chunk->spilt[i]);
            chunk->spilt[i] = fits ? nullptr : grown;
            data = grown;
        }
        const ssize_t count = read(descriptor, data + bytes, room - bytes);
        if (count < 0) return strerror(errno);
        if (!count) break;
        bytes += (size_t)count;
    }
    chunk->files[i] = (stoker_picture){data, bytes};
    return nullptr;
}

// It stops early if the files are large.
static void *read_some(void *context) {
    Chunk *chunk = context;
    while (chunk->bytes < CHUNK_BYTES) {
        const size_t i = chunk->next++;
        if (i >= chunk->count) break;
        Picture *picture = &chunk->pictures[i];
        chunk->files[i] = (stoker_picture){};
        if (picture->problem) continue;
        const int descriptor = open(picture->path, O_RDONLY | O_CLOEXEC);
        picture->problem = descriptor < 0 ? strerror(errno) : read_file(chunk, i, descriptor);
        if (descriptor >= 0) (void)close(descriptor);
    }
    return nullptr;
}

// Reads the first of the pictures that were found, and passes them on.
static void send_chunk(Line *line, bool paused, bool last) {
    Chunk *chunk = chunk_take(line, READING);
    chunk->count = least(line->found_count, line->chunk_size);
    memcpy(chunk->pictures, line->found, chunk->count * sizeof(Picture));
    chunk->bytes = 0;
    share_out(chunk, least(least(line->threads, READING_THREADS), chunk->count / FILES_A_THREAD), read_some);
    chunk->count = least(chunk->count, chunk->next);
    line->found_count -= chunk->count;
    memmove(line->found, line->found + chunk->count, line->found_count * sizeof(Picture));
    chunk->expected = line->sink.expected;
    chunk->paused = paused && !line->found_count;
    chunk->last = last && !line->found_count;
    chunk_pass(line, READING);
}

static void take_picture(Sink *sink, Picture picture) {
    Line *line = (Line *)sink;
    line->found[line->found_count++] = picture;
    while (line->found_count >= line->chunk_size) send_chunk(line, false, false);
}

static void send_all(Line *line, bool last) {
    do send_chunk(line, true, last);
    while (line->found_count);
}

static void pause_line(Sink *sink) { send_all((Line *)sink, false); }

static void *read_all(void *context) {
    Line *line = context;
    Pictures *listed = line->job->listed;
    if (listed) {
        line->sink.expected = listed->count;
        for (size_t i = 0; i < listed->count && !line->sink.stopped; i++) {
            take_picture(&line->sink, listed->at[i]);
            listed->at[i] = (Picture){};
        }
    } else {
        pictures_find(line->job->paths, line->job->path_count, nullptr, &line->sink);
    }
    send_all(line, true);
    return nullptr;
}

// Running

static void release_pictures(Chunk *chunk) {
    for (size_t i = 0; i < chunk->count; i++) {
        picture_free(&chunk->pictures[i]);
        free(chunk->spilt[i]);
        chunk->spilt[i] = nullptr;
    }
    chunk->count = 0;
}

// The library's own last only until its next run.
static void keep_results(Chunk *chunk) {
    size_t total = 1;
    for (size_t i = 0; i < chunk->count; i++) total += chunk->results[i].count;
    if (total > chunk->finding_room) {
        chunk->finding_room = 2 * total;
        chunk->findings = cli_need(reallocarray(chunk->findings, chunk->finding_room, sizeof *chunk->findings));
    }
    for (size_t i = 0, used = 0; i < chunk->count; used += chunk->results[i++].count) {
        stoker_result *result = &chunk->results[i];
        const char *error = chunk->pictures[i].problem ? chunk->pictures[i].problem : result->error;
        chunk->errors[i][0] = 0;
        if (error)
            (void)snprintf(chunk->errors[i], DRAW_ERROR_BYTES, "%s", error);
        else
            result->findings = memcpy(chunk->findings + used, result->findings, result->count * sizeof(stoker_finding));
    }
}

// Each device gets an equal run of the chunk's pictures.
static void *run_some(void *context) {
    Chunk *chunk = context;
    const size_t devices = chunk->job->vision_count;
    for (size_t i = chunk->next++; i < devices; i = chunk->next++) {
        const size_t first = i * chunk->count / devices, count = ((i + 1) * chunk->count / devices) - first;
        const stoker_status status =
            stoker_vision_run(chunk->job->visions[i], chunk->files + first, count, chunk->results + first);
        if (status && !atomic_exchange(&chunk->failed, true)) (void)cli_check(status);
    }
    return nullptr;
}

static int run_chunk(Line *line, Chunk *chunk) {
    const double start = cli_now_ms();
    chunk->job = line->job;
    share_out(chunk, line->job->vision_count, run_some);
    if (chunk->failed) return EXIT_FAILURE;
    keep_results(chunk);
    const double taken = cli_now_ms() - start;
    if (taken < QUICK_MS && chunk->count >= line->chunk_size) line->chunk_size = least(2 * chunk->count, MAX_CHUNK);
    if (taken > 4 * QUICK_MS && line->chunk_size > 1) line->chunk_size /= 2;
    return EXIT_SUCCESS;
}

static int run_all(Line *line) {
    int status = EXIT_SUCCESS;
    for (bool last = false; !last; chunk_pass(line, RUNNING)) {
        Chunk *chunk = chunk_take(line, RUNNING);
        last = chunk->last;
        if (!line->sink.stopped) status = run_chunk(line, chunk);
        if (status != EXIT_SUCCESS) line->sink.stopped = true;
        if (line->sink.stopped) release_pictures(chunk);
    }
    return status;
}

// Reporting

static void *draw_some(void *context) {
    Chunk *chunk = context;
    for (size_t i = chunk->next++; i < chunk->count; i = chunk->next++)
        if (!chunk->errors[i][0])
            drawing_write(chunk->pictures[i].drawing, chunk->files[i], &chunk->results[i], chunk->errors[i]);
    return nullptr;
}

static void *report_all(void *context) {
    Line *line = context;
    Report *report = &line->report;
    for (bool last = false; !last; chunk_pass(line, REPORTING)) {
        Chunk *chunk = chunk_take(line, REPORTING);
        last = chunk->last;
        if (line->job->listed) share_out(chunk, least(line->threads, chunk->count), draw_some);
        for (size_t i = 0; i < chunk->count; i++) {
            if (chunk->errors[i][0])
                report_failure(report, &chunk->pictures[i], chunk->errors[i]);
            else
                report_result(report, &chunk->pictures[i], &chunk->results[i]);
        }
        if (!report_flush(report, chunk->paused)) line->sink.stopped = true;
        cli_progress(nullptr, report->detects ? "Detecting" : "Classifying", report->pictures, chunk->expected);
        release_pictures(chunk);
    }
    return nullptr;
}

static size_t usable_threads(int asked) {
    cpu_set_t cores;
    if (!asked) asked = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : MAX_THREADS;
    return least((size_t)asked, MAX_THREADS);
}

int pictures_run(const PictureJob *job) {
    const double start = cli_now_ms();
    Line *line = cli_need(calloc(1, sizeof *line));
    line->sink.take = take_picture;
    line->sink.pause = pause_line;
    line->job = job;
    line->threads = usable_threads(job->threads);
    // A GPU starts with enough for its largest batch, so that it builds no smaller one on the way there.
    line->chunk_size = stoker_vision_stream(job->visions[0]) ? MAX_CHUNK : 1;
    line->report = report_open(job->detects);
    for (Stage stage = 0; stage < STAGES; stage++) {
        line->chunks[stage].arena = cli_need(malloc(CHUNK_BYTES));
        (void)sem_init(&line->waiting[stage], 0, stage == READING ? STAGES : 0);
    }
    pthread_t reader, reporter;
    (void)cli_need(pthread_create(&reporter, nullptr, report_all, line) == 0 ? line : nullptr);
    (void)cli_need(pthread_create(&reader, nullptr, read_all, line) == 0 ? line : nullptr);
    int status = run_all(line);
    (void)pthread_join(reader, nullptr);
    (void)pthread_join(reporter, nullptr);
    report_close(&line->report, (cli_now_ms() - start) / 1e3);
    // main() reports a failed write.
    if (line->report.failures || line->sink.stopped) status = EXIT_FAILURE;
    for (Chunk *chunk = line->chunks; chunk < line->chunks + STAGES; chunk++) {
        free(chunk->arena);
        free(chunk->findings);
    }
    free(line);
    return status;
}
