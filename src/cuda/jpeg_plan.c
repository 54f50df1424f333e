#include "cuda/jpeg_plan.h"

#include "base/numbers.h"

// A wave ends once its scans and samples reach this, which fills any GPU, so a long list needs no more memory to work
// in than a short one.
enum { WAVE_BYTES = 192 << 20 };

// Short pieces make the longest walk short, but their leads add work. The more a wave has, the less it can spare.
typedef struct {
    size_t most_bytes;
    unsigned piece_bits, lead_bits;
} Division;

static const Division DIVISIONS[] = {
    {192 << 10, 256, 512}, {1 << 20, 512, 512}, {4 << 20, 1024, 768}, {SIZE_MAX, 2048, 768}};

// The end of what has been given out.
typedef struct {
    uintptr_t end;
} Carver;

static void *carve(Carver *carver, size_t count, size_t size) {
    const uintptr_t start = carver->end;
    carver->end += (size_t)round_up((int64_t)(count * size), STOKER_ALIGNMENT);
    return (void *)start;
}

#define CARVE(carver, pointer, count) ((pointer) = carve(carver, count, sizeof *(pointer)))

static unsigned parts(size_t count, unsigned part) { return (unsigned)ceil_div((int64_t)count, part); }

static unsigned chunks_for(size_t bytes) { return parts(bytes + 1, JPEG_CHUNK); }

static void plan_scan(const GpuFile *file, Division division, Carver *work, JpegJob *job, unsigned grids[GRID_COUNT]) {
    const JpegFrame *frame = &file->header->frame;
    const size_t bytes = scan_bytes(file->file, file->header);
    job->chunks = chunks_for(bytes);
    job->piece_bits = division.piece_bits;
    job->lead_bits = division.lead_bits;
    job->guesses = jpeg_period(frame);
    job->ending = ~1U;
    grids[GRID_CHUNKS] = job->chunks + (JPEG_ENTRIES / JPEG_THREADS);
    grids[GRID_NODES] = parts(parts(8 * bytes, job->piece_bits), JPEG_THREADS / job->guesses);
    grids[GRID_BLOCKS] = parts(frame->blocks, JPEG_BLOCK_THREADS);

    const size_t nodes = (size_t)grids[GRID_NODES] * JPEG_THREADS;
    job->words = carve(work, ((size_t)job->chunks * JPEG_CHUNK) + JPEG_OVERREAD, 1);
    CARVE(work, job->starts, frame->intervals - 1);
    CARVE(work, job->entries, JPEG_ENTRIES);
    CARVE(work, job->symbols, JPEG_ENTRIES);
    CARVE(work, job->states, nodes);
    CARVE(work, job->links, nodes);
    CARVE(work, job->exits, nodes);
    CARVE(work, job->ends, frame->blocks);
    CARVE(work, job->levels, grids[GRID_BLOCKS]);
}

static unsigned tiles_of(const PictureHeader *header) {
    return parts((size_t)header->size[AXIS_X], JPEG_TILE) * parts((size_t)header->size[AXIS_Y], JPEG_TILE);
}

WavePlan wave_plan(const GpuFile *files, size_t count, bool with_scans, WavePlace place) {
    WavePlan plan = {};
    size_t scans = 0;
    for (size_t load = 0; plan.count < count && load + scans < WAVE_BYTES; plan.count++) {
        const GpuFile *file = &files[plan.count];
        load += file->header->frame.sample_bytes + (2 * JPEG_ENTRIES * sizeof(unsigned));
        if (with_scans) scans += (size_t)chunks_for(scan_bytes(file->file, file->header)) * JPEG_CHUNK;
    }
    const Division *division = DIVISIONS;
    while (scans > division->most_bytes) division++;

    Carver work = {place.work + STOKER_ALIGNMENT};
    static_assert(sizeof(JpegWave) <= STOKER_ALIGNMENT);
    JpegWave wave = {.count = (unsigned)plan.count};
    CARVE(&work, wave.jobs, plan.count);
    for (int grid = 0; grid < GRID_COUNT; grid++) CARVE(&work, wave.firsts[grid], plan.count);
    const size_t described = work.end - place.work;
    unsigned chunk = chunks_for(described);
    plan.staged_bytes = ((size_t)chunk * JPEG_CHUNK) + scans;
    work.end = place.work + plan.staged_bytes;
    plan.tallies = (uintptr_t)carve(&work, plan.staged_bytes / JPEG_CHUNK, sizeof(uint64_t));

    const uintptr_t to_staged = place.staged - place.work;
    plan.jobs = (JpegJob *)((uintptr_t)wave.jobs + to_staged);
    if (place.staged) {
        *(JpegWave *)place.staged = wave;
        ((uint8_t *)place.staged)[((size_t)chunk * JPEG_CHUNK) - 1] = 0;
    }
    for (size_t i = 0; i < plan.count; i++) {
        JpegJob measured, *job = place.staged ? &plan.jobs[i] : &measured;
        unsigned grids[GRID_COUNT] = {[GRID_PIXELS] = tiles_of(files[i].header)};
        job->first_chunk = chunk;
        job->chunks = 0;
        if (with_scans) plan_scan(&files[i], *division, &work, job, grids);
        chunk += job->chunks;
        CARVE(&work, job->samples, files[i].header->frame.sample_bytes);
        job->pixels = files[i].pixels;
        if (place.staged) job->doubt = &place.doubts[i];
        for (int grid = 0; grid < GRID_COUNT; grid++) {
            if (place.staged) ((unsigned *)((uintptr_t)wave.firsts[grid] + to_staged))[i] = plan.grids[grid];
            plan.grids[grid] += grids[grid];
        }
    }
    plan.work_bytes = work.end - place.work;
    return plan;
}
