// Recipes for attention: the ways to divide it, and its expressions for kernels/attention.cuh.
#include <math.h>

#include "cuda/generate/forms.h"
#include "cuda/generate/operands.h"

enum {
    MAX_WARPS = 16,
    MAX_COLUMN_TILES = 16,
    MAX_COPIES = 32, // by a thread for one chunk
    CANDIDATES = 8,
    SCORE_REGISTERS = 4, // for what a pair of scores loads ahead
    OUTPUT_LANES = 4,
    REGISTERS = 65536, // of a multiprocessor
};

typedef struct {
    int row_warps, key_warps, key_tiles;
    int column_tiles, depth_steps, threads;
    int64_t column_blocks, row_blocks, chunks, shared_bytes;
    double cost; // in clock cycles
} Division;

typedef VECTOR(Division) Divisions;

static int64_t rows_of(const Division *d) { return (int64_t)MMA_ROWS * d->row_warps; }
static int64_t keys_of(const Division *d) { return (int64_t)MMA_COLUMNS * d->key_tiles * d->key_warps; }
static int64_t columns_of(const Division *d) { return (int64_t)MMA_COLUMNS * d->column_tiles; }
static Ex key_variable(const Step *step) { return step->product.a_variables[A_CHANNEL]; }

static int64_t blocks_of(const Step *step, const Division *d) {
    return ex_extent(step->variables[OUT_GROUP]) * d->row_blocks * d->column_blocks;
}

// The divisions

static double estimate(const Plan *plan, const Target *target, const Step *step, const Division *d, int64_t granules) {
    static const double LATENCY = 600, RATE = 40, MMA = 12, SCORE = 10; // the rate is in bytes a cycle
    const double chunks = (double)ceil_div(usual_extent(plan, key_variable(step)), keys_of(d));
    const double blocks = (double)(usual_extent(plan, step->variables[OUT_GROUP]) * d->column_blocks *
                                   ceil_div(usual_extent(plan, step->variables[OUT_X]), rows_of(d)));
    const double each = ceil(blocks / target->multiprocessors);
    const int registers = 48 + (4 * d->column_tiles) + (8 * d->key_tiles);
    const double together = fmax(1, fmin(each, floor(fmin((double)target->shared_bytes / (double)d->shared_bytes,
                                                          (double)REGISTERS / (registers * d->threads)))));
    const double products = d->key_tiles * (d->depth_steps + (4.0 * d->column_tiles / granule_lanes(step)));
    const double warp = (MMA * products) + (4 * SCORE * d->key_tiles) + (4.0 * d->column_tiles) + 60;
    const double computing = warp * fmax(2, together * d->threads / WARP / 4);
    const double moving = together * (double)(keys_of(d) * granules * GRANULE_BYTES) / RATE;
    const double merging = together * (double)(rows_of(d) * columns_of(d) * d->key_warps) / 12;
    return each / together * (LATENCY + merging + (chunks * (computing + moving + (LATENCY / together))));
}

static void consider(Pool *pool, const Plan *plan, const Target *target, const Step *step, Division d, Divisions *all) {
    const int64_t rows = ex_extent(step->variables[OUT_X]), keys = ex_extent(key_variable(step));
    d.threads = WARP * d.row_warps * d.key_warps;
    d.row_blocks = ceil_div(rows, rows_of(&d));
    d.chunks = ceil_div(keys, keys_of(&d));
    // No warp may be idle in every block.
    if (rows_of(&d) - MMA_ROWS >= rows || keys_of(&d) - (keys_of(&d) / d.key_warps) >= keys) return;
    if (d.key_tiles > 2 && (d.key_tiles - 2L) * MMA_COLUMNS * d.key_warps >= keys) return;
    const int64_t key_granules = 2 * (int64_t)d.depth_steps,
                  granules = key_granules + (columns_of(&d) / granule_lanes(step));
    const int64_t operands = (rows_of(&d) * (key_granules + 1)) + (min64(d.chunks, 2) * keys_of(&d) * (granules + 2));
    const int64_t partials = d.key_warps * rows_of(&d) * (columns_of(&d) + 8);
    d.shared_bytes = max64(operands * GRANULE_BYTES, partials * (int64_t)sizeof(float));
    if (d.shared_bytes > (int64_t)target->shared_bytes || blocks_of(step, &d) > INT32_MAX) return;
    d.cost = estimate(plan, target, step, &d, granules);
    if (keys_of(&d) * granules > (int64_t)MAX_COPIES * d.threads) d.cost *= 4;
    PUSH(pool, *all, d);
}

static Divisions divisions_of(Pool *pool, const Plan *plan, const Target *target, const Step *step) {
    Division d = {.depth_steps =
                      (int)ceil_div(ex_extent(step->scores.a_variables[A_CHANNEL]), 2L * granule_lanes(step))};
    const int64_t tiles = ceil_div(ex_extent(step->variables[OUT_COLUMN]), MMA_COLUMNS);
    Divisions all = {};
    for (int most = MAX_COLUMN_TILES; most >= 2 && !all.count; most /= 2) {
        d.column_blocks = ceil_div(tiles, most);
        d.column_tiles = (int)round_up(ceil_div(tiles, d.column_blocks), 2);
        for (d.row_warps = 1; d.row_warps <= 8; d.row_warps *= 2)
            for (d.key_warps = 1; d.key_warps <= 8 && d.key_warps * d.row_warps <= MAX_WARPS; d.key_warps++)
                for (d.key_tiles = 2; d.key_tiles <= 8; d.key_tiles += 2) consider(pool, plan, target, step, d, &all);
    }
    return all;
}

// The cheapest, with a handicap for each that is like one taken before.
static Division take_division(Divisions *all) {
    Division *best = all->at;
    FOR_EACH (d, *all)
        if (d->cost < best->cost) best = d;
    const Division taken = *best;
    *best = all->at[--all->count];
    FOR_EACH (d, *all)
        if (d->row_warps == taken.row_warps) d->cost *= d->key_tiles == taken.key_tiles ? 1.15 : 1.05;
    return taken;
}

// The source

// A function that brings one granule of an operand to shared memory. `line` and `along` are places among `variables`.
typedef struct {
    const char *name;
    Ex value;
    const Ex *variables;
    int line, along;
    int64_t lines, granules;
} Operand;

static void write_operand(Source *source, const Step *step, Operand operand) {
    Emitter *emitter = emitter_start(source, granule_lanes(step));
    Ex index[PRODUCT_RANK] = {emit_input(emitter, ex_extent(operand.variables[0]), "group")};
    for (int i = 1; i < PRODUCT_RANK; i++) index[i] = ex_like(index[0], 0);
    index[operand.line] = emit_input(emitter, operand.lines, "line");
    index[operand.along] = first_lane_times(emitter, emit_input(emitter, operand.granules, "granule"));
    const Ex granule = zero_beyond(operand.value, operand.variables, index);
    if (can_copy(emitter, step, granule)) {
        const Place place = emit_place(emitter, granule, 0);
        text_append(&emitter->code, "    copy_async(to, %s, %s);\n", place.pointer, place.wanted);
    } else {
        text_append(&emitter->code, "    %s.store((Element *)to);\n", emit_elements(emitter, step, granule));
    }
    emitter_finish(emitter,
                   pool_format(source->pool, "void bring_%s(Memory &m, int group, int line, int granule, char *to)",
                               operand.name));
}

static void write_operands(Source *source, const Step *step, const Division *d) {
    const Product *scores = &step->scores, *product = &step->product;
    const int64_t rows = d->row_blocks * rows_of(d), keys = d->chunks * keys_of(d), depth = 2 * (int64_t)d->depth_steps;
    write_operand(source, step, (Operand){"query", scores->a, scores->a_variables, A_X, A_CHANNEL, rows, depth});
    write_operand(source, step, (Operand){"key", scores->b, scores->b_variables, B_COLUMN, B_CHANNEL, keys, depth});
    write_operand(source, step,
                  (Operand){"value", product->b, product->b_variables, B_CHANNEL, B_COLUMN, keys,
                            d->column_blocks * columns_of(d) / granule_lanes(step)});
}

static void write_score(Source *source, const Step *step, const Division *d) {
    Emitter *emitter = emitter_start(source, 2);
    const Ex *variables = step->product.a_variables;
    Ex index[PRODUCT_RANK] = {emit_input(emitter, ex_extent(variables[A_GROUP]), "group"), variables[A_IMAGE],
                              variables[A_Y]};
    index[A_X] = emit_input(emitter, d->row_blocks * rows_of(d), "row");
    index[A_CHANNEL] = first_lane_times(emitter, emit_input(emitter, d->chunks * keys_of(d) / 2, "pair"));
    const Ex score = product_value_of(&(Step){.value = step->product.a}, emit_array(emitter, "sum"));
    const Ex value = ex_select(ex_inside(index[A_CHANNEL], ex_limit(variables[A_CHANNEL])),
                               ex_substitute(score, PRODUCT_RANK, variables, index), ex_like(score, -INFINITY));

    emit_loads(emitter, value, true, SCORE_REGISTERS);
    const char *prepare = emitter_cut(emitter);
    emit_loads(emitter, value, false, SCORE_REGISTERS);
    const char *fetch = emitter_cut(emitter);
    const Lanes lanes = emit(emitter, value);
    text_append(&source->body,
                "struct Score {%s\n"
                "    METHOD void prepare(Memory &m, int group, int row, int pair) {%s    }\n"
                "    METHOD void fetch(Memory &m) {%s    }\n"
                "    METHOD void finish(Memory &m, float *sum) {%s    sum[0] = %s, sum[1] = %s;\n    }\n};\n\n",
                emitter->declarations.at, prepare, fetch, emitter->code.at, lanes[0], lanes[1]);
}

static void write_work(Source *source, const Step *step, const Division *d) {
    const Ex row_blocks = ex_divide_up(ex_limit(step->variables[OUT_X]), rows_of(d));
    source->live_blocks = ex_times(ex_mul(ex_limit(step->variables[OUT_GROUP]), row_blocks), d->column_blocks);
    work_write(source, "row_blocks, chunks", 2,
               (Ex[]){row_blocks, ex_divide_up(ex_limit(key_variable(step)), keys_of(d))});
}

static Recipe *write_recipe(Plan *plan, const Target *target, const Step *step, const Division *d) {
    Source *source = source_start(plan);
    const Size sizes[] = {{"IS_HALF", step->product.type == STOKER_FLOAT16},
                          {"IS_BYTE", false},
                          {"IS_FLOAT8", false},
                          {"IS_EXACT", multiplies_exactly(plan, target, step)},
                          {"IS_CORRECTED", ex_extent(step->scores.a_variables[A_CHANNEL]) <= SHORT_TF32_SUM},
                          {"ZEROES_NAN", step->zeroes_nan},
                          {"ROW_WARPS", d->row_warps},
                          {"KEY_WARPS", d->key_warps},
                          {"KEY_TILES", d->key_tiles},
                          {"DEPTH_STEPS", d->depth_steps},
                          {"COLUMN_TILES", d->column_tiles},
                          {"COLUMN_BLOCKS", d->column_blocks},
                          {"STAGES", min64(d->chunks, 2)},
                          {"RESIDENT_BLOCKS", 1}};
    sizes_write(source, step, COUNT_OF(sizes), sizes);
    write_work(source, step, d);
    write_operands(source, step, d);
    write_score(source, step, d);
    const int64_t extents[] = {ex_extent(step->variables[OUT_GROUP]), 1, 1, d->row_blocks * rows_of(d),
                               d->column_blocks * columns_of(d)};
    output_write(source, step, OUTPUT_LANES, extents, stores_of(step));
    text_append(&source->body, "#include \"cuda/kernels/attention.cuh\"\n");
    const char *label = pool_format(source->pool, "attention %lldx%lld warps %dx%d chunks %lld", (long long)rows_of(d),
                                    (long long)keys_of(d), d->row_warps, d->key_warps, (long long)d->chunks);
    return source_finish(source, label, blocks_of(step, d), d->threads, (size_t)d->shared_bytes);
}

Status attention_recipes(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes) {
    Pool *pool = pool_child(plan->pool);
    Divisions all = fits_int_coordinates(step) ? divisions_of(pool, plan, target, step) : (Divisions){};
    if (!all.count) return FAIL(STOKER_UNSUPPORTED, "node '%s' is too large for one kernel", step->name);
    while (all.count && recipes->count < limit && recipes->count < CANDIDATES) {
        const Division d = take_division(&all);
        PUSH(plan->pool, *recipes, write_recipe(plan, target, step, &d));
    }
    pool_destroy(pool);
    return STOKER_OK;
}
