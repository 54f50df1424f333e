// Recipes for products: which forms of a step compete, and in what precision.
#include "cuda/generate/product.h"

#include <math.h>

#include "cuda/generate/forms.h"

enum {
    FEW_CHANNELS = 16, // with fewer, the other forms compete
    MAX_TAPS = 256,    // with more, only the unfolded form does
};

static constexpr double FAR_BEHIND = 1.5;

typedef struct {
    Pool *pool;
    Plan *plan;
    const Target *target;
    Problem common;
    Tilings tilings, pipelines;
} Contest;

static const Problem *pose(const Contest *contest, const char *name, Step form) {
    Problem *p = pool_copy(contest->pool, &contest->common, 1, sizeof *p);
    const Ex *out = form.variables, *b = form.product.b_variables;
    p->step = type_is_byte(form.product.type) ? product_of_bytes(contest->plan, &form) : form;
    p->form = name;
    p->groups = ex_extent(out[OUT_GROUP]);
    p->images = ex_extent(out[OUT_IMAGE]);
    p->columns = ex_extent(out[OUT_COLUMN]);
    p->channels = ex_extent(b[B_CHANNEL]);
    for (int axis = 0; axis < 2; axis++) {
        p->output[axis] = ex_extent(out[OUT_Y + axis]);
        p->taps[axis] = ex_extent(b[B_TAP_Y + axis]);
        p->stride[axis] = form.product.stride[axis];
        p->dilation[axis] = form.product.dilation[axis];
    }
    p->in_pairs =
        contest->plan->size_count && p->span == ANY_SPAN && p->packed_weights && p->columns % (2L * MMA_COLUMNS) == 0;
    p->busy = 1;
    for (int i = 0; i < PRODUCT_RANK; i++)
        p->busy *= (double)usual_extent(contest->plan, out[i]) / (double)ex_extent(out[i]);
    product_weigh_input(contest->plan, p);
    return p;
}

static void enter_form(Contest *contest, const char *name, Step form, bool portable) {
    if (!fits_int_coordinates(&form)) return;
    const Problem *p = pose(contest, name, form);
    if (portable) tilings_add(contest->pool, contest->target, p, &contest->tilings);
    pipelines_add(contest->pool, contest->target, p, &contest->pipelines);
}

static Contest hold_contest(Pool *pool, Plan *plan, const Target *target, const Step *step, Span span) {
    const Product *product = &step->product;
    const int64_t taps = points_of(2, product->b_variables + B_TAP_Y),
                  channels = ex_extent(product->b_variables[B_CHANNEL]);
    const int64_t phases = product->stride[0] * product->stride[1];
    const bool few = channels < FEW_CHANNELS, dilated = product->dilation[0] * product->dilation[1] > 1;

    Problem common = {.span = span,
                      .element_bytes = (int)stoker_type_size(product->type),
                      .packed_weights = loads_only_constants(pool, product->b) && !product->b->has_size};
    common.exact = multiplies_exactly(plan, target, step);
    common.corrected = product->type == STOKER_FLOAT32 && !common.exact && (few || taps * channels <= SHORT_TF32_SUM);
    const ExList results = ex_nodes(pool, 1, &step->value);
    FOR_EACH (node, results) {
        common.output_loads += (*node)->op == EX_LOAD && (*node)->buffer->role != BUFFER_CONSTANT;
        common.output_operations += (*node)->op == EX_SIGMOID        ? 8
                                    : (*node)->op == EX_ONE_PLUS_ERF ? 14
                                                                     : (*node)->has_load && (*node)->count;
    }

    Contest contest = {pool, plan, target, common};
    if (taps == 1 && product->overflow_fault && channels <= SHORT_HALF_SUM && common.packed_weights)
        enter_form(&contest, "two-term", product_with_two_terms(step), true);
    else if (taps <= MAX_TAPS)
        enter_form(&contest, "product", *step, true);
    if (few && !dilated && taps <= MAX_TAPS && phases > 1 && phases <= taps)
        enter_form(&contest, "phased", product_space_to_depth(step), true);
    // A pipeline's tiles are too large for small images, unless they run on from one to the next.
    const bool portable = few || dilated || !contest.tilings.count;
    if (taps > 1 && span == ANY_SPAN && (portable || target->wgmma))
        enter_form(&contest, "unfolded", product_unfolded(step), portable);
    return contest;
}

Tilings product_tilings(Pool *pool, Plan *plan, const Target *target, const Step *step, Span span) {
    return hold_contest(pool, plan, target, step, span).tilings;
}

static double least_cost(Tilings tilings) {
    double least = INFINITY;
    FOR_EACH (t, tilings) least = fmin(least, t->cost);
    return least;
}

// The two kinds of tiling have different models of their cost, so they take turns unless pipelines are far behind.
static Tilings *next_kind(Contest *contest, size_t number) {
    const bool in_turn = number % 2 && least_cost(contest->pipelines) < FAR_BEHIND * least_cost(contest->tilings);
    return in_turn ? &contest->pipelines : &contest->tilings;
}

static Recipe *write_recipe(Plan *plan, const Tiling *t) {
    Source *source = source_start(plan);
    const char *label = product_write(source, t, stores_of(&t->problem->step));
    text_append(&source->body, "#include \"cuda/kernels/%s.cuh\"\n", t->teams ? "pipeline" : "product");
    return source_finish(source, label, t->blocks, t->threads, (size_t)t->shared_bytes);
}

Status product_recipes(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes) {
    Pool *pool = pool_child(plan->pool);
    Contest contest = product_is_thin(step) ? (Contest){} : hold_contest(pool, plan, target, step, ANY_SPAN);
    if (target->wgmma == WGMMA_ALWAYS && contest.pipelines.count) contest = (Contest){.tilings = contest.pipelines};
    const Tilings *tilings = &contest.tilings;
    // Loops take turns with the tensor cores, and go first if the operand has a loop of its own.
    const bool loops_first = step->product.a->has_reduce;
    Recipes looped = {};
    if (!tilings->count || product_may_loop(step))
        TRY(map_recipes(plan, target, step, tilings->count ? (limit + loops_first) / 2 : limit, &looped));
    for (size_t next = 0; recipes->count < limit && (tilings->count || next < looped.count);) {
        if (next < looped.count && (!tilings->count || recipes->count % 2 != loops_first)) {
            PUSH(plan->pool, *recipes, looped.at[next++]);
        } else {
            const Tiling tiling = tilings_take(next_kind(&contest, recipes->count - next));
            PUSH(plan->pool, *recipes, recipes->count < target->skipped ? nullptr : write_recipe(plan, &tiling));
        }
    }
    pool_destroy(pool);
    return STOKER_OK;
}
