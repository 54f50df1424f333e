// Detecting and classifying. The package gives a detector or classifier to one thread at a time.
#include "native.h"

static void destroy_vision(PyObject *capsule) {
    stoker_vision *vision = PyCapsule_GetPointer(capsule, VISION_CAPSULE);
    WITHOUT_GIL(stoker_vision_destroy(vision));
}

// For "O&": None stays null, and bytes give their memory, which is a path or three floats.
static int optional_bytes(PyObject *object, void *address) {
    return object == Py_None || (*(const char **)address = PyBytes_AsString(object));
}

PyObject *native_load_vision(PyObject *, PyObject *arguments) {
    stoker_options model;
    stoker_vision_options options = {.size = sizeof options, .model = &model};
    int detector;
    const char *path, *mean = nullptr, *scale = nullptr;
    PyObject *tuple;
    if (!PyArg_ParseTuple(arguments, "pyO!O&(iiii)dO&O&ii", &detector, &path, &PyTuple_Type, &tuple, optional_bytes,
                          &options.labels, &options.decoder, &options.fit, &options.resize, &options.channels,
                          &options.crop, optional_bytes, &mean, optional_bytes, &scale, &options.head, &options.top))
        return nullptr;
    options.mean = (const float *)mean;
    options.scale = (const float *)scale;
    stoker_vision *vision = nullptr;
    if (read_options(tuple, &model)) {
        stoker_status status;
        WITHOUT_GIL(status = (detector ? stoker_detector_load : stoker_classifier_load)(path, &options, &vision));
        (void)succeeded(status);
    }
    free_options(&model);
    PyObject *capsule = vision ? PyCapsule_New(vision, VISION_CAPSULE, destroy_vision) : nullptr;
    if (capsule)
        return Py_BuildValue("NNN", capsule, describe_device(stoker_vision_model(vision)),
                             PyLong_FromVoidPtr(stoker_vision_stream(vision)));
    stoker_vision_destroy(vision);
    return nullptr;
}

PyObject *native_set_limits(PyObject *, PyObject *arguments) {
    PyObject *capsule;
    float score, iou;
    Py_ssize_t most;
    if (!PyArg_ParseTuple(arguments, "Offn", &capsule, &score, &iou, &most)) return nullptr;
    stoker_vision *vision = PyCapsule_GetPointer(capsule, VISION_CAPSULE);
    if (!vision || !succeeded(stoker_detector_set_limits(vision, score, iou, (size_t)most))) return nullptr;
    return Py_NewRef(Py_None);
}

PyObject *native_wait_vision(PyObject *, PyObject *arguments) {
    PyObject *capsule;
    unsigned long long stream;
    if (!PyArg_ParseTuple(arguments, "OK", &capsule, &stream)) return nullptr;
    stoker_vision *vision = PyCapsule_GetPointer(capsule, VISION_CAPSULE);
    if (!vision || !succeeded(stoker_vision_wait(vision, (void *)(uintptr_t)stream))) return nullptr;
    return Py_NewRef(Py_None);
}

static PyObject *describe_finding(const void *item) {
    const stoker_finding *finding = item;
    const float *box = finding->box;
    return Py_BuildValue("iNf[ffff]", finding->class_index, text_or_none(finding->label), finding->score, box[0],
                         box[1], box[2], box[3]);
}

static PyObject *describe_result(const void *item) {
    const stoker_result *result = item;
    if (result->status) return text_or_none(result->error);
    return Py_BuildValue("iiNn", result->width, result->height,
                         tuple_of(result->findings, result->count, sizeof *result->findings, describe_finding),
                         (Py_ssize_t)result->dropped);
}

static bool read_file(PyObject *item, stoker_picture *file) {
    *file = (stoker_picture){PyBytes_AsString(item)};
    if (file->data) file->bytes = (size_t)PyBytes_Size(item);
    return file->data;
}

static bool read_frame(PyObject *item, stoker_format format, stoker_frame *frame) {
    unsigned long long data, pitch, chroma, chroma_pitch;
    int memory, width, height;
    if (!PyArg_ParseTuple(item, "iiiKKKK", &memory, &width, &height, &data, &pitch, &chroma, &chroma_pitch))
        return false;
    *frame = (stoker_frame){format, (stoker_memory)memory,           width,       height, (const void *)(uintptr_t)data,
                            pitch,  (const void *)(uintptr_t)chroma, chroma_pitch};
    return true;
}

// `pictures` has room for either kind. With no format, they are files.
static PyObject *run_items(stoker_vision *vision, PyObject *items, stoker_format format, void *pictures,
                           stoker_result *results) {
    const size_t count = (size_t)PyTuple_Size(items);
    for (size_t i = 0; i < count; i++) {
        PyObject *item = PyTuple_GetItem(items, (Py_ssize_t)i);
        if (!(format ? read_frame(item, format, (stoker_frame *)pictures + i)
                     : read_file(item, (stoker_picture *)pictures + i)))
            return nullptr;
    }
    stoker_status status;
    WITHOUT_GIL(status = format ? stoker_vision_run_frames(vision, pictures, count, results)
                                : stoker_vision_run(vision, pictures, count, results));
    return succeeded(status) ? tuple_of(results, count, sizeof *results, describe_result) : nullptr;
}

PyObject *native_run_vision(PyObject *, PyObject *arguments) {
    PyObject *capsule, *items;
    int format;
    if (!PyArg_ParseTuple(arguments, "OO!i", &capsule, &PyTuple_Type, &items, &format)) return nullptr;
    stoker_vision *vision = PyCapsule_GetPointer(capsule, VISION_CAPSULE);
    if (!vision) return nullptr;
    void *pictures = PyMem_Calloc((size_t)PyTuple_Size(items), sizeof(stoker_frame));
    stoker_result *results = PyMem_Calloc((size_t)PyTuple_Size(items), sizeof *results);
    PyObject *described =
        pictures && results ? run_items(vision, items, (stoker_format)format, pictures, results) : PyErr_NoMemory();
    PyMem_Free(pictures);
    PyMem_Free(results);
    return described;
}
