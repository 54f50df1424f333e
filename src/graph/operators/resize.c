// Resize: its parameters, its shape, and its lowering one axis after another. resampling.c has the arithmetic.
#include <inttypes.h>
#include <math.h>

#include "graph/operators/elementwise.h"
#include "graph/operators/resampling.h"

enum { ROI = 1, SCALES, SIZES };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

// A resized axis has tables as long as itself.
static constexpr int64_t MAX_RESIZED = INT64_C(1) << 26;
// One map reads at most this many elements for each that it writes; past that, an axis gets a map of its own.
enum { MAX_UNROLLED_TAPS = 16, CUBIC_TAPS = 4 };

static Status read_method(const Node *node, Method *method) {
    int mode = 0;
    int coordinates = 0;
    int rounding = 0;
    TRY(rule_choice(node, "mode", "nearest linear cubic", &mode));
    TRY(rule_choice(node, "coordinate_transformation_mode",
                    "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn "
                    "tf_crop_and_resize",
                    &coordinates));
    TRY(rule_choice(node, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil floor_if_enlarging",
                    &rounding));
    *method = (Method){
        .mode = (ResizeMode)mode,
        .coordinates = (Coordinates)coordinates,
        .rounding = (Rounding)rounding,
        .antialias = node_integer(node, "antialias", 0) != 0,
        .exclude_outside = node_integer(node, "exclude_outside", 0) != 0,
        .cubic_a = node_real(node, "cubic_coeff_a", -0.75F),
    };
    return STOKER_OK;
}

static Status read_policy(const Node *node, int *policy) {
    return rule_choice(node, "keep_aspect_ratio_policy", "stretch not_larger not_smaller", policy);
}

static Status check_resize(const Node *node) {
    TRY(read_method(node, &(Method){}));
    return read_policy(node, &(int){});
}

// Null for an input that is omitted or empty, as opset 11 spelt that.
static const Value *parameter(const Node *node, size_t i) {
    const Value *input = node_input(node, i);
    return input && !(input->rank == 1 && ex_is(input->dims[0], 0)) ? input : nullptr;
}

static Status check_list(const Value *input, unsigned types, size_t length) {
    if (!input) return STOKER_OK;
    TRY(rule_type(input, types));
    if (input->rank == 1 && (!ex_known(input->dims[0], nullptr) || ex_is(input->dims[0], (int64_t)length)))
        return STOKER_OK;
    return FAIL(STOKER_INVALID, "input '%s' must be a list of %zu values", input->name, length);
}

// What becomes of each axis. Its stretch is complete when its sizes are known.
typedef struct {
    size_t count;
    int listed[MAX_RANK]; // the axes that the parameters are for
    Ex dims[MAX_RANK];
    Stretch stretches[MAX_RANK];
} Target;

// The product is rounded to float32 first, as exporters expect: 10 elements at a scale of 0.7 become 7.
static Ex scaled_size(Ex size, float scale) {
    if (scale == floorf(scale) && scale <= (float)INT16_MAX) return ex_times(size, (int64_t)scale);
    if (!ex_known(size, nullptr)) {
        // A half or a quarter of a size that it divides is the ratio of the two sizes, as resize_varying_axis() needs.
        const float divisor = 1 / scale;
        if (!ex_is_bounded(size) || divisor > (float)INT16_MAX || divisor != exp2f(roundf(log2f(divisor))) ||
            divisor < 1)
            return ex_symbol(size->owner, nullptr);
        ex_assume(ex_not(ex_modulo_by(size, (int64_t)divisor)));
        return ex_divide_by(size, (int64_t)divisor);
    }
    const double exact = (double)size->integer * scale;
    return ex_integer(size->owner, real_to_integer(exact < 0x1p24 ? (float)exact : exact));
}

static Status apply_scales(const Value *scales, Target *target) {
    for (size_t i = 0; i < target->count; i++) {
        const int axis = target->listed[i];
        const float scale = (float)element_real(scales->type, scales->data, (int64_t)i);
        if (!(scale > 0) || isinf(scale))
            return FAIL(STOKER_INVALID, "a scale is %g; expected a positive number", scale);
        target->dims[axis] = scaled_size(target->dims[axis], scale);
        target->stretches[axis].stretched = scale;
    }
    return STOKER_OK;
}

static void forget_sizes(Exprs *exprs, Target *target) {
    for (size_t i = 0; i < target->count; i++) target->dims[target->listed[i]] = ex_symbol(exprs, nullptr);
}

// Gives every listed axis the least or the greatest of their scales.
static void keep_aspect(Exprs *exprs, int policy, Target *target) {
    Stretch chosen = target->stretches[target->listed[0]];
    for (size_t i = 1; i < target->count; i++) {
        const Stretch *other = &target->stretches[target->listed[i]];
        const bool smaller = other->stretched * chosen.original < chosen.stretched * other->original;
        if (smaller == (policy == NOT_LARGER)) chosen = *other;
    }
    for (size_t i = 0; i < target->count; i++) {
        Stretch *stretch = &target->stretches[target->listed[i]];
        const double size = stretch->original * chosen.stretched / chosen.original;
        target->dims[target->listed[i]] = ex_integer(exprs, real_to_integer(size + 0.5));
        stretch->stretched = chosen.stretched;
        stretch->original = chosen.original;
    }
}

static Status apply_sizes(Exprs *exprs, const Node *node, ExList sizes, Target *target) {
    int policy = STRETCH;
    TRY(read_policy(node, &policy));
    bool known = true;
    for (size_t i = 0; i < sizes.count; i++) {
        const int axis = target->listed[i];
        TRY(rule_size(sizes.at[i]));
        known &= ex_known(sizes.at[i], nullptr) && ex_known(target->dims[axis], nullptr);
        target->stretches[axis].stretched = (double)sizes.at[i]->high;
        target->stretches[axis].original = (double)target->dims[axis]->high;
        target->dims[axis] = sizes.at[i];
    }
    if (policy != STRETCH && known) keep_aspect(exprs, policy, target);
    if (policy != STRETCH && !known) forget_sizes(exprs, target);
    return STOKER_OK;
}

static Status read_target(Exprs *exprs, const Node *node, Target *target) {
    const Value *x = node->inputs.at[0];
    const Value *scales = parameter(node, SCALES);
    const Value *sizes = parameter(node, SIZES);
    const Integers axes = rule_attribute_list(node, "axes");
    *target = (Target){.count = axes.count ? axes.count : (size_t)x->rank};
    TRY(rule_least_rank(x, 1));
    TRY(rule_listed_axes(axes, target->count, x->rank, target->listed));
    if (!scales == !sizes) return FAIL(STOKER_INVALID, "expected either scales or sizes");
    TRY(check_list(scales, REAL_TYPES, target->count));
    TRY(check_list(sizes, INDEX_TYPES, target->count));
    for (int i = 0; i < x->rank; i++) {
        target->dims[i] = ex_import(exprs, x->dims[i]);
        target->stretches[i] = (Stretch){.stretched = 1, .original = 1, .end = 1};
    }
    ExList list;
    if (scales && scales->data) return apply_scales(scales, target);
    if (sizes && rule_list(exprs, sizes, &list)) return apply_sizes(exprs, node, list, target);
    forget_sizes(exprs, target);
    return STOKER_OK;
}

static Status shape_resize(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    Target target;
    TRY(rule_type(x, ALL_TYPES));
    TRY(read_target(graph->exprs, node, &target));
    for (int i = 0; i < x->rank; i++) TRY(rule_size(target.dims[i]));
    rule_output(node->outputs.at[0], x->type, x->rank, target.dims);
    return STOKER_OK;
}

static Status read_region(const Node *node, Target *target) {
    const Value *roi = parameter(node, ROI);
    if (!roi) return FAIL(STOKER_INVALID, "tf_crop_and_resize needs the input roi");
    TRY(check_list(roi, REAL_TYPES, 2 * target->count));
    if (!roi->data) return rule_not_constant(roi);
    for (size_t i = 0; i < target->count; i++) {
        Stretch *stretch = &target->stretches[target->listed[i]];
        stretch->start = element_real(roi->type, roi->data, (int64_t)i);
        stretch->end = element_real(roi->type, roi->data, (int64_t)(target->count + i));
    }
    return STOKER_OK;
}

// The tensor with some of its axes resized: `value` at each point of `domain`, read from `taps` elements.
typedef struct {
    Lowering *lowering;
    Domain domain;
    Ex value;
    int64_t taps;
} Partial;

static Partial partial_of(Lowering *lowering, Buffer *buffer) {
    const Domain domain = lower_domain_like(lowering, buffer);
    return (Partial){lowering, domain, lower_read(lowering, buffer, domain.index), 1};
}

static Ex value_at(const Partial *partial, int axis, Ex position) {
    Ex inside = ex_nearest_inside(position, partial->domain.extents[axis]);
    return ex_substitute(partial->value, 1, &partial->domain.index[axis], &inside);
}

static Ex look_up(Lowering *lowering, Type type, const void *table, Ex position) {
    return lower_read(lowering, lower_constant(lowering, type, 1, &(int64_t){ex_extent(position)}, table), &position);
}

static Ex nearest(const Partial *partial, int axis, const Stretch *stretch, const Samples *samples, Ex position) {
    Formula formula;
    if (!resampling_formula(stretch, samples->first, &formula))
        return value_at(partial, axis, look_up(partial->lowering, STOKER_INT64, samples->first, position));
    return value_at(partial, axis,
                    ex_divide_by(ex_plus(ex_times(position, formula.times), formula.plus), formula.over));
}

static Ex interpolate(const Partial *partial, int axis, const Samples *samples, Ex position) {
    Lowering *lowering = partial->lowering;
    const int64_t dims[] = {ex_extent(position), samples->taps};
    Buffer *weights = rule_real_table(lowering, partial->value->kind, 2, dims, samples->weights);
    Ex first = look_up(lowering, STOKER_INT64, samples->first, position);
    Ex tap = ex_variable(lowering->exprs, samples->taps);
    Ex weight = lower_read(lowering, weights, (Ex[]){position, tap});
    Ex term = ex_mul(weight, value_at(partial, axis, ex_add(first, tap)));
    if (samples->taps > MAX_UNROLLED_TAPS) return ex_reduce(REDUCE_SUM, term, 1, &tap);
    Ex sum = nullptr;
    for (int64_t i = 0; i < samples->taps; i++) {
        Ex one = ex_substitute(term, 1, &tap, (Ex[]){ex_integer(lowering->exprs, i)});
        sum = sum ? ex_add(sum, one) : one;
    }
    return sum;
}

// Stores what has been resized so far, if that is cheaper than to read it for each of `taps` more.
static void limit_taps(Partial *partial, int64_t taps) {
    if (partial->taps == 1 || partial->taps * taps <= MAX_UNROLLED_TAPS) return;
    const Type type = partial->value->kind == DOUBLE ? STOKER_FLOAT64 : STOKER_FLOAT32;
    *partial = partial_of(partial->lowering, lower_map(partial->lowering, type, &partial->domain, partial->value));
}

static void resize_axis(Partial *partial, int axis, const Method *method, const Stretch *stretch) {
    Lowering *lowering = partial->lowering;
    const Samples samples = resampling_samples(lowering->pool, method, stretch);
    limit_taps(partial, samples.taps);
    Ex position = ex_variable(lowering->exprs, stretch->output);
    Ex value = samples.weights ? interpolate(partial, axis, &samples, position)
                               : nearest(partial, axis, stretch, &samples, position);
    if (samples.extrapolate) {
        Ex outside = ex_convert(
            ex_constant(lowering->exprs, FLOAT, node_real(lowering->node, "extrapolation_value", 0)), value->kind);
        value = ex_select(look_up(lowering, STOKER_BOOL, samples.extrapolate, position), outside, value);
    }
    partial->value = value;
    partial->domain.index[axis] = position;
    partial->domain.dims[axis] = stretch->output;
    partial->domain.extents[axis] = ex_limit(position);
    partial->taps *= samples.taps;
}

// At the position `place` / `unit`, which is above -1.
static Ex interpolate_cubic(const Partial *from, int axis, const Method *method, Ex place, Ex unit) {
    const Kind kind = from->value->kind;
    const Ex shifted = ex_max(ex_add(place, unit), ex_like(place, 0));
    const Ex first = ex_plus(ex_div(shifted, unit), -2);
    const Ex fraction = ex_div(ex_convert(ex_wrapped(shifted, unit), kind), ex_convert(unit, kind));
    const Ex zero = ex_like(from->value, 0);
    Ex sum = zero, total = zero;
    for (int tap = 0; tap < CUBIC_TAPS; tap++) {
        const Ex source = ex_plus(first, tap);
        Ex weight = resampling_cubic(ex_absolute(ex_sub(fraction, ex_like(fraction, tap - 1))), method->cubic_a);
        if (method->exclude_outside) weight = ex_select(ex_inside(source, from->domain.extents[axis]), weight, zero);
        sum = ex_add(sum, ex_mul(weight, value_at(from, axis, source)));
        total = ex_add(total, weight);
    }
    return method->exclude_outside ? ex_div(sum, total) : sum;
}

// Tables cannot serve sizes that vary, so the common methods have formulas too. A position is `place` / `unit`.
static Status resize_varying_axis(Partial *partial, int axis, const Method *method, Ex output) {
    const Coordinates rule = method->coordinates;
    const bool cubic = method->mode == RESIZE_CUBIC;
    if (cubic) limit_taps(partial, CUBIC_TAPS);
    const Partial from = *partial;
    const Ex input = from.domain.extents[axis], zero = ex_like(input, 0), one = ex_like(input, 1);
    if (method->antialias || rule == TF_CROP_AND_RESIZE)
        return FAIL(STOKER_UNSUPPORTED, "with this method, axis %d must have the same size in every run", axis);
    ex_assume(ex_or(ex_less(zero, input), ex_not(output)));
    domain_set_axis(&partial->domain, axis, output);
    const Ex at = partial->domain.index[axis], halves = ex_mul(ex_plus(ex_times(at, 2), 1), input);
    Ex place = ex_sub(halves, output), unit = ex_times(output, 2);
    if (rule == PYTORCH_HALF_PIXEL) place = ex_select(ex_less(one, output), place, zero);
    if (rule == ASYMMETRIC) place = ex_sub(halves, input);
    if (rule == TF_HALF_PIXEL_FOR_NN) place = halves;
    if (rule == ALIGN_CORNERS) {
        place = ex_times(ex_mul(at, ex_plus(input, -1)), 2);
        unit = ex_plus(unit, -2);
    }
    unit = ex_max(unit, ex_like(unit, 2));
    if (cubic) {
        partial->value = interpolate_cubic(&from, axis, method, place, unit);
        partial->taps *= CUBIC_TAPS;
        return STOKER_OK;
    }
    place = ex_max(place, zero);
    if (method->mode == RESIZE_NEAREST) {
        const Ex half = ex_divide_by(unit, 2), almost = ex_plus(unit, -1);
        const Ex nudges[] = {[ROUND_PREFER_FLOOR] = ex_plus(half, -1),
                             [ROUND_PREFER_CEIL] = half,
                             [ROUND_FLOOR] = zero,
                             [ROUND_CEIL] = almost,
                             [FLOOR_IF_ENLARGING] = ex_select(ex_less(output, input), almost, zero)};
        partial->value = value_at(&from, axis, ex_div(ex_add(place, nudges[method->rounding]), unit));
        return STOKER_OK;
    }
    const Kind kind = from.value->kind;
    const Ex below = ex_div(place, unit),
             weight = ex_div(ex_convert(ex_wrapped(place, unit), kind), ex_convert(unit, kind));
    partial->value = ex_add(ex_mul(ex_sub(ex_like(weight, 1), weight), value_at(&from, axis, below)),
                            ex_mul(weight, value_at(&from, axis, ex_plus(below, 1))));
    partial->taps *= 2;
    return STOKER_OK;
}

static bool changes_nothing(const Stretch *stretch) {
    return stretch->input == stretch->output && stretch->stretched == stretch->original && stretch->start == 0 &&
           stretch->end == 1;
}

static Status lower_resize(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    Method method;
    Target target;
    TRY(read_method(node, &method));
    TRY(read_target(lowering->exprs, node, &target));
    if (method.coordinates == TF_CROP_AND_RESIZE) TRY(read_region(node, &target));
    if (element_count(x->rank, x->dims) == 0) return FAIL(STOKER_INVALID, "an empty input cannot be resized to more");

    Partial partial = partial_of(lowering, x);
    const bool rounded = !type_is_real(x->type) && method.mode != RESIZE_NEAREST;
    if (rounded) partial.value = ex_convert(partial.value, DOUBLE);
    for (int axis = 0; axis < x->rank; axis++) {
        Stretch *stretch = &target.stretches[axis];
        const Ex output = target.dims[axis];
        if (x->extents[axis] || !ex_known(output, nullptr)) {
            const bool same = output == ex_import(lowering->exprs, node->inputs.at[0]->dims[axis]) &&
                              stretch->start == 0 && stretch->end == 1;
            if (!same) TRY(resize_varying_axis(&partial, axis, &method, output));
            continue;
        }
        stretch->input = x->dims[axis];
        stretch->output = target.dims[axis]->integer;
        if (changes_nothing(stretch)) continue;
        if (max64(stretch->input, stretch->output) > MAX_RESIZED)
            return FAIL(STOKER_UNSUPPORTED, "axis %d is resized from or to more than %" PRId64 " elements", axis,
                        MAX_RESIZED);
        resize_axis(&partial, axis, &method, stretch);
    }
    if (rounded)
        partial.value =
            ex_clamp(ex_convert(ex_unary(EX_ROUND, partial.value), INTEGER), type_min(x->type), type_max(x->type));
    lower_define(lowering, node->outputs.at[0], &partial.domain, partial.value);
    return STOKER_OK;
}

const Operator resize_operators[] = {
    {"Resize", 1, 4, 1,
     "mode:s coordinate_transformation_mode:s nearest_mode:s cubic_coeff_a:f exclude_outside:i extrapolation_value:f "
     "antialias:i axes:I keep_aspect_ratio_policy:s",
     shape_resize, lower_resize, check_resize},
    {},
};
