#include "cuda/generate/patches.h"

#include <math.h>

static int64_t patch_extent(const Problem *p, int axis, int64_t tile) {
    return ((tile - 1) * p->stride[axis]) + ((p->taps[axis] - 1) * p->dilation[axis]) + 1;
}

bool shape_tile(Tiling *t, int bringers) {
    const int rows = MMA_ROWS * t->row_tiles * t->row_warps;
    const Problem *p = t->problem;
    double least = INFINITY;
    for (int width = (int)min64(rows, p->output[1]); width >= 1; width--) {
        int tile[] = {(int)min64(rows / width, p->output[0]), width};
        for (int axis = 0; axis < 2; axis++)
            tile[axis] = (int)ceil_div(p->output[axis], ceil_div(p->output[axis], tile[axis]));
        const double patch = (double)patch_extent(p, 0, tile[0]) * (double)patch_extent(p, 1, tile[1]);
        const double cost = (double)tile_count(p, tile) * ((4.0 * rows) + patch);
        if (cost >= least || patch > MAX_COPIES * bringers || p->stride[1] > INT16_MAX) continue;
        least = cost;
        for (int axis = 0; axis < 2; axis++) t->patch[axis] = (int)patch_extent(p, axis, t->tile[axis] = tile[axis]);
    }
    return least < INFINITY && (rows == MMA_ROWS || t->tile[0] * t->tile[1] > rows - (MMA_ROWS * t->row_warps));
}

void pitch_patch(Tiling *t) {
    const Problem *p = t->problem;
    t->pixel_pitch = (int)chunk_granules(t) + 1;
    const int line = (int)round_up(t->patch[1], p->stride[1]) * t->pixel_pitch;
    t->row_pitch = line;
    for (int extra = 7; extra >= 0; extra--)
        if ((((line + extra) * p->stride[0]) - ((int64_t)t->tile[1] * t->pixel_pitch)) % 8 == 0)
            t->row_pitch = line + extra;
}
