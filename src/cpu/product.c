// A product's operands are first made plain arrays, unless they are already. Then each tile of the output is summed
// into a worker's scratch memory and goes through the epilogue while it is still in the cache.
//
// The output is slices of positions by lanes. A slice is a group and the lanes are its columns, summed by OpenBLAS; in
// a thin product a slice is a column and the lanes are the groups, summed here.
#include "cpu/product.h"

#include <limits.h>
#include <string.h>

#include "cpu/blas.h"
#include "cpu/code.h"
#include "cpu/map.h"

enum {
    VECTOR_FLOATS = 16,       // sums come in multiples of this; for other widths, some OpenBLAS kernels call malloc()
    TILE_LANES = 256,         //
    TILE_SUMS = 1 << 16,      // these stay in the second-level cache
    TILE_ROWS = 1024,         //
    PATCH_ELEMENTS = 1 << 19, // of the rows of `a` that are gathered for one tile
    THIN_ROWS = 4             // summed together, to share the weights' loads and hide the additions' latency
};

typedef struct {
    int64_t extents[PRODUCT_RANK], strides[PRODUCT_RANK];
    const Buffer *buffer; // that it lies in as it is, `offset` elements in
    const float *packed;  // or else its values, if they are constant
    HostMap map;          // or else what writes them, `offset` elements into the shared scratch
    int64_t offset;
} Operand;

struct HostProduct {
    const Step *step;
    bool thin;
    bool gathers; // a position's taps and channels are not a row of a matrix as they lie
    Operand a, b;
    int64_t height, width, slices, positions, lanes, depth;
    int64_t tile_rows, tile_lanes;
    const int64_t *offsets; // in `a`: of each run of consecutive terms, from the position's first
    int64_t runs;
    Kernel epilogue;
    size_t sums_at, patch_at; // bytes into a worker's scratch
};

typedef struct {
    const HostProduct *product;
    Team *team;
    const float *a, *b;
    void *out;
} Run;

// Whether `a` is floats in the arena with its innermost variable consecutive; a caller's may be unaligned.
static bool lies_ready(HostProduct *p) {
    const Product *product = &p->step->product;
    Operand *a = &p->a;
    const Ex e = product->a;
    if (e->op != EX_LOAD || e->buffer->type != STOKER_FLOAT32 || e->buffer->role != BUFFER_ARENA) return false;
    const Ex address = e->args[0];
    if (address->has_load || address->low < 0 || address->high >= e->buffer->length) return false;
    for (int i = 0; i < PRODUCT_RANK; i++)
        if (!ex_linear_in(address, product->a_variables[i], &a->strides[i]) || a->strides[i] < 0) return false;
    const int inner = p->thin ? A_GROUP : A_CHANNEL;
    if (a->strides[inner] != 1 || (p->thin && p->lanes % VECTOR_FLOATS)) return false;
    if (!p->thin && a->extents[A_X] == 1) a->strides[A_X] = a->extents[A_CHANNEL];
    if (!p->thin && (a->strides[A_X] < a->extents[A_CHANNEL] || a->strides[A_X] > INT_MAX)) return false;
    a->buffer = e->buffer;
    a->offset = address->low;
    return true;
}

typedef struct {
    Pool *pool;
    Workers *workers;
    Scratch *scratch;
    Packed *packed;
    int64_t shared; // elements of the shared scratch that are taken
} Builder;

// Lays an operand out with its variables in `order`, the last padded to a multiple of `multiple`.
static Status pack(Builder *builder, Operand *operand, Ex value, const Ex *variables, const int *order, int multiple) {
    Ex ordered[PRODUCT_RANK];
    Ex address = ex_integer(value->owner, 0);
    int64_t length = 1;
    for (int i = PRODUCT_RANK - 1; i >= 0; i--) {
        ordered[i] = variables[order[i]];
        operand->strides[order[i]] = length;
        address = ex_add(address, ex_times(ordered[i], length));
        length = element_count(2, (int64_t[]){length, round_up(ex_extent(ordered[i]), multiple)});
        if (length < 0) return FAIL(STOKER_UNSUPPORTED, "a padded operand has more than 2^40 elements");
        multiple = 1;
    }
    length = round_up(length, VECTOR_FLOATS) + VECTOR_FLOATS; // a thin product reads whole vectors
    const KernelSource source = {value, PRODUCT_RANK, ordered, STOKER_FLOAT32, address};
    if (loads_only_constants(builder->pool, value)) {
        const char *name =
            pool_format(builder->pool, "%s %s %lld", ex_fingerprint(builder->pool, value, PRODUCT_RANK, ordered),
                        ex_fingerprint(builder->pool, address, PRODUCT_RANK, ordered), (long long)length);
        operand->packed = table_get(&builder->packed->by_key, name);
        if (operand->packed) return STOKER_OK;
        float *packed = NEW_ARRAY(builder->pool, float, (size_t)length);
        host_map_evaluate(builder->pool, builder->workers, &source, packed);
        table_set(&builder->packed->by_key, name, operand->packed = packed);
        builder->packed->bytes += (size_t)length * sizeof(float);
    } else {
        operand->map = host_map_compile(builder->pool, &source);
        operand->offset = builder->shared;
        builder->shared += length;
        scratch_need(builder->scratch, (size_t)builder->shared * sizeof(float), operand->map.scratch_bytes);
    }
    return STOKER_OK;
}

static Status prepare_operands(Builder *builder, HostProduct *p) {
    static const int a_orders[][PRODUCT_RANK] = {{A_GROUP, A_IMAGE, A_Y, A_X, A_CHANNEL},
                                                 {A_IMAGE, A_Y, A_X, A_CHANNEL, A_GROUP}};
    static const int b_orders[][PRODUCT_RANK] = {{B_GROUP, B_TAP_Y, B_TAP_X, B_CHANNEL, B_COLUMN},
                                                 {B_COLUMN, B_TAP_Y, B_TAP_X, B_CHANNEL, B_GROUP}};
    const Product *product = &p->step->product;
    if (!lies_ready(p)) TRY(pack(builder, &p->a, product->a, product->a_variables, a_orders[p->thin], 1));
    return pack(builder, &p->b, product->b, product->b_variables, b_orders[p->thin], p->thin ? 1 : VECTOR_FLOATS);
}

static void list_runs(Pool *pool, HostProduct *p) {
    const int64_t *dilation = p->step->product.dilation, *strides = p->a.strides, *extents = p->b.extents;
    const bool whole_rows = !p->thin && dilation[1] * strides[A_X] == extents[B_CHANNEL];
    const int64_t across = whole_rows ? 1 : extents[B_TAP_X], channels = p->thin ? extents[B_CHANNEL] : 1;
    int64_t *offsets = NEW_ARRAY(pool, int64_t, (size_t)(extents[B_TAP_Y] * across * channels));
    for (int64_t y = 0; y < extents[B_TAP_Y]; y++)
        for (int64_t x = 0; x < across; x++)
            for (int64_t c = 0; c < channels; c++)
                offsets[p->runs++] =
                    (y * dilation[0] * strides[A_Y]) + (x * dilation[1] * strides[A_X]) + (c * strides[A_CHANNEL]);
    p->offsets = offsets;
}

// Tiles do not depend on the number of workers, so neither do the results.
static void choose_tiles(HostProduct *p, Scratch *scratch) {
    p->tile_lanes = round_up(ceil_div(p->lanes, ceil_div(p->lanes, TILE_LANES)), VECTOR_FLOATS);
    int64_t rows = min64(TILE_SUMS / p->tile_lanes, TILE_ROWS);
    if (p->gathers) rows = min64(rows, ceil_div(PATCH_ELEMENTS, p->depth));
    p->tile_rows = round_up(ceil_div(p->positions, ceil_div(p->positions, rows)), THIN_ROWS);
    p->sums_at = aligned_bytes(p->epilogue.scratch_bytes);
    p->patch_at = p->sums_at + ((size_t)(p->tile_rows * p->tile_lanes) * sizeof(float));
    scratch_need(scratch, 0, p->patch_at + (p->gathers ? (size_t)(p->tile_rows * p->depth) * sizeof(float) : 0));
}

Status host_product_build(Pool *pool, Workers *workers, const Step *step, Scratch *scratch, Packed *packed,
                          const HostProduct **product) {
    HostProduct *p = NEW(pool, HostProduct);
    const Ex *v = step->variables;
    const bool thin = product_is_thin(step);
    const Ex order[] = {v[thin ? OUT_COLUMN : OUT_GROUP], v[OUT_IMAGE], v[OUT_Y], v[OUT_X],
                        v[thin ? OUT_GROUP : OUT_COLUMN]};
    *p = (HostProduct){step,
                       thin,
                       .height = ex_extent(v[OUT_Y]),
                       .width = ex_extent(v[OUT_X]),
                       .slices = ex_extent(order[0]),
                       .lanes = ex_extent(order[PRODUCT_RANK - 1])};
    for (int i = 0; i < PRODUCT_RANK; i++) {
        p->a.extents[i] = ex_extent(step->product.a_variables[i]);
        p->b.extents[i] = ex_extent(step->product.b_variables[i]);
    }
    p->positions = ex_extent(v[OUT_IMAGE]) * p->height * p->width;
    p->depth = element_count(3, p->b.extents + B_TAP_Y);
    p->gathers = !thin && p->depth > p->b.extents[B_CHANNEL];
    if (p->depth > INT_MAX || p->lanes > INT_MAX - VECTOR_FLOATS)
        return FAIL(STOKER_UNSUPPORTED, "on the CPU, a product's terms and its columns must each be fewer than 2^31");
    if (!thin) TRY(blas_load());
    TRY(prepare_operands(&(Builder){pool, workers, scratch, packed}, p));
    list_runs(pool, p);
    p->epilogue = kernel_compile(pool, &(KernelSource){step->value, PRODUCT_RANK, order, step->writes.at[0]->type,
                                                       step->address, nullptr, true});
    choose_tiles(p, scratch);
    *product = p;
    return STOKER_OK;
}

// Where in `a` each of `count` positions has its first tap.
static void find_starts(const HostProduct *p, int64_t first, int64_t count, int64_t *starts) {
    const int64_t *stride = p->step->product.stride, *strides = p->a.strides;
    int64_t x = first % p->width, y = first / p->width % p->height, image = first / p->width / p->height;
    for (int64_t i = 0; i < count; i++) {
        starts[i] = (image * strides[A_IMAGE]) + (y * stride[0] * strides[A_Y]) + (x * stride[1] * strides[A_X]);
        if (++x < p->width) continue;
        x = 0;
        if (++y < p->height) continue;
        y = 0;
        image++;
    }
}

VECTORISED static void sum_thin(const HostProduct *p, const float *a, const float *b, Tile tile, float *sums) {
    int64_t starts[TILE_ROWS];
    find_starts(p, tile.row, tile.rows, starts);
    for (int64_t row = 0; row < tile.rows; row += THIN_ROWS) {
        const float *from[THIN_ROWS];
        for (int r = 0; r < THIN_ROWS; r++) from[r] = a + starts[min64(row + r, tile.rows - 1)];
        for (int64_t lane = 0; lane < tile.lanes; lane += VECTOR_FLOATS) {
            float total[THIN_ROWS][VECTOR_FLOATS] = {};
            for (int64_t term = 0; term < p->depth; term++) {
                const float *weights = b + (term * p->lanes) + lane;
                const int64_t offset = p->offsets[term] + lane;
                for (int r = 0; r < THIN_ROWS; r++)
                    for (int i = 0; i < VECTOR_FLOATS; i++) total[r][i] += from[r][offset + i] * weights[i];
            }
            for (int r = 0; r < THIN_ROWS; r++)
                memcpy(sums + ((row + r) * tile.pitch) + lane, total[r], sizeof total[r]);
        }
    }
}

static void gather_patch(const HostProduct *p, const float *a, Tile tile, float *patch) {
    int64_t starts[TILE_ROWS];
    find_starts(p, tile.row, tile.rows, starts);
    const int64_t length = p->depth / p->runs;
    for (int64_t row = 0; row < tile.rows; row++)
        for (int64_t run = 0; run < p->runs; run++, patch += length)
            memcpy(patch, a + starts[row] + p->offsets[run], (size_t)length * sizeof *patch);
}

static void run_tile(void *context, size_t item, int worker) {
    const Run *run = context;
    const HostProduct *p = run->product;
    const int64_t down = ceil_div(p->positions, p->tile_rows), across = ceil_div(p->lanes, p->tile_lanes);
    const int64_t slice = (int64_t)item / down / across;
    char *scratch = team_scratch(run->team, worker);
    float *sums = (float *)(scratch + p->sums_at), *patch = (float *)(scratch + p->patch_at);
    Tile tile = {.row = (int64_t)item % down * p->tile_rows, .lane = (int64_t)item / down % across * p->tile_lanes};
    tile.rows = min64(p->tile_rows, p->positions - tile.row);
    tile.lanes = min64(p->tile_lanes, p->lanes - tile.lane);
    tile.sums = sums;
    tile.pitch = round_up(tile.lanes, VECTOR_FLOATS);

    const float *a = run->a + (p->thin ? tile.lane : slice * p->a.strides[A_GROUP]);
    const float *b = run->b + (slice * p->b.strides[p->thin ? B_COLUMN : B_GROUP]) + tile.lane;
    if (p->thin) {
        sum_thin(p, a, b, tile, sums);
    } else {
        if (p->gathers) gather_patch(p, a, tile, patch);
        const int64_t pitch = p->gathers ? p->depth : p->a.strides[A_X];
        blas_multiply((int)tile.rows, (int)tile.pitch, (int)p->depth, p->gathers ? patch : a + (tile.row * pitch),
                      (int)pitch, b, (int)p->b.strides[B_CHANNEL], sums, (int)tile.pitch);
    }
    tile.row += slice * p->positions;
    kernel_run(&p->epilogue, &run->team->memory, tile, run->out, scratch);
}

static const float *values_of(const Operand *operand, Team *team) {
    if (operand->packed) return operand->packed;
    if (operand->buffer) return (const float *)memory_of(&team->memory, operand->buffer).data + operand->offset;
    float *values = (float *)team->shared + operand->offset;
    host_map_run(&operand->map, team, values);
    return values;
}

void host_product_run(const HostProduct *product, Team *team, void *out) {
    Run run = {product, team, values_of(&product->a, team), values_of(&product->b, team), out};
    const int64_t tiles =
        ceil_div(product->positions, product->tile_rows) * ceil_div(product->lanes, product->tile_lanes);
    workers_run(team->workers, (size_t)(product->slices * tiles), run_tile, &run);
}
