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
    if (capsule) return Py_BuildValue("NN", capsule, describe_device(stoker_vision_model(vision)));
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

static PyObject *run_files(stoker_vision *vision, PyObject *files, stoker_picture *pictures, stoker_result *results) {
    const size_t count = (size_t)PyTuple_Size(files);
    stoker_status status;
    WITHOUT_GIL(status = stoker_vision_run(vision, pictures, count, results));
    return succeeded(status) ? tuple_of(results, count, sizeof *results, describe_result) : nullptr;
}

PyObject *native_run_vision(PyObject *, PyObject *arguments) {
    PyObject *capsule, *files;
    if (!PyArg_ParseTuple(arguments, "OO!", &capsule, &PyTuple_Type, &files)) return nullptr;
    stoker_vision *vision = PyCapsule_GetPointer(capsule, VISION_CAPSULE);
    if (!vision) return nullptr;
    stoker_picture *pictures = read_files(files);
    if (!pictures) return nullptr;
    stoker_result *results = PyMem_Calloc((size_t)PyTuple_Size(files), sizeof *results);
    PyObject *described = results ? run_files(vision, files, pictures, results) : PyErr_NoMemory();
    PyMem_Free(pictures);
    PyMem_Free(results);
    return described;
}
