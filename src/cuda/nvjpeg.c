// nvJPEG, opened at run time and used on the device's context and on streams of ours.
//
// It is asked only for the planes as the file codes them. Its own chroma upsampling differs from libjpeg-turbo's by
// tens of levels at coloured edges, so SamplePicture does that step.
#include <dlfcn.h>
#include <nvjpeg.h>
#include <string.h>

#include "cuda/cuda_executor.h"
#include "cuda/driver.h"
#include "cuda/gpu_picture.h"

#define NVJPEG_CALLS(X)                                                                                                \
    X(nvjpegCreateEx)                                                                                                  \
    X(nvjpegDestroy)                                                                                                   \
    X(nvjpegJpegStateCreate)                                                                                           \
    X(nvjpegJpegStateDestroy)                                                                                          \
    X(nvjpegGetImageInfo)                                                                                              \
    X(nvjpegDecode)

// Planes have room for whole blocks. libjpeg does not smooth the chroma of the narrowest pictures, so they go to it.
enum { PITCH_ALIGNMENT = 64, ROW_ALIGNMENT = 16, MIN_SIDE = 16 };
// A block of 64 pixels takes two bits at the least.
enum { MAX_PIXELS_A_BYTE = 256 };

struct GpuDecoder {
    Device *device;
    struct {
        NVJPEG_CALLS(CALL_FIELD)
    } calls;
    nvjpegHandle_t handle;
};

struct GpuPicture {
    Device *device;
    GpuDecoder *decoder;
    nvjpegJpegState_t state;
    CUstream stream;
    uint8_t *memory;
    size_t room;
};

static Status nvjpeg_status(const char *call, nvjpegStatus_t status) {
    if (status == NVJPEG_STATUS_SUCCESS) return STOKER_OK;
    return FAIL(STOKER_DEVICE, "%s failed with nvJPEG's status %d", call, (int)status);
}

static void close_decoder(void *resource) {
    GpuDecoder *decoder = resource;
    if (!decoder->handle || cuda_device_enter(decoder->device) != STOKER_OK) return;
    (void)decoder->calls.nvjpegDestroy(decoder->handle);
    cuda_device_leave(decoder->device);
}

Status gpu_decoder_open(Pool *pool, Device *device, GpuDecoder **decoder) {
    static const char *const symbols[] = {NVJPEG_CALLS(CALL_SYMBOL)};
    // The library stays loaded: it holds a copy of the CUDA runtime, which does not survive being unloaded.
    void *library = library_open("libnvjpeg.so.13", STOKER_NVJPEG_DIR);
    if (!library) library = library_open("libnvjpeg.so.12", STOKER_NVJPEG_DIR);
    if (!library) return FAIL(STOKER_DEVICE, "nvJPEG is not installed: neither libnvjpeg.so.13 nor .12 was found");
    GpuDecoder *made = NEW(pool, GpuDecoder);
    made->device = device;
    const char *missing = library_bind(library, COUNT_OF(symbols), symbols, &made->calls);
    if (missing) return FAIL(STOKER_DEVICE, "this nvJPEG has no %s", missing);
    pool_defer(pool, close_decoder, made);
    TRY(cuda_device_enter(device));
    nvjpegHandle_t handle = nullptr;
    const nvjpegStatus_t status =
        made->calls.nvjpegCreateEx(NVJPEG_BACKEND_DEFAULT, nullptr, nullptr, NVJPEG_FLAGS_DEFAULT, &handle);
    cuda_device_leave(device);
    TRY(nvjpeg_status("nvjpegCreateEx", status));
    made->handle = handle;
    *decoder = made;
    return STOKER_OK;
}

static void release_memory(GpuPicture *picture) {
    if (picture->memory) picture->device->executor->free(picture->device, picture->memory);
    picture->memory = nullptr;
    picture->room = 0;
}

static void close_picture(void *resource) {
    GpuPicture *picture = resource;
    release_memory(picture);
    if (cuda_device_enter(picture->device) != STOKER_OK) return;
    if (picture->state) (void)picture->decoder->calls.nvjpegJpegStateDestroy(picture->state);
    if (picture->stream) (void)driver.cuStreamDestroy(picture->stream);
    cuda_device_leave(picture->device);
}

Status gpu_picture_open(Pool *pool, Device *device, GpuDecoder *decoder, GpuPicture **picture) {
    GpuPicture *made = *picture = NEW(pool, GpuPicture);
    *made = (GpuPicture){device, decoder};
    pool_defer(pool, close_picture, made);
    TRY(cuda_device_enter(device));
    Status status = CU(cuStreamCreate, &made->stream, CU_STREAM_NON_BLOCKING);
    if (status == STOKER_OK && decoder) {
        const nvjpegStatus_t created = decoder->calls.nvjpegJpegStateCreate(decoder->handle, &made->state);
        status = nvjpeg_status("nvjpegJpegStateCreate", created);
    }
    cuda_device_leave(device);
    return status;
}

// Freeing waits for the whole device, so the memory grows in large steps.
static Status reserve(GpuPicture *picture, size_t bytes) {
    if (bytes <= picture->room) return STOKER_OK;
    release_memory(picture);
    const size_t room = bytes + (bytes / 2);
    void *memory = nullptr;
    TRY(picture->device->executor->allocate(picture->device, room, &memory));
    picture->memory = memory;
    picture->room = room;
    return STOKER_OK;
}

static int chroma_size(const JpegHeader *header, int axis) {
    return header->halved[axis] ? (header->size[axis] + 1) / 2 : header->size[axis];
}

static Raster planes_for(const JpegHeader *header) {
    const int pitch = (int)round_up(header->size[AXIS_X], PITCH_ALIGNMENT);
    const int chroma_pitch = (int)round_up(chroma_size(header, AXIS_X), PITCH_ALIGNMENT);
    const int luma_bytes = pitch * (int)round_up(header->size[AXIS_Y], ROW_ALIGNMENT);
    const int chroma_bytes = chroma_pitch * (int)round_up(chroma_size(header, AXIS_Y), ROW_ALIGNMENT);
    return (Raster){.bytes = (size_t)luma_bytes + (2 * (size_t)chroma_bytes),
                    .memory = STOKER_GPU,
                    .size = {header->size[AXIS_X], header->size[AXIS_Y]},
                    .orientation = header->orientation,
                    .step = {1, pitch},
                    .ycbcr = true,
                    .chroma_start = {luma_bytes, luma_bytes + chroma_bytes},
                    .chroma_step = {1, chroma_pitch},
                    .halved = {header->halved[AXIS_X], header->halved[AXIS_Y]}};
}

// Keeps from nvJPEG the files that plainly lack data, before it allocates for their size.
static bool may_be_whole(stoker_picture file, const JpegHeader *header) {
    const size_t pixels = (size_t)header->size[AXIS_X] * (size_t)header->size[AXIS_Y];
    const size_t scan_bytes = file.bytes - header->scan_start;
    return pixels / MAX_PIXELS_A_BYTE <= scan_bytes &&
           memmem((const char *)file.data + header->scan_start, scan_bytes, "\xFF\xD9", 2);
}

// nvJPEG writes by its own reading of the header, so that must be ours.
static Status check_sizes(const GpuDecoder *decoder, stoker_picture file, const JpegHeader *header) {
    int components = 0, sizes[2][NVJPEG_MAX_COMPONENT] = {};
    nvjpegChromaSubsampling_t subsampling = NVJPEG_CSS_UNKNOWN;
    TRY(nvjpeg_status("nvjpegGetImageInfo",
                      decoder->calls.nvjpegGetImageInfo(decoder->handle, file.data, file.bytes, &components,
                                                        &subsampling, sizes[AXIS_X], sizes[AXIS_Y])));
    bool agree = components == 3 && subsampling != NVJPEG_CSS_UNKNOWN;
    for (int axis = 0; axis < 2; axis++)
        for (int i = 0; i < 3; i++) agree &= sizes[axis][i] == (i ? chroma_size(header, axis) : header->size[axis]);
    if (agree) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "nvJPEG finds %d planes of %d x %d, with chroma of %d x %d", components,
                sizes[AXIS_X][0], sizes[AXIS_Y][0], sizes[AXIS_X][1], sizes[AXIS_Y][1]);
}

static Status decode_planes(const GpuPicture *picture, stoker_picture file, const Raster *planes) {
    const GpuDecoder *decoder = picture->decoder;
    const size_t chroma_pitch = (size_t)planes->chroma_step[AXIS_Y];
    nvjpegImage_t image = {
        .channel = {planes->data, planes->data + planes->chroma_start[0], planes->data + planes->chroma_start[1]},
        .pitch = {(size_t)planes->step[AXIS_Y], chroma_pitch, chroma_pitch}};
    const nvjpegStatus_t status = decoder->calls.nvjpegDecode(decoder->handle, picture->state, file.data, file.bytes,
                                                              NVJPEG_OUTPUT_YUV, &image, picture->stream);
    // A failed call may have queued work too.
    TRY(CU(cuStreamSynchronize, picture->stream));
    return nvjpeg_status("nvjpegDecode", status);
}

Status gpu_picture_decode(GpuPicture *picture, stoker_picture file, const JpegHeader *header, Raster *raster) {
    if (min64(header->size[AXIS_X], header->size[AXIS_Y]) < MIN_SIDE || !may_be_whole(file, header))
        return FAIL(STOKER_UNSUPPORTED, "the picture is too small for nvJPEG, or lacks data");
    *raster = planes_for(header);
    TRY(reserve(picture, raster->bytes));
    raster->data = picture->memory;
    TRY(cuda_device_enter(picture->device));
    Status status = check_sizes(picture->decoder, file, header);
    if (status == STOKER_OK) status = decode_planes(picture, file, raster);
    cuda_device_leave(picture->device);
    return status;
}

Status gpu_picture_upload(GpuPicture *picture, Raster *raster) {
    TRY(reserve(picture, raster->bytes));
    TRY(cuda_device_enter(picture->device));
    Status status =
        CU(cuMemcpyAsync, (CUdeviceptr)picture->memory, (CUdeviceptr)raster->data, raster->bytes, picture->stream);
    if (status == STOKER_OK) status = CU(cuStreamSynchronize, picture->stream);
    cuda_device_leave(picture->device);
    raster->data = picture->memory;
    raster->memory = STOKER_GPU;
    return status;
}
