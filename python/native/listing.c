// The command's search for pictures.
#include "native.h"

#include <stdio.h>

#include "cli/folder_search.h"

static void write_path(void *list, const char *path, size_t, const char *) {
    (void)fwrite(path, strlen(path) + 1, 1, list);
}

PyObject *native_list_pictures(PyObject *, PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path)) return nullptr;
    char *paths = nullptr;
    size_t bytes = 0, expected = 0;
    FILE *list = open_memstream(&paths, &bytes);
    if (!list) return PyErr_NoMemory();
    const atomic_bool never = false;
    WITHOUT_GIL((void)folder_search((FolderSearch){write_path, list, &expected, &never}, path));
    const bool whole = !ferror(list), closed = fclose(list) == 0;
    PyObject *result = whole && closed ? PyBytes_FromStringAndSize(paths, (Py_ssize_t)bytes) : PyErr_NoMemory();
    free(paths);
    return result;
}
