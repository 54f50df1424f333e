#include "base/sized.h"

#include <string.h>

// Any other size would end inside a field.
static Status size_of(const void *given, const char *type, size_t *size) {
    memcpy(size, given, sizeof *size);
    return *size && *size % sizeof *size == 0 ? STOKER_OK : FAIL(STOKER_INVALID, "%s.size is not set", type);
}

Status sized_read(void *own, const void *given, size_t bytes, const char *type) {
    memset(own, 0, bytes);
    if (given) {
        size_t size;
        TRY(size_of(given, type, &size));
        if (size > bytes)
            return FAIL(STOKER_UNSUPPORTED, "%s is from a newer version than Stoker %s", type, stoker_version());
        memcpy(own, given, size);
    }
    memcpy(own, &bytes, sizeof bytes);
    return STOKER_OK;
}

Status sized_write(void *given, const void *own, size_t bytes, const char *type) {
    size_t size;
    TRY(size_of(given, type, &size));
    memcpy((char *)given + sizeof size, (const char *)own + sizeof size, (size < bytes ? size : bytes) - sizeof size);
    return STOKER_OK;
}
