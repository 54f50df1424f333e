// MaxPool, AveragePool and LpPool, over any number of spatial axes. The global pools are reductions.
#include "graph/operators/elementwise.h"
#include "graph/operators/window.h"

// A window at each point of the output, and the variables that walk over it.
typedef struct {
    Buffer *x;
    Domain in; // its shape
    Window window;
    Domain out;
    Ex taps[MAX_RANK];
    Ex index[MAX_RANK]; // in the input, of the current tap
    Ex inside;          // whether that is not padding
} Sweep;

static Status check_pool(const Node *node) {
    TRY(rule_positive(node, "p"));
    return window_padding(node, &(Padding){});
}

static Status shape_pool(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    Window window;
    TRY(rule_type(x, node->op->types));
    TRY(window_read(graph->exprs, node, x, nullptr, &window));
    Ex dims[MAX_RANK] = {x->dims[0], x->dims[1]};
    for (int i = 0; i < window.rank; i++) dims[i + 2] = window.output[i];
    rule_output(node->outputs.at[0], x->type, x->rank, dims);
    rule_output(node_output(node, 1), STOKER_INT64, x->rank, dims);
    return STOKER_OK;
}

static Ex window_start(const Sweep *sweep, int axis) {
    return ex_sub(ex_times(sweep->out.index[axis + 2], sweep->window.stride[axis]), sweep->window.before[axis]);
}

static Status begin_sweep(Lowering *lowering, const Node *node, Sweep *sweep) {
    *sweep = (Sweep){.x = rule_input(lowering, 0),
                     .out = lower_domain_of(lowering, node->outputs.at[0]),
                     .inside = ex_integer(lowering->exprs, 1)};
    sweep->in = lower_domain_like(lowering, sweep->x);
    const Window *window = &sweep->window;
    TRY(window_read(lowering->exprs, node, node->inputs.at[0], nullptr, &sweep->window));
    if (element_count(sweep->x->rank, sweep->x->dims) == 0)
        return FAIL(STOKER_INVALID, "the windows hold nothing but padding");
    if (element_count(window->rank, window->kernel) < 0) return FAIL(STOKER_UNSUPPORTED, "the window is too large");
    sweep->index[0] = sweep->out.index[0];
    sweep->index[1] = sweep->out.index[1];
    for (int i = 0; i < window->rank; i++) {
        sweep->taps[i] = ex_variable(lowering->exprs, window->kernel[i]);
        sweep->index[i + 2] = ex_add(window_start(sweep, i), ex_times(sweep->taps[i], window->dilation[i]));
        sweep->inside = ex_and(sweep->inside, ex_inside(sweep->index[i + 2], sweep->in.extents[i + 2]));
        ex_assume(ex_less(ex_like(sweep->inside, 0), sweep->in.extents[i + 2]));
    }
    return STOKER_OK;
}

static Ex current_element(Lowering *lowering, const Sweep *sweep) {
    return lower_read(lowering, sweep->x, sweep->index);
}

static Ex over_window(const Sweep *sweep, Reduction reduction, Ex term, Ex padding) {
    return ex_reduce(reduction, ex_select(sweep->inside, term, padding), sweep->window.rank, sweep->taps);
}

// The same place when the spatial axes are counted with the first one fastest.
static Ex column_major(const Domain *x, Ex position) {
    Ex index[MAX_RANK] = {};
    ex_index(position, x->rank, x->extents, index);
    Ex result = ex_position(position->owner, 2, index, x->extents);
    for (int i = x->rank - 1; i >= 2; i--) result = ex_add(ex_mul(result, x->extents[i]), index[i]);
    return result;
}

// Of equal elements the first wins.
static Status define_indices(Lowering *lowering, const Node *node, Buffer *maxima) {
    Sweep sweep;
    TRY(begin_sweep(lowering, node, &sweep));
    const Domain *x = &sweep.in;
    Ex element = current_element(lowering, &sweep);
    Ex found = ex_or(ex_equal(element, lower_read(lowering, maxima, sweep.out.index)), ex_is_nan(element));
    Ex none = ex_plus(ex_product(lowering->exprs, x->rank, x->extents), -1);
    Ex place = ex_position(lowering->exprs, x->rank, sweep.index, x->extents);
    Ex first = over_window(&sweep, REDUCE_MIN, ex_select(found, place, none), none);
    lower_define(lowering, node->outputs.at[1], &sweep.out,
                 node_integer(node, "storage_order", 0) ? column_major(x, first) : first);
    return STOKER_OK;
}

static Status lower_max_pool(Lowering *lowering, const Node *node) {
    Sweep sweep;
    TRY(begin_sweep(lowering, node, &sweep));
    const Type type = sweep.x->type;
    Ex least = type_is_real(type) ? ex_identity(lowering->exprs, REDUCE_MAX, kind_of(type))
                                  : ex_integer(lowering->exprs, type_min(type));
    Buffer *maxima = lower_map(lowering, type, &sweep.out,
                               over_window(&sweep, REDUCE_MAX, current_element(lowering, &sweep), least));
    lower_bind(lowering, node->outputs.at[0], maxima);
    return node_output(node, 1) ? define_indices(lowering, node, maxima) : STOKER_OK;
}

// How many of the window's taps along `axis` lie before the position `limit`.
static Ex taps_before(const Sweep *sweep, int axis, Ex limit) {
    const int64_t dilation = sweep->window.dilation[axis];
    Ex distance = ex_sub(limit, window_start(sweep, axis));
    return ex_clamp(ex_divide_by(ex_plus(distance, dilation - 1), dilation), 0, sweep->window.kernel[axis]);
}

static Status lower_average_pool(Lowering *lowering, const Node *node) {
    Sweep sweep;
    TRY(begin_sweep(lowering, node, &sweep));
    const bool count_padding = node_integer(node, "count_include_pad", 0) != 0;
    Ex count = ex_integer(lowering->exprs, 1);
    for (int i = 0; i < sweep.window.rank; i++) {
        Ex size = sweep.in.extents[i + 2];
        Ex taps = taps_before(&sweep, i, count_padding ? ex_add(size, sweep.window.after[i]) : size);
        count = ex_mul(count, count_padding ? taps : ex_sub(taps, taps_before(&sweep, i, ex_like(size, 0))));
    }
    Ex element = current_element(lowering, &sweep);
    Ex sum = over_window(&sweep, REDUCE_SUM, element, ex_like(element, 0));
    lower_define(lowering, node->outputs.at[0], &sweep.out,
                 ex_div(sum, ex_convert(ex_max(count, ex_like(count, 1)), sum->kind)));
    return STOKER_OK;
}

static Status lower_lp_pool(Lowering *lowering, const Node *node) {
    Sweep sweep;
    TRY(begin_sweep(lowering, node, &sweep));
    const double p = (double)node_integer(node, "p", 2);
    Ex term = ex_power(ex_absolute(current_element(lowering, &sweep)), p);
    lower_define(lowering, node->outputs.at[0], &sweep.out,
                 ex_power(over_window(&sweep, REDUCE_SUM, term, ex_like(term, 0)), 1 / p));
    return STOKER_OK;
}

#define WINDOW "kernel_shape:I! strides:I dilations:I pads:I auto_pad:s ceil_mode:i "

const Operator pooling_operators[] = {
    {"MaxPool", 1, 1, 2, WINDOW "storage_order:i", shape_pool, lower_max_pool, check_pool, .types = NUMBER_TYPES},
    {"AveragePool", 1, 1, 1, WINDOW "count_include_pad:i", shape_pool, lower_average_pool, check_pool,
     .types = REAL_TYPES},
    {"LpPool", 1, 1, 1, WINDOW "p:i", shape_pool, lower_lp_pool, check_pool, .types = REAL_TYPES},
    {},
};
