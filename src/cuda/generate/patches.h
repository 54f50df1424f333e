// The tile of positions that a block makes and the patch of input that it covers, as in kernels/tile.cuh.
#pragma once

#include "cuda/generate/tiles.h"

enum { MAX_COPIES = 24 }; // by a thread for one chunk

static inline int64_t channel_steps(const Problem *p) {
    return ceil_div(p->channels * p->element_bytes, 2 * GRANULE_BYTES);
}
static inline int64_t tile_count(const Problem *p, const int *tile) {
    return ceil_div(p->output[0], tile[0]) * ceil_div(p->output[1], tile[1]);
}
static inline int64_t chunk_granules(const Tiling *t) { return 2 * (int64_t)t->channel_warps * t->tap_steps; }
static inline int64_t copies(const Tiling *t, int bringers) {
    return ceil_div((int64_t)t->patch[0] * t->patch[1] * chunk_granules(t), bringers);
}
static inline int64_t patch_bytes(const Tiling *t) { return (int64_t)t->patch[0] * t->row_pitch * GRANULE_BYTES; }

// Sets the tile for the tiling's rows that covers the output with the fewest blocks and the smallest patches. False if
// it would leave a row tile of every warp idle, or if no patch is small enough for so many threads to bring.
bool shape_tile(Tiling *t, int bringers);
// Sets the pitches, which put the eight rows of an ldmatrix in different banks, even where they wrap to the tile's next
// line.
void pitch_patch(Tiling *t);
