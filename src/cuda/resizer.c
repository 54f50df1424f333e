#include "cuda/resizer.h"

#include "cuda/fixed_kernels.h"
#include "cuda/stream.h"

enum { PIXELS_KERNEL, TAPS_KERNEL, KERNEL_COUNT };
enum { THREADS = 128 };

struct Resizer {
    Pool *pool;
    Card *card;
    Canvas canvas;
    CUfunction kernels[KERNEL_COUNT];
};

static Status load(void *context) {
    Resizer *resizer = context;
    const Canvas *canvas = &resizer->canvas;
    const char *sources[KERNEL_COUNT];
    for (int i = 0; i < KERNEL_COUNT; i++)
        sources[i] =
            pool_format(resizer->pool,
                        "constexpr int TAPS = %d, THREADS = %d, FILTER = %d, WIDTH = %d, HEIGHT = %d;\n"
                        "#include \"cuda/kernels/resize.cuh\"\n",
                        i == TAPS_KERNEL, THREADS, (int)canvas->resize, canvas->size[AXIS_X], canvas->size[AXIS_Y]);
    return fixed_kernels_load(resizer->pool, resizer->card, KERNEL_COUNT, sources, true, resizer->kernels);
}

Status resizer_open(Pool *pool, Device *device, const Canvas *canvas, Resizer **resizer) {
    *resizer = pool_copy(pool, &(Resizer){pool, (Card *)device, *canvas}, 1, sizeof(Resizer));
    return card_guarded((Card *)device, load, *resizer);
}

static Status launch(CUfunction function, CUstream stream, ResizeJob job, int points) {
    void *arguments[] = {(void *)&job.sent, (void *)&job.table, (void *)&job.pixels};
    const unsigned blocks = (unsigned)(job.count * (size_t)ceil_div(points, THREADS));
    return kernel_queue(stream, &(CUDA_KERNEL_NODE_PARAMS){function, blocks, 1, 1, THREADS, 1, 1, 0, arguments});
}

// The taps need only the pictures' sizes, so they do not wait for the decoder.
static Status start_inside(const Resizer *resizer, Stream *stream, const ResizeJob *job) {
    const int width = resizer->canvas.size[AXIS_X], height = resizer->canvas.size[AXIS_Y];
    TRY(copy_queue(stream->own, job->sent, job->samplings, job->count * sizeof(Sampling)));
    TRY(launch(resizer->kernels[TAPS_KERNEL], stream->own, *job, width + height));
    if (job->ready) TRY(stream_wait(stream, job->ready, false));
    return launch(resizer->kernels[PIXELS_KERNEL], stream->own, *job, width * height);
}

Status resizer_start(const Resizer *resizer, Stream *stream, const ResizeJob *job) {
    return IN_CONTEXT(resizer->card, start_inside(resizer, stream, job));
}
