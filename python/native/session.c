// Sessions and their runs. The package gives a session to one thread at a time.
//
// Outputs that the caller gives no memory for are written straight into new NumPy arrays. If any input is on the GPU,
// they go into blocks instead.
#include "native.h"

static void close_session(Session *session) {
    blocks_trim(session, 0);
    blocks_free(session->captured);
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
    session->stream = stoker_session_stream(session->session);
    if (capsule) return Py_BuildValue("NN", capsule, PyLong_FromVoidPtr(session->stream));
    close_session(session);
    return nullptr;
}

typedef struct {
    PyObject *owner; // the session's capsule
    Session *session;
    size_t input_count, output_count;
    stoker_tensor *inputs, *outputs, *rooms; // the last describes the outputs' memory
    Py_buffer *views;                        // of the inputs and then the outputs, where they are on the host
    bool on_gpu, has_stream;
    void *stream;
    PyObject *targets; // None, or a list with a feed or a name for each output
    PyObject *results; // a list
} Run;

// The run goes on the first stream that a tensor names, and waits for the others.
static bool follow(Run *run, PyObject *number) {
    if (number == Py_None) return true;
    void *stream = PyLong_AsVoidPtr(number);
    if (!run->has_stream) run->stream = stream;
    run->has_stream = true;
    return stream == run->stream || succeeded(stoker_session_wait(run->session->session, stream));
}

bool read_tensor(PyObject *feed, bool written, stoker_tensor *tensor, Py_buffer *view, PyObject **stream) {
    int type;
    PyObject *source;
    if (!PyArg_ParseTuple(feed, "yiOO", &tensor->name, &type, &source, stream)) return false;
    if (PyCapsule_CheckExact(source)) return dlpack_read(source, written, tensor);
    if (PyObject_GetBuffer(source, view, written ? PyBUF_CONTIG : PyBUF_CONTIG_RO) < 0) return false;
    *tensor = (stoker_tensor){tensor->name, (stoker_type)type, view->ndim, .data = view->buf, (size_t)view->len};
    // The library refuses a higher rank.
    for (int axis = 0; axis < view->ndim && axis < STOKER_MAX_RANK; axis++) tensor->shape[axis] = view->shape[axis];
    return true;
}

static bool read_feed(Run *run, PyObject *feed, bool written, stoker_tensor *tensor, Py_buffer *view) {
    PyObject *stream;
    return read_tensor(feed, written, tensor, view, &stream) && follow(run, stream);
}

static bool read_inputs(Run *run, PyObject *feeds) {
    for (size_t i = 0; i < run->input_count; i++) {
        if (!read_feed(run, PyList_GetItem(feeds, (Py_ssize_t)i), false, &run->inputs[i], &run->views[i])) return false;
        run->on_gpu = run->on_gpu || run->inputs[i].memory == STOKER_GPU;
    }
    return true;
}

static bool choose_outputs(Run *run) {
    Session *session = run->session;
    const bool subset = run->targets != Py_None;
    if (!subset && !session->subset) return true;
    const char **names = subset ? (const char **)PyMem_Calloc(run->output_count + 1, sizeof *names) : nullptr;
    bool read = names || !subset || PyErr_NoMemory();
    for (size_t i = 0; read && names && i < run->output_count; i++) {
        PyObject *target = PyList_GetItem(run->targets, (Py_ssize_t)i);
        if (PyTuple_Check(target))
            read = read_feed(run, target, true, &run->rooms[i], &run->views[run->input_count + i]);
        names[i] = PyTuple_Check(target) ? run->rooms[i].name : PyBytes_AsString(target);
        read = read && names[i];
    }
    read = read && succeeded(stoker_session_set_outputs(session->session, names, run->output_count));
    if (read) session->subset = subset;
    PyMem_Free((void *)names);
    return read;
}

static bool choose_stream(const Run *run) {
    Session *session = run->session;
    void *stream = run->has_stream ? run->stream : stoker_session_stream(session->session);
    if (stream != session->stream && !succeeded(stoker_session_set_stream(session->session, stream))) return false;
    session->stream = stream;
    return true;
}

static bool call(const Run *run,
                 stoker_status function(stoker_session *, const stoker_tensor *, size_t, stoker_tensor *, size_t)) {
    stoker_status status;
    WITHOUT_GIL(status =
                    function(run->session->session, run->inputs, run->input_count, run->outputs, run->output_count));
    return succeeded(status);
}

static bool same_shape(const stoker_tensor *a, const stoker_tensor *b) {
    return a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

// A new reference to an array or a block, or to None for memory of the caller's.
static PyObject *make_room(const Run *run, stoker_tensor *output, stoker_tensor *room) {
    if (room->name) {
        output->memory = room->memory;
        output->data = room->data;
        if (room->type == output->type && same_shape(room, output)) return Py_NewRef(Py_None);
        PyObject *shape = shape_tuple(output->rank, output->shape);
        if (shape)
            refuse(STOKER_INVALID, "output '%s' needs %s of shape %R", output->name, stoker_type_name(output->type),
                   shape);
        Py_XDECREF(shape);
        return nullptr;
    }
    *room = *output;
    output->memory = run->on_gpu ? STOKER_GPU : STOKER_HOST;
    if (!run->on_gpu) return new_array(output->type, output->rank, output->shape, &output->data);
    Block *block;
    PyObject *capsule = block_take(run->owner, output->bytes, &block);
    if (capsule) output->data = block->tensor.data;
    return capsule;
}

// A new reference to an Output of _native.pyi.
static PyObject *finish(const Run *run, PyObject *memory, size_t i, bool captured) {
    const stoker_tensor *output = &run->outputs[i];
    if (!PyCapsule_CheckExact(memory)) {
        if (same_shape(output, &run->rooms[i])) return Py_NewRef(memory);
        return Py_BuildValue("ON", memory, shape_tuple(output->rank, output->shape));
    }
    Block *block = PyCapsule_GetPointer(memory, BLOCK_CAPSULE);
    block->tensor = *output;
    block->captured = captured;
    return Py_BuildValue("OiNN", memory, (int)output->type, shape_tuple(output->rank, output->shape),
                         captured ? PyLong_FromVoidPtr(run->stream) : Py_NewRef(Py_None));
}

static bool execute(Run *run, PyObject *feeds) {
    if (!read_inputs(run, feeds) || !choose_outputs(run) || !choose_stream(run) || !call(run, stoker_session_prepare))
        return false;
    for (size_t i = 0; i < run->output_count; i++) {
        PyObject *memory = make_room(run, &run->outputs[i], &run->rooms[i]);
        if (!memory || PyList_SetItem(run->results, (Py_ssize_t)i, memory) < 0) return false;
    }
    stoker_stats stats = {sizeof stats};
    if (!call(run, stoker_session_run) || !succeeded(stoker_session_stats(run->session->session, &stats))) return false;
    for (size_t i = 0; i < run->output_count; i++) {
        PyObject *result = finish(run, PyList_GetItem(run->results, (Py_ssize_t)i), i, stats.captured);
        if (!result || PyList_SetItem(run->results, (Py_ssize_t)i, result) < 0) return false;
    }
    return true;
}

static bool begin_run(Run *run, PyObject *feeds) {
    run->session = PyCapsule_GetPointer(run->owner, SESSION_CAPSULE);
    if (!run->session) return false;
    run->input_count = (size_t)PyList_Size(feeds);
    run->output_count = PyList_Check(run->targets) ? (size_t)PyList_Size(run->targets) : run->session->output_count;
    run->inputs = PyMem_Calloc(run->input_count + (2 * run->output_count), sizeof *run->inputs);
    run->views = PyMem_Calloc(run->input_count + run->output_count, sizeof *run->views);
    if (!run->inputs || !run->views) return PyErr_NoMemory();
    run->outputs = run->inputs + run->input_count;
    run->rooms = run->outputs + run->output_count;
    return true;
}

static void end_run(const Run *run) {
    for (size_t i = 0; run->views && i < run->input_count + run->output_count; i++) PyBuffer_Release(&run->views[i]);
    PyMem_Free(run->inputs);
    PyMem_Free(run->views);
}

PyObject *native_run(PyObject *, PyObject *arguments) {
    Run run = {};
    PyObject *feeds;
    if (!PyArg_ParseTuple(arguments, "OO!O", &run.owner, &PyList_Type, &feeds, &run.targets)) return nullptr;
    if (begin_run(&run, feeds)) run.results = PyList_New((Py_ssize_t)run.output_count);
    if (run.results && !execute(&run, feeds)) Py_CLEAR(run.results);
    end_run(&run);
    return run.results;
}

// For the calls that look at inputs and run nothing.
static PyObject *call_with_inputs(PyObject *arguments, bool specialises) {
    Run run = {.targets = Py_None};
    PyObject *feeds;
    if (!PyArg_ParseTuple(arguments, "OO!", &run.owner, &PyList_Type, &feeds)) return nullptr;
    bool done = begin_run(&run, feeds) && read_inputs(&run, feeds);
    if (done) {
        stoker_status status;
        stoker_model *model = run.session->model;
        WITHOUT_GIL(status = specialises ? stoker_model_specialise(model, run.inputs, run.input_count)
                                         : stoker_model_check_rows(model, run.inputs, run.input_count));
        done = succeeded(status);
    }
    end_run(&run);
    return done ? Py_NewRef(Py_None) : nullptr;
}

PyObject *native_specialise(PyObject *, PyObject *arguments) { return call_with_inputs(arguments, true); }
PyObject *native_check_rows(PyObject *, PyObject *arguments) { return call_with_inputs(arguments, false); }

PyObject *native_finish(PyObject *, PyObject *arguments) {
    const Session *session = PyCapsule_GetPointer(arguments, SESSION_CAPSULE);
    if (!session) return nullptr;
    stoker_status status;
    WITHOUT_GIL(status = stoker_session_finish(session->session, nullptr, 0));
    return succeeded(status) ? Py_NewRef(Py_None) : nullptr;
}
