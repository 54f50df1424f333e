// The host's side of the JPEG kernels: it copies each scan to pinned memory, and launches them for each wave.
#include "cuda/gpu_jpeg.h"

#include <string.h>

#include "base/numbers.h"
#include "cuda/fixed_kernels.h"
#include "cuda/jpeg_plan.h"
#include "cuda/nvjpeg_samples.h"

// Positions in a scan count bits, in 32 of them.
enum { MAX_SCAN_BYTES = 256 << 20 };

// A kernel that reads the host's memory starts sooner than a copy does, but a copy is quicker once it runs.
enum { MOST_FETCHED_BYTES = 1 << 20 };

// In the order of their launches. Each has the same three arguments.
#define KERNELS(X)                                                                                                     \
    X(FETCH, bytes, JPEG_THREADS, GRID_COUNT, jpeg_fetch(staged, (uint4 *)wave, tallies))                              \
    X(UNSTUFF, bytes, JPEG_THREADS, GRID_CHUNKS, jpeg_unstuff(wave, tallies))                                          \
    X(GUESS, walk, JPEG_THREADS, GRID_NODES, jpeg_guess(wave))                                                         \
    X(LINK, walk, JPEG_THREADS, GRID_NODES, jpeg_link(wave))                                                           \
    X(MARK, walk, JPEG_THREADS, GRID_NODES, jpeg_mark(wave))                                                           \
    X(SUM_LEVELS, blocks, JPEG_BLOCK_THREADS, GRID_BLOCKS, jpeg_sum_levels(wave))                                      \
    X(READ_BLOCKS, blocks, JPEG_BLOCK_THREADS, GRID_BLOCKS, jpeg_read_blocks(wave))                                    \
    X(PAINT, paint, JPEG_THREADS, GRID_PIXELS, jpeg_paint(wave))

#define KERNEL_NAME(name, ...) KERNEL_##name,
#define KERNEL_SHAPE(name, file, threads, grid, call) {threads, grid},
#define KERNEL_SOURCE(name, file, threads, grid, call)                                                                 \
    "#include \"cuda/kernels/jpeg_" #file ".cuh\"\nextern \"C\" __global__ __launch_bounds__(" #threads ")\n"          \
    "void run(JpegWave *wave, Sum *tallies, const unsigned char *staged) {\n"                                          \
    "wait_for_inputs(); start_dependents(); " #call "; }\n",

enum { KERNELS(KERNEL_NAME) KERNEL_COUNT };
static const char *const SOURCES[] = {KERNELS(KERNEL_SOURCE)};
static const struct {
    unsigned threads;
    int grid; // GRID_COUNT for the chunks of the whole upload
} SHAPES[] = {KERNELS(KERNEL_SHAPE)};

struct GpuJpeg {
    Pool *pool;
    Card *card;
    CUfunction functions[KERNEL_COUNT];
    Nvjpeg *nvjpeg; // or null
};

struct JpegQueue {
    const GpuJpeg *decoder;
    CUstream stream;
    Workers *workers;
    NvjpegLane **lanes; // one for each worker
    Held *held;         // its pinned memory has a doubt for each file, and then the waves
    size_t pinned_room, work_room;
};

static Status load_kernels(void *context) {
    GpuJpeg *decoder = context;
    return fixed_kernels_load(decoder->pool, decoder->card, KERNEL_COUNT, SOURCES, true, decoder->functions);
}

Status gpu_jpeg_open(Pool *pool, Device *device, bool nvjpeg, GpuJpeg **decoder) {
    GpuJpeg *made = *decoder = NEW(pool, GpuJpeg);
    *made = (GpuJpeg){pool, (Card *)device};
    if (nvjpeg) TRY(nvjpeg_open(pool, made->card, &made->nvjpeg));
    return card_guarded(made->card, load_kernels, made);
}

Status jpeg_queue_open(Pool *pool, const GpuJpeg *decoder, Stream *stream, Workers *workers, JpegQueue **queue) {
    JpegQueue *made = *queue = NEW(pool, JpegQueue);
    *made = (JpegQueue){decoder, stream->own, workers, .held = card_hold(pool, decoder->card)};
    if (!decoder->nvjpeg) return STOKER_OK;
    made->lanes = NEW_ARRAY(pool, NvjpegLane *, (size_t)workers_count(workers));
    for (int i = 0; i < workers_count(workers); i++) TRY(nvjpeg_lane_open(pool, decoder->nvjpeg, &made->lanes[i]));
    return STOKER_OK;
}

bool gpu_jpeg_takes(const GpuJpeg *decoder, stoker_picture file, const PictureHeader *header) {
    return header->has_frame && scan_bytes(file, header) < MAX_SCAN_BYTES &&
           (!decoder->nvjpeg || nvjpeg_takes(&header->frame));
}

typedef struct {
    const JpegQueue *queue;
    const GpuFile *files;
    WavePlace place;
    WavePlan plan;
} Wave;

static void stage_file(void *context, size_t item, int worker) {
    const Wave *wave = context;
    const GpuFile *file = &wave->files[item];
    JpegJob *job = &wave->plan.jobs[item];
    job->frame = file->header->frame;
    if (wave->queue->lanes) {
        *job->doubt = nvjpeg_decode(wave->queue->lanes[worker], file->file, &job->frame, job->samples) != STOKER_OK;
        return;
    }
    *job->doubt = 0;
    uint8_t *scan = (uint8_t *)wave->place.staged + ((size_t)job->first_chunk * JPEG_CHUNK);
    const size_t bytes = scan_bytes(file->file, file->header);
    memcpy(scan, (const uint8_t *)file->file.data + file->header->scan_start, bytes);
    memset(scan + bytes, 0, ((size_t)job->chunks * JPEG_CHUNK) - bytes);
}

static Status launch(Wave *wave) {
    const JpegQueue *queue = wave->queue;
    // nvJPEG writes by streams of its own, where the wave before may still be read.
    if (queue->lanes) TRY(CU(cuStreamSynchronize, queue->stream));
    workers_run(queue->workers, wave->plan.count, stage_file, wave);
    const bool copies = wave->plan.staged_bytes > MOST_FETCHED_BYTES;
    if (copies)
        TRY(copy_queue(queue->stream, (void *)wave->place.work, (void *)wave->place.staged, wave->plan.staged_bytes));
    void *arguments[] = {&wave->place.work, &wave->plan.tallies, copies ? &wave->place.work : &wave->place.staged};
    // From Hopper on, a kernel's blocks can be waiting in their places when the one before it ends.
    const bool is_hopper = queue->decoder->card->target.architecture >= FIRST_WITH_DEPENDENT_LAUNCH;
    CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    for (int i = 0; i < KERNEL_COUNT; i++) {
        const int grid = SHAPES[i].grid;
        const unsigned blocks =
            grid == GRID_COUNT ? (unsigned)(wave->plan.staged_bytes / JPEG_CHUNK) : wave->plan.grids[grid];
        const CUlaunchConfig config = {
            blocks, 1, 1, SHAPES[i].threads, 1, 1, 0, queue->stream, &early, is_hopper && i > 0};
        if (blocks) TRY(CU(cuLaunchKernelEx, &config, queue->decoder->functions[i], arguments, nullptr));
    }
    return STOKER_OK;
}

static Status start(JpegQueue *queue, const GpuFile *files, size_t count) {
    const bool with_scans = !queue->lanes;
    const size_t doubt_bytes = (size_t)round_up((int64_t)(count * sizeof(int)), JPEG_CHUNK);
    size_t pinned_bytes = doubt_bytes, work_bytes = 0;
    for (size_t done = 0; done < count;) {
        const WavePlan plan = wave_plan(files + done, count - done, with_scans, (WavePlace){});
        pinned_bytes += plan.staged_bytes;
        if (plan.work_bytes > work_bytes) work_bytes = plan.work_bytes;
        done += plan.count;
    }
    Held *held = queue->held;
    TRY(held_grow(held, held_pin, pinned_bytes, SIZE_MAX, &queue->pinned_room));
    TRY(held_grow(held, held_allocate, work_bytes, SIZE_MAX, &queue->work_room));

    Wave wave = {queue, files, {(uintptr_t)held->pinned + doubt_bytes, (uintptr_t)held->memory, held->pinned}};
    while (wave.files < files + count) {
        wave.plan = wave_plan(wave.files, (size_t)(files + count - wave.files), with_scans, wave.place);
        TRY(launch(&wave));
        wave.files += wave.plan.count;
        wave.place.doubts += wave.plan.count;
        wave.place.staged += wave.plan.staged_bytes;
    }
    return STOKER_OK;
}

Status jpeg_queue_start(JpegQueue *queue, const GpuFile *files, size_t count) {
    return IN_CONTEXT(queue->decoder->card, start(queue, files, count));
}

bool jpeg_queue_doubts(const JpegQueue *queue, size_t file) { return ((const int *)queue->held->pinned)[file]; }
