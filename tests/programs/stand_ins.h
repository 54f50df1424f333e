// Stands in front of malloc() and its kin. The program that includes this defines may_allocate().
#pragma once

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
#define NEXT(name) __asm__("__interceptor_" #name)
#else
#define NEXT(name) __asm__("__libc_" #name)
#endif
// These run before the sanitizer is ready.
#define STAND_IN [[gnu::visibility("default"), gnu::no_sanitize("address", "undefined")]]

void *next_malloc(size_t size) NEXT(malloc);
void *next_calloc(size_t count, size_t size) NEXT(calloc);
void *next_realloc(void *memory, size_t size) NEXT(realloc);
void *next_memalign(size_t alignment, size_t size) NEXT(memalign);

[[gnu::no_sanitize("address", "undefined")]] static bool may_allocate(void);

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved ones.
STAND_IN void *malloc(size_t size) { return may_allocate() ? next_malloc(size) : nullptr; }
STAND_IN void *calloc(size_t count, size_t size) { return may_allocate() ? next_calloc(count, size) : nullptr; }
STAND_IN void *realloc(void *memory, size_t size) { return may_allocate() ? next_realloc(memory, size) : nullptr; }
STAND_IN void *aligned_alloc(size_t alignment, size_t size) {
    return may_allocate() ? next_memalign(alignment, size) : nullptr;
}
STAND_IN int posix_memalign(void **memory, size_t alignment, size_t size) {
    *memory = aligned_alloc(alignment, size);
    return *memory ? 0 : ENOMEM;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// The name of the outermost function on the stack that is of a library with `part` in its path. Null if there is none.
// The first call allocates.
static const char *entry_into(const char *part) {
    enum { MAX_FRAMES = 64 };
    void *frames[MAX_FRAMES];
    for (int i = backtrace(frames, MAX_FRAMES); i-- > 0;) {
        Dl_info place;
        if (dladdr(frames[i], &place) && strstr(place.dli_fname, part)) return place.dli_sname ? place.dli_sname : "";
    }
    return nullptr;
}
