// Calibrating a model with samples that Python gives, one at a time.
#include "native.h"

typedef struct {
    PyObject *read;  // from an index to a list of feeds
    PyObject *feeds; // the latest, which the rest describes
    size_t count;
    stoker_tensor *tensors;
    Py_buffer *views;
} Samples;

static void drop_sample(Samples *samples) {
    for (size_t i = 0; i < samples->count; i++) PyBuffer_Release(&samples->views[i]);
    PyMem_Free(samples->views);
    PyMem_Free(samples->tensors);
    Py_XDECREF(samples->feeds);
    *samples = (Samples){samples->read};
}

static bool take_sample(Samples *samples, size_t index) {
    drop_sample(samples);
    samples->feeds = PyObject_CallFunction(samples->read, "n", (Py_ssize_t)index);
    if (!samples->feeds) return false;
    const size_t count = (size_t)PyList_Size(samples->feeds);
    samples->tensors = PyMem_Calloc(count, sizeof *samples->tensors);
    samples->views = PyMem_Calloc(count, sizeof *samples->views);
    if (!samples->tensors || !samples->views) return PyErr_NoMemory();
    samples->count = count;
    PyObject *stream;
    for (size_t i = 0; i < count; i++)
        if (!read_tensor(PyList_GetItem(samples->feeds, (Py_ssize_t)i), false, &samples->tensors[i], &samples->views[i],
                         &stream))
            return false;
    return true;
}

// It runs on the caller's thread, so an exception stays set for native_calibrate().
static stoker_status read_sample(void *user, const stoker_model *, size_t index, const stoker_tensor **inputs,
                                 size_t *count) {
    Samples *samples = user;
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool taken = take_sample(samples, index);
    PyGILState_Release(state);
    *inputs = samples->tensors;
    *count = samples->count;
    return taken ? STOKER_OK : STOKER_INVALID;
}

PyObject *native_calibrate(PyObject *, PyObject *arguments) {
    const char *path;
    PyObject *tuple;
    Py_ssize_t count;
    Samples samples = {};
    stoker_calibration calibration = {sizeof calibration, .read = read_sample, .user = &samples};
    if (!PyArg_ParseTuple(arguments, "yO!nOd", &path, &PyTuple_Type, &tuple, &count, &samples.read,
                          &calibration.tolerance))
        return nullptr;
    calibration.samples = (size_t)count;
    stoker_options options;
    stoker_model *model = nullptr;
    char *report = nullptr;
    if (read_options(tuple, &options)) {
        stoker_status status;
        WITHOUT_GIL(status = stoker_model_calibrate(path, &options, &calibration, &model, &report));
        if (!PyErr_Occurred()) (void)succeeded(status);
    }
    free_options(&options);
    drop_sample(&samples);
    PyObject *described = describe_model(model);
    PyObject *result = described ? Py_BuildValue("Ns", described, report) : nullptr;
    free(report);
    return result;
}
