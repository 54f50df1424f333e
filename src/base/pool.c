#include "base/pool.h"

#include <assert.h>
#include <sanitizer/asan_interface.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/numbers.h"

// Most pools are small and brief, so one starts as a single block that malloc() keeps at hand. Its chunks then double,
// until a large graph lies in huge pages. An allocation of ALONE_BYTES that does not fit gets a chunk of its own.
enum { POOL_BYTES = 1 << 10, CHUNK_BYTES = 1 << 24, ALONE_BYTES = 1 << 14 };
enum { LINE = 64, HUGE_PAGE = 1 << 21, SHORT_TEXT = 512 };

typedef struct Deferred {
    struct Deferred *next;
    void (*release)(void *resource);
    void *resource;
} Deferred;

typedef struct Chunk {
    struct Chunk *next;
} Chunk;

struct Pool {
    Chunk *chunks;
    char *free;
    size_t left;
    size_t chunk_bytes; // of the latest that allocations share
    Deferred *deferred;
    Deferred *in_parent;
};

static thread_local jmp_buf *guard;

Status guarded(Status (*task)(void *context), void *context) {
    jmp_buf here;
    jmp_buf *const outer = guard;
    guard = &here;
    if (setjmp(here)) {
        guard = outer;
        return STOKER_NO_MEMORY;
    }
    const Status status = task(context);
    guard = outer;
    return status;
}

typedef struct {
    Status (*task)(Pool *pool, void *context);
    Pool *pool;
    void *context;
} ScratchCall;

static Status call_with_pool(void *context) {
    const ScratchCall *call = context;
    return call->task(call->pool, call->context);
}

Status with_scratch(Status (*task)(Pool *pool, void *context), void *context) {
    ScratchCall call = {task, pool_create(), context};
    const Status status = call.pool ? guarded(call_with_pool, &call) : no_host_memory();
    pool_destroy(call.pool);
    return status;
}

[[noreturn]] static void out_of_memory(size_t count, size_t size) {
    assert(guard);
    set_error("out of host memory: %.0f bytes were needed", (double)count * (double)size);
    longjmp(*guard, 1);
}

Pool *pool_create(void) {
    Pool *pool = malloc(POOL_BYTES);
    if (!pool) return nullptr;
    *pool = (Pool){.free = (char *)(pool + 1), .left = POOL_BYTES - sizeof *pool, .chunk_bytes = POOL_BYTES};
    ASAN_POISON_MEMORY_REGION(pool->free, pool->left);
    return pool;
}

static void destroy_child(void *child) { pool_destroy(child); }

Pool *pool_child(Pool *parent) {
    Pool *child = pool_create();
    if (!child) out_of_memory(1, sizeof *child);
    pool_defer(parent, destroy_child, child);
    child->in_parent = parent->deferred;
    return child;
}

void pool_destroy(Pool *pool) {
    if (!pool) return;
    if (pool->in_parent) pool->in_parent->release = nullptr;
    for (Deferred *d = pool->deferred; d; d = d->next)
        if (d->release) d->release(d->resource);
    for (Chunk *chunk = pool->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    free(pool);
}

// Touching fresh memory a small page at a time costs more than filling it with weights.
static void ask_for_huge_pages(char *memory, size_t size) {
    const size_t before = -(uintptr_t)memory % HUGE_PAGE;
    if (size >= before + HUGE_PAGE)
        (void)madvise(memory + before, (size - before) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

// Null when there is no memory. Under AddressSanitizer the gaps between allocations are poisoned.
static void *take(Pool *pool, size_t bytes) {
    const size_t alignment = bytes >= LINE ? LINE : 16;
    const size_t need = bytes + alignment + 1;
    char *from = pool->free;
    const bool alone = need > pool->left && need > ALONE_BYTES;
    if (need > pool->left) {
        const size_t shared = 2 * pool->chunk_bytes;
        const size_t size = alone ? need : (size_t)max64((int64_t)need, min64((int64_t)shared, CHUNK_BYTES));
        Chunk *chunk = alone ? calloc(1, sizeof *chunk + size) : malloc(sizeof *chunk + size);
        if (!chunk) return nullptr;
        chunk->next = pool->chunks;
        pool->chunks = chunk;
        from = (char *)(chunk + 1);
        ask_for_huge_pages(from, size);
        ASAN_POISON_MEMORY_REGION(from, size);
        if (!alone) pool->left = pool->chunk_bytes = size;
    }
    char *start = from + (-(uintptr_t)from & (alignment - 1));
    if (!alone) {
        pool->free = start + bytes + 1;
        pool->left -= (size_t)(pool->free - from);
    }
    ASAN_UNPOISON_MEMORY_REGION(start, bytes);
    return alone ? start : memset(start, 0, bytes);
}

void pool_defer(Pool *pool, void (*release)(void *resource), void *resource) {
    Deferred *deferred = take(pool, sizeof *deferred);
    if (!deferred) {
        release(resource);
        out_of_memory(1, sizeof *deferred);
    }
    *deferred = (Deferred){pool->deferred, release, resource};
    pool->deferred = deferred;
}

void *pool_allocate(Pool *pool, size_t count, size_t size) {
    size_t bytes;
    void *memory = __builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4 ? nullptr : take(pool, bytes);
    if (!memory) out_of_memory(count, size);
    return memory;
}

void *pool_copy(Pool *pool, const void *from, size_t count, size_t size) {
    void *copy = pool_allocate(pool, count, size);
    return count && size ? memcpy(copy, from, count * size) : copy;
}

void *pool_grow(Pool *pool, void *items, size_t count, size_t *room, size_t size) {
    if (count < *room) return items;
    void *grown = pool_allocate(pool, (2 * count) + 4, size);
    *room = (2 * count) + 4;
    return count ? memcpy(grown, items, count * size) : grown;
}

[[gnu::format(printf, 2, 0)]] static void append(Text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    char first_try[SHORT_TEXT];
    const size_t length = (size_t)vsnprintf(first_try, sizeof first_try, format, again);
    va_end(again);
    if (!text->at || text->length + length >= text->room) {
        const size_t room = (2 * text->length) + length + 1;
        char *grown = pool_allocate(text->pool, room, 1);
        text->at = text->at ? memcpy(grown, text->at, text->length) : grown;
        text->room = room;
    }
    if (length < sizeof first_try)
        memcpy(text->at + text->length, first_try, length + 1);
    else
        (void)vsnprintf(text->at + text->length, length + 1, format, arguments);
    text->length += length;
}

void text_append(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append(text, format, arguments);
    va_end(arguments);
}

char *pool_format(Pool *pool, const char *format, ...) {
    Text text = {pool};
    va_list arguments;
    va_start(arguments, format);
    append(&text, format, arguments);
    va_end(arguments);
    return text.at;
}

struct TableSlot {
    const void *key, *value;
};

static struct TableSlot *slot_of(const Table *table, const void *key) {
    size_t i = table->by_text ? XXH3_64bits(key, strlen(key)) : ((uintptr_t)key * 0x9e3779b97f4a7c15U) >> 32U;
    for (;; i++) {
        struct TableSlot *slot = &table->slots[i & (table->room - 1)];
        if (!slot->key || slot->key == key || (table->by_text && strcmp(slot->key, key) == 0)) return slot;
    }
}

void *table_get(const Table *table, const void *key) {
    return table->room ? (void *)slot_of(table, key)->value : nullptr;
}

void table_set(Table *table, const void *key, const void *value) {
    if (2 * table->count >= table->room) {
        Table grown = *table;
        grown.room = table->room ? 4 * table->room : 16;
        grown.slots = NEW_ARRAY(table->pool, struct TableSlot, grown.room);
        for (size_t i = 0; i < table->room; i++)
            if (table->slots[i].key) *slot_of(&grown, table->slots[i].key) = table->slots[i];
        *table = grown;
    }
    struct TableSlot *slot = slot_of(table, key);
    table->count += !slot->key;
    *slot = (struct TableSlot){key, value};
}
