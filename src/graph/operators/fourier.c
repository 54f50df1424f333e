// DFT and STFT, as a fast transform with one map for each factor of the length. A last axis of 2 is a complex number.
#include <inttypes.h>
#include <math.h>

#include "graph/operators/elementwise.h"

enum { MAX_LENGTH = 1 << 24, MAX_RADIX = 8 };

// The largest factor up to MAX_RADIX, or else the least.
static int64_t next_radix(int64_t rest) {
    for (int64_t radix = MAX_RADIX; radix > 1; radix--)
        if (rest % radix == 0) return radix;
    for (int64_t radix = MAX_RADIX + 1; radix * radix <= rest; radix++)
        if (rest % radix == 0) return radix;
    return rest;
}

// [length, 2]: the powers of the root of unity.
static Buffer *roots_of_unity(Lowering *lowering, Kind kind, int64_t length, bool inverse) {
    double *roots = NEW_ARRAY(lowering->pool, double, 2 * (size_t)length);
    for (int64_t i = 0; i < length; i++) {
        const double angle = (inverse ? 2 : -2) * M_PI * (double)i / (double)length;
        const bool on_an_axis = 4 * i % length == 0;
        roots[2 * i] = on_an_axis ? round(cos(angle)) : cos(angle);
        roots[(2 * i) + 1] = on_an_axis ? round(sin(angle)) : sin(angle);
    }
    return rule_real_table(lowering, kind, 2, (int64_t[]){length, 2}, roots);
}

// The real or the imaginary part of an element. A last axis of 1 has no imaginary part.
static Ex read_part(Lowering *lowering, Buffer *x, Domain at, int axis, Ex place, Ex part) {
    at.index[x->rank - 1] = part;
    const Ex value = rule_read_at(lowering, x, at.index, axis, place);
    return ex_select(ex_within(part, x->dims[x->rank - 1]), value, ex_like(value, 0));
}

// The axis holds, one after another, the transforms of length `done` of the signal's interleaved parts. A stage joins
// `radix` of them into each of the next.
static Buffer *next_stage(Lowering *lowering, Buffer *x, int axis, Buffer *roots, int64_t done, int64_t radix) {
    const Domain all = lower_domain_like(lowering, x);
    const int64_t length = x->dims[axis], apart = length / (done * radix);
    const Ex member = ex_variable(lowering->exprs, radix), part = all.index[all.rank - 1];
    const Ex frequency = ex_modulo_by(all.index[axis], done * radix),
             joined = ex_divide_by(all.index[axis], done * radix);
    const Ex source = ex_add(ex_times(ex_add(joined, ex_times(member, apart)), done), ex_modulo_by(frequency, done));
    const Ex power = ex_times(ex_modulo_by(ex_mul(member, frequency), done * radix), apart);
    const Ex along = ex_mul(read_part(lowering, x, all, axis, source, part),
                            lower_read(lowering, roots, (Ex[]){power, ex_like(part, 0)}));
    const Ex across = ex_mul(read_part(lowering, x, all, axis, source, ex_plus(ex_negate(part), 1)),
                             lower_read(lowering, roots, (Ex[]){power, ex_like(part, 1)}));
    const Ex term = ex_select(part, ex_add(along, across), ex_sub(along, across));
    Buffer *result = lower_map(lowering, x->type, &all, ex_reduce(REDUCE_SUM, term, 1, &member));
    result->kept = true; // fusion would nest the stages' loops
    return result;
}

// Defines the output as the first frequencies of the transform of `x`, which is complex.
static Status define_transform(Lowering *lowering, Buffer *x, int axis, bool inverse) {
    const int64_t length = x->dims[axis];
    if (x->extents[axis]) return FAIL(STOKER_UNSUPPORTED, "the transform must have the same size in every run");
    if (length > MAX_LENGTH)
        return FAIL(STOKER_UNSUPPORTED, "the transform has length %" PRId64 "; the limit is %d", length, MAX_LENGTH);
    Buffer *roots = roots_of_unity(lowering, kind_of(x->type), length, inverse);
    for (int64_t done = 1; done < length; done *= next_radix(length / done))
        x = next_stage(lowering, x, axis, roots, done, next_radix(length / done));
    const Value *y = lowering->node->outputs.at[0];
    const Domain out = lower_domain_of(lowering, y);
    const Ex value = lower_read(lowering, x, out.index);
    lower_define(lowering, y, &out, ex_div(value, ex_like(value, inverse ? (double)length : 1)));
    return STOKER_OK;
}

static Status check_fourier(const Node *node) {
    TRY(rule_flag(node, "inverse"));
    return rule_flag(node, "onesided");
}

static Status check_signal(const Value *x) {
    TRY(rule_type(x, REAL_TYPES));
    TRY(rule_least_rank(x, 2));
    const Ex parts = x->dims[x->rank - 1];
    if (!ex_known(parts, nullptr) || ex_is(parts, 1) || ex_is(parts, 2)) return STOKER_OK;
    return FAIL(STOKER_INVALID, "the last axis has size %" PRId64 "; expected 1 or 2", parts->integer);
}

static Ex frequencies_of(Ex length, bool onesided) { return onesided ? ex_plus(ex_divide_by(length, 2), 1) : length; }

// DFT

enum { SIGNAL, DFT_LENGTH, DFT_AXIS };

// The inverse of a one-sided transform, which is real.
static bool restores_real(const Node *node) {
    return node_integer(node, "inverse", 0) && node_integer(node, "onesided", 0);
}

static Status read_axis(const Node *node, Integers given, int *axis) {
    const int rank = node->inputs.at[SIGNAL]->rank;
    TRY(rule_axis(given.count ? given.at[0] : node_integer(node, "axis", node->opset < 20 ? 1 : -2), rank, axis));
    return *axis == rank - 1 ? FAIL(STOKER_INVALID, "the axis is that of the complex parts") : STOKER_OK;
}

static Ex default_length(const Node *node, Ex given) {
    return restores_real(node) ? ex_times(ex_plus(given, -1), 2) : given;
}

static Status shape_dft(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[SIGNAL];
    Value *y = node->outputs.at[0];
    Integers given;
    int axis = 0;
    TRY(check_signal(x));
    TRY(rule_type(node_input(node, DFT_AXIS), INDEX_TYPES));
    TRY(rule_single(node_input(node, DFT_AXIS)));
    TRY(rule_type(node_input(node, DFT_LENGTH), INDEX_TYPES));
    rule_output_unknown(graph, y, x->type, x->rank);
    if (!rule_integers(graph->exprs, node_input(node, DFT_AXIS), &given)) return STOKER_OK;
    TRY(read_axis(node, given, &axis));
    Ex length = default_length(node, x->dims[axis]);
    if (node_input(node, DFT_LENGTH)) TRY(rule_size_input(graph, node->inputs.at[DFT_LENGTH], &length));
    rule_output(y, x->type, x->rank, x->dims);
    y->dims[axis] = frequencies_of(length, node_integer(node, "onesided", 0) && !restores_real(node));
    y->dims[x->rank - 1] = ex_like(length, restores_real(node) ? 1 : 2);
    return rule_at_most(ex_like(length, 1), length, "the transform is empty");
}

static Status lower_dft(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, SIGNAL);
    Integers given;
    ExList lengths;
    int axis = 0;
    TRY(rule_fixed(x, axes_from(x->rank - 1, x->rank)));
    TRY(rule_need_integers(lowering, node_input(node, DFT_AXIS), &given));
    TRY(read_axis(node, given, &axis));
    if (!rule_list(lowering->exprs, node_input(node, DFT_LENGTH), &lengths))
        return rule_not_constant(node->inputs.at[DFT_LENGTH]);
    Domain all = lower_domain_like(lowering, x);
    const Ex present = all.extents[axis], length = lengths.count ? lengths.at[0] : default_length(node, present);
    domain_set_axis(&all, axis, length);
    domain_set_axis(&all, all.rank - 1, ex_like(length, 2));
    // The upper half of a real signal's spectrum is the conjugate of the lower.
    const Ex part = all.index[all.rank - 1], mirror = ex_sub(length, all.index[axis]);
    const Ex mirrored = restores_real(node) ? ex_less(mirror, all.index[axis]) : ex_like(part, 0);
    const Ex place = ex_select(mirrored, mirror, all.index[axis]);
    Ex value = read_part(lowering, x, all, axis, place, part);
    value = ex_select(ex_and(mirrored, part), ex_negate(value), value);
    value = ex_select(ex_less(place, present), value, ex_like(value, 0));
    return define_transform(lowering, lower_map(lowering, working_type(x->type), &all, value), axis,
                            node_integer(node, "inverse", 0));
}

// STFT

enum { FRAME_STEP = 1, FRAME_WINDOW, FRAME_LENGTH };

static Status shape_stft(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[SIGNAL], *window = node_input(node, FRAME_WINDOW);
    TRY(check_signal(x));
    TRY(rule_tensor(x, REAL_TYPES, 3));
    if (window) TRY(rule_tensor(window, 1U << x->type, 1));
    TRY(rule_type(node->inputs.at[FRAME_STEP], INDEX_TYPES));
    TRY(rule_type(node_input(node, FRAME_LENGTH), INDEX_TYPES));
    Ex step = nullptr, length = window ? window->dims[0] : x->dims[1];
    TRY(rule_size_input(graph, node->inputs.at[FRAME_STEP], &step));
    if (node_input(node, FRAME_LENGTH)) TRY(rule_size_input(graph, node->inputs.at[FRAME_LENGTH], &length));
    TRY(rule_shaped(window, 1, &length));
    TRY(rule_at_most(ex_like(step, 1), ex_min(step, length), "frame_step and frame_length must be above 0"));
    TRY(rule_at_most(length, x->dims[1], "a frame is longer than the signal"));
    const Ex frames = ex_plus(ex_div(ex_max(ex_sub(x->dims[1], length), ex_like(step, 0)), step), 1);
    rule_output(
        node->outputs.at[0], x->type, 4,
        (Ex[]){x->dims[0], frames, frequencies_of(length, node_integer(node, "onesided", 1)), ex_like(step, 2)});
    return STOKER_OK;
}

static Status lower_stft(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, SIGNAL), *window = rule_input(lowering, FRAME_WINDOW);
    Integers step, given;
    TRY(rule_fixed(x, axes_from(2, 3)));
    TRY(rule_need_integers(lowering, node->inputs.at[FRAME_STEP], &step));
    TRY(rule_need_integers(lowering, node_input(node, FRAME_LENGTH), &given));
    const Ex length =
        given.count ? ex_integer(lowering->exprs, given.at[0]) : lower_extent(lowering, window ? window : x, !window);
    Domain all = lower_domain_of(lowering, node->outputs.at[0]);
    domain_set_axis(&all, 2, length);
    Ex value = read_part(lowering, x, all, 1, ex_add(ex_times(all.index[1], step.at[0]), all.index[2]), all.index[3]);
    if (window) value = ex_mul(value, lower_read(lowering, window, &all.index[2]));
    return define_transform(lowering, lower_map(lowering, working_type(x->type), &all, value), 2, false);
}

const Operator fourier_operators[] = {
    {"DFT", 1, 3, 1, "axis:i inverse:i onesided:i", shape_dft, lower_dft, check_fourier},
    {"STFT", 2, 4, 1, "onesided:i", shape_stft, lower_stft, check_fourier},
    {},
};
