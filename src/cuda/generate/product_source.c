// The source of a product: a tiling's sizes and the step's expressions, for kernels/product.cuh or pipeline.cuh.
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
    problem->copied_input = can_copy(emitter, step, granule);
    const ExList nodes = problem->copied_input ? (ExList){} : ex_nodes(source->pool, 1, &granule);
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

// The whole

static void define_sizes(Source *source, const Tiling *t) {
    const Problem *p = t->problem;
    const Size sizes[] = {{"GROUPS", p->groups},
                          {"SUM_VARIES", p->step.product.b_variables[B_CHANNEL]->limit != nullptr},
                          {"TAPS_Y", p->taps[0]},
                          {"TAPS_X", p->taps[1]},
                          {"STRIDE_Y", p->stride[0]},
                          {"STRIDE_X", p->stride[1]},
                          {"DILATION_Y", p->dilation[0]},
                          {"DILATION_X", p->dilation[1]},
                          {"IS_HALF", p->element_bytes == 2},
                          {"IS_BYTE", p->element_bytes == 1},
                          {"IS_FLOAT8", p->step.product.float8},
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
    if (!t->teams) return;
    source_define(source, "TEAMS", t->teams);
    source_define(source, "STAGE_STEPS", t->stage_steps);
    source_define(source, "SHARED_BYTES", t->shared_bytes);
    source_define(source, "OUTPUTS_AHEAD", t->row_tiles * t->column_tiles > 24 && p->output_loads > 1 ? 2 : 4);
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
    if (t->problem->span == ANY_SPAN && !t->teams)
        source->live_blocks = ex_product(channels->owner, PRODUCT_RANK, counts);
    work_write(source, "images, tiles_y, tiles_x, column_blocks, chunks", COUNT_OF(counts) - 1, counts + 1);
}

const char *product_write(Source *source, const Tiling *t, Stores stores) {
    const Step *step = &t->problem->step;
    define_sizes(source, t);
    write_work(source, step, t);
    write_input(source, step, t);
    weights_write(source, t);
    const Problem *p = t->problem;
    const int64_t extents[] = {p->groups, p->images, round_up(p->output[0], t->tile[0]),
                               round_up(p->output[1], t->tile[1]), t->column_blocks * tiling_columns(t)};
    output_write(source, step, tiling_lanes(t), extents, stores);
    if (t->teams)
        return pool_format(source->pool, "%s wgmma %dx%dx%lld teams %d patches %d/%d stages %dx%d", p->form, t->tile[0],
                           t->tile[1], (long long)tiling_columns(t), t->teams, t->chunks_ahead, t->chunks, t->ring,
                           t->stage_steps);
    return pool_format(source->pool, "%s %dx%dx%lld warps %dx%dx%dx%d chunks %d/%d ring %d/%lld by %d",
                       t->problem->form, t->tile[0], t->tile[1], (long long)tiling_columns(t), t->row_warps,
                       t->column_warps, t->channel_warps, t->tap_warps, t->chunks_ahead, t->chunks, t->ring,
                       (long long)tiling_steps(t), t->resident_blocks);
}
