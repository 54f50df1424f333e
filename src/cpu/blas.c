#include "cpu/blas.h"

#include <dlfcn.h>
#include <pthread.h>

enum { ROW_MAJOR = 101, NOT_TRANSPOSED = 111 }; // from the CBLAS standard

typedef void Sgemm(int order, int a_form, int b_form, int rows, int columns, int depth, float scale, const float *a,
                   int a_pitch, const float *b, int b_pitch, float kept, float *out, int out_pitch);
typedef void SetThreads(int count);

static Sgemm *sgemm;

static Status open_library(void) {
    void *library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    SetThreads *set_threads = library ? (SetThreads *)dlsym(library, "openblas_set_num_threads") : nullptr;
    sgemm = set_threads ? (Sgemm *)dlsym(library, "cblas_sgemm") : nullptr;
    if (!sgemm) return FAIL(STOKER_DEVICE, "products on the CPU need OpenBLAS (Debian's libopenblas0): %s", dlerror());
    // Our workers each multiply a tile and finish it while it is in their cache, so its own threads would only compete.
    set_threads(1);
    return STOKER_OK;
}

Status blas_load(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    const Status status = sgemm ? STOKER_OK : open_library();
    pthread_mutex_unlock(&lock);
    return status;
}

void blas_multiply(int rows, int columns, int depth, const float *a, int a_pitch, const float *b, int b_pitch,
                   float *out, int out_pitch) {
    sgemm(ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED, rows, columns, depth, 1, a, a_pitch, b, b_pitch, 0, out,
          out_pitch);
}
