// Sessions and their runs. The package gives a session to one thread at a time.
//
// Host outputs are written straight into new NumPy arrays. If any input is on the GPU, they go into blocks instead.
#include "native.h"

static void close_session(Session *session) {
    blocks_trim(session, 0);
    WITHOUT_GIL(stoker_session_destroy(session->session));
    PyMem_Free(session);
}

static void destroy_session(PyObject *capsule) { close_session(PyCapsule_GetPointer(capsule, SESSION_CAPSULE)); }

PyObject *native_open_session(PyObject *, PyObject *arguments) {
    stoker_model *model = PyCapsule_GetPointer(arguments, MODEL_CAPSULE);
    if (!model) return nullptr;
    Session *session = PyMem_Calloc(1, sizeof *session);
    if (!session) return PyErr_NoMemory();
    session->model = model;
    (void)stoker_model_outputs(model, &session->output_count);
    stoker_status status;
    WITHOUT_GIL(status = stoker_session_create(model, &session->session));
    PyObject *capsule = succeeded(status) ? PyCapsule_New(session, SESSION_CAPSULE, destroy_session) : nullptr;
    if (capsule) return Py_BuildValue("NN", capsule, PyLong_FromVoidPtr(stoker_session_stream(session->session)));
    close_session(session);
    return nullptr;
}

typedef struct {
    PyObject *owner; // the session's capsule
    Session *session;
    size_t input_count;
    stoker_tensor *inputs, *outputs;
    Py_buffer *views; // of the inputs on the host
    bool on_gpu;
    PyObject *results; // a list
} Run;

// A feed is a name, a type, and either a dense array or a DLPack capsule, which has a type of its own.
static bool read_feed(PyObject *feed, stoker_tensor *tensor, Py_buffer *view) {
    int type;
    PyObject *source;
    if (!PyArg_ParseTuple(feed, "yiO", &tensor->name, &type, &source)) return false;
    if (PyCapsule_CheckExact(source)) return dlpack_read(source, tensor);
    if (PyObject_GetBuffer(source, view, PyBUF_ND) < 0) return false;
    *tensor = (stoker_tensor){tensor->name, (stoker_type)type, view->ndim, .data = view->buf, (size_t)view->len};
    // The library refuses a higher rank.
    for (int axis = 0; axis < view->ndim && axis < STOKER_MAX_RANK; axis++) tensor->shape[axis] = view->shape[axis];
    return true;
}

static bool call(const Run *run,
                 stoker_status function(stoker_session *, const stoker_tensor *, size_t, stoker_tensor *, size_t)) {
    const Session *session = run->session;
    stoker_status status;
    WITHOUT_GIL(status =
                    function(session->session, run->inputs, run->input_count, run->outputs, session->output_count));
    return succeeded(status);
}

static PyObject *make_room(const Run *run, stoker_tensor *output) {
    output->memory = run->on_gpu ? STOKER_GPU : STOKER_HOST;
    if (!run->on_gpu) return new_array(output->type, output->rank, output->shape, &output->data);
    Block *block;
    PyObject *capsule = block_take(run->owner, output->bytes, &block);
    if (capsule) output->data = block->tensor.data;
    return capsule;
}

// A new reference to the result that `room` holds. A length that depends on the data may be below the room's.
static PyObject *finish(PyObject *room, const stoker_tensor *output) {
    if (output->memory == STOKER_GPU) {
        Block *block = PyCapsule_GetPointer(room, BLOCK_CAPSULE);
        block->tensor = *output;
        return Py_BuildValue("OiN", room, (int)output->type, shape_tuple(output->rank, output->shape));
    }
    if (!output->rank || PyObject_Length(room) == output->shape[0]) return Py_NewRef(room);
    PyObject *rows = PySequence_GetSlice(room, 0, output->shape[0]);
    PyObject *copy = rows ? PyObject_CallMethod(rows, "copy", nullptr) : nullptr;
    Py_XDECREF(rows);
    return copy;
}

static bool execute(Run *run, PyObject *feeds) {
    for (size_t i = 0; i < run->input_count; i++) {
        if (!read_feed(PyList_GetItem(feeds, (Py_ssize_t)i), &run->inputs[i], &run->views[i])) return false;
        run->on_gpu = run->on_gpu || run->inputs[i].memory == STOKER_GPU;
    }
    if (!call(run, stoker_session_prepare)) return false;
    const Py_ssize_t count = PyList_Size(run->results);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *room = make_room(run, &run->outputs[i]);
        if (!room || PyList_SetItem(run->results, i, room) < 0) return false;
    }
    if (!call(run, stoker_session_run)) return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *result = finish(PyList_GetItem(run->results, i), &run->outputs[i]);
        if (!result || PyList_SetItem(run->results, i, result) < 0) return false;
    }
    return true;
}

PyObject *native_run(PyObject *, PyObject *arguments) {
    Run run = {};
    PyObject *feeds;
    if (!PyArg_ParseTuple(arguments, "OO!", &run.owner, &PyList_Type, &feeds)) return nullptr;
    run.session = PyCapsule_GetPointer(run.owner, SESSION_CAPSULE);
    if (!run.session) return nullptr;
    run.input_count = (size_t)PyList_Size(feeds);
    run.inputs = PyMem_Calloc(run.input_count, sizeof *run.inputs);
    run.views = PyMem_Calloc(run.input_count, sizeof *run.views);
    run.outputs = PyMem_Calloc(run.session->output_count, sizeof *run.outputs);
    if (run.inputs && run.views && run.outputs)
        run.results = PyList_New((Py_ssize_t)run.session->output_count);
    else
        PyErr_NoMemory();
    if (run.results && !execute(&run, feeds)) Py_CLEAR(run.results);

    for (size_t i = 0; run.views && i < run.input_count; i++) PyBuffer_Release(&run.views[i]);
    PyMem_Free(run.inputs);
    PyMem_Free(run.views);
    PyMem_Free(run.outputs);
    return run.results;
}
