// Region allocation. What loading and building make lives in a pool and is freed with it, all at once.
//
// An allocation never returns null: when memory runs out, control jumps to the innermost guarded() of the thread, which
// returns STOKER_NO_MEMORY. So every use of a pool happens under guarded(), no lock is taken between the two, and a
// resource that is held across an allocation is registered with pool_defer(). A pool serves one thread at a time.
#pragma once

#include <stddef.h>

#include "base/status.h"

typedef struct Pool Pool;

// Returns task(context), or STOKER_NO_MEMORY if an allocation inside it failed.
Status guarded(Status (*task)(void *context), void *context);

// Returns task(pool, context) under guarded(), with a new pool that ends with the call.
Status with_scratch(Status (*task)(Pool *pool, void *context), void *context);

// Null when there is no memory. This one call needs no guard.
Pool *pool_create(void);
// A pool that is destroyed with `parent` unless it is destroyed earlier.
Pool *pool_child(Pool *parent);
// Runs the deferred calls and destroys the children, latest first, then frees the memory.
void pool_destroy(Pool *pool);
// Calls release(resource) when the pool is destroyed, or at once if there is no memory to remember it.
void pool_defer(Pool *pool, void (*release)(void *resource), void *resource);

// Zeroed memory; 64-byte aligned from 64 bytes up, else 16.
[[gnu::returns_nonnull]] void *pool_allocate(Pool *pool, size_t count, size_t size);
[[gnu::returns_nonnull]] void *pool_copy(Pool *pool, const void *from, size_t count, size_t size);
[[gnu::returns_nonnull, gnu::format(printf, 2, 3)]] char *pool_format(Pool *pool, const char *format, ...);

#define NEW(pool, T) ((T *)pool_allocate(pool, 1, sizeof(T)))
#define NEW_ARRAY(pool, T, count) ((T *)pool_allocate(pool, count, sizeof(T)))

// A growing array in a pool. Zeroed, it is empty.
#define VECTOR(T)                                                                                                      \
    struct {                                                                                                           \
        T *at;                                                                                                         \
        size_t count, room;                                                                                            \
    }

[[gnu::returns_nonnull]] void *pool_grow(Pool *pool, void *items, size_t count, size_t *room, size_t size);

#define PUSH(pool, vector, ...)                                                                                        \
    do {                                                                                                               \
        const typeof(*(vector).at) pushed = (__VA_ARGS__);                                                             \
        (vector).at = (typeof((vector).at))pool_grow(pool, (void *)(vector).at, (vector).count, &(vector).room,        \
                                                     sizeof(typeof(pushed)));                                          \
        (vector).at[(vector).count++] = pushed;                                                                        \
    } while (0)

// Runs the statement with `item` pointing at each element in turn. The vector must not grow meanwhile.
#define FOR_EACH(item, vector)                                                                                         \
    for (typeof_unqual((vector).at) item = (vector).at; item && item < (vector).at + (vector).count; item++)

// A growing string: `Text text = {pool}`. `at` is null until the first append.
typedef struct {
    Pool *pool;
    char *at;
    size_t length, room;
} Text;

[[gnu::format(printf, 2, 3)]] void text_append(Text *text, const char *format, ...);

// A hash table from pointers, or from strings, to pointers: `Table table = {pool}`.
typedef struct {
    Pool *pool;
    bool by_text; // keys are strings that outlive the table
    struct TableSlot *slots;
    size_t count, room;
} Table;

// Null when the key is absent.
void *table_get(const Table *table, const void *key);
void table_set(Table *table, const void *key, const void *value);
