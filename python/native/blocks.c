// The pool of GPU memory for a session's outputs, so that a warm run allocates none.
#include "native.h"

// Enough for a loop over every set of shapes that a session stays ready for.
enum { IDLE_PER_OUTPUT = 8 };

// A consumer's kernels may still be reading a block, and CUDA does not promise that freeing it waits for them.
void blocks_free(Block *block) {
    if (block) WITHOUT_GIL((void)stoker_session_catch_up(block->session->session));
    for (Block *next; block; block = next) {
        next = block->next;
        WITHOUT_GIL(stoker_gpu_free(block->session->model, block->tensor.data));
        PyMem_Free(block);
    }
}

void blocks_trim(Session *session, size_t kept) {
    Block **link = &session->idle;
    for (size_t i = 0; i < kept && *link; i++) link = &(*link)->next;
    Block *rest = *link;
    *link = nullptr; // before other threads get the GIL
    blocks_free(rest);
}

static void give_back(PyObject *capsule) {
    Block *block = PyCapsule_GetPointer(capsule, BLOCK_CAPSULE);
    Session *session = block->session;
    PyObject *owner = block->owner;
    if (block->captured) {
        block->next = session->captured;
        session->captured = block;
    } else {
        block->next = session->idle;
        session->idle = block;
        blocks_trim(session, IDLE_PER_OUTPUT * session->output_count);
    }
    Py_DECREF(owner);
}

static Block *take_idle(Session *session, size_t bytes) {
    for (Block **link = &session->idle; *link; link = &(*link)->next) {
        Block *block = *link;
        if (block->tensor.bytes != bytes) continue;
        *link = block->next;
        block->next = nullptr;
        return block;
    }
    return nullptr;
}

static Block *allocate(Session *session, size_t bytes) {
    void *data;
    stoker_status status;
    WITHOUT_GIL(status = stoker_gpu_allocate(session->model, bytes, &data));
    if (status == STOKER_NO_MEMORY && session->idle) {
        blocks_trim(session, 0);
        WITHOUT_GIL(status = stoker_gpu_allocate(session->model, bytes, &data));
    }
    if (!succeeded(status)) return nullptr;
    Block *block = PyMem_Malloc(sizeof *block);
    if (block) {
        *block = (Block){{.data = data, .bytes = bytes}, session};
    } else {
        stoker_gpu_free(session->model, data);
        PyErr_NoMemory();
    }
    return block;
}

PyObject *block_take(PyObject *owner, size_t bytes, Block **block) {
    Session *session = PyCapsule_GetPointer(owner, SESSION_CAPSULE);
    *block = take_idle(session, bytes);
    if (!*block) *block = allocate(session, bytes);
    PyObject *capsule = *block ? PyCapsule_New(*block, BLOCK_CAPSULE, give_back) : nullptr;
    if (capsule)
        (*block)->owner = Py_NewRef(owner);
    else
        blocks_free(*block);
    return capsule;
}

void block_wait(Block *block, void *stream) {
    if (block->album)
        (void)stoker_album_wait(block->album, stream);
    else if (stoker_session_wait(block->session->session, stream) != STOKER_OK)
        block->captured = true; // the stream is being captured, or nothing is known of its work
}

PyObject *block_download(const Block *block) {
    const stoker_tensor *tensor = &block->tensor;
    void *data;
    PyObject *array = new_array(tensor->type, tensor->rank, tensor->shape, &data);
    if (!array) return nullptr;
    size_t bytes = stoker_type_size(tensor->type);
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->shape[axis];
    stoker_status status;
    WITHOUT_GIL(status = block->album ? stoker_album_copy(block->album, block->index, data)
                                      : stoker_gpu_copy(block->session->model, data, tensor->data, bytes));
    if (!succeeded(status)) Py_CLEAR(array);
    return array;
}

PyObject *native_download(PyObject *, PyObject *arguments) {
    const Block *block = PyCapsule_GetPointer(arguments, BLOCK_CAPSULE);
    return block ? block_download(block) : nullptr;
}
