// The disk cache of compiled kernels and tuning choices: a file an entry, named by the hash of all that it depends on.
//
// It can only save time. An entry that is missing, cut or changed is a miss, and one that cannot be written is dropped.
// Threads and processes may share it.
#pragma once

#include <stdatomic.h>

#include "base/key.h"

typedef enum { CACHE_KERNELS, CACHE_CHOICES, CACHE_KINDS } CacheKind;

// The folder of each kind, below the cache's own.
extern const char *const CACHE_KIND_NAMES[CACHE_KINDS];

typedef struct {
    const char *folder; // null if the environment names no place for a cache
    uint64_t limit;     // in bytes
} CacheSettings;

Status cache_settings(Pool *pool, CacheSettings *settings);

// One build's use of the cache. It ends with its pool.
typedef struct {
    CacheSettings settings;
    Entries carried; // by an engine file; they are found first
    Key work;        // builds with the same one would make the same entries
    bool claimed;
    int lock; // a descriptor, or -1
    atomic_bool grown;
} Cache;

Status cache_open(Pool *pool, Entries carried, Cache **cache);

// An entry's content, which lasts at least as long as `pool`. `at` is null for a miss.
//
// At its first miss a build waits for any other of the same `work` to end, looks again, and makes the next one wait in
// turn. So processes that start together do the work once, and builds that miss nothing never wait.
Bytes cache_read(Pool *pool, Cache *cache, CacheKind kind, Key key);
// Threads may call it at once, each with its own pool.
void cache_write(Pool *pool, Cache *cache, CacheKind kind, Entry entry);

// Removes the entries that were used longest ago, until the rest are within the limit.
Status cache_prune(Pool *pool, CacheSettings settings);
