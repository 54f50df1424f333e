// What the files of the extension stoker._native share. Of Stoker it uses only stoker.h and the command's search of
// folders, and of Python the limited API.
//
// The library's objects are capsules, which the package's classes wrap; _native.pyi lists the functions. The GIL guards
// all of the extension's own state, and is released around every call that may take long.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <stoker.h>

#define MODEL_CAPSULE "stoker.model"
#define SESSION_CAPSULE "stoker.session"
#define BLOCK_CAPSULE "stoker.block"
#define VISION_CAPSULE "stoker.vision"

enum { TYPE_LIMIT = STOKER_BFLOAT16 + 1 };

#define WITHOUT_GIL(...)                                                                                               \
    do {                                                                                                               \
        PyThreadState *const suspended = PyEval_SaveThread();                                                          \
        __VA_ARGS__;                                                                                                   \
        PyEval_RestoreThread(suspended);                                                                               \
    } while (0)

// Whether a call of the library succeeded. If not, it raises stoker.Error.
bool succeeded(stoker_status status);
// Raises stoker.Error and gives false. The format is PyUnicode_FromFormat()'s.
bool refuse(stoker_status status, const char *format, ...);

// The `kind` of a stoker.Error.
const char *error_kind(stoker_status status);

// A new reference to a string that keeps bytes which are not UTF-8, or to None for null.
PyObject *text_or_none(const char *text);
PyObject *shape_tuple(int rank, const int64_t *shape);
// A tuple of make(&items[i]), for items of `size` bytes.
PyObject *tuple_of(const void *items, size_t count, size_t size, PyObject *(*make)(const void *item));
// An uninitialised NumPy array. `*data` is its memory.
PyObject *new_array(stoker_type type, int rank, const int64_t *shape, void **data);

// Reads the tuple of _options.model_options(). Call free_options(), even after a failure.
bool read_options(PyObject *tuple, stoker_options *options);
void free_options(const stoker_options *options);
// Passes the library's lines to the logger "stoker".
stoker_log log_to_python;
// The name and the detail of a model's device.
PyObject *describe_device(const stoker_model *model);
// What load() of _native.pyi gives. It takes over the model, which is null if an error is set.
PyObject *describe_model(stoker_model *model);
// A feed is a name, a type, either a dense array or a DLPack capsule, which has a type of its own, and the stream on
// which it is ready, or None. Release `view`, which must start zeroed, when the tensor is no longer needed.
bool read_tensor(PyObject *feed, bool written, stoker_tensor *tensor, Py_buffer *view, PyObject **stream);
// The items of a tuple of bytes. Free them with PyMem_Free().
stoker_picture *read_files(PyObject *files);

typedef struct Block Block;

typedef struct {
    stoker_model *model; // which `session` keeps alive
    stoker_session *session;
    size_t output_count; // the model's
    bool subset;         // the session was last set to some of them
    void *stream;        // and to this stream
    Block *idle;         // the latest used first
    Block *captured;     // a graph of the user's may use these for as long as the session lives
} Session;

// GPU memory for one output. A block in use keeps its session alive, and then goes back to that session's idle ones.
// Or else it is a picture, and keeps its album alive.
struct Block {
    stoker_tensor tensor;
    Session *session;
    PyObject *owner; // the session's or the album's capsule, while the block is in use
    bool captured;
    Block *next;
    stoker_album *album;
    size_t index; // in the album
};

// The capsule of a block of this size, from the session in the capsule `owner`.
PyObject *block_take(PyObject *owner, size_t bytes, Block **block);
// Frees a session's idle blocks, but for the latest `kept`.
void blocks_trim(Session *session, size_t kept);
void blocks_free(Block *block); // and those that follow it
// Keeps a block from its next use until the work that is now queued on `stream` is done.
void block_wait(Block *block, void *stream);
// A new array with a copy of the block.
PyObject *block_download(const Block *block);

// Describes the GPU tensor in a DLPack capsule, which stays the producer's. `tensor->name` must be set.
bool dlpack_read(PyObject *capsule, bool written, stoker_tensor *tensor);

typedef PyObject *Function(PyObject *module, PyObject *arguments);
Function native_load, native_calibrate, native_metadata, native_open_session, native_run, native_finish, native_build,
    native_specialise, native_check_rows, native_save, native_is_dense, native_exchange, native_export, native_download,
    native_open_reader, native_decode, native_load_vision, native_set_limits, native_wait_vision, native_layout,
    native_run_vision, native_list_pictures;
