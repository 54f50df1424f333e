// Decoding pictures. The package gives a reader to one thread at a time.
#include "native.h"

#define READER_CAPSULE "stoker.reader"
#define ALBUM_CAPSULE "stoker.album"

static void destroy_reader(PyObject *capsule) {
    stoker_reader *reader = PyCapsule_GetPointer(capsule, READER_CAPSULE);
    WITHOUT_GIL(stoker_reader_destroy(reader));
}

PyObject *native_open_reader(PyObject *, PyObject *arguments) {
    PyObject *tuple;
    stoker_decoder decoder;
    if (!PyArg_ParseTuple(arguments, "O!i", &PyTuple_Type, &tuple, &decoder)) return nullptr;
    stoker_options options;
    stoker_reader *reader = nullptr;
    if (read_options(tuple, &options)) {
        stoker_status status;
        WITHOUT_GIL(status = stoker_reader_create(&options, decoder, &reader));
        (void)succeeded(status);
    }
    free_options(&options);
    PyObject *capsule = reader ? PyCapsule_New(reader, READER_CAPSULE, destroy_reader) : nullptr;
    if (capsule) return Py_BuildValue("Ns", capsule, stoker_reader_device(reader, nullptr));
    stoker_reader_destroy(reader);
    return nullptr;
}

static void destroy_album(PyObject *capsule) {
    stoker_album *album = PyCapsule_GetPointer(capsule, ALBUM_CAPSULE);
    WITHOUT_GIL(stoker_album_destroy(album));
}

static void destroy_block(PyObject *capsule) {
    Block *block = PyCapsule_GetPointer(capsule, BLOCK_CAPSULE);
    Py_DECREF(block->owner);
    PyMem_Free(block);
}

// A new reference to a Picture of _native.pyi.
static PyObject *describe_picture(PyObject *owner, size_t index) {
    stoker_album *album = PyCapsule_GetPointer(owner, ALBUM_CAPSULE);
    const stoker_decoded *picture = &stoker_album_pictures(album)[index];
    if (picture->status) return Py_BuildValue("Ns", text_or_none(picture->error), error_kind(picture->status));
    const stoker_image *image = &picture->image;
    const Block own = {{nullptr, STOKER_UINT8, 3, {image->height, image->width, 3}, picture->memory, image->pixels},
                       .owner = owner,
                       .album = album,
                       .index = index};
    if (picture->memory == STOKER_HOST) return block_download(&own);
    Block *block = PyMem_Malloc(sizeof *block);
    if (!block) return PyErr_NoMemory();
    *block = own;
    PyObject *capsule = PyCapsule_New(block, BLOCK_CAPSULE, destroy_block);
    if (!capsule) {
        PyMem_Free(block);
        return nullptr;
    }
    Py_INCREF(owner);
    return Py_BuildValue("NiN", capsule, STOKER_UINT8, shape_tuple(3, own.tensor.shape));
}

PyObject *native_decode(PyObject *, PyObject *arguments) {
    PyObject *capsule, *files;
    if (!PyArg_ParseTuple(arguments, "OO!", &capsule, &PyTuple_Type, &files)) return nullptr;
    stoker_reader *reader = PyCapsule_GetPointer(capsule, READER_CAPSULE);
    stoker_picture *pictures = reader ? read_files(files) : nullptr;
    if (!pictures) return nullptr;
    const Py_ssize_t count = PyTuple_Size(files);
    stoker_album *album;
    stoker_status status;
    WITHOUT_GIL(status = stoker_reader_decode(reader, pictures, (size_t)count, &album));
    PyMem_Free(pictures);
    PyObject *owner = succeeded(status) ? PyCapsule_New(album, ALBUM_CAPSULE, destroy_album) : nullptr;
    if (!owner) stoker_album_destroy(album);
    PyObject *list = owner ? PyList_New(count) : nullptr;
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyObject *picture = describe_picture(owner, (size_t)i);
        if (!picture || PyList_SetItem(list, i, picture) < 0) Py_CLEAR(list);
    }
    Py_XDECREF(owner);
    return list;
}

stoker_picture *read_files(PyObject *files) {
    const Py_ssize_t count = PyTuple_Size(files);
    stoker_picture *pictures = PyMem_Calloc((size_t)count, sizeof *pictures);
    if (!pictures) PyErr_NoMemory();
    for (Py_ssize_t i = 0; pictures && i < count; i++) {
        char *data;
        Py_ssize_t bytes;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(files, i), &data, &bytes) < 0) {
            PyMem_Free(pictures);
            return nullptr;
        }
        pictures[i] = (stoker_picture){data, (size_t)bytes};
    }
    return pictures;
}
