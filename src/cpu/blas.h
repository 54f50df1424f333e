// OpenBLAS, which is opened only when a plan has a product for it.
#pragma once

#include "base/status.h"

Status blas_load(void);

// out[rows, columns] = a[rows, depth] * b[depth, columns] on the calling thread. Each is row-major with its own pitch.
void blas_multiply(int rows, int columns, int depth, const float *a, int a_pitch, const float *b, int b_pitch,
                   float *out, int out_pitch);
