// NumPy's files: one array in from .npy, several out to .npz. Each call gives an exit status, and prints why it failed.
#pragma once

#include "cli.h"

// Reads versions 1 to 3, in either byte order and in C or Fortran order, from a file or a pipe. It sets all of `tensor`
// but its name. Free `tensor->data` with free(), even after a failure.
int npy_read(const char *path, stoker_tensor *tensor);

// Writes host tensors under their names. The file is replaced whole or not at all.
int npz_write(const char *path, const stoker_tensor *tensors, size_t count);

// The bytes of a tensor's elements, which can be less than the size of its memory.
size_t tensor_bytes(const stoker_tensor *tensor);
