/* Stoker: an inference runtime for NVIDIA GPUs. This is the whole public interface; it compiles as C99 and as C++.
 *
 * A call that can fail returns a status, leaves nothing to free, and sets stoker_last_error(). Every destroy accepts
 * NULL. An options struct starts with its size: zero it, set `size`, then set what you need. The library never prints
 * and never exits. */
#ifndef STOKER_H
#define STOKER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define STOKER_API __attribute__((visibility("default")))
#define STOKER_MAX_RANK 8
#define STOKER_ALIGNMENT 128

typedef enum stoker_status {
    STOKER_OK = 0,
    STOKER_INVALID,     /* the model, tensor, picture or argument is wrong */
    STOKER_UNSUPPORTED, /* it is valid, but Stoker cannot run it */
    STOKER_IO,          /* a file could not be read or written */
    STOKER_NO_MEMORY,
    STOKER_DEVICE /* no GPU, or the driver or the kernel compiler failed */
} stoker_status;

/* One line on the calling thread's latest failure; valid until its next failure. */
STOKER_API const char *stoker_last_error(void);
STOKER_API const char *stoker_version(void);

/* Tensors */

/* The numbers are ONNX's. */
typedef enum stoker_type {
    STOKER_NO_TYPE = 0,
    STOKER_FLOAT32 = 1,
    STOKER_UINT8 = 2,
    STOKER_INT8 = 3,
    STOKER_UINT16 = 4,
    STOKER_INT16 = 5,
    STOKER_INT32 = 6,
    STOKER_INT64 = 7,
    STOKER_BOOL = 9,
    STOKER_FLOAT16 = 10,
    STOKER_FLOAT64 = 11,
    STOKER_UINT32 = 12,
    STOKER_UINT64 = 13,
    STOKER_BFLOAT16 = 16
} stoker_type;

/* NumPy's name of a type, and the bytes of one element; NULL and 0 for a number that is no stoker_type. */
STOKER_API const char *stoker_type_name(stoker_type type);
STOKER_API size_t stoker_type_size(stoker_type type);

typedef enum stoker_memory { STOKER_HOST = 0, STOKER_GPU } stoker_memory;

/* It does not own `data`. */
typedef struct stoker_tensor {
    const char *name;
    stoker_type type;
    int rank;
    int64_t shape[STOKER_MAX_RANK];
    stoker_memory memory;
    void *data;
    size_t bytes;           /* the size of the memory at `data`, or from its lowest element if a stride is negative */
    const int64_t *strides; /* of an input, in elements; NULL if it is dense and row-major, as outputs always are */
} stoker_tensor;

/* An input or output as the file declares it. A free dimension has shape -1 and a name or formula in `dim_names`. */
typedef struct stoker_port {
    const char *name;
    stoker_type type;
    int rank; /* -1 when it is unknown */
    int64_t shape[STOKER_MAX_RANK];
    const char *dim_names[STOKER_MAX_RANK];
} stoker_port;

/* Models */

typedef enum stoker_precision {
    STOKER_PRECISION_DEFAULT = 0, /* the file's types, with TF32 products on the GPU */
    STOKER_PRECISION_EXACT,       /* the file's types, no TF32 */
    STOKER_PRECISION_FP16,        /* float16 products on the GPU; a run that overflows is redone in the file's types */
    STOKER_PRECISION_INT8,        /* the same, with quantised products in eight bits; see stoker_model_calibrate() */
    STOKER_PRECISION_FP8          /* likewise with E4M3 floats, from compute capability 8.9; it must be calibrated */
} stoker_precision;

/* Such as "fp16"; NULL for a number that is no precision. */
STOKER_API const char *stoker_precision_name(stoker_precision precision);

/* The range of a named free dimension; a run outside it is refused. */
typedef struct stoker_dim {
    const char *name;
    int64_t min, opt, max;
} stoker_dim;

/* Reports on slow work, such as compiling kernels. It may be called on any thread, but on one at a time. */
typedef void stoker_progress(void *user, const char *task, size_t done, size_t total);

typedef enum stoker_level { STOKER_LOG_INFO = 0, STOKER_LOG_WARNING } stoker_level;

/* Gets one line on a decision of Stoker's, such as a build. Threads may call it at once. It must not call Stoker. */
typedef void stoker_log(void *user, stoker_level level, const char *message);

/* The source of all of a model's GPU memory. Any thread may call it, with the model's context current. */
typedef struct stoker_allocator {
    void *(*allocate)(void *user, size_t bytes); /* aligned to STOKER_ALIGNMENT and idle on every stream, or NULL */
    void (*free)(void *user, void *pointer);     /* no work of Stoker's uses it any longer */
    void *user;
} stoker_allocator;

typedef struct stoker_options {
    size_t size;
    const char *device; /* "auto" (or NULL), "cpu", "cuda" or "cuda:N" */
    stoker_precision precision;
    const stoker_dim *dims;
    size_t dim_count;
    int threads; /* host threads; 0 for every core that the process may use */
    stoker_progress *progress;
    void *progress_user;
    stoker_log *log;
    void *log_user;
    void *context; /* a CUcontext to work in, which must outlive the model; NULL for the GPU's primary one */
    stoker_allocator allocator;
    const char *const *plugins; /* the paths of shared libraries with further operators */
    size_t plugin_count;
    int force_precision; /* if not 0, even the default precision replaces that of an engine file */
    size_t copy_files;   /* ignored: a model always holds a copy of its files */
    /* "auto" (or NULL): TensorRT for its own plans, and Stoker for all else. "stoker" refuses a plan, and "tensorrt"
     * builds an ONNX file with TensorRT too. Its plugins are then TensorRT's; see docs/tensorrt.md. */
    const char *executor;
    size_t may_capture; /* if not 0, no thread waits for the whole GPU, so TensorRT's runs may be captured as graphs */
} stoker_options;

typedef struct stoker_model stoker_model;

/* Describes an ONNX file or an engine file as a JSON object, every unsupported operator and attribute included. It
 * needs no GPU, except to load a TensorRT plan. Free `*json` with free(). */
STOKER_API stoker_status stoker_inspect(const char *path, char **json);

/* Reads and checks an ONNX file, an engine file or a TensorRT plan. Kernels are built by stoker_model_build(), or else
 * by the first run. `options` may be NULL. An engine keeps its precision if theirs is an unforced default, and each of
 * its dimensions that they do not name. It holds machine code, so trust it as you would a program. Threads may share a
 * model. */
STOKER_API stoker_status stoker_model_load(const char *path, const stoker_options *options, stoker_model **model);

/* Gives the host inputs of one sample for `model`, valid until the next call. It is asked for some samples again. */
typedef stoker_status stoker_sample_reader(void *user, const stoker_model *model, size_t index,
                                           const stoker_tensor **inputs, size_t *input_count);

typedef struct stoker_calibration {
    size_t size;
    size_t samples;
    stoker_sample_reader *read;
    void *user;
    double tolerance; /* of the relative error at the last products; 0 for 0.05 */
    /* With no `read`: the paths of `samples` pictures, and a detector or classifier of the model that prepares them. */
    const char *const *pictures;
    const struct stoker_vision *vision;
} stoker_calibration;

/* stoker_model_load() with STOKER_PRECISION_INT8 or FP8 for a model that has no scales: it finds them on the CPU, and
 * leaves as many layers wide as the tolerance needs. stoker_model_save() keeps them. `json` may be NULL, and else gets
 * the report of docs/quantising.md, to be freed with free(). */
STOKER_API stoker_status stoker_model_calibrate(const char *path, const stoker_options *options,
                                                const stoker_calibration *calibration, stoker_model **model,
                                                char **json);

/* Sessions keep their model alive, so the order of destroys is free. */
STOKER_API void stoker_model_destroy(stoker_model *model);

/* What these return lives as long as the model. */
STOKER_API const stoker_port *stoker_model_inputs(const stoker_model *model, size_t *count);
STOKER_API const stoker_port *stoker_model_outputs(const stoker_model *model, size_t *count);
/* The ranges that are in force: those of the options and of an engine file. */
STOKER_API const stoker_dim *stoker_model_dims(const stoker_model *model, size_t *count);
/* Gives ranges to dimensions that are still free, as `dims` does at a load, but even one with a single value stays
 * free. The model must have no session or build yet, and no other thread may be using it. */
STOKER_API stoker_status stoker_model_set_dims(stoker_model *model, const stoker_dim *dims, size_t count);
/* The value of one of the file's metadata properties, or NULL. */
STOKER_API const char *stoker_model_metadata(const stoker_model *model, const char *key);
/* The UTF-8 names of so many classes: a label file's, which must have as many, or with no `path` the model's own.
 * `*names` is NULL if the model does not have as many. It is one block, to be freed with free(). */
STOKER_API stoker_status stoker_model_labels(const stoker_model *model, const char *path, size_t classes,
                                             const char ***names);
/* "cpu" or "cuda:N". `*detail`, if asked for, names the card, or says why "auto" took the CPU. */
STOKER_API const char *stoker_model_device(const stoker_model *model, const char **detail);

/* Upper bounds of the GPU memory that Stoker allocates, for dense inputs of any shape within the ranges. */
typedef struct stoker_needs {
    size_t size;
    size_t model_bytes, session_bytes; /* the second is for each session */
} stoker_needs;

/* Builds now all that runs within the ranges need. Every free dimension of the inputs must have one. `needs` may be
 * NULL. STOKER_UNSUPPORTED, with the reason, if the model must be built for each shape; it then still runs. */
STOKER_API stoker_status stoker_model_build(stoker_model *model, stoker_needs *needs);
/* Gives inputs of these shapes tuned kernels of their own from now on, as the `opt` shape has. It builds them now. */
STOKER_API stoker_status stoker_model_specialise(stoker_model *model, const stoker_tensor *inputs, size_t input_count);

/* Succeeds if inputs like these, but for their first dimension, may share a run with those of strangers: row i of every
 * output is shown to depend on row i of the inputs alone. Else STOKER_UNSUPPORTED, with the reason. No data is read. */
STOKER_API stoker_status stoker_model_check_rows(const stoker_model *model, const stoker_tensor *inputs,
                                                 size_t input_count);

/* Writes an engine file: the graph, weights, precision and dimensions, and the kernels that have been built.
 * If it fails, a file at `path` stays as it was. */
STOKER_API stoker_status stoker_model_save(const stoker_model *model, const char *path);

/* Fills the data of a dense host tensor, which is otherwise ready to be an input, with made-up values that the model is
 * likely to accept; docs/command.md says which. The same seed gives the same values. */
STOKER_API stoker_status stoker_model_sample(const stoker_model *model, const stoker_tensor *input, uint64_t seed);
/* Runs the model and the CPU executor on host inputs, and compares their outputs. If an error is above `tolerance`, it
 * searches for the first node that departs. A negative tolerance is the usual one of the model's precision. A departure
 * is no failure of the call: the verdict is in the JSON object of docs/command.md. Free `*json` with free(). */
STOKER_API stoker_status stoker_model_verify(stoker_model *model, const stoker_tensor *inputs, size_t input_count,
                                             double tolerance, char **json);

/* Memory on the model's GPU, for programs with no CUDA code of their own. Free it once no work uses it, and before
 * destroying the model. */
STOKER_API stoker_status stoker_gpu_allocate(stoker_model *model, size_t bytes, void **pointer);
STOKER_API void stoker_gpu_free(stoker_model *model, void *pointer);
/* Copies between any two of host and GPU memory, and waits. */
STOKER_API stoker_status stoker_gpu_copy(stoker_model *model, void *to, const void *from, size_t bytes);

/* Sessions */

typedef struct stoker_session stoker_session;

/* A session holds the working memory of one run at a time. */
STOKER_API stoker_status stoker_session_create(stoker_model *model, stoker_session **session);
STOKER_API void stoker_session_destroy(stoker_session *session);

/* From now on the session's outputs are these, in this order, and what only the others need is not computed. NULL
 * brings back all of the model's, in the model's order. */
STOKER_API stoker_status stoker_session_set_outputs(stoker_session *session, const char *const *names, size_t count);

/* Gets ready for inputs of these names, types, shapes and strides, building kernels if need be. Their data is not read
 * and may be NULL, but for a small input whose values decide a shape or a branch. It describes each of the session's
 * outputs in `outputs`, with `data` NULL and `bytes` the memory that the output needs. Where a size depends on the
 * data, the shape is its upper bound. */
STOKER_API stoker_status stoker_session_prepare(stoker_session *session, const stoker_tensor *inputs,
                                                size_t input_count, stoker_tensor *outputs, size_t output_count);

/* Whether a run on these inputs would start at once, with nothing to build or allocate; 0 too if they are wrong. */
STOKER_API int stoker_session_is_ready(stoker_session *session, const stoker_tensor *inputs, size_t input_count);

/* Runs the model and waits for it. Inputs go by name, in any order. `outputs` has one tensor for each of the session's
 * outputs, with `memory`, `data` and `bytes` set; the call sets the rest. Work on GPU tensors must have finished, or be
 * ordered before the session's stream. With shapes that the session is ready for, a run allocates nothing.
 *
 * If the session's stream is being captured, the run is only added to that graph, like a start. */
STOKER_API stoker_status stoker_session_run(stoker_session *session, const stoker_tensor *inputs, size_t input_count,
                                            stoker_tensor *outputs, size_t output_count);

/* Queues a run and returns. Work that is queued on the session's stream afterwards may use the GPU outputs. All of the
 * tensors' memory must stay until the run has ended. Another run may follow at once, unless an output is on the host.
 */
STOKER_API stoker_status stoker_session_start(stoker_session *session, const stoker_tensor *inputs, size_t input_count,
                                              stoker_tensor *outputs, size_t output_count);
/* Waits for the runs that were started, and fails if one did. It fills the latest one's host outputs, and sets the true
 * shapes in `outputs`, which may be NULL. After a capture, wait for your own launch of the graph before you call it. */
STOKER_API stoker_status stoker_session_finish(stoker_session *session, stoker_tensor *outputs, size_t output_count);

/* The session's own CUDA stream, or NULL on the CPU. It lives as long as the session, and runs go on it by default. */
STOKER_API void *stoker_session_stream(const stoker_session *session);
/* Puts later runs on `stream`, after the earlier ones: a CUDA stream of the model's context, with NULL for the default
 * one. */
STOKER_API stoker_status stoker_session_set_stream(stoker_session *session, void *stream);
/* These make later runs wait, on the GPU, for the work that is now queued on a stream of any context, or for a CUDA
 * event. They return at once. One thread at a time may call them, even during a run. */
STOKER_API stoker_status stoker_session_wait(stoker_session *session, void *stream);
STOKER_API stoker_status stoker_session_wait_event(stoker_session *session, void *event);
/* Waits on the host for the session's own stream, and so for all that those two were given. Any thread may call it. */
STOKER_API stoker_status stoker_session_catch_up(stoker_session *session);

/* Has later runs measure their times on the GPU, which costs each a few microseconds. */
STOKER_API stoker_status stoker_session_set_timing(stoker_session *session, int on);

typedef struct stoker_stats {
    size_t size;
    size_t kernels;      /* launches in one run; steps on the CPU */
    size_t arena_bytes;  /* the session's memory for tensors between kernels */
    size_t live_bytes;   /* the largest sum of those tensors that is alive at once */
    size_t weight_bytes; /* constants, as the device holds them */
    double copy_in_ms, execute_ms,
        copy_out_ms; /* by the GPU's clock, of the latest run that was waited for, if timed */
    int specialised; /* the kernels are for these shapes alone */
    int captured;    /* the latest run went into a graph of the caller's */
} stoker_stats;

/* The figures of the shapes last prepared or run. */
STOKER_API stoker_status stoker_session_stats(const stoker_session *session, stoker_stats *stats);

/* Does stoker_session_run(), and then repeats it for some seconds to time each kernel. It describes the kernels, with
 * their nodes and the device's limits, as the JSON object of docs/command.md. Free `*json` with free(). */
STOKER_API stoker_status stoker_session_profile(stoker_session *session, const stoker_tensor *inputs,
                                                size_t input_count, stoker_tensor *outputs, size_t output_count,
                                                char **json);

/* Plugins. A plugin is a shared library that defines stoker_plugin_entry. It needs this header, but not libstoker. */

#define STOKER_PLUGIN_VERSION 1

/* One of the three is not NULL. A single number is a list of one. */
typedef struct stoker_attribute {
    const char *name;
    size_t count;
    const int64_t *integers;
    const float *reals;
    const char *text;
} stoker_attribute;

/* As for cuLaunchKernel(). */
typedef struct stoker_kernel {
    void *function; /* a CUfunction */
    unsigned grid[3], block[3], shared_bytes;
    void **arguments;
} stoker_kernel;

/* A node in one session, for one set of shapes. From set_up() on, its tensors are dense and never move. */
typedef struct stoker_node {
    const char *name;
    const stoker_attribute *attributes;
    size_t attribute_count;
    const stoker_tensor *inputs;
    size_t input_count;
    stoker_tensor *outputs;
    size_t output_count;
    size_t workspace_bytes;
    void *workspace; /* on the device; it keeps nothing from one run to the next */
    void *state;     /* the plugin's own */
    void *stream;    /* a CUDA stream, in enqueue() */
    /* On a GPU. Both give NULL, or else the reason for a failure. The first compiles CUDA source that defines
     * `extern "C" __global__ void run(...)`, through Stoker's cache. The second copies the kernel's arguments. */
    const char *(*compile)(struct stoker_node *node, const char *source, void **function);
    const char *(*launch)(struct stoker_node *node, const stoker_kernel *kernel);
} stoker_node;

/* Gives NULL, or else the reason for a failure. Threads may call it at once, for different nodes. */
typedef const char *stoker_node_call(stoker_node *node);

/* Only `name` and `shape` are required. On a GPU, all but `shape` are called with the model's context current. */
typedef struct stoker_operator {
    const char *domain, *name;
    /* Sets each output's type, rank and shape, and `workspace_bytes`. Only constants have `data` here, on the host. */
    stoker_node_call *shape;
    stoker_node_call *set_up;
    void (*tear_down)(stoker_node *node); /* after a set_up() that succeeded */
    /* Gives its kernels to node->launch(), in order, and does nothing else. They become nodes of the model's graph, so
     * it is not called for each run. */
    stoker_node_call *launch;
    /* In place of `launch`: does anything on node->stream, in each run, between two graphs. */
    stoker_node_call *enqueue;
    stoker_node_call *compute; /* on the CPU */
} stoker_operator;

typedef struct stoker_plugin {
    int version; /* STOKER_PLUGIN_VERSION */
    const stoker_operator *operators;
    size_t operator_count;
} stoker_plugin;

STOKER_API extern const stoker_plugin stoker_plugin_entry;

/* The cache of kernels and tuning choices on disk. These need no GPU, and other processes may use it meanwhile. */

/* Describes the cache as a JSON object. Free `*json` with free(). */
STOKER_API stoker_status stoker_cache_list(char **json);
/* Removes the entries that were used longest ago until the cache is within its limit, as a build does. */
STOKER_API stoker_status stoker_cache_prune(void);
STOKER_API stoker_status stoker_cache_clear(void);

/* Pictures */

/* A picture with more pixels is refused before anything is allocated for it. */
#define STOKER_MAX_PIXELS (1 << 28)

/* Rows from top to bottom with no gaps, three bytes a pixel: red, green, blue. */
typedef struct stoker_image {
    int width, height;
    uint8_t *pixels;
} stoker_image;

/* Decodes a JPEG, PNG or WebP file's bytes on the host and turns the picture upright by its EXIF orientation. A cut or
 * damaged file is an error. Free `image->pixels` with free(). */
STOKER_API stoker_status stoker_image_decode(const void *file, size_t bytes, stoker_image *image);
/* The same from the file's header alone: it sets the size, and no pixels. */
STOKER_API stoker_status stoker_image_measure(const void *file, size_t bytes, stoker_image *image);

/* The bytes of a JPEG, PNG or WebP file, in host memory. */
typedef struct stoker_picture {
    const void *data;
    size_t bytes;
} stoker_picture;

/* The last two need a GPU, and leave to the host the files that they cannot decode. */
typedef enum stoker_decoder {
    STOKER_DECODER_AUTO = 0, /* Stoker's own on a GPU */
    STOKER_DECODER_LIBJPEG,  /* the host: libjpeg-turbo, libpng or libwebp */
    STOKER_DECODER_NVJPEG,   /* a few levels from libjpeg-turbo's pixels */
    STOKER_DECODER_STOKER    /* exactly libjpeg-turbo's pixels */
} stoker_decoder;

/* A reader decodes lists of files into the memory of its device, one call at a time. */
typedef struct stoker_reader stoker_reader;
/* The pictures of one such call. An album outlives later calls and keeps its reader alive. Any thread may use it. */
typedef struct stoker_album stoker_album;

typedef struct stoker_decoded {
    stoker_status status;
    const char *error;      /* NULL, or why this file failed; the fields below are then zero */
    stoker_decoder decoder; /* the one that decoded it */
    stoker_memory memory;
    stoker_image image; /* upright */
} stoker_decoded;

/* Of `options`, which may be NULL, it takes the device, threads, log, context and allocator. */
STOKER_API stoker_status stoker_reader_create(const stoker_options *options, stoker_decoder decoder,
                                              stoker_reader **reader);
STOKER_API void stoker_reader_destroy(stoker_reader *reader);
/* As stoker_model_device(). */
STOKER_API const char *stoker_reader_device(const stoker_reader *reader, const char **detail);
/* Decodes the files side by side, and waits. A bad file fails its own picture alone, as does one too large for the
 * memory. That of destroyed albums is used again, so a warm call allocates nothing but what the host's libraries do. */
STOKER_API stoker_status stoker_reader_decode(stoker_reader *reader, const stoker_picture *files, size_t count,
                                              stoker_album **album);

/* One for each file, in order. They and what they point at live as long as the album. */
STOKER_API const stoker_decoded *stoker_album_pictures(const stoker_album *album);
/* Copies a picture's pixels to the host, or from one place on the GPU to another, and waits. */
STOKER_API stoker_status stoker_album_copy(const stoker_album *album, size_t index, void *to);
/* Keeps the album's memory from its next use until the work that is now queued on a CUDA stream is done, so that the
 * album may be destroyed while kernels read it. It returns at once. */
STOKER_API stoker_status stoker_album_wait(stoker_album *album, void *stream);
STOKER_API void stoker_album_destroy(stoker_album *album);

/* Detectors and classifiers. In each of these enums, 0 takes what suits the model, as docs/pictures.md says. */

/* The layout of a detector's output, for N candidates and C classes. */
typedef enum stoker_head {
    STOKER_HEAD_AUTO = 0, /* only where the output's shape leaves no doubt */
    STOKER_HEAD_YOLOV5,   /* [1, N, 5 + C]: centre, size, objectness, class scores */
    STOKER_HEAD_YOLOV8,   /* [1, 4 + C, N]: centre, size, class scores; YOLO11 too */
    STOKER_HEAD_YOLOX,    /* [1, N, 5 + C]: as YOLOv5, but relative to the cells of a grid */
    STOKER_HEAD_END2END   /* [1, N, 6]: corners, score, class; no suppression follows */
} stoker_head;

/* How a picture comes to the size of the model's input. */
typedef enum stoker_fit {
    STOKER_FIT_AUTO = 0,
    STOKER_FIT_LETTERBOX, /* whole, in the centre of a grey canvas */
    STOKER_FIT_CORNER,    /* whole, in the top left of a grey canvas */
    STOKER_FIT_STRETCH,   /* whole, with its proportions lost */
    STOKER_FIT_CROP       /* its centre alone */
} stoker_fit;

typedef enum stoker_resize {
    STOKER_RESIZE_AUTO = 0,
    STOKER_RESIZE_OPENCV,         /* OpenCV's INTER_LINEAR, which has no antialiasing */
    STOKER_RESIZE_PILLOW,         /* Pillow's BILINEAR, antialiased, as in torchvision */
    STOKER_RESIZE_PILLOW_BICUBIC, /* Pillow's BICUBIC */
    STOKER_RESIZE_OPENCV_BICUBIC  /* OpenCV's INTER_CUBIC */
} stoker_resize;

typedef enum stoker_channels { STOKER_CHANNELS_AUTO = 0, STOKER_CHANNELS_RGB, STOKER_CHANNELS_BGR } stoker_channels;

typedef struct stoker_vision_options {
    size_t size;
    const stoker_options *model; /* may be NULL; a free batch, height or width takes the `opt` of its stoker_dim */
    const char *labels;          /* the path of a UTF-8 file with a name a line; NULL for the model's own names */
    stoker_decoder decoder;
    stoker_fit fit;
    double crop; /* for STOKER_FIT_CROP, which it implies: the part of the shorter side that is kept, up to 1 */
    stoker_resize resize;
    stoker_channels channels;
    /* Three numbers each, in the model's channel order; the model gets (pixel - mean) * scale, with pixels from 0 to
     * 255. Both NULL takes what suits the model. Otherwise a NULL mean is 0 and a NULL scale is 1. */
    const float *mean, *scale;
    stoker_head head; /* detectors only */
    int top;          /* classifiers only: how many classes to report; 0 for STOKER_DEFAULT_TOP */
} stoker_vision_options;

#define STOKER_DEFAULT_TOP 5
#define STOKER_DEFAULT_SCORE 0.25F
#define STOKER_DEFAULT_IOU 0.45F

/* A model joined to everything between pictures and results. It serves one call at a time. */
typedef struct stoker_vision stoker_vision;

/* These load an ONNX or engine file and build its kernels, for pictures of every size. `options` may be NULL. */
STOKER_API stoker_status stoker_detector_load(const char *path, const stoker_vision_options *options,
                                              stoker_vision **vision);
STOKER_API stoker_status stoker_classifier_load(const char *path, const stoker_vision_options *options,
                                                stoker_vision **vision);
STOKER_API void stoker_vision_destroy(stoker_vision *vision);

/* For stoker_model_device(), stoker_model_metadata() and stoker_model_save(). It lives as long as `vision`. */
STOKER_API const stoker_model *stoker_vision_model(const stoker_vision *vision);

/* From the next run on, a detector keeps the boxes that score above `score`, but for those whose intersection over
 * union with a better box of their class is above `iou`. Both are from 0 to 1. It reports the best `max_detections` of
 * a picture; 0, the default, is all of them. Nothing is rebuilt. */
STOKER_API stoker_status stoker_detector_set_limits(stoker_vision *vision, float score, float iou,
                                                    size_t max_detections);

typedef struct stoker_finding {
    int class_index;
    const char *label; /* UTF-8, or NULL if the classes have no names; it lives as long as the stoker_vision */
    float score;
    float box[4]; /* x1, y1, x2, y2, inside the upright picture, in its pixels; zeros from a classifier */
} stoker_finding;

typedef struct stoker_result {
    stoker_status status;
    const char *error;              /* NULL, or why this picture failed; the fields below are then zero */
    int width, height;              /* upright */
    stoker_decoder decoder;         /* the one that decoded it; 0 for a frame */
    const stoker_finding *findings; /* best score first */
    size_t count;
    size_t dropped; /* detections beyond `max_detections` */
} stoker_result;

/* Fills one result for each picture; what they point at is valid until the next run. A bad picture fails its own result
 * alone, and the call fails only if the model cannot run. The pictures of one call are decoded in parallel, and share
 * batches where the model allows it; the first call that fills a batch may build kernels for it. Once it has met as
 * many and as large pictures and results, a run allocates nothing but what the host's decoders do. */
STOKER_API stoker_status stoker_vision_run(stoker_vision *vision, const stoker_picture *pictures, size_t count,
                                           stoker_result *results);
/* Frees the memory of decoded pictures, which otherwise stays as large as the largest call needed. */
STOKER_API void stoker_vision_trim(stoker_vision *vision);

typedef enum stoker_format {
    STOKER_FORMAT_RGB = 1,
    STOKER_FORMAT_BGR,
    STOKER_FORMAT_NV12 /* a plane of luma and one of U, V pairs for 2 x 2 pixels: BT.601 in the video range */
} stoker_format;

#define STOKER_MAX_FRAME_SIDE 65536

/* A picture that is already decoded, with a byte a sample and its rows from top to bottom. */
typedef struct stoker_frame {
    stoker_format format;
    stoker_memory memory;
    int width, height;
    const void *data;
    size_t pitch;        /* bytes from one row to the next; 0 if there are no gaps */
    const void *chroma;  /* NV12's second plane; NULL if it follows `height` rows of luma */
    size_t chroma_pitch; /* 0 for `pitch` */
} stoker_frame;

/* stoker_vision_run() for frames. Work on those in GPU memory must have finished, or be ordered by the calls below. */
STOKER_API stoker_status stoker_vision_run_frames(stoker_vision *vision, const stoker_frame *frames, size_t count,
                                                  stoker_result *results);
/* As stoker_session_stream() and stoker_session_wait(). */
STOKER_API void *stoker_vision_stream(const stoker_vision *vision);
STOKER_API stoker_status stoker_vision_wait(stoker_vision *vision, void *stream);
/* Has later calls measure their times on a GPU, as stoker_session_set_timing() does. The CPU's are always measured. */
STOKER_API stoker_status stoker_vision_set_timing(stoker_vision *vision, int on);
/* As stoker_session_stats(), but the times are summed over the model's runs in the latest call. */
STOKER_API stoker_status stoker_vision_stats(const stoker_vision *vision, stoker_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
