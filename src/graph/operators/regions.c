// RoiAlign and MaxRoiPool. How much a bin reads depends on its region, so the loops are as long as the run's largest
// bin needs, which a step measures first.
#include <math.h>

#include "graph/operators/fold.h"

enum { FEATURES, REGIONS, IMAGES };
enum { REGION, CHANNEL, ROW, COLUMN, RANK }; // the output's axes

// What a bin takes along one axis: samples or elements, numbered from `first`.
typedef struct {
    Ex first, count;
    Ex start, step; // RoiAlign: where sample 0 is, and the distance to the next
    Ex all;         // RoiAlign: how many samples there are, with those that are left out since they are outside
} Span;

typedef Span SpanReader(Lowering *lowering, const Ex *index, int axis);

static float scale_of(const Node *node) { return node_real(node, "spatial_scale", 1); }

// The start or the end of a region, in elements. The variant counts its columns, of which the last four are x and y of
// each in turn.
static Ex read_edge(Lowering *lowering, const Ex *index, int axis, bool end) {
    Buffer *regions = rule_input(lowering, REGIONS);
    const int64_t column = lowering->node->op->variant - (end ? 2 : 4) + (axis == ROW);
    const Ex edge = rule_read_at(lowering, regions, index, 1, ex_integer(lowering->exprs, column));
    return ex_mul(edge, ex_like(edge, scale_of(lowering->node)));
}

static int64_t bins_along(Lowering *lowering, int axis) { return lowering->node->outputs.at[0]->dims[axis]->integer; }

// A variable that reaches the count of every bin's span. `most` bounds those.
static Ex span_variable(Lowering *lowering, SpanReader *read, int axis, int64_t most) {
    const Domain out = lower_domain_of(lowering, lowering->node->outputs.at[0]);
    const Ex count = read(lowering, out.index, axis).count, loops[] = {out.index[REGION], out.index[axis]};
    if (ex_known(count, nullptr)) return ex_variable_below(count);
    const Ex counted = ex_select(ex_live(lowering->exprs, 1, loops), ex_clamp(count, 0, most), ex_like(count, 0));
    return ex_variable_below(lower_size(lowering, ex_reduce(REDUCE_MAX, counted, 2, loops), 0, most));
}

static Ex read_image(Lowering *lowering, Buffer *given, Ex region) {
    const Buffer *x = rule_input(lowering, FEATURES);
    const Ex last = ex_plus(lower_extent(lowering, x, 0), -1);
    Buffer *images = rule_checked(lowering, given, ex_like(last, 0), last, "a region's image is out of range");
    return ex_clamp(lower_read(lowering, images, &region), 0, x->dims[0] - 1);
}

static Status shape_regions(Graph *graph, Node *node, int64_t height, int64_t width) {
    const Value *x = node->inputs.at[FEATURES], *regions = node->inputs.at[REGIONS];
    Exprs *exprs = graph->exprs;
    TRY(rule_tensor(x, REAL_TYPES, RANK));
    TRY(rule_same_type(x, regions));
    TRY(rule_shaped(regions, 2, (Ex[]){nullptr, ex_integer(exprs, node->op->variant)}));
    for (int axis = ROW; axis <= COLUMN; axis++)
        TRY(rule_at_most(ex_integer(exprs, 1), x->dims[axis], "the input is empty, so there is nothing to pool"));
    rule_output(node->outputs.at[0], x->type, RANK,
                (Ex[]){regions->dims[0], x->dims[1], ex_integer(exprs, height), ex_integer(exprs, width)});
    return STOKER_OK;
}

// RoiAlign

enum { MAX_SAMPLES = 1 << 30 };

static Status check_align(const Node *node) {
    TRY(rule_positive(node, "output_height"));
    TRY(rule_positive(node, "output_width"));
    TRY(rule_between(node, "sampling_ratio", INT32_MIN, INT16_MAX));
    TRY(rule_choice(node, "mode", "avg max", &(int){}));
    return rule_choice(node, "coordinate_transformation_mode", "half_pixel output_half_pixel", &(int){});
}

static Status shape_align(Graph *graph, Node *node) {
    TRY(shape_regions(graph, node, node_integer(node, "output_height", 1), node_integer(node, "output_width", 1)));
    TRY(rule_type(node->inputs.at[IMAGES], INDEX_TYPES));
    return rule_shaped(node->inputs.at[IMAGES], 1, node->inputs.at[REGIONS]->dims);
}

// Samples that adapt are more than half an element apart, so this many cross the input with some to spare.
static int64_t most_samples(Lowering *lowering, int axis) {
    return (2 * rule_input(lowering, FEATURES)->dims[axis]) + 8;
}

static Span sampled_span(Lowering *lowering, const Ex *index, int axis) {
    const Node *node = lowering->node;
    const bool shifted =
        *node_text(node, "coordinate_transformation_mode", node->opset < 16 ? "output" : "half") == 'h';
    const Ex edge = read_edge(lowering, index, axis, false), half = ex_like(edge, 0.5),
             shift = ex_like(edge, 0.5 * shifted);
    const Ex from = ex_sub(edge, shift), length = ex_sub(ex_sub(read_edge(lowering, index, axis, true), shift), from);
    const Ex bin =
        ex_div(shifted ? length : ex_max(length, ex_like(edge, 1)), ex_like(edge, (double)bins_along(lowering, axis)));
    const int64_t ratio = node_integer(node, "sampling_ratio", 0);
    Span span = {.first = ex_integer(lowering->exprs, 0)};
    span.count = span.all = ratio > 0 ? ex_integer(lowering->exprs, ratio)
                                      : ex_clamp(ex_convert(ex_unary(EX_CEIL, bin), INTEGER), 0, MAX_SAMPLES);
    span.step = ex_div(bin, ex_convert(span.all, edge->kind));
    span.start = ex_add(ex_add(from, ex_mul(ex_convert(index[axis], edge->kind), bin)), ex_mul(half, span.step));
    if (ratio > 0) return span;
    // Of the samples before the input, one or two are kept, since a maximum must see their zero.
    const Ex before = ex_convert(ex_div(ex_sub(ex_like(edge, -1), span.start), span.step), INTEGER);
    span.first = ex_nearest_inside(ex_plus(ex_clamp(before, 0, MAX_SAMPLES), -1), span.all);
    span.count = ex_sub(span.all, span.first);
    return span;
}

// One of the two elements that a sample lies between.
typedef struct {
    Ex taken;  // whether the bin has this sample
    Ex inside; // if not, the sample is 0
    Ex place, weight;
} Tap;

static Tap tap_of(Lowering *lowering, const Span *span, int axis, Ex sample, Ex side) {
    const Ex size = lower_extent(lowering, rule_input(lowering, FEATURES), axis);
    const Kind kind = span->start->kind;
    const Ex point = ex_add(span->start, ex_mul(ex_convert(ex_add(span->first, sample), kind), span->step));
    const Ex nearest = ex_min(ex_max(point, ex_like(point, 0)), ex_convert(ex_plus(size, -1), kind));
    const Ex whole = ex_unary(EX_FLOOR, nearest), fraction = ex_sub(nearest, whole);
    return (Tap){
        ex_and(ex_less(sample, span->count), ex_live(lowering->exprs, 1, &sample)),
        ex_not(ex_or(ex_less(point, ex_like(point, -1)), ex_less(ex_convert(size, kind), point))),
        ex_nearest_inside(ex_add(ex_clamp(ex_convert(whole, INTEGER), 0, size->high), side), size),
        ex_select(side, fraction, ex_sub(ex_like(point, 1), fraction)),
    };
}

// The standard's maximum is over the weighted corners, and not over the samples that they add up to.
static Status lower_align(Lowering *lowering, const Node *node) {
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Ex index[RANK] = {read_image(lowering, rule_input(lowering, IMAGES), out.index[REGION]), out.index[CHANNEL]};
    Ex loops[4], samples = ex_integer(lowering->exprs, 1);
    Tap taps[2];
    for (int i = 0; i < 2; i++) {
        const Span span = sampled_span(lowering, out.index, ROW + i);
        loops[i] = span_variable(lowering, sampled_span, ROW + i, most_samples(lowering, ROW + i));
        loops[i + 2] = ex_variable(lowering->exprs, 2);
        taps[i] = tap_of(lowering, &span, ROW + i, loops[i], loops[i + 2]);
        index[ROW + i] = taps[i].place;
        samples = ex_mul(samples, span.all);
    }
    const Reduction reduction = *node_text(node, "mode", "avg") == 'm' ? REDUCE_MAX : REDUCE_SUM;
    Ex term =
        ex_mul(ex_mul(taps[0].weight, taps[1].weight), lower_read(lowering, rule_input(lowering, FEATURES), index));
    const Ex zero = ex_like(term, 0);
    term =
        ex_select(ex_and(taps[0].taken, taps[1].taken), ex_select(ex_and(taps[0].inside, taps[1].inside), term, zero),
                  ex_identity(lowering->exprs, reduction, term->kind));
    Ex pooled = ex_reduce(reduction, term, COUNT_OF(loops), loops);
    if (reduction == REDUCE_SUM) pooled = ex_div(pooled, ex_convert(samples, pooled->kind));
    lower_define(lowering, node->outputs.at[0], &out, ex_select(ex_not(samples), zero, pooled));
    return STOKER_OK;
}

// MaxRoiPool

static Status check_pool(const Node *node) {
    const Integers shape = rule_attribute_list(node, "pooled_shape");
    if (shape.count == 2 && min64(shape.at[0], shape.at[1]) > 0 && max64(shape.at[0], shape.at[1]) <= INT32_MAX)
        return STOKER_OK;
    return FAIL(STOKER_INVALID, "pooled_shape must be a height and a width, each from 1 to %d", INT32_MAX);
}

static Status shape_pool(Graph *graph, Node *node) {
    const Integers shape = rule_attribute_list(node, "pooled_shape");
    return shape_regions(graph, node, shape.at[0], shape.at[1]);
}

static Ex rounded_away(Ex x) {
    const Ex size = ex_unary(EX_FLOOR, ex_add(ex_absolute(x), ex_like(x, 0.5)));
    return ex_select(ex_negative(x), ex_negate(size), size);
}

static Span covered_span(Lowering *lowering, const Ex *index, int axis) {
    const Ex from = rounded_away(read_edge(lowering, index, axis, false)), one = ex_like(from, 1);
    const Ex length = ex_max(ex_add(ex_sub(rounded_away(read_edge(lowering, index, axis, true)), from), one), one);
    const Ex bin = ex_div(length, ex_like(from, (double)bins_along(lowering, axis)));
    Ex ends[2];
    for (int i = 0; i < 2; i++) {
        const Ex offset = ex_unary(i ? EX_CEIL : EX_FLOOR, ex_mul(ex_convert(ex_plus(index[axis], i), bin->kind), bin));
        ends[i] = ex_nearest_inside(ex_convert(ex_add(from, offset), INTEGER),
                                    ex_plus(lower_extent(lowering, rule_input(lowering, FEATURES), axis), 1));
    }
    return (Span){ends[0], ex_sub(ends[1], ends[0])};
}

static Status lower_pool(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, FEATURES);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]), regions = lower_domain_over(1, out.extents);
    const Ex image =
        rule_read_at(lowering, rule_input(lowering, REGIONS), regions.index, 1, ex_integer(lowering->exprs, 0));
    Ex index[RANK] = {read_image(lowering, lower_map(lowering, STOKER_INT64, &regions, image), out.index[REGION]),
                      out.index[CHANNEL]};
    Ex loops[2], taken = ex_integer(lowering->exprs, 1), any = taken;
    for (int i = 0; i < 2; i++) {
        const Span span = covered_span(lowering, out.index, ROW + i);
        loops[i] = span_variable(lowering, covered_span, ROW + i, x->dims[ROW + i]);
        index[ROW + i] = ex_clamp(ex_add(span.first, loops[i]), 0, x->dims[ROW + i] - 1);
        taken = ex_and(taken, ex_less(loops[i], span.count));
        any = ex_and(any, ex_less(ex_like(any, 0), span.count));
    }
    const Ex element = lower_read(lowering, x, index);
    const Ex greatest = ex_reduce(REDUCE_MAX, ex_select(taken, element, ex_like(element, -INFINITY)), 2, loops);
    lower_define(lowering, node->outputs.at[0], &out, ex_select(any, greatest, ex_like(element, 0)));
    return STOKER_OK;
}

const Operator region_operators[] = {
    {"RoiAlign", 3, 3, 1,
     "coordinate_transformation_mode:s mode:s output_height:i output_width:i sampling_ratio:i spatial_scale:f",
     shape_align, lower_align, check_align, .variant = 4},
    {"MaxRoiPool", 2, 2, 1, "pooled_shape:I! spatial_scale:f", shape_pool, lower_pool, check_pool, .variant = 5},
    {},
};
