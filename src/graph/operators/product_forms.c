// Products with something done to an operand first: DeformConv, CausalConvWithState and GroupedMatMul.
#include "graph/operators/call.h"
#include "graph/operators/elementwise.h"
#include "graph/operators/product.h"
#include "graph/operators/window.h"

// DeformConv

enum { IMAGE, WEIGHTS, OFFSETS, BIAS, MASK };

static Status check_deform(const Node *node) { return rule_positive(node, "offset_group"); }

static Status shape_deform(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[IMAGE], *w = node->inputs.at[WEIGHTS];
    Value *const inputs[] = {node->inputs.at[IMAGE], node->inputs.at[WEIGHTS], node_input(node, BIAS)};
    TRY(rule_shape_as(graph, node, operator_find("", "Conv"), COUNT_OF(inputs), inputs));
    TRY(rule_same_type(x, node->inputs.at[OFFSETS]));
    TRY(rule_same_type(x, node_input(node, MASK)));
    const int64_t groups = node_integer(node, "offset_group", 1);
    TRY(rule_same_dim(x->dims[1], ex_times(ex_divide_by(x->dims[1], groups), groups),
                      "the channels and those of whole offset groups", nullptr));
    Value wanted = *node->outputs.at[0];
    wanted.dims[1] = ex_times(ex_product(graph->exprs, w->rank - 2, w->dims + 2), groups);
    TRY(rule_shaped(node_input(node, MASK), wanted.rank, wanted.dims));
    wanted.dims[1] = ex_times(wanted.dims[1], x->rank - 2);
    return rule_shaped(node->inputs.at[OFFSETS], wanted.rank, wanted.dims);
}

// What tap number `tap` of the window at `at` finds in a channel, between the elements and with zeros around them.
static Ex deformed_sample(Lowering *lowering, const Window *window, const Domain *at, Ex channel, Ex tap) {
    Buffer *x = rule_input(lowering, IMAGE), *mask = rule_input(lowering, MASK);
    const Ex group = ex_divide_by(channel, x->dims[1] / node_integer(lowering->node, "offset_group", 1));
    const Ex entry = ex_add(ex_times(group, element_count(window->rank, window->kernel)), tap);
    const Kind kind = kind_of(x->type);
    Ex taps[MAX_RANK], sides[MAX_RANK], index[MAX_RANK] = {at->index[0], channel};
    Ex weight = ex_constant(lowering->exprs, kind, 1), inside = ex_like(tap, 1);
    ex_unflatten(tap, window->rank, window->kernel, taps);
    for (int i = 0; i < window->rank; i++) {
        const Ex plain = ex_add(ex_times(at->index[i + 2], window->stride[i]), ex_times(taps[i], window->dilation[i]));
        const Ex offset = rule_read_at(lowering, rule_input(lowering, OFFSETS), at->index, 1,
                                       ex_plus(ex_times(entry, window->rank), i));
        const Ex point = ex_add(ex_convert(ex_sub(plain, window->before[i]), kind), offset);
        const Ex whole = ex_unary(EX_FLOOR, point), fraction = ex_sub(point, whole);
        sides[i] = ex_variable(lowering->exprs, 2);
        const Ex place = ex_add(ex_clamp(ex_convert(whole, INTEGER), -2, x->dims[i + 2]), sides[i]);
        inside = ex_and(inside, ex_inside(place, lower_extent(lowering, x, i + 2)));
        index[i + 2] = ex_clamp(place, 0, x->dims[i + 2] - 1);
        weight = ex_mul(weight, ex_select(sides[i], fraction, ex_sub(ex_like(point, 1), fraction)));
    }
    const Ex term = ex_select(inside, ex_mul(weight, lower_read(lowering, x, index)), ex_like(weight, 0));
    const Ex sample = ex_reduce(REDUCE_SUM, term, window->rank, sides);
    return mask ? ex_mul(sample, rule_read_at(lowering, mask, at->index, 1, entry)) : sample;
}

// The samples of all taps become channels, of a convolution with one tap.
static Status lower_deform(Lowering *lowering, const Node *node) {
    Buffer *w = rule_input(lowering, WEIGHTS);
    Window window;
    TRY(rule_fixed(w, axes_from(0, w->rank)));
    TRY(rule_fixed(rule_input(lowering, IMAGE), axes_from(1, 2)));
    if (!w->length) return FAIL(STOKER_INVALID, "the weights are empty");
    TRY(window_read(lowering->exprs, node, node->inputs.at[IMAGE], w->dims + 2, &window));
    const int64_t groups = node_integer(node, "group", 1), channels = w->dims[1];
    const int64_t taps = element_count(window.rank, window.kernel);

    Domain all = lower_domain_of(lowering, node->outputs.at[0]);
    domain_set_axis(&all, 1, ex_integer(lowering->exprs, groups * taps * channels));
    Ex parts[3];
    ex_unflatten(all.index[1], 3, (int64_t[]){groups, taps, channels}, parts);
    const Ex channel = ex_add(ex_times(parts[0], channels), parts[2]);
    Buffer *samples = lower_map(lowering, w->type, &all, deformed_sample(lowering, &window, &all, channel, parts[1]));

    int64_t dims[MAX_RANK] = {w->dims[0], taps * channels};
    for (int i = 2; i < w->rank; i++) dims[i] = 1;
    all = lower_domain(lowering, w->rank, dims);
    Ex index[MAX_RANK] = {all.index[0], ex_modulo_by(all.index[1], channels)};
    ex_unflatten(ex_divide_by(all.index[1], channels), window.rank, window.kernel, index + 2);
    Buffer *flat = lower_map(lowering, w->type, &all, lower_read(lowering, w, index));
    return rule_delegate(
        lowering, &(Call){"Conv", {samples, flat, rule_input(lowering, BIAS)}, {INTEGER_SETTING("group", groups)}});
}

// CausalConvWithState

enum { CAUSAL_BIAS = 2, CAUSAL_PAST };

static Status read_activation(const Node *node, int *activation) {
    return rule_choice(node, "activation", "none silu swish", activation);
}

static Status check_causal(const Node *node) {
    TRY(rule_positive(node, "dilation"));
    return read_activation(node, &(int){});
}

static Status shape_causal(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0], *w = node->inputs.at[WEIGHTS];
    const Ex one = ex_integer(graph->exprs, 1);
    TRY(rule_tensor(x, REAL_TYPES, 3));
    FOR_EACH (input, node->inputs) TRY(rule_same_type(x, *input));
    TRY(rule_shaped(w, 3, (Ex[]){x->dims[1], one, nullptr}));
    TRY(rule_shaped(node_input(node, CAUSAL_BIAS), 1, &x->dims[1]));
    TRY(rule_at_most(one, w->dims[2], "the kernel is empty"));
    const Ex state[] = {x->dims[0], x->dims[1], ex_times(ex_plus(w->dims[2], -1), node_integer(node, "dilation", 1))};
    rule_output(node->outputs.at[0], x->type, 3, x->dims);
    rule_output(node_output(node, 1), x->type, 3, state);
    return rule_shaped(node_input(node, CAUSAL_PAST), 3, state);
}

static Status lower_causal(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0), *w = rule_input(lowering, WEIGHTS), *past = rule_input(lowering, CAUSAL_PAST);
    TRY(rule_fixed(w, axes_from(0, 3)));
    const int64_t dilation = node_integer(node, "dilation", 1);
    const Domain in = lower_domain_like(lowering, x);
    const Ex extents[] = {in.extents[0], in.extents[1],
                          ex_times(ex_integer(lowering->exprs, w->dims[2] - 1), dilation)};
    Domain state = lower_domain_over(3, extents);
    if (!past) past = lower_map(lowering, x->type, &state, ex_integer(lowering->exprs, 0));
    Buffer *joined = nullptr, *y = x;
    TRY(rule_call(lowering, &(Call){"Concat", {past, x}, {INTEGER_SETTING("axis", 2)}}, &joined));
    state = lower_domain_over(3, extents);
    const Ex recent = rule_read_at(lowering, joined, state.index, 2, ex_add(state.index[2], in.extents[2]));
    rule_deliver(lowering, 1, lower_map(lowering, x->type, &state, recent));

    const Call convolution = {"Conv",
                              {joined, w, rule_input(lowering, CAUSAL_BIAS)},
                              {INTEGER_SETTING("group", w->dims[0]), INTEGER_SETTING("dilations", dilation)}};
    int activation = 0;
    TRY(read_activation(node, &activation));
    if (x->length) TRY(rule_call(lowering, &convolution, &y));
    return rule_delegate(lowering, &(Call){activation ? "Swish" : "Identity", {y}});
}

// GroupedMatMul

enum { GROUP_INDICES = 2, GROUP_BIAS };

static Status shape_grouped(Graph *, Node *node) {
    const Value *x = node->inputs.at[0], *w = node->inputs.at[WEIGHTS], *indices = node->inputs.at[GROUP_INDICES];
    const bool transposed = node_integer(node, "transB", 0);
    TRY(rule_tensor(x, REAL_TYPES, 2));
    TRY(rule_tensor(w, 1U << x->type, 3));
    TRY(rule_same_dim(x->dims[1], w->dims[1 + transposed], "the inner dimensions of the two operands", nullptr));
    TRY(rule_type(indices, INDEX_TYPES));
    TRY(rule_shaped(indices, 2, (Ex[]){x->dims[0], nullptr}));
    TRY(rule_same_type(x, node_input(node, GROUP_BIAS)));
    rule_output(node->outputs.at[0], x->type, 3, (Ex[]){x->dims[0], indices->dims[1], w->dims[2 - transposed]});
    return rule_shaped(node_input(node, GROUP_BIAS), 2, (Ex[]){w->dims[0], w->dims[2 - transposed]});
}

// No two rows need share their weights, so this is a map.
static Status lower_grouped(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0), *w = rule_input(lowering, WEIGHTS), *bias = rule_input(lowering, GROUP_BIAS);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    const Ex last = ex_plus(lower_extent(lowering, w, 0), -1), inner = ex_variable_below(lower_extent(lowering, x, 1));
    Buffer *groups =
        rule_checked(lowering, rule_input(lowering, GROUP_INDICES), ex_like(last, 0), last, "a group is out of range");
    const Ex group = ex_clamp(lower_read(lowering, groups, out.index), 0, w->dims[0] - 1), column = out.index[2];
    const bool transposed = node_integer(node, "transB", 0);
    const Ex weight = lower_read(lowering, w, (Ex[]){group, transposed ? column : inner, transposed ? inner : column});
    const Ex term = ex_mul(rule_read_at(lowering, x, out.index, 1, inner), weight);
    Ex sum = ex_reduce(REDUCE_SUM, ex_select(ex_live(lowering->exprs, 1, &inner), term, ex_like(term, 0)), 1, &inner);
    if (bias) sum = ex_add(sum, lower_read(lowering, bias, (Ex[]){group, column}));
    lower_define(lowering, node->outputs.at[0], &out, sum);
    return STOKER_OK;
}

const Operator product_form_operators[] = {
    {"DeformConv", 3, 5, 1, "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I", shape_deform,
     lower_deform, check_deform},
    {"CausalConvWithState", 2, 4, 2, "activation:s dilation:i", shape_causal, lower_causal, check_causal},
    {"GroupedMatMul", 3, 4, 1, "transB:i", shape_grouped, lower_grouped},
    {},
};
