// ONNX files, through loading and planning. protobuf.c changes them field by field.
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_model(fuzz_file(data, size), size);
    return 0;
}
