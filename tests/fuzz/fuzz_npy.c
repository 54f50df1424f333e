// The command's reader of .npy files.
#include "cli/npy.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    stoker_tensor tensor = {};
    if (npy_read(fuzz_file(data, size), &tensor) == EXIT_SUCCESS) {
        assert(tensor.bytes == tensor_bytes(&tensor) && tensor.bytes < size);
        for (int axis = 0; axis < tensor.rank; axis++) assert(tensor.shape[axis] >= 0);
    }
    free(tensor.data);
    return 0;
}
