// The checksum is a hash of the hashes of blocks, so that all cores can share the work.
#include "engine/format.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/numbers.h"

enum { BLOCK_BYTES = 1U << 20U };

typedef struct {
    size_t count;
    const Bytes *parts;
    uint64_t *hashes;
} Blocks;

static void hash_block(void *context, size_t block, int) {
    const Blocks *blocks = context;
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    (void)XXH3_64bits_reset(&state);
    // The block's start, from that of each part in turn.
    int64_t start = (int64_t)block * BLOCK_BYTES;
    for (const Bytes *part = blocks->parts; part < blocks->parts + blocks->count; start -= (int64_t)part++->size) {
        const int64_t from = max64(start, 0), to = min64(start + BLOCK_BYTES, (int64_t)part->size);
        if (from < to) (void)XXH3_64bits_update(&state, part->at + from, (size_t)(to - from));
    }
    blocks->hashes[block] = XXH3_64bits_digest(&state);
}

uint64_t engine_checksum(Pool *pool, Workers *workers, size_t count, const Bytes *parts) {
    int64_t size = 0;
    for (size_t i = 0; i < count; i++) size += (int64_t)parts[i].size;
    const size_t block_count = (size_t)ceil_div(size, BLOCK_BYTES);
    Blocks blocks = {count, parts, NEW_ARRAY(pool, uint64_t, block_count)};
    workers_run(workers, block_count, hash_block, &blocks);
    return XXH3_64bits(blocks.hashes, block_count * sizeof(uint64_t));
}
