// The normalisation layers. Statistics are kept in float32 or better, and a variance is taken about the mean, so large
// values neither overflow float16 nor cancel.
#include <inttypes.h>
#include <math.h>

#include "graph/operators/fold.h"

static float epsilon_of(const Node *node) { return node_real(node, "epsilon", 1e-5F); }

static Ex inverse_deviation(Ex variance, float epsilon) {
    return ex_div(ex_like(variance, 1), ex_unary(EX_SQRT, ex_add(variance, ex_like(variance, epsilon))));
}

static Status same_shape(Node *node, int least_rank) {
    const Value *x = node->inputs.at[0];
    TRY(rule_least_rank(x, least_rank));
    FOR_EACH (input, node->inputs) TRY(rule_type(*input, REAL_TYPES));
    rule_output(node->outputs.at[0], x->type, x->rank, x->dims);
    return STOKER_OK;
}

// Every input but the first must be a list of `length`.
static Status check_parameters(const Node *node, Ex length) {
    for (size_t i = 1; i < node->inputs.count; i++) {
        const Value *input = node->inputs.at[i];
        if (input->rank != 1)
            return FAIL(STOKER_UNSUPPORTED, "input '%s' has rank %d; expected one value a channel", input->name,
                        input->rank);
        TRY(rule_same_dim(length, input->dims[0], "the number of channels and the length of a parameter", nullptr));
    }
    return STOKER_OK;
}

// Input `i`, broadcast at `index`, in the kind of the first input.
static Ex read_parameter(Lowering *lowering, size_t i, int rank, const Ex *index) {
    return ex_convert(lower_read_broadcast(lowering, rule_input(lowering, i), rank, index),
                      kind_of(lowering->node->inputs.at[0]->type));
}

// Defines the output as `value` times input 1, plus input 2 if there is one.
static Status define_affine(Lowering *lowering, const Domain *out, Ex value, int rank, const Ex *index) {
    value = ex_mul(value, read_parameter(lowering, 1, rank, index));
    if (node_input(lowering->node, 2)) value = ex_add(value, read_parameter(lowering, 2, rank, index));
    lower_define(lowering, lowering->node->outputs.at[0], out, value);
    return STOKER_OK;
}

typedef struct {
    Buffer *mean, *inverse_deviation, *standardised;
} Statistics;

static Ex variance_about(const Fold *fold, Buffer *mean) {
    return fold_mean(fold, ex_power(ex_sub(fold->element, fold_recall(fold, mean)), 2));
}

static Statistics standardise(Lowering *lowering, Buffer *x, AxisSet axes) {
    const Fold first = fold_begin(lowering, x, axes);
    Buffer *mean = fold_keep(&first, x->type, fold_mean(&first, first.element));

    const Fold second = fold_begin(lowering, x, axes);
    Buffer *factor =
        fold_keep(&second, x->type, inverse_deviation(variance_about(&second, mean), epsilon_of(lowering->node)));

    const Fold all = fold_begin(lowering, x, axes);
    Ex centred = ex_sub(all.element, fold_recall(&all, mean));
    return (Statistics){
        mean, factor,
        lower_map(lowering, working_type(x->type), &all.whole, ex_mul(centred, fold_recall(&all, factor)))};
}

// BatchNormalization

enum { SCALE = 1, BIAS, MEAN, VARIANCE };

// Networks that standardise their weights, such as BiT and NFNet, are exported with it.
static bool is_training(const Node *node) { return node_integer(node, "training_mode", 0) != 0; }

static Status check_batch_norm(const Node *node) {
    for (size_t i = is_training(node) ? 3 : 1; i < node->outputs.count; i++)
        if (node->outputs.at[i]) return FAIL(STOKER_UNSUPPORTED, "training mode is supported only from opset 14");
    return STOKER_OK;
}

static Status shape_batch_norm(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(same_shape(node, 1));
    TRY(check_parameters(node, x->rank > 1 ? x->dims[1] : ex_integer(graph->exprs, 1)));
    for (size_t i = MEAN; i <= VARIANCE; i++)
        rule_output(node_output(node, i - BIAS), node->inputs.at[i]->type, 1, node->inputs.at[i]->dims);
    return STOKER_OK;
}

static double constant_at(const Node *node, size_t input, int64_t channel) {
    return element_real(node->inputs.at[input]->type, node->inputs.at[input]->data, channel);
}

// x * factor + offset, both worked out now.
static Ex batch_norm_of_constants(Lowering *lowering, const Node *node, Ex x, Ex channel) {
    const int64_t count = node->inputs.at[SCALE]->dims[0]->integer;
    double *factors = NEW_ARRAY(lowering->pool, double, (size_t)count);
    double *offsets = NEW_ARRAY(lowering->pool, double, (size_t)count);
    for (int64_t c = 0; c < count; c++) {
        factors[c] = constant_at(node, SCALE, c) / sqrt(constant_at(node, VARIANCE, c) + epsilon_of(node));
        offsets[c] = constant_at(node, BIAS, c) - (constant_at(node, MEAN, c) * factors[c]);
    }
    Ex product = ex_mul(x, lower_read(lowering, rule_real_table(lowering, x->kind, 1, &count, factors), &channel));
    return ex_add(product, lower_read(lowering, rule_real_table(lowering, x->kind, 1, &count, offsets), &channel));
}

// Moves the running mean or variance toward that of this batch.
static void define_running(Lowering *lowering, size_t input, Buffer *measured) {
    const Value *output = node_output(lowering->node, input - BIAS);
    if (!output) return;
    const Domain out = lower_domain_of(lowering, output);
    Ex index[MAX_RANK];
    for (int i = 0; i < measured->rank; i++) index[i] = i == 1 ? out.index[0] : ex_integer(lowering->exprs, 0);
    const Ex fresh = lower_read(lowering, measured, index), old = read_parameter(lowering, input, 1, out.index);
    const Ex momentum = ex_like(old, node_real(lowering->node, "momentum", 0.9F));
    lower_define(lowering, output, &out, ex_add(fresh, ex_mul(ex_sub(old, fresh), momentum)));
}

static Status lower_training(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    const AxisSet axes = axes_from(0, x->rank) & ~(1U << 1U);
    const Statistics statistics = standardise(lowering, x, axes);
    const Fold again = fold_begin(lowering, x, axes);
    define_running(lowering, MEAN, statistics.mean);
    define_running(lowering, VARIANCE, fold_keep(&again, x->type, variance_about(&again, statistics.mean)));
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    const Ex channel = out.rank > 1 ? out.index[1] : ex_integer(lowering->exprs, 0);
    return define_affine(lowering, &out, lower_read(lowering, statistics.standardised, out.index), 1, &channel);
}

static Status lower_batch_norm(Lowering *lowering, const Node *node) {
    if (is_training(node)) return lower_training(lowering, node);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Ex x = lower_read(lowering, rule_input(lowering, 0), out.index);
    Ex channel = out.rank > 1 ? out.index[1] : ex_integer(lowering->exprs, 0);
    bool constant = true;
    for (size_t i = SCALE; i <= VARIANCE; i++) constant &= node->inputs.at[i]->data != nullptr;
    if (constant) {
        lower_define(lowering, node->outputs.at[0], &out, batch_norm_of_constants(lowering, node, x, channel));
        return STOKER_OK;
    }
    Ex centred = ex_sub(x, read_parameter(lowering, MEAN, 1, &channel));
    Ex factor = inverse_deviation(read_parameter(lowering, VARIANCE, 1, &channel), epsilon_of(node));
    return define_affine(lowering, &out, ex_mul(centred, factor), 1, &channel);
}

// The other norms

static Status shape_instance_norm(Graph *, Node *node) {
    TRY(same_shape(node, 2));
    return check_parameters(node, node->inputs.at[0]->dims[1]);
}

static Status lower_instance_norm(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    Buffer *standardised = standardise(lowering, x, axes_from(2, x->rank)).standardised;
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    return define_affine(lowering, &out, lower_read(lowering, standardised, out.index), 1, &out.index[1]);
}

static Status check_group_norm(const Node *node) { return rule_positive(node, "num_groups"); }

// Opset 18 had one scale and bias a group; later ones have one a channel.
static Status shape_group_norm(Graph *, Node *node) {
    TRY(same_shape(node, 2));
    const int64_t groups = node_integer(node, "num_groups", 1);
    const Value *scale = node->inputs.at[SCALE];
    Ex channels = node->inputs.at[0]->dims[1];
    if (ex_known(channels, nullptr) && channels->integer % groups)
        return FAIL(STOKER_INVALID, "%" PRId64 " channels do not make %" PRId64 " groups", channels->integer, groups);
    return check_parameters(node, scale->rank == 1 && ex_is(scale->dims[0], groups) ? scale->dims[0] : channels);
}

static Status lower_group_norm(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    const int64_t groups = node_integer(node, "num_groups", 1);
    TRY(rule_fixed(x, axes_from(1, 2)));
    TRY(rule_fixed(rule_input(lowering, SCALE), axes_from(0, 1)));
    const Domain in = lower_domain_like(lowering, x);
    const Ex extents[] = {in.extents[0], ex_integer(lowering->exprs, groups), ex_divide_by(in.extents[1], groups),
                          ex_product(lowering->exprs, x->rank - 2, in.extents + 2)};
    Buffer *grouped = rule_reshape(lowering, x, lower_domain_over(4, extents));
    Buffer *standardised = rule_reshape(lowering, standardise(lowering, grouped, axes_from(2, 4)).standardised, in);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Ex entry = ex_divide_by(out.index[1], x->dims[1] / rule_input(lowering, SCALE)->dims[0]);
    return define_affine(lowering, &out, lower_read(lowering, standardised, out.index), 1, &entry);
}

static Status read_axis(const Node *node, int *axis) {
    return rule_axis(node_integer(node, "axis", -1), node->inputs.at[0]->rank, axis);
}

static Status check_broadcasts_to(const Value *x, const Value *parameter) {
    if (!parameter) return STOKER_OK;
    TRY(rule_least_rank(x, parameter->rank));
    for (int i = 0; i < parameter->rank; i++)
        if (!ex_is(parameter->dims[i], 1))
            TRY(rule_same_dim(x->dims[x->rank - parameter->rank + i], parameter->dims[i],
                              "the dimensions of the input and a parameter", nullptr));
    return STOKER_OK;
}

static Status check_layer_norm(const Node *node) {
    const bool shown = node_output(node, 1) || node_output(node, 2);
    if (!shown || node_integer(node, "stash_type", STOKER_FLOAT32) == STOKER_FLOAT32) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "the statistics can be given only as float32");
}

static Status shape_layer_norm(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    int axis = 0;
    TRY(same_shape(node, 1));
    TRY(read_axis(node, &axis));
    TRY(check_broadcasts_to(x, node->inputs.at[SCALE]));
    TRY(check_broadcasts_to(x, node_input(node, BIAS)));
    Ex dims[MAX_RANK];
    for (int i = 0; i < x->rank; i++) dims[i] = i < axis ? x->dims[i] : ex_integer(graph->exprs, 1);
    rule_output(node_output(node, 1), STOKER_FLOAT32, x->rank, dims);
    rule_output(node_output(node, 2), STOKER_FLOAT32, x->rank, dims);
    return STOKER_OK;
}

static void show_statistic(Lowering *lowering, const Value *output, Buffer *statistic) {
    if (!output) return;
    const Domain out = lower_domain_of(lowering, output);
    lower_define(lowering, output, &out, lower_read(lowering, statistic, out.index));
}

static Status lower_layer_norm(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    int axis = 0;
    TRY(read_axis(node, &axis));
    const Statistics statistics = standardise(lowering, x, axes_from(axis, x->rank));
    show_statistic(lowering, node_output(node, 1), statistics.mean);
    show_statistic(lowering, node_output(node, 2), statistics.inverse_deviation);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    return define_affine(lowering, &out, lower_read(lowering, statistics.standardised, out.index), out.rank, out.index);
}

// LpNormalization and LRN

static Status check_lp_norm(const Node *node) { return rule_positive(node, "p"); }

static Status shape_lp_norm(Graph *, Node *node) {
    TRY(same_shape(node, 1));
    return read_axis(node, &(int){});
}

static Status lower_lp_norm(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    int axis = 0;
    TRY(read_axis(node, &axis));
    const Fold sum = fold_begin(lowering, x, axes_from(axis, axis + 1));
    Buffer *norms = fold_keep(&sum, x->type, fold_norm(&sum, (double)node_integer(node, "p", 2)));
    const Fold out = fold_begin(lowering, x, sum.axes);
    Ex norm = fold_recall(&out, norms);
    Ex zero = ex_like(norm, 0);
    lower_define(lowering, node->outputs.at[0], &out.whole,
                 ex_select(ex_equal(norm, zero), zero, ex_div(out.element, norm)));
    return STOKER_OK;
}

static Status check_local_norm(const Node *node) { return rule_positive(node, "size"); }

static Status shape_local_norm(Graph *, Node *node) { return same_shape(node, 2); }

static Status lower_local_norm(Lowering *lowering, const Node *node) {
    Buffer *buffer = rule_input(lowering, 0);
    const int64_t size = node_integer(node, "size", 1);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    const int64_t before = min64((size - 1) / 2, out.dims[1]);
    Ex tap = ex_variable(lowering->exprs, before + 1 + min64(size / 2, out.dims[1]));
    Domain near = out;
    near.index[1] = ex_plus(ex_add(out.index[1], tap), -before);
    Ex x = lower_read(lowering, buffer, out.index);
    Ex neighbour =
        ex_select(ex_inside(near.index[1], out.extents[1]), lower_read(lowering, buffer, near.index), ex_like(x, 0));
    Ex squares = ex_reduce(REDUCE_SUM, ex_power(neighbour, 2), 1, &tap);
    Ex weighted = ex_mul(squares, ex_like(x, node_real(node, "alpha", 1e-4F) / (double)size));
    Ex base = ex_add(weighted, ex_like(x, node_real(node, "bias", 1)));
    lower_define(lowering, node->outputs.at[0], &out, ex_div(x, ex_power(base, node_real(node, "beta", 0.75F))));
    return STOKER_OK;
}

const Operator norm_operators[] = {
    {"BatchNormalization", 5, 5, 5, "epsilon:f momentum:f training_mode:i", shape_batch_norm, lower_batch_norm,
     check_batch_norm},
    {"InstanceNormalization", 3, 3, 1, "epsilon:f", shape_instance_norm, lower_instance_norm},
    {"GroupNormalization", 3, 3, 1, "epsilon:f num_groups:i! stash_type:i", shape_group_norm, lower_group_norm,
     check_group_norm},
    {"LayerNormalization", 2, 3, 3, "axis:i epsilon:f stash_type:i", shape_layer_norm, lower_layer_norm,
     check_layer_norm},
    {"LpNormalization", 1, 1, 1, "axis:i p:i", shape_lp_norm, lower_lp_norm, check_lp_norm},
    {"LRN", 1, 1, 1, "alpha:f beta:f bias:f size:i!", shape_local_norm, lower_local_norm, check_local_norm},
    {},
};
