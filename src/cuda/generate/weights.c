// A product's weights in the order that its kernel reads them: packed at build time if they are constant.
#include "cuda/generate/forms.h"
#include "cuda/generate/product.h"

// A piece is one or two column tiles, and its steps go through the taps and the channels.
enum { PIECE, STEP, THREAD, ELEMENT, WEIGHT_RANK };

static int piece_tiles(const Tiling *t) { return t->column_tiles % 2 ? 1 : 2; }

// The weight for one of the 8 columns of one of a group's column tiles. A thread gets the sums of columns 2t and 2t + 1
// of every tile, so tiles are interleaved to make those consecutive.
static Ex weight_at(const Tiling *t, Ex group, Ex tile, Ex column, const Ex *taps, Ex channel) {
    const Product *product = &t->problem->step.product;
    const int64_t tiles = tiling_lanes(t) / 2, vectors = t->column_blocks * t->column_warps * t->column_tiles / tiles;
    Ex vector[2], pair[2];
    ex_unflatten(tile, 2, (int64_t[]){vectors, tiles}, vector);
    ex_unflatten(column, 2, (int64_t[]){4, 2}, pair);
    const Ex index[PRODUCT_RANK] = {[B_GROUP] = group,
                                    [B_COLUMN] =
                                        ex_flatten(column->owner, 4, (Ex[]){vector[0], pair[0], vector[1], pair[1]},
                                                   (int64_t[]){vectors, 4, tiles, 2}),
                                    [B_TAP_Y] = taps[0],
                                    [B_TAP_X] = taps[1],
                                    [B_CHANNEL] = channel};
    return zero_beyond(product->b, product->b_variables, index);
}

static void write_packed(Source *source, const Tiling *t, Ex weight, int rank, const Ex *variables) {
    const Type type = t->problem->step.product.type;
    Buffer *packed = derived_constant(source->plan, type_is_byte(type) ? STOKER_INT8 : type, weight, rank, variables);
    if (t->teams && type == STOKER_FLOAT32) derived_round_to_tf32(source->plan, packed); // wgmma would cut them off
    text_append(&source->body, "OP_FUNCTION const void *packed_weights(Memory &m) { return %s; }\n\n",
                source_buffer(source, packed));
}

// The weight that mma wants in that element of that thread's fragments.
static Ex fragment_weight(const Step *step, const Tiling *t, const int64_t *extents, const Ex *at) {
    const Problem *p = t->problem;
    const int64_t per_word = granule_lanes(step) / 4, steps = extents[STEP] / p->taps[0] / p->taps[1];
    Ex piece[2], when[3], thread[2], element[3];
    ex_unflatten(at[PIECE], 2, (int64_t[]){p->groups, extents[PIECE] / p->groups}, piece);
    ex_unflatten(at[STEP], 3, (int64_t[]){p->taps[0], p->taps[1], steps}, when);
    ex_unflatten(at[THREAD], 2, (int64_t[]){8, 4}, thread);
    ex_unflatten(at[ELEMENT], 3, (int64_t[]){piece_tiles(t), 2, per_word}, element);
    return weight_at(t, piece[0], ex_add(ex_times(piece[1], piece_tiles(t)), element[0]), thread[0], when,
                     ex_flatten(at[THREAD]->owner, 4, (Ex[]){when[2], element[1], thread[1], element[2]},
                                (int64_t[]){steps, 2, 4, per_word}));
}

static void write_fragments(Source *source, const Step *step, const Tiling *t) {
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
    write_packed(source, t, fragment_weight(step, t, extents, at), THREAD + 1, variables);
}

// For each column block, its steps in the order in which they are summed, each as start_product() wants it.
static void write_stages(Source *source, const Tiling *t) {
    const Problem *p = t->problem;
    Exprs *exprs = source->plan->exprs;
    const int64_t lanes = granule_lanes(&p->step);
    const Ex variables[] = {ex_variable(exprs, p->groups * t->column_blocks), ex_variable(exprs, tiling_steps(t)),
                            ex_variable(exprs, t->column_tiles), ex_variable(exprs, lanes * 2 * MMA_COLUMNS)};
    Ex block[2], when[4], place[3];
    ex_unflatten(variables[0], 2, (int64_t[]){p->groups, t->column_blocks}, block);
    ex_unflatten(variables[1], 4, (int64_t[]){t->chunks, p->taps[0], p->taps[1], t->tap_steps}, when);
    ex_unflatten(variables[3], 3, (int64_t[]){2, MMA_COLUMNS, lanes}, place);
    const Ex channel = ex_flatten(exprs, 4, (Ex[]){when[0], when[3], place[0], place[2]},
                                  (int64_t[]){t->chunks, t->tap_steps, 2, lanes});
    const Ex tile = ex_add(ex_times(block[1], t->column_tiles), variables[2]);
    write_packed(source, t, weight_at(t, block[0], tile, place[1], when + 1, channel), COUNT_OF(variables), variables);
}

void weights_write(Source *source, const Tiling *t) {
    if (t->teams)
        write_stages(source, t);
    else
        write_fragments(source, &t->problem->step, t);
}
