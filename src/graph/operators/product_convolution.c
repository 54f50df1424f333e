// Conv and ConvTranspose.
#include "graph/operators/product.h"
#include "graph/operators/window.h"

typedef struct {
    Lowering *lowering;
    Buffer *x, *w, *bias;
    Window window;
    ProductShape shape;
    int64_t channels, columns; // of a group
    Ex before[MAX_RANK];       // the zeros in front of each axis of x
} Convolution;

// Checks what the two operators have in common, and gives the kernel's dimensions.
static Status read_kernel(Exprs *exprs, const Node *node, int64_t *kernel) {
    Pool *pool = exprs_pool(exprs);
    const Value *x = node->inputs.at[0];
    const Value *w = node->inputs.at[1];
    const Value *bias = node_input(node, 2);
    TRY(rule_type(x, node->op->types));
    TRY(rule_same_type(x, w));
    TRY(rule_same_type(x, bias));
    if (x->rank < 3 || w->rank != x->rank)
        return FAIL(STOKER_INVALID, "the input is %s and the weights are %s; expected one rank, of at least 3",
                    value_text(pool, x), value_text(pool, w));
    if (bias && bias->rank != 1)
        return FAIL(STOKER_INVALID, "the bias is %s; expected a vector", value_text(pool, bias));
    const int64_t groups = node_integer(node, "group", 1);
    int64_t filters = 0;
    if (groups < 1 || groups > INT32_MAX || (ex_known(w->dims[0], &filters) && filters % groups))
        return FAIL(STOKER_INVALID, "%lld groups do not divide the weights %s", (long long)groups, value_text(pool, w));
    for (int i = 2; i < w->rank; i++)
        if (!ex_known(w->dims[i], &kernel[i - 2])) kernel[0] = -1;
    return STOKER_OK;
}

static Status set_output(Node *node, Ex channels_in, Ex channels_out, const Window *window) {
    const Value *x = node->inputs.at[0];
    const Value *bias = node_input(node, 2);
    TRY(rule_same_dim(x->dims[1], channels_in, "the channels of the input and of the weights", nullptr));
    if (bias) TRY(rule_same_dim(bias->dims[0], channels_out, "the filters of the bias and of the weights", nullptr));
    Ex dims[MAX_RANK] = {x->dims[0], channels_out};
    for (int i = 0; i < window->rank; i++) dims[i + 2] = window->output[i];
    rule_output(node->outputs.at[0], x->type, x->rank, dims);
    return STOKER_OK;
}

// The window of a transposed convolution: `before` is what is cut from the front of the full output.
static Status transposed_window(Exprs *exprs, const Node *node, const Value *x, const int64_t *kernel, Window *window) {
    Padding padding;
    TRY(window_padding(node, &padding));
    TRY(window_read_attributes(exprs, node, x, kernel, window));
    const Attribute *extra = node_attribute(node, "output_padding");
    const Attribute *wanted = node_attribute(node, "output_shape");
    const size_t rank = (size_t)window->rank;
    if ((extra && extra->count != rank) || (wanted && wanted->count != rank && wanted->count != rank + 2))
        return FAIL(STOKER_INVALID, "output_padding and output_shape must have %zu numbers", rank);
    for (int i = 0; i < window->rank; i++) {
        const int64_t more = extra ? extra->integers[i] : 0;
        const int64_t size = wanted ? wanted->integers[wanted->count - rank + (size_t)i] : 0;
        if (more < 0 || more > INT32_MAX || size < 0 || size > MAX_ELEMENTS)
            return FAIL(STOKER_INVALID, "output_padding or output_shape is out of range");
        const Ex spread = ex_times(ex_import(exprs, x->dims[i + 2]), window->stride[i]);
        const Ex full = ex_plus(spread, window_span(window, i) - window->stride[i] + more);
        if (wanted || padding == PADDING_SAME_UPPER || padding == PADDING_SAME_LOWER) {
            window->output[i] = wanted ? ex_integer(exprs, size) : spread;
            const Ex cut = ex_max(ex_sub(full, window->output[i]), ex_integer(exprs, 0));
            window->before[i] = ex_divide_by(ex_plus(cut, padding != PADDING_SAME_UPPER), 2);
        } else {
            window->output[i] = ex_sub(full, ex_add(window->before[i], window->after[i]));
        }
        if (window->output[i]->high < 0)
            return FAIL(STOKER_INVALID, "the padding of axis %d is larger than the output", i + 2);
    }
    return STOKER_OK;
}

typedef Status WindowReader(Exprs *exprs, const Node *node, const Value *x, const int64_t *kernel, Window *window);

static Status infer(Graph *graph, Node *node, WindowReader *read, Ex channels_in, Ex channels_out) {
    int64_t kernel[MAX_RANK] = {};
    const Value *x = node->inputs.at[0];
    TRY(read_kernel(graph->exprs, node, kernel));
    if (kernel[0] < 0) {
        rule_output_unknown(graph, node->outputs.at[0], x->type, x->rank);
        return STOKER_OK;
    }
    Window window;
    TRY(read(graph->exprs, node, x, kernel, &window));
    return set_output(node, channels_in, channels_out, &window);
}

// The channels that axis 1 of the weights stands for, in all groups together.
static Ex grouped_channels(const Node *node) {
    const Value *w = node->inputs.at[1];
    return w->rank > 1 ? ex_times(w->dims[1], node_integer(node, "group", 1)) : nullptr;
}

Status convolution_shape(Graph *graph, Node *node) {
    return infer(graph, node, window_read, grouped_channels(node), node->inputs.at[1]->dims[0]);
}

Status transposed_convolution_shape(Graph *graph, Node *node) {
    return infer(graph, node, transposed_window, node->inputs.at[1]->dims[0], grouped_channels(node));
}

static Status begin(Lowering *lowering, const Node *node, WindowReader *read, Convolution *c) {
    *c = (Convolution){lowering, lower_buffer(lowering, node->inputs.at[0]), lower_buffer(lowering, node->inputs.at[1]),
                       lower_buffer(lowering, node_input(node, 2))};
    TRY(read(lowering->exprs, node, node->inputs.at[0], c->w->dims + 2, &c->window));
    TRY(rule_fixed(c->w, axes_from(0, c->w->rank)));
    const int64_t groups = node_integer(node, "group", 1);
    c->channels = read == window_read ? c->w->dims[1] : c->w->dims[0] / groups;
    c->shape = (ProductShape){c->window.rank, product_domain(lowering).extents[0], ex_integer(lowering->exprs, groups),
                              ex_integer(lowering->exprs, c->channels)};
    return STOKER_OK;
}

static void set_columns(Convolution *c, int64_t all) {
    c->columns = all / c->shape.groups->integer;
    c->shape.columns = ex_integer(c->lowering->exprs, c->columns);
}

static Ex padded_input(void *context, const ProductPoint *point) {
    const Convolution *c = context;
    Ex index[MAX_RANK] = {point->image, ex_add(ex_times(point->group, c->channels), point->channel)};
    Ex inside = ex_integer(c->lowering->exprs, 1);
    for (int i = 0; i < c->shape.rank; i++) {
        index[i + 2] = ex_sub(point->at[i], c->before[i]);
        inside = ex_and(inside, ex_inside(index[i + 2], lower_extent(c->lowering, c->x, i + 2)));
    }
    const Ex value = lower_read(c->lowering, c->x, index);
    return ex_select(inside, value, ex_like(value, 0));
}

static Ex add_bias(const Convolution *c, Ex value, Ex channel) {
    return c->bias ? ex_add(value, lower_read(c->lowering, c->bias, &channel)) : value;
}

static Ex plain_sum(void *context, const ProductPoint *point, Ex sum, Ex *index) {
    const Convolution *c = context;
    index[0] = point->image;
    index[1] = ex_add(ex_times(point->group, c->columns), point->column);
    for (int i = 0; i < c->shape.rank; i++) index[i + 2] = point->at[i];
    return sum;
}

static Ex biased_sum(void *context, const ProductPoint *point, Ex sum, Ex *index) {
    sum = plain_sum(context, point, sum, index);
    return add_bias(context, sum, index[1]);
}

static Ex forward_weight(void *context, const ProductPoint *point) {
    const Convolution *c = context;
    Ex index[MAX_RANK] = {ex_add(ex_times(point->group, c->columns), point->column), point->channel};
    for (int i = 0; i < c->shape.rank; i++) index[i + 2] = point->at[i];
    return lower_read(c->lowering, c->w, index);
}

Status convolution_lower(Lowering *lowering, const Node *node) {
    Convolution c;
    TRY(begin(lowering, node, window_read, &c));
    const Domain out = product_domain(lowering);
    set_columns(&c, out.dims[1]);
    for (int i = 0; i < c.shape.rank; i++) {
        c.shape.output[i] = out.extents[i + 2];
        c.shape.taps[i] = c.window.kernel[i];
        c.shape.stride[i] = c.window.stride[i];
        c.shape.dilation[i] = c.window.dilation[i];
        c.before[i] = c.window.before[i];
    }
    Buffer *result = nullptr;
    TRY(product_lower(lowering, &(ProductRule){c.shape, &c, padded_input, forward_weight, biased_sum}, c.x->type, &out,
                      &result));
    lower_bind(lowering, node->outputs.at[0], result);
    return STOKER_OK;
}

// A transposed convolution is a plain one that computes each phase of the stride as further columns, and then a shuffle
// of those columns into space. That multiplies none of the zeros that a stride would insert.
static Ex phase_weight(void *context, const ProductPoint *point) {
    const Convolution *c = context;
    const int64_t filters = c->w->dims[1];
    Ex phase[MAX_RANK];
    ex_unflatten(ex_divide_by(point->column, filters), c->shape.rank, c->window.stride, phase);
    Ex index[MAX_RANK] = {ex_add(ex_times(point->group, c->channels), point->channel),
                          ex_modulo_by(point->column, filters)};
    Ex exists = ex_integer(c->lowering->exprs, 1);
    for (int i = 0; i < c->shape.rank; i++) {
        const Ex flipped = ex_plus(ex_times(point->at[i], -1), c->shape.taps[i] - 1);
        const Ex offset = ex_add(phase[i], ex_times(flipped, c->window.stride[i]));
        index[i + 2] = ex_divide_by(offset, c->window.dilation[i]);
        exists = ex_and(exists, ex_and(ex_not(ex_modulo_by(offset, c->window.dilation[i])),
                                       ex_within(offset, window_span(&c->window, i))));
    }
    const Ex value = lower_read(c->lowering, c->w, index);
    return ex_select(exists, value, ex_like(value, 0));
}

Status transposed_convolution_lower(Lowering *lowering, const Node *node) {
    Convolution c;
    TRY(begin(lowering, node, transposed_window, &c));
    const Domain out = product_domain(lowering);
    const int64_t filters = c.w->dims[1];
    const int64_t channels = element_count(2, (int64_t[]){element_count(c.shape.rank, c.window.stride), out.dims[1]});
    if (channels < 0) return FAIL(STOKER_UNSUPPORTED, "the strides are too large");
    set_columns(&c, channels);

    Ex extents[MAX_RANK] = {out.extents[0], ex_integer(lowering->exprs, channels)};
    Ex index[MAX_RANK] = {out.index[0]};
    Ex phase[MAX_RANK];
    for (int i = 0; i < c.shape.rank; i++) {
        const int64_t stride = c.window.stride[i];
        int64_t cut = 0;
        if (!ex_known(c.window.before[i], &cut)) TRY(rule_fixed(c.x, axes_from(2, out.rank)));
        const Ex position = ex_plus(out.index[i + 2], cut % stride);
        index[i + 2] = ex_divide_by(position, stride);
        phase[i] = ex_modulo_by(position, stride);
        extents[i + 2] = c.shape.output[i] =
            ex_divide_by(ex_plus(out.extents[i + 2], (cut % stride) + stride - 1), stride);
        c.shape.taps[i] = ceil_div(window_span(&c.window, i), stride);
        c.shape.stride[i] = c.shape.dilation[i] = 1;
        c.before[i] = ex_integer(lowering->exprs, c.shape.taps[i] - 1 - (cut / stride));
    }
    Buffer *phases = nullptr;
    const Domain phased = lower_domain_over(out.rank, extents);
    TRY(product_lower(lowering, &(ProductRule){c.shape, &c, padded_input, phase_weight, plain_sum}, c.x->type, &phased,
                      &phases));
    const Ex column = ex_add(ex_times(ex_flatten(lowering->exprs, c.shape.rank, phase, c.window.stride), filters),
                             ex_modulo_by(out.index[1], filters));
    index[1] = ex_add(ex_times(ex_divide_by(out.index[1], filters), c.columns), column);
    lower_define(lowering, node->outputs.at[0], &out, add_bias(&c, lower_read(lowering, phases, index), out.index[1]));
    return STOKER_OK;
}
