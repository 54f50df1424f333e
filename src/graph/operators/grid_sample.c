// GridSample, and grid_sampler, the TensorRT plugin of mmdeploy and mmcv. Along each axis a point has a few taps, each
// with a place and a weight. They are the same for every channel, so they are maps of their own.
#include <assert.h>
#include <inttypes.h>

#include "graph/operators/elementwise.h"
#include "graph/operators/resampling.h"

// In the order of grid_sampler's numbers.
typedef enum { LINEAR, NEAREST, CUBIC, MODES } Mode;
typedef enum { ZEROS, BORDER, REFLECTION, PADDINGS } Padding;

enum { STANDARD, PLUGIN }; // the variants
enum { OUTSIDE = -1 };     // the place of a tap that reads a zero

typedef struct {
    Mode mode;
    Padding padding;
    bool aligned;      // -1 and 1 are the centres of the outermost elements, rather than their edges
    bool ties_to_even; // for NEAREST; otherwise they go away from zero, after the padding has moved the point
} Sampler;

static Status read_number(const Node *node, const char *name, int count, int *choice) {
    const int64_t given = node_integer(node, name, 0);
    if (given < 0 || given >= count)
        return FAIL(STOKER_UNSUPPORTED, "%s is %" PRId64 "; expected 0 to %d", name, given, count - 1);
    *choice = (int)given;
    return STOKER_OK;
}

static Status read_sampler(const Node *node, Sampler *sampler) {
    int mode = 0, padding = 0;
    if (node->op->variant == PLUGIN) {
        TRY(rule_plugin(node));
        TRY(read_number(node, "interpolation_mode", MODES, &mode));
        TRY(read_number(node, "padding_mode", PADDINGS, &padding));
    } else {
        TRY(rule_choice(node, "mode", node->opset < 20 ? "bilinear nearest bicubic" : "linear nearest cubic", &mode));
        TRY(rule_choice(node, "padding_mode", "zeros border reflection", &padding));
    }
    *sampler =
        (Sampler){(Mode)mode, (Padding)padding, node_integer(node, "align_corners", 0), node->op->variant == STANDARD};
    return rule_flag(node, "align_corners");
}

static Status check_grid_sample(const Node *node) { return read_sampler(node, &(Sampler){}); }

static Status shape_grid_sample(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0], *grid = node->inputs.at[1];
    TRY(rule_type(x, ALL_TYPES));
    TRY(rule_least_rank(x, 3));
    TRY(rule_tensor(grid, REAL_TYPES, x->rank));
    TRY(rule_same_dim(grid->dims[x->rank - 1], ex_integer(graph->exprs, x->rank - 2),
                      "the coordinates of a point and the spatial axes of the input", nullptr));
    Ex dims[MAX_RANK] = {nullptr, x->dims[1]};
    TRY(rule_same_dim(x->dims[0], grid->dims[0], "the batches of the input and the grid", &dims[0]));
    for (int i = 2; i < x->rank; i++) dims[i] = grid->dims[i - 1];
    rule_output(node->outputs.at[0], x->type, x->rank, dims);
    return STOKER_OK;
}

// Points further out are moved in to here, so that infinity has a place too.
static int64_t reach_of(Ex size) { return max64(2 * size->high, INT64_C(1) << 29); }

// A coordinate from -1 to 1, in elements.
static Ex unnormalise(const Sampler *sampler, Ex given, Ex size) {
    const Ex one = ex_like(given, 1), half = ex_like(given, 0.5), shifted = ex_add(given, one);
    const Ex point = sampler->aligned ? ex_mul(ex_mul(shifted, half), ex_convert(ex_plus(size, -1), given->kind))
                                      : ex_mul(ex_sub(ex_mul(shifted, ex_convert(size, given->kind)), one), half);
    const double reach = (double)reach_of(size);
    return ex_min(ex_max(point, ex_like(point, -reach)), ex_like(point, reach));
}

// The element that stands for the one `offset` after the whole number `point`.
static Ex pad(const Sampler *sampler, Ex point, Ex offset, Ex size) {
    const Ex place = ex_add(ex_clamp(ex_convert(point, INTEGER), -reach_of(size), reach_of(size)), offset);
    if (sampler->padding == ZEROS)
        return ex_select(ex_inside(place, size), ex_nearest_inside(place, size), ex_like(place, OUTSIDE));
    if (sampler->padding == BORDER || ex_is(size, 1)) return ex_nearest_inside(place, size);
    const Ex period = ex_times(ex_plus(size, -sampler->aligned), 2);
    const Ex phase = ex_wrapped(place, period);
    return ex_min(phase, ex_plus(ex_sub(period, phase), -!sampler->aligned));
}

static Ex nearest_place(const Sampler *sampler, Ex point, Ex size) {
    const Ex zero = ex_integer(point->owner, 0);
    if (sampler->ties_to_even) return pad(sampler, ex_unary(EX_ROUND, point), zero, size);
    const Ex whole = ex_unary(EX_FLOOR, point), fraction = ex_sub(point, whole), half = ex_like(point, 0.5);
    const Ex below = pad(sampler, whole, zero, size), above = pad(sampler, whole, ex_like(zero, 1), size);
    const Ex tie = sampler->padding == ZEROS ? ex_select(ex_negative(point), below, above) : ex_max(below, above);
    return ex_select(ex_less(fraction, half), below, ex_select(ex_less(half, fraction), above, tie));
}

static Ex weight_at(Mode mode, Ex distance) {
    return mode == LINEAR ? ex_sub(ex_like(distance, 1), distance) : resampling_cubic(distance, -0.75);
}

// Both have the shape of the grid, with the taps as the last axis. NEAREST has one tap and no weights.
typedef struct {
    Buffer *places, *weights;
} Taps;

// The grid lists a point's coordinates from the last axis to the first.
static Ex read_point(Lowering *lowering, const Sampler *sampler, Domain at, int axis, Kind kind) {
    const Buffer *x = rule_input(lowering, 0);
    at.index[at.rank - 1] = ex_integer(lowering->exprs, x->rank - 1 - axis);
    return unnormalise(sampler, ex_convert(lower_read(lowering, rule_input(lowering, 1), at.index), kind),
                       lower_extent(lowering, x, axis));
}

static Taps find_taps(Lowering *lowering, const Sampler *sampler, int axis, Kind kind) {
    static const int64_t counts[] = {[LINEAR] = 2, [NEAREST] = 1, [CUBIC] = 4};
    const Buffer *grid = rule_input(lowering, 1);
    const Ex size = lower_extent(lowering, rule_input(lowering, 0), axis);
    const int64_t count = counts[sampler->mode];
    const Type place_type = size->high > INT32_MAX ? STOKER_INT64 : STOKER_INT32;
    const int last = grid->rank - 1;
    assert(last >= 2);
    Domain at = lower_domain_like(lowering, grid);
    domain_set_axis(&at, last, ex_integer(lowering->exprs, count));
    Ex point = read_point(lowering, sampler, at, axis, kind);
    if (sampler->mode == NEAREST)
        return (Taps){lower_map(lowering, place_type, &at, nearest_place(sampler, point, size))};
    const int64_t first = 1 - (count / 2);
    Buffer *places = lower_map(lowering, place_type, &at,
                               pad(sampler, ex_unary(EX_FLOOR, point), ex_plus(at.index[last], first), size));

    at = lower_domain_over(at.rank, at.extents);
    point = read_point(lowering, sampler, at, axis, kind);
    const Ex fraction = ex_sub(point, ex_unary(EX_FLOOR, point));
    const Ex distance = ex_absolute(ex_sub(fraction, ex_convert(ex_plus(at.index[last], first), kind)));
    const Type weight_type = kind == DOUBLE ? STOKER_FLOAT64 : STOKER_FLOAT32;
    return (Taps){places, lower_map(lowering, weight_type, &at, weight_at(sampler->mode, distance))};
}

static Status lower_grid_sample(Lowering *lowering, const Node *node) {
    Sampler sampler;
    TRY(read_sampler(node, &sampler));
    Buffer *x = rule_input(lowering, 0);
    if (!x->length) return FAIL(STOKER_INVALID, "the input is empty, so there is nothing to sample");
    const Kind kind = kind_of(x->type) == FLOAT ? kind_of(node->inputs.at[1]->type) : DOUBLE;
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);

    Ex point[MAX_RANK] = {out.index[0]}, index[MAX_RANK] = {out.index[0], out.index[1]}, loops[MAX_RANK];
    for (int axis = 2; axis < x->rank; axis++) point[axis - 1] = out.index[axis];
    Ex inside = ex_integer(lowering->exprs, 1), weight = nullptr;
    for (int axis = 2; axis < x->rank; axis++) {
        const Ex size = lower_extent(lowering, x, axis);
        ex_assume(ex_or(ex_less(ex_like(size, 0), size), ex_not(ex_product(lowering->exprs, out.rank, out.extents))));
        const Taps taps = find_taps(lowering, &sampler, axis, kind);
        point[x->rank - 1] = loops[axis - 2] = ex_variable(lowering->exprs, taps.places->dims[x->rank - 1]);
        const Ex place = lower_read(lowering, taps.places, point);
        index[axis] = ex_clamp(place, 0, x->dims[axis] - 1);
        if (sampler.padding == ZEROS) inside = ex_and(inside, ex_less(ex_like(place, OUTSIDE), place));
        if (!taps.weights) continue;
        const Ex factor = lower_read(lowering, taps.weights, point);
        weight = weight ? ex_mul(weight, factor) : factor;
    }
    Ex value = lower_read(lowering, x, index);
    value = ex_select(inside, value, ex_like(value, 0));
    if (weight) value = ex_reduce(REDUCE_SUM, ex_mul(weight, ex_convert(value, kind)), x->rank - 2, loops);
    lower_define(lowering, node->outputs.at[0], &out, value);
    return STOKER_OK;
}

const Operator grid_operators[] = {
    {"GridSample", 2, 2, 1, "mode:s padding_mode:s align_corners:i", shape_grid_sample, lower_grid_sample,
     check_grid_sample},
    {"grid_sampler", 2, 2, 1, PLUGIN_ATTRIBUTES "interpolation_mode:i padding_mode:i align_corners:i",
     shape_grid_sample, lower_grid_sample, check_grid_sample, .variant = PLUGIN, .any_domain = true},
    {},
};
