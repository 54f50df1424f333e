#include "fuzz.h"

#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// A large allocation fails, as it would under a memory cap.
[[gnu::visibility("default")]] const char *__asan_default_options(void) {
    return "allocator_may_return_null=1:max_allocation_size_mb=128:quarantine_size_mb=32:malloc_context_size=8";
}

const char *fuzz_file(const void *data, size_t size) {
    static char path[32];
    static int descriptor = -1;
    if (descriptor < 0) {
        descriptor = memfd_create("fuzz", MFD_CLOEXEC);
        (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    }
    const bool written = pwrite(descriptor, data, size, 0) == (ssize_t)size && ftruncate(descriptor, (off_t)size) == 0;
    assert(written);
    return path;
}

bool fuzz_succeeded(stoker_status status) {
    assert(status == STOKER_OK || (*stoker_last_error() && !strchr(stoker_last_error(), '\n')));
    return status == STOKER_OK;
}
