// Loading and describing a model.
#include "native.h"

bool read_options(PyObject *tuple, stoker_options *options) {
    *options = (stoker_options){.size = sizeof *options, .log = log_to_python};
    int precision, may_capture;
    PyObject *ranges, *paths;
    unsigned long long context;
    if (!PyArg_ParseTuple(tuple, "siO!iO!Ksp", &options->device, &precision, &PyTuple_Type, &ranges, &options->threads,
                          &PyTuple_Type, &paths, &context, &options->executor, &may_capture))
        return false;
    options->may_capture = (size_t)may_capture;
    options->context = (void *)(uintptr_t)context;
    options->plugin_count = (size_t)PyTuple_Size(paths);
    const char **plugins = (const char **)PyMem_Calloc(options->plugin_count, sizeof *plugins);
    options->plugins = plugins;
    if (!plugins) return PyErr_NoMemory();
    for (size_t i = 0; i < options->plugin_count; i++) {
        plugins[i] = PyBytes_AsString(PyTuple_GetItem(paths, (Py_ssize_t)i));
        if (!plugins[i]) return false;
    }
    options->precision = (stoker_precision)precision;
    options->dim_count = (size_t)PyTuple_Size(ranges);
    stoker_dim *dims = PyMem_Calloc(options->dim_count, sizeof *dims);
    options->dims = dims;
    if (!dims) return PyErr_NoMemory();
    for (size_t i = 0; i < options->dim_count; i++) {
        const char *name;
        long long min, opt, max;
        if (!PyArg_ParseTuple(PyTuple_GetItem(ranges, (Py_ssize_t)i), "sLLL", &name, &min, &opt, &max)) return false;
        dims[i] = (stoker_dim){name, min, opt, max};
    }
    return true;
}

void free_options(const stoker_options *options) {
    PyMem_Free((void *)options->dims);
    PyMem_Free((void *)options->plugins);
}

PyObject *describe_device(const stoker_model *model) {
    const char *detail;
    const char *name = stoker_model_device(model, &detail);
    return Py_BuildValue("sN", name, text_or_none(detail));
}

static PyObject *describe_dim_name(const void *name) { return text_or_none(*(const char *const *)name); }

static PyObject *describe_port(const void *item) {
    const stoker_port *port = item;
    if (port->rank < 0) return Py_BuildValue("NiO()", text_or_none(port->name), (int)port->type, Py_None);
    return Py_BuildValue("NiNN", text_or_none(port->name), (int)port->type, shape_tuple(port->rank, port->shape),
                         tuple_of(port->dim_names, (size_t)port->rank, sizeof *port->dim_names, describe_dim_name));
}

static PyObject *describe_ports(const stoker_model *model, const stoker_port *list(const stoker_model *, size_t *)) {
    size_t count;
    const stoker_port *ports = list(model, &count);
    return tuple_of(ports, count, sizeof *ports, describe_port);
}

static void destroy_model(PyObject *capsule) {
    stoker_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    WITHOUT_GIL(stoker_model_destroy(model));
}

PyObject *describe_model(stoker_model *model) {
    PyObject *capsule = model ? PyCapsule_New(model, MODEL_CAPSULE, destroy_model) : nullptr;
    if (!capsule) {
        stoker_model_destroy(model);
        return nullptr;
    }
    return Py_BuildValue("NNNN", capsule, describe_device(model), describe_ports(model, stoker_model_inputs),
                         describe_ports(model, stoker_model_outputs));
}

PyObject *native_load(PyObject *, PyObject *arguments) {
    const char *path;
    PyObject *tuple;
    if (!PyArg_ParseTuple(arguments, "yO!", &path, &PyTuple_Type, &tuple)) return nullptr;
    stoker_options options;
    stoker_model *model = nullptr;
    if (read_options(tuple, &options)) {
        stoker_status status;
        WITHOUT_GIL(status = stoker_model_load(path, &options, &model));
        (void)succeeded(status);
    }
    free_options(&options);
    return describe_model(model);
}

PyObject *native_metadata(PyObject *, PyObject *arguments) {
    PyObject *capsule;
    const char *key;
    if (!PyArg_ParseTuple(arguments, "Os", &capsule, &key)) return nullptr;
    const stoker_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    return model ? text_or_none(stoker_model_metadata(model, key)) : nullptr;
}

PyObject *native_build(PyObject *, PyObject *arguments) {
    stoker_model *model = PyCapsule_GetPointer(arguments, MODEL_CAPSULE);
    if (!model) return nullptr;
    stoker_needs needs = {sizeof needs};
    stoker_status status;
    WITHOUT_GIL(status = stoker_model_build(model, &needs));
    return succeeded(status) ? Py_BuildValue("nn", (Py_ssize_t)needs.model_bytes, (Py_ssize_t)needs.session_bytes)
                             : nullptr;
}

PyObject *native_save(PyObject *, PyObject *arguments) {
    PyObject *capsule;
    const char *path;
    if (!PyArg_ParseTuple(arguments, "Oy", &capsule, &path)) return nullptr;
    const stoker_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    if (!model) return nullptr;
    stoker_status status;
    WITHOUT_GIL(status = stoker_model_save(model, path));
    return succeeded(status) ? Py_NewRef(Py_None) : nullptr;
}
