// A stand-in for nvJPEG over libjpeg-turbo: the planes of YCbCr as the file codes them, in device memory. As nvJPEG
// does, it takes missing data for granted and decodes on.
#include <cuda.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

#pragma GCC visibility push(default)
#include <nvjpeg.h>
#pragma GCC visibility pop

struct nvjpegHandle {
    int states;
};

struct nvjpegJpegState {
    nvjpegHandle_t handle;
};

nvjpegStatus_t nvjpegCreateEx(nvjpegBackend_t, nvjpegDevAllocator_t *, nvjpegPinnedAllocator_t *, unsigned,
                              nvjpegHandle_t *handle) {
    *handle = calloc(1, sizeof **handle);
    return *handle ? NVJPEG_STATUS_SUCCESS : NVJPEG_STATUS_ALLOCATOR_FAILURE;
}

nvjpegStatus_t nvjpegDestroy(nvjpegHandle_t handle) {
    if (handle->states) abort(); // a state has outlived its handle
    free(handle);
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateCreate(nvjpegHandle_t handle, nvjpegJpegState_t *jpeg_handle) {
    *jpeg_handle = malloc(sizeof **jpeg_handle);
    if (!*jpeg_handle) return NVJPEG_STATUS_ALLOCATOR_FAILURE;
    (*jpeg_handle)->handle = handle;
    handle->states++;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateDestroy(nvjpegJpegState_t jpeg_handle) {
    jpeg_handle->handle->states--;
    free(jpeg_handle);
    return NVJPEG_STATUS_SUCCESS;
}

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    int components, *widths, *heights; // may be null
    const nvjpegImage_t *image;        // may be null
    CUstream stream;
    nvjpegStatus_t status;
} Job;

static void on_error(j_common_ptr jpeg) { longjmp(((Job *)jpeg)->escape, 1); } // NOLINT(cert-err52-cpp)

static void on_message(j_common_ptr, int) {}

static bool copy_planes(Job *job) {
    struct jpeg_decompress_struct *jpeg = &job->jpeg;
    jpeg->raw_data_out = TRUE;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY strips[NVJPEG_MAX_COMPONENT];
    for (int i = 0; i < jpeg->num_components; i++) {
        const jpeg_component_info *plane = &jpeg->comp_info[i];
        strips[i] = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, plane->width_in_blocks * DCTSIZE,
                                            (JDIMENSION)plane->v_samp_factor * DCTSIZE);
    }
    for (size_t strip = 0; jpeg->output_scanline < jpeg->output_height; strip++) {
        jpeg_read_raw_data(jpeg, strips, (JDIMENSION)jpeg->max_v_samp_factor * DCTSIZE);
        for (int i = 0; i < jpeg->num_components; i++) {
            const jpeg_component_info *plane = &jpeg->comp_info[i];
            const size_t rows = (size_t)plane->v_samp_factor * DCTSIZE;
            for (size_t y = strip * rows; y < (strip + 1) * rows && y < plane->downsampled_height; y++) {
                const CUdeviceptr to = (CUdeviceptr)(job->image->channel[i] + (y * job->image->pitch[i]));
                if (cuMemcpyAsync(to, (CUdeviceptr)strips[i][y % rows], plane->downsampled_width, job->stream))
                    return false;
            }
        }
    }
    return true;
}

static void read_file(Job *job, const unsigned char *data, size_t length) {
    jpeg_create_decompress(&job->jpeg);
    jpeg_mem_src(&job->jpeg, data, length);
    jpeg_read_header(&job->jpeg, TRUE);
    job->components = job->jpeg.num_components;
    if (job->components > NVJPEG_MAX_COMPONENT) return;
    for (int i = 0; job->widths && i < job->components; i++) {
        job->widths[i] = (int)job->jpeg.comp_info[i].downsampled_width;
        job->heights[i] = (int)job->jpeg.comp_info[i].downsampled_height;
    }
    job->status = !job->image || copy_planes(job) ? NVJPEG_STATUS_SUCCESS : NVJPEG_STATUS_EXECUTION_FAILED;
}

static nvjpegStatus_t run(Job *job, const unsigned char *data, size_t length) {
    job->jpeg.err = jpeg_std_error(&job->errors);
    job->errors.error_exit = on_error;
    job->errors.emit_message = on_message;
    job->status = NVJPEG_STATUS_BAD_JPEG;
    if (!setjmp(job->escape)) read_file(job, data, length); // NOLINT(cert-err52-cpp)
    jpeg_destroy_decompress(&job->jpeg);
    return job->status;
}

// The subsampling only says that the file is one of a known kind.
nvjpegStatus_t nvjpegGetImageInfo(nvjpegHandle_t, const unsigned char *data, size_t length, int *nComponents,
                                  nvjpegChromaSubsampling_t *subsampling, int *widths, int *heights) {
    Job job = {};
    job.widths = widths;
    job.heights = heights;
    const nvjpegStatus_t status = run(&job, data, length);
    *nComponents = job.components;
    *subsampling = NVJPEG_CSS_444;
    return status;
}

nvjpegStatus_t nvjpegDecode(nvjpegHandle_t, nvjpegJpegState_t, const unsigned char *data, size_t length,
                            nvjpegOutputFormat_t output_format, nvjpegImage_t *destination, cudaStream_t stream) {
    if (output_format != NVJPEG_OUTPUT_YUV) return NVJPEG_STATUS_IMPLEMENTATION_NOT_SUPPORTED;
    return run(&(Job){.image = destination, .stream = stream}, data, length);
}
