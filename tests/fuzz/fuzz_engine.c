// Engine files. Their size and checksum are made right, or nothing behind the header would be reached.
#include <stdlib.h>
#include <string.h>

#include "engine/format.h"
#include "fuzz.h"

typedef struct {
    Bytes file;
    const char *path;
} Sealing;

static Status seal(Pool *pool, void *context) {
    Sealing *sealing = context;
    const Bytes file = sealing->file;
    Header *header = pool_copy(pool, file.at, file.size, 1);
    if (file.size >= sizeof *header) {
        header->size = file.size;
        header->checksum =
            engine_checksum(pool, nullptr, 1, &(Bytes){file.at + sizeof *header, file.size - sizeof *header});
    }
    sealing->path = fuzz_file(header, file.size);
    return STOKER_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Sealing sealing = {{data, size}};
    if (with_scratch(seal, &sealing) != STOKER_OK) return 0;
    char *json;
    if (fuzz_succeeded(stoker_inspect(sealing.path, &json))) free(json);
    stoker_model *model;
    const stoker_options options = {sizeof options, "cpu", .threads = 1};
    if (fuzz_succeeded(stoker_model_load(sealing.path, &options, &model))) stoker_model_destroy(model);
    return 0;
}
