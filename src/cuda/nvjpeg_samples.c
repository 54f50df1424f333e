// nvJPEG is asked only for the planes as the file codes them. Its own chroma upsampling differs from libjpeg-turbo's by
// tens of levels at coloured edges. It does not notice missing data, so libjpeg-turbo reads each file first.
#include "cuda/nvjpeg_samples.h"

#include <nvjpeg.h>

#include "base/numbers.h"
#include "image/formats.h"

#define NVJPEG_CALLS(X)                                                                                                \
    X(nvjpegCreateEx)                                                                                                  \
    X(nvjpegDestroy)                                                                                                   \
    X(nvjpegJpegStateCreate)                                                                                           \
    X(nvjpegJpegStateDestroy)                                                                                          \
    X(nvjpegGetImageInfo)                                                                                              \
    X(nvjpegDecode)

enum { MIN_SIDE = 16 };

struct Nvjpeg {
    Card *card;
    struct {
        NVJPEG_CALLS(CALL_FIELD)
    } calls;
    nvjpegHandle_t handle;
};

struct NvjpegLane {
    const Nvjpeg *nvjpeg;
    Held *held; // for the stream
    nvjpegJpegState_t state;
};

static Status nvjpeg_status(const char *call, nvjpegStatus_t status) {
    if (status == NVJPEG_STATUS_SUCCESS) return STOKER_OK;
    if (status == NVJPEG_STATUS_ALLOCATOR_FAILURE) return FAIL(STOKER_NO_MEMORY, "%s failed: out of memory", call);
    return FAIL(STOKER_DEVICE, "%s failed with nvJPEG's status %d", call, (int)status);
}

#define NVJPEG(nvjpeg, call, ...) nvjpeg_status(#call, (nvjpeg)->calls.call(__VA_ARGS__))

static void close_nvjpeg(void *resource) {
    Nvjpeg *nvjpeg = resource;
    if (cuda_device_enter(&nvjpeg->card->device) != STOKER_OK) return;
    (void)nvjpeg->calls.nvjpegDestroy(nvjpeg->handle);
    cuda_device_leave(&nvjpeg->card->device);
}

Status nvjpeg_open(Pool *pool, Card *card, Nvjpeg **nvjpeg) {
    static const char *const symbols[] = {NVJPEG_CALLS(CALL_SYMBOL)};
    // The library stays loaded: it holds a copy of the CUDA runtime, which does not survive being unloaded.
    void *library = library_open("libnvjpeg.so.13", STOKER_NVJPEG_DIR);
    if (!library) library = library_open("libnvjpeg.so.12", STOKER_NVJPEG_DIR);
    if (!library) return FAIL(STOKER_DEVICE, "nvJPEG is not installed: neither libnvjpeg.so.13 nor .12 was found");
    Nvjpeg *made = *nvjpeg = NEW(pool, Nvjpeg);
    made->card = card;
    const char *missing = library_bind(library, COUNT_OF(symbols), symbols, &made->calls);
    if (missing) return FAIL(STOKER_DEVICE, "this nvJPEG has no %s", missing);
    TRY(IN_CONTEXT(card, NVJPEG(made, nvjpegCreateEx, NVJPEG_BACKEND_DEFAULT, nullptr, nullptr, NVJPEG_FLAGS_DEFAULT,
                                &made->handle)));
    pool_defer(pool, close_nvjpeg, made);
    return STOKER_OK;
}

static void close_lane(void *resource) {
    const NvjpegLane *lane = resource;
    if (cuda_device_enter(&lane->nvjpeg->card->device) != STOKER_OK) return;
    (void)lane->nvjpeg->calls.nvjpegJpegStateDestroy(lane->state);
    cuda_device_leave(&lane->nvjpeg->card->device);
}

Status nvjpeg_lane_open(Pool *pool, Nvjpeg *nvjpeg, NvjpegLane **lane) {
    NvjpegLane *made = *lane = NEW(pool, NvjpegLane);
    *made = (NvjpegLane){nvjpeg, card_hold(pool, nvjpeg->card)};
    TRY(IN_CONTEXT(nvjpeg->card, CU(cuStreamCreate, &made->held->stream, CU_STREAM_NON_BLOCKING)));
    TRY(IN_CONTEXT(nvjpeg->card, NVJPEG(nvjpeg, nvjpegJpegStateCreate, nvjpeg->handle, &made->state)));
    pool_defer(pool, close_lane, made);
    return STOKER_OK;
}

bool nvjpeg_takes(const JpegFrame *frame) {
    const JpegLayout *layout = &frame->layout;
    bool takes = layout->ycbcr;
    for (int axis = 0; axis < 2; axis++)
        takes &= layout->size[axis] >= MIN_SIDE && layout->planes[0].blocks[axis] <= 2 &&
                 layout->planes[1].blocks[axis] == 1 && layout->planes[2].blocks[axis] == 1;
    return takes;
}

// nvJPEG writes by its own reading of the header, so that must be ours.
static Status check_sizes(const Nvjpeg *nvjpeg, stoker_picture file, const JpegLayout *layout) {
    int components = 0, sizes[2][NVJPEG_MAX_COMPONENT] = {};
    nvjpegChromaSubsampling_t subsampling = NVJPEG_CSS_UNKNOWN;
    TRY(NVJPEG(nvjpeg, nvjpegGetImageInfo, nvjpeg->handle, file.data, file.bytes, &components, &subsampling,
               sizes[AXIS_X], sizes[AXIS_Y]));
    bool agree = components == JPEG_PLANES && subsampling != NVJPEG_CSS_UNKNOWN;
    for (int axis = 0; axis < 2; axis++)
        for (int i = 0; i < JPEG_PLANES; i++) agree &= sizes[axis][i] == layout->planes[i].size[axis];
    return agree ? STOKER_OK : FAIL(STOKER_UNSUPPORTED, "nvJPEG finds planes of other sizes");
}

static Status decode(const NvjpegLane *lane, stoker_picture file, const JpegLayout *layout, uint8_t *samples) {
    const Nvjpeg *nvjpeg = lane->nvjpeg;
    TRY(check_sizes(nvjpeg, file, layout));
    nvjpegImage_t image = {};
    for (int i = 0; i < JPEG_PLANES; i++) {
        image.channel[i] = samples + layout->planes[i].start;
        image.pitch[i] = (size_t)layout->planes[i].pitch;
    }
    const Status status = NVJPEG(nvjpeg, nvjpegDecode, nvjpeg->handle, lane->state, file.data, file.bytes,
                                 NVJPEG_OUTPUT_YUV, &image, lane->held->stream);
    // A failed call may have queued work too.
    TRY(CU(cuStreamSynchronize, lane->held->stream));
    return status;
}

Status nvjpeg_decode(NvjpegLane *lane, stoker_picture file, const JpegFrame *frame, uint8_t *samples) {
    TRY(jpeg_check_flawless(file));
    return IN_CONTEXT(lane->nvjpeg->card, decode(lane, file, &frame->layout, samples));
}
