// The module itself, its exception, and the conversions that its functions share.
#include "native.h"

static PyObject *error_class, *logger, *numpy_empty, *dtypes[TYPE_LIMIT];

const char *error_kind(stoker_status status) {
    static const char *const kinds[] = {[STOKER_INVALID] = "invalid",
                                        [STOKER_UNSUPPORTED] = "unsupported",
                                        [STOKER_IO] = "io",
                                        [STOKER_NO_MEMORY] = "no_memory",
                                        [STOKER_DEVICE] = "device"};
    return kinds[status];
}

bool refuse(stoker_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    PyObject *error = message ? PyObject_CallFunction(error_class, "Ns", message, error_kind(status)) : nullptr;
    if (error) PyErr_SetObject(error_class, error);
    Py_XDECREF(error);
    return false;
}

bool succeeded(stoker_status status) { return status == STOKER_OK || refuse(status, "%s", stoker_last_error()); }

void log_to_python(void *, stoker_level level, const char *message) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result =
        PyObject_CallMethod(logger, level == STOKER_LOG_INFO ? "info" : "warning", "sN", "%s", text_or_none(message));
    if (!result) PyErr_WriteUnraisable(logger);
    Py_XDECREF(result);
    PyGILState_Release(state);
}

PyObject *text_or_none(const char *text) {
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape") : Py_NewRef(Py_None);
}

PyObject *tuple_of(const void *items, size_t count, size_t size, PyObject *(*make)(const void *item)) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item = make((const char *)items + (i * size));
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *extent_object(const void *extent) { return PyLong_FromLongLong(*(const int64_t *)extent); }

PyObject *shape_tuple(int rank, const int64_t *shape) {
    return tuple_of(shape, (size_t)rank, sizeof *shape, extent_object);
}

PyObject *new_array(stoker_type type, int rank, const int64_t *shape, void **data) {
    PyObject *extents = shape_tuple(rank, shape);
    PyObject *array = extents ? PyObject_CallFunctionObjArgs(numpy_empty, extents, dtypes[type], nullptr) : nullptr;
    Py_XDECREF(extents);
    Py_buffer view;
    if (!array || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) < 0) {
        Py_XDECREF(array);
        return nullptr;
    }
    // Nobody else has the array yet, so its memory cannot move.
    *data = view.buf;
    PyBuffer_Release(&view);
    return array;
}

static PyObject *import_from(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *object = module ? PyObject_GetAttrString(module, name) : nullptr;
    Py_XDECREF(module);
    return object;
}

// Fills `dtypes`, and gives them as a tuple with None for the numbers that are no type.
static PyObject *make_dtypes(void) {
    PyObject *extension = PyImport_ImportModule("ml_dtypes"); // which gives NumPy its bfloat16
    PyObject *dtype = extension ? import_from("numpy", "dtype") : nullptr;
    Py_XDECREF(extension);
    PyObject *tuple = dtype ? PyTuple_New(TYPE_LIMIT) : nullptr;
    for (int type = 0; tuple && type < TYPE_LIMIT; type++) {
        const char *name = stoker_type_name((stoker_type)type);
        dtypes[type] = name ? PyObject_CallFunction(dtype, "s", name) : Py_NewRef(Py_None);
        if (!dtypes[type] || PyTuple_SetItem(tuple, type, Py_NewRef(dtypes[type])) < 0) Py_CLEAR(tuple);
    }
    Py_XDECREF(dtype);
    return tuple;
}

PyMODINIT_FUNC PyInit__native(void) { // NOLINT(misc-use-internal-linkage): Python looks it up
    static PyMethodDef functions[] = {{"load", native_load, METH_VARARGS},
                                      {"calibrate", native_calibrate, METH_VARARGS},
                                      {"metadata", native_metadata, METH_VARARGS},
                                      {"open_session", native_open_session, METH_O},
                                      {"run", native_run, METH_VARARGS},
                                      {"finish", native_finish, METH_O},
                                      {"build", native_build, METH_O},
                                      {"specialise", native_specialise, METH_VARARGS},
                                      {"check_rows", native_check_rows, METH_VARARGS},
                                      {"save", native_save, METH_VARARGS},
                                      {"is_dense", native_is_dense, METH_O},
                                      {"exchange", native_exchange, METH_VARARGS},
                                      {"export", native_export, METH_VARARGS},
                                      {"download", native_download, METH_O},
                                      {"open_reader", native_open_reader, METH_VARARGS},
                                      {"decode", native_decode, METH_VARARGS},
                                      {"load_vision", native_load_vision, METH_VARARGS},
                                      {"set_limits", native_set_limits, METH_VARARGS},
                                      {"wait_vision", native_wait_vision, METH_VARARGS},
                                      {"layout", native_layout, METH_O},
                                      {"run_vision", native_run_vision, METH_VARARGS},
                                      {"list_pictures", native_list_pictures, METH_VARARGS},
                                      {}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "stoker._native", nullptr, -1, functions};
    error_class = import_from("stoker._error", "Error");
    logger = error_class ? import_from("stoker._error", "LOGGER") : nullptr;
    numpy_empty = logger ? import_from("numpy", "empty") : nullptr;
    PyObject *types = numpy_empty ? make_dtypes() : nullptr;
    PyObject *module = types ? PyModule_Create(&definition) : nullptr;
    if (module && (PyModule_AddObjectRef(module, "DTYPES", types) < 0 ||
                   PyModule_AddStringConstant(module, "VERSION", stoker_version()) < 0))
        Py_CLEAR(module);
    Py_XDECREF(types);
    return module;
}
