// The source of a product: a tiling's sizes and the step's expressions, for kernels/product.cuh.
#include "cuda/generate/forms.h"
#include "cuda/generate/operands.h"
#include "cuda/generate/product.h"

enum { INPUT_REGISTERS = 16 }; // for what one granule of the input loads ahead

// The input

// A granule of the input, as a function of the parameters of the template's functions. `extents` are theirs.
static Ex input_granule(Emitter *emitter, const Step *step, const int64_t *extents) {
    static const char *const names[] = {"group", "image", "y", "x", "granule"};
    Ex index[PRODUCT_RANK];
    for (int i = 0; i < PRODUCT_RANK; i++) index[i] = emit_input(emitter, extents[i], names[i]);
    index[A_CHANNEL] = first_lane_times(emitter, index[A_CHANNEL]);
    return zero_beyond(step->product.a, step->product.a_variables, index);
}

static void write_input(Source *source, const Step *step, const Tiling *t) {
    const Problem *p = t->problem;
    int64_t extents[PRODUCT_RANK] = {p->groups, p->images,
                                     [A_CHANNEL] = 2 * (int64_t)t->chunks * t->channel_warps * t->tap_steps};
    for (int axis = 0; axis < 2; axis++)
        extents[A_Y + axis] =
            ((round_up(p->output[axis], t->tile[axis]) - t->tile[axis]) * p->stride[axis]) + t->patch[axis];
    Emitter *emitter = emitter_start(source, granule_lanes(step));
    const Ex granule = input_granule(emitter, step, extents);
    const bool copied = can_copy(emitter, step, granule);
    source_define(source, "INPUT_IS_COPIED", copied);
    source_define(source, "INPUT_BATCH", p->input_loads > 2 ? 4 : 8);
    if (!copied) {
        emit_loads(emitter, granule, true, 0);
        const char *prepare = emitter_cut(emitter);
        emit_loads(emitter, granule, false, INPUT_REGISTERS);
        const char *fetch = emitter_cut(emitter);
        text_append(&emitter->code, "    return %s;\n", emit_elements(emitter, step, granule));
        text_append(&source->body,
                    "struct Input {%s\n"
                    "    METHOD void prepare(Memory &m, int group, int image, int y, int x, int granule) {%s    }\n"
                    "    METHOD void fetch(Memory &m) {%s    }\n"
                    "    METHOD auto finish(Memory &m) {%s    }\n};\n\n",
                    emitter->declarations.at, prepare, fetch, emitter->code.at);
        return;
    }
    const Place place = emit_place(emitter, granule, 0);
    text_append(&emitter->code, "    from = %s;\n    return %s;\n", place.pointer, place.wanted);
    emitter_finish(
        emitter, "bool locate_input(Memory &m, int group, int image, int y, int x, int granule, const Element *&from)");
}

void product_weigh_input(Plan *plan, Problem *problem) {
    const Step *step = &problem->step;
    Source *source = source_start(plan);
    Emitter *emitter = emitter_start(source, granule_lanes(step));
    int64_t extents[PRODUCT_RANK];
    for (int i = 0; i < PRODUCT_RANK; i++) extents[i] = ex_extent(step->product.a_variables[i]);
    extents[A_CHANNEL] = round_up(ceil_div(extents[A_CHANNEL], emitter->lanes), 2);
    const Ex granule = input_granule(emitter, step, extents);
    const ExList nodes = can_copy(emitter, step, granule) ? (ExList){} : ex_nodes(source->pool, 1, &granule);
    FOR_EACH (node, nodes) {
        const Ex e = *node;
        const bool per_lane = ex_uses(e, emitter->lane);
        if (e->op == EX_LOAD)
            problem->input_loads +=
                per_lane && !is_wide_access(e->buffer, e->args[0], emitter->lane) ? emitter->lanes : 1;
        problem->input_operations += per_lane && (e->has_load || e->op == EX_DIVIDE_BY || e->op == EX_MODULO_BY);
    }
    pool_destroy(source->pool);
}

// The weights

// A piece is one or two column tiles, and its steps go through the taps and the channels.
enum { PIECE, STEP, THREAD, ELEMENT, WEIGHT_RANK };

static int piece_tiles(const Tiling *t) { return t->column_tiles % 2 ? 1 : 2; }

// The weight that mma wants in that element of that thread's fragments.
static Ex fragment_weight(const Step *step, const Tiling *t, const int64_t *extents, const Ex *at) {
    const Problem *p = t->problem;
    const int64_t per_word = granule_lanes(step) / 4, lanes = tiling_lanes(t), pieces = extents[PIECE] / p->groups;
    const int64_t steps = extents[STEP] / p->taps[0] / p->taps[1], vectors = pieces * piece_tiles(t) / (lanes / 2);
    Ex piece[2], when[3], thread[2], element[3], vector[2], pair[2];
    ex_unflatten(at[PIECE], 2, (int64_t[]){p->groups, pieces}, piece);
    ex_unflatten(at[STEP], 3, (int64_t[]){p->taps[0], p->taps[1], steps}, when);
    ex_unflatten(at[THREAD], 2, (int64_t[]){8, 4}, thread);
    ex_unflatten(at[ELEMENT], 3, (int64_t[]){piece_tiles(t), 2, per_word}, element);
    // Thread t of a quad gets columns 2t and 2t + 1 of every tile, so tiles are interleaved to make those consecutive.
    ex_unflatten(ex_add(ex_times(piece[1], piece_tiles(t)), element[0]), 2, (int64_t[]){vectors, lanes / 2}, vector);
    ex_unflatten(thread[0], 2, (int64_t[]){4, 2}, pair);

    Exprs *exprs = at[THREAD]->owner;
    const Ex index[PRODUCT_RANK] = {
        [B_GROUP] = piece[0],
        [B_COLUMN] =
            ex_flatten(exprs, 4, (Ex[]){vector[0], pair[0], vector[1], pair[1]}, (int64_t[]){vectors, 4, lanes / 2, 2}),
        [B_TAP_Y] = when[0],
        [B_TAP_X] = when[1],
        [B_CHANNEL] = ex_flatten(exprs, 4, (Ex[]){when[2], element[1], thread[1], element[2]},
                                 (int64_t[]){steps, 2, 4, per_word})};
    return zero_beyond(step->product.b, step->product.b_variables, index);
}

static void write_weights(Source *source, const Step *step, const Tiling *t) {
    static const char *const names[] = {"piece", "step", "thread"};
    const int64_t extents[WEIGHT_RANK] = {[PIECE] = t->problem->groups * t->column_blocks * t->column_warps *
                                                    t->column_tiles / piece_tiles(t),
                                          [STEP] = tiling_slices(t) * tiling_steps(t),
                                          [THREAD] = WARP,
                                          [ELEMENT] = piece_tiles(t) * granule_lanes(step) / 2};
    Ex at[WEIGHT_RANK];
    if (!t->problem->packed_weights) {
        Emitter *emitter = emitter_start(source, (int)extents[ELEMENT]);
        for (int i = 0; i < ELEMENT; i++) at[i] = emit_input(emitter, extents[i], names[i]);
        at[ELEMENT] = emitter->lane;
        text_append(&emitter->code, "    return %s;\n",
                    emit_elements(emitter, step, fragment_weight(step, t, extents, at)));
        emitter_finish(emitter, "auto compute_weights(Memory &m, int piece, int step, int thread)");
        return;
    }
    // One variable runs over a whole step, which gives the evaluator long rows.
    Ex variables[THREAD + 1];
    for (int i = 0; i < THREAD; i++) variables[i] = at[i] = ex_variable(source->plan->exprs, extents[i]);
    variables[THREAD] = ex_variable(source->plan->exprs, element_count(2, extents + THREAD));
    ex_unflatten(variables[THREAD], 2, extents + THREAD, at + THREAD);
    Buffer *packed = derived_constant(source->plan, type_is_byte(step->product.type) ? STOKER_INT8 : step->product.type,
                                      fragment_weight(step, t, extents, at), THREAD + 1, variables);
    text_append(&source->body, "OP_FUNCTION const void *packed_weights(Memory &m) { return %s; }\n\n",
                source_buffer(source, packed));
}

// The whole

static void define_sizes(Source *source, const Tiling *t) {
    const Problem *p = t->problem;
    const Size sizes[] = {{"HAS_GROUPS", p->groups > 1},
                          {"SUM_VARIES", p->step.product.b_variables[B_CHANNEL]->limit != nullptr},
                          {"TAPS_Y", p->taps[0]},
                          {"TAPS_X", p->taps[1]},
                          {"STRIDE_Y", p->stride[0]},
                          {"STRIDE_X", p->stride[1]},
                          {"DILATION_Y", p->dilation[0]},
                          {"DILATION_X", p->dilation[1]},
                          {"IS_HALF", p->element_bytes == 2},
                          {"IS_BYTE", p->element_bytes == 1},
                          {"IS_EXACT", p->exact},
                          {"IS_CORRECTED", p->corrected},
                          {"TILE_Y", t->tile[0]},
                          {"TILE_X", t->tile[1]},
                          {"PATCH_Y", t->patch[0]},
                          {"PATCH_X", t->patch[1]},
                          {"ROW_TILES", t->row_tiles},
                          {"ROW_WARPS", t->row_warps},
                          {"COLUMN_TILES", t->column_tiles},
                          {"COLUMN_WARPS", t->column_warps},
                          {"COLUMN_BLOCKS", t->column_blocks},
                          {"CHANNEL_WARPS", t->channel_warps},
                          {"TAP_WARPS", t->tap_warps},
                          {"TAP_STEPS", t->tap_steps},
                          {"CHUNKS", t->chunks},
                          {"CHUNKS_AHEAD", t->chunks_ahead},
                          {"UNROLLED_CHUNKS", t->unrolled_chunks},
                          {"STEPS_ARE_UNROLLED", t->unrolled},
                          {"RING", max64(t->ring, 1)},
                          {"WEIGHTS_ARE_SHARED", !t->ring},
                          {"WEIGHTS_ARE_PACKED", p->packed_weights},
                          {"WEIGHTS_OFFSET", t->weights_offset},
                          {"PIXEL_PITCH", t->pixel_pitch},
                          {"ROW_PITCH", t->row_pitch},
                          {"OUTPUT_IS_EARLY", t->early_output},
                          {"RESIDENT_BLOCKS", t->resident_blocks},
                          {"HAS_TAIL", p->span != ANY_SPAN},
                          {"IS_REPEATED", p->span == EVERYTHING}};
    sizes_write(source, &p->step, COUNT_OF(sizes), sizes);
}

static void write_work(Source *source, const Step *step, const Tiling *t) {
    const Ex *out = step->variables, channels = step->product.b_variables[B_CHANNEL];
    const int64_t chunk = 2 * (int64_t)t->channel_warps * t->tap_steps * granule_lanes(step);
    const Ex counts[] = {ex_limit(out[OUT_GROUP]),
                         ex_limit(out[OUT_IMAGE]),
                         ex_divide_up(ex_limit(out[OUT_Y]), t->tile[0]),
                         ex_divide_up(ex_limit(out[OUT_X]), t->tile[1]),
                         out[OUT_COLUMN]->limit ? ex_divide_up(out[OUT_COLUMN]->limit, tiling_columns(t))
                                                : ex_integer(channels->owner, t->column_blocks),
                         channels->limit ? ex_divide_up(channels->limit, chunk)
                                         : ex_integer(channels->owner, t->chunks)};
    if (t->problem->span == ANY_SPAN) source->live_blocks = ex_product(channels->owner, PRODUCT_RANK, counts);
    work_write(source, "images, tiles_y, tiles_x, column_blocks, chunks", COUNT_OF(counts) - 1, counts + 1);
}

const char *product_write(Source *source, const Tiling *t, Stores stores) {
    const Step *step = &t->problem->step;
    define_sizes(source, t);
    write_work(source, step, t);
    write_input(source, step, t);
    write_weights(source, step, t);
    const Problem *p = t->problem;
    const int64_t extents[] = {p->groups, p->images, round_up(p->output[0], t->tile[0]),
                               round_up(p->output[1], t->tile[1]), t->column_blocks * tiling_columns(t)};
    output_write(source, step, tiling_lanes(t), extents, stores);
    return pool_format(source->pool, "%s %dx%dx%lld warps %dx%dx%dx%d chunks %d/%d ring %d/%lld by %d",
                       t->problem->form, t->tile[0], t->tile[1], (long long)tiling_columns(t), t->row_warps,
                       t->column_warps, t->channel_warps, t->tap_warps, t->chunks_ahead, t->chunks, t->ring,
                       (long long)tiling_steps(t), t->resident_blocks);
}
