// Fills SamplePicture's tables. Orientation and storage end here: to the kernel, every picture is offsets and weights.
// Each offset that is written lies inside the raster, those of unused taps too.
#include <assert.h>
#include <string.h>

#include "vision/lane.h"

typedef struct {
    const SamplingShape *shape;
    const Raster *raster;
    int32_t *sampling;
} Tables;

// The fields of one tap of a table, each an array by position.
typedef struct {
    int32_t *field[TAP_FIELDS];
} TapArrays;

static TapArrays arrays_of(const Tables *tables, SamplingTable table, int tap) {
    TapArrays arrays = {};
    for (TapField field = 0; field < (tables->shape->planar ? TAP_FIELDS : TAP_NEAR); field++)
        arrays.field[field] = tables->sampling + sampling_start(tables->shape, table, tap, field);
    return arrays;
}

// libjpeg alternates its rounding, in sixteenths, between the even and the odd pixel of a chroma sample.
static int chroma_bias(const Raster *raster, int axis, bool odd) {
    if (!raster->halved[axis]) return 0;
    if (!raster->halved[1 - axis]) return odd ? 8 : 4;
    return axis == AXIS_Y ? 0 : odd ? 7 : 8;
}

// Points element `i` of a tap at an upright position of the picture.
static void point_at(const Raster *raster, const TapArrays *tap, int i, int upright_axis, int position) {
    tap->field[TAP_OFFSET][i] = raster_offset(raster, upright_axis, position);
    if (!tap->field[TAP_NEAR]) return;
    const int axis = stored_axis(raster->orientation, upright_axis);
    const int stored = raster_stored_position(raster, upright_axis, position);
    const bool odd = stored % 2;
    int near = stored, far = stored;
    if (raster->halved[axis]) {
        near = stored / 2;
        far = (int)(odd ? min64(near + 1, (raster->size[axis] - 1) / 2) : max64(near - 1, 0));
    }
    tap->field[TAP_NEAR][i] = near * raster->chroma_step[axis];
    tap->field[TAP_FAR][i] = far * raster->chroma_step[axis];
    tap->field[TAP_BIAS][i] = chroma_bias(raster, axis, odd);
}

// Lists the picture's lines from `first` on, for the first of two passes.
static void fill_lines(const Tables *tables, const Span *span, int first) {
    const TapArrays lines = arrays_of(tables, TABLE_LINES, 0);
    for (int i = 0; i < tables->shape->lines && first + i < span->source; i++)
        point_at(tables->raster, &lines, i, AXIS_Y, first + i);
}

static void fill_axis(const Tables *tables, stoker_resize resize, int axis, const Span *span) {
    const bool through_lines = axis == AXIS_Y && tables->shape->lines;
    const int bound = tables->shape->taps;
    assert(bound > 0 && bound <= MAX_TAPS);
    TapArrays taps[MAX_TAPS];
    for (int tap = 0; tap < bound; tap++) taps[tap] = arrays_of(tables, (SamplingTable)axis, tap);
    int first_line = 0;
    for (int i = span->first; i < span->end; i++) {
        int32_t weights[MAX_TAPS];
        int first;
        const int count = resize_taps(resize, span, i, &first, weights);
        if (i == span->first) first_line = first;
        assert(count <= bound && (!through_lines || first + count - first_line <= tables->shape->lines));
        for (int tap = 0; tap < count; tap++) {
            const int position = (int)min64(max64(first + tap, 0), span->source - 1);
            taps[tap].field[TAP_WEIGHT][i] = weights[tap];
            if (through_lines)
                taps[tap].field[TAP_OFFSET][i] = position - first_line;
            else
                point_at(tables->raster, &taps[tap], i, axis, position);
        }
    }
    if (through_lines) fill_lines(tables, span, first_line);
}

void sampling_fill(const Assembly *assembly, const Raster *raster, const Span spans[2], int32_t *sampling) {
    const Tables tables = {&assembly->sampling, raster, sampling};
    memset(sampling, 0, (size_t)sampling_start(tables.shape, TABLE_COUNT, 0, 0) * sizeof *sampling);
    sampling[SAMPLING_YCBCR] = raster->ycbcr;
    for (int plane = 0; plane < 2; plane++) sampling[SAMPLING_CHROMA_START + plane] = raster->chroma_start[plane];
    for (int axis = 0; axis < 2; axis++) {
        sampling[SAMPLING_FIRST + axis] = spans[axis].first;
        sampling[SAMPLING_END + axis] = spans[axis].end;
        fill_axis(&tables, assembly->canvas.resize, axis, &spans[axis]);
    }
}
