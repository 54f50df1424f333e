// Operators that lay out a picture of a given size: MaxUnpool, Col2Im, CenterCropPad and AffineGrid.
#include "graph/operators/call.h"
#include "graph/operators/window.h"

// Reads an input as a list of `count` sizes.
static Status read_sizes(Graph *graph, const Value *input, int count, Ex *sizes) {
    TRY(rule_shaped(input, 1, (Ex[]){ex_integer(graph->exprs, count)}));
    for (int i = 0; i < count; i++) sizes[i] = ex_symbol(graph->exprs, nullptr);
    return rule_shape_input(graph, input, &(int){}, sizes);
}

// MaxUnpool

static Status shape_unpool(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    Window window;
    TRY(rule_type(node->inputs.at[1], INDEX_TYPES));
    TRY(rule_shaped(node->inputs.at[1], x->rank, x->dims));
    TRY(window_read_attributes(graph->exprs, node, x, nullptr, &window));
    Ex dims[MAX_RANK] = {x->dims[0], x->dims[1]};
    for (int i = 0; i < window.rank; i++) {
        const Ex full = ex_plus(ex_times(ex_plus(x->dims[i + 2], -1), window.stride[i]), window.kernel[i]);
        dims[i + 2] = ex_sub(full, ex_add(window.before[i], window.after[i]));
    }
    if (node_input(node, 2)) TRY(read_sizes(graph, node->inputs.at[2], x->rank, dims));
    rule_output(node->outputs.at[0], x->type, x->rank, dims);
    return STOKER_OK;
}

static Domain flat_domain(Lowering *lowering, const Value *value) {
    const Domain shape = lower_domain_of(lowering, value);
    return lower_domain_over(1, (Ex[]){ex_product(lowering->exprs, shape.rank, shape.extents)});
}

static Status lower_unpool(Lowering *lowering, const Node *node) {
    const Value *x = node->inputs.at[0], *y = node->outputs.at[0];
    const Domain all = flat_domain(lowering, y);
    Buffer *flat = lower_map(lowering, y->type, &all, ex_integer(lowering->exprs, 0));
    Buffer *places = rule_reshape(lowering, rule_input(lowering, 1), flat_domain(lowering, x));
    Buffer *values = rule_reshape(lowering, rule_input(lowering, 0), flat_domain(lowering, x));
    TRY(rule_call(lowering, &(Call){"ScatterElements", {flat, places, values}}, &flat));
    lower_bind(lowering, y, rule_reshape(lowering, flat, lower_domain_of(lowering, y)));
    return STOKER_OK;
}

// Col2Im

enum { COLUMNS, IMAGE_SHAPE, BLOCK_SHAPE };

static Status read_blocks(Exprs *exprs, const Node *node, Integers block, Window *window) {
    const Value *y = node->outputs.at[0];
    if (block.count + 2 != (size_t)y->rank) return FAIL(STOKER_INVALID, "the image and the block differ in rank");
    TRY(window_read(exprs, node, y, block.at, window));
    return element_count(window->rank, window->kernel) < 0 ? FAIL(STOKER_UNSUPPORTED, "the block is too large")
                                                           : STOKER_OK;
}

static Status shape_columns(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[COLUMNS];
    Value *y = node->outputs.at[0];
    int rank = 0;
    Ex image[MAX_RANK];
    Integers block;
    TRY(rule_tensor(x, ALL_TYPES, 3));
    TRY(rule_shape_input(graph, node->inputs.at[IMAGE_SHAPE], &rank, image));
    TRY(rule_list_length(node->inputs.at[BLOCK_SHAPE], &(int){}));
    if (rank >= 0) TRY(rule_rank((size_t)rank + 2));
    rule_output_unknown(graph, y, x->type, rank < 0 ? -1 : rank + 2);
    if (rank < 0 || !rule_integers(graph->exprs, node->inputs.at[BLOCK_SHAPE], &block)) return STOKER_OK;
    for (int i = 0; i < rank; i++) y->dims[i + 2] = image[i];
    Window window;
    TRY(read_blocks(graph->exprs, node, block, &window));
    const int64_t taps = element_count(rank, window.kernel);
    y->dims[0] = x->dims[0];
    y->dims[1] = ex_divide_by(x->dims[1], taps);
    return rule_shaped(x, 3,
                       (Ex[]){nullptr, ex_times(y->dims[1], taps), ex_product(graph->exprs, rank, window.output)});
}

// Each element adds up the taps of the blocks that cover it.
static Status lower_columns(Lowering *lowering, const Node *node) {
    Integers block;
    Window window;
    TRY(rule_need_integers(lowering, node->inputs.at[BLOCK_SHAPE], &block));
    TRY(read_blocks(lowering->exprs, node, block, &window));
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]),
                 taps = lower_domain(lowering, window.rank, window.kernel);
    Ex places[MAX_RANK], covers = ex_integer(lowering->exprs, 1);
    for (int i = 0; i < window.rank; i++) {
        const Ex corner =
            ex_sub(ex_add(out.index[i + 2], window.before[i]), ex_times(taps.index[i], window.dilation[i]));
        places[i] = ex_divide_by(corner, window.stride[i]);
        covers = ex_and(covers,
                        ex_and(ex_not(ex_modulo_by(corner, window.stride[i])), ex_inside(places[i], window.output[i])));
    }
    const Ex row = ex_add(ex_times(out.index[1], element_count(taps.rank, taps.dims)),
                          ex_flatten(lowering->exprs, taps.rank, taps.index, taps.dims));
    const Ex column = ex_position(lowering->exprs, window.rank, places, window.output);
    const Ex term = lower_read(lowering, rule_input(lowering, COLUMNS), (Ex[]){out.index[0], row, column});
    lower_define(lowering, node->outputs.at[0], &out,
                 ex_reduce(REDUCE_SUM, ex_select(covers, term, ex_like(term, 0)), taps.rank, taps.index));
    return STOKER_OK;
}

// CenterCropPad

static Status shape_centre(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    const Integers given = rule_attribute_list(node, "axes");
    const size_t count = given.count ? given.count : (size_t)x->rank;
    int axes[MAX_RANK];
    Ex sizes[MAX_RANK];
    TRY(rule_listed_axes(given, count, x->rank, axes));
    TRY(read_sizes(graph, node->inputs.at[1], (int)count, sizes));
    rule_output(node->outputs.at[0], x->type, x->rank, x->dims);
    for (size_t i = 0; i < count; i++) node->outputs.at[0]->dims[axes[i]] = sizes[i];
    return STOKER_OK;
}

static Status lower_centre(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Ex index[MAX_RANK], inside = ex_integer(lowering->exprs, 1);
    for (int i = 0; i < out.rank; i++) {
        const Ex size = lower_extent(lowering, x, i);
        index[i] = ex_add(out.index[i], ex_div(ex_sub(size, out.extents[i]), ex_like(size, 2)));
        inside = ex_and(inside, ex_inside(index[i], size));
    }
    const Ex value = lower_read(lowering, x, index);
    lower_define(lowering, node->outputs.at[0], &out, ex_select(inside, value, ex_like(value, 0)));
    return STOKER_OK;
}

// AffineGrid

static Status shape_affine(Graph *graph, Node *node) {
    const Value *theta = node->inputs.at[0];
    int rank = 0;
    Ex sizes[MAX_RANK], dims[MAX_RANK];
    TRY(rule_type(theta, REAL_TYPES));
    TRY(rule_shape_input(graph, node->inputs.at[1], &rank, sizes));
    rule_output_unknown(graph, node->outputs.at[0], theta->type, -1);
    if (rank < 0) return STOKER_OK;
    if (rank != 4 && rank != 5) return FAIL(STOKER_INVALID, "the size has %d numbers; expected 4 or 5", rank);
    const Ex axes = ex_integer(graph->exprs, rank - 2);
    TRY(rule_shaped(theta, 3, (Ex[]){sizes[0], axes, ex_plus(axes, 1)}));
    for (int i = 0; i < rank; i++) dims[i] = i == rank - 1 ? axes : sizes[i + (i > 0)];
    rule_output(node->outputs.at[0], theta->type, rank, dims);
    return STOKER_OK;
}

// From -1 to 1. An axis of one element is at 0 either way, as in PyTorch.
static Ex normalised(Ex place, Ex size, bool aligned, Kind kind) {
    const Ex span = ex_max(ex_plus(size, -(int64_t)aligned), ex_like(size, 1));
    return ex_div(ex_convert(ex_sub(ex_plus(ex_times(place, 2), 1), size), kind), ex_convert(span, kind));
}

static Status lower_affine(Lowering *lowering, const Node *node) {
    Buffer *theta = rule_input(lowering, 0);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    const int axes = out.rank - 2;
    const Ex row[] = {out.index[0], out.index[axes + 1], ex_integer(lowering->exprs, axes)};
    Ex sum = lower_read(lowering, theta, row);
    for (int i = 0; i < axes; i++) {
        const Ex place =
            normalised(out.index[axes - i], out.extents[axes - i], node_integer(node, "align_corners", 0), sum->kind);
        sum = ex_add(sum, ex_mul(rule_read_at(lowering, theta, row, 2, ex_integer(lowering->exprs, i)), place));
    }
    lower_define(lowering, node->outputs.at[0], &out, sum);
    return STOKER_OK;
}

const Operator image_operators[] = {
    {"MaxUnpool", 2, 3, 1, "kernel_shape:I! pads:I strides:I", shape_unpool, lower_unpool},
    {"Col2Im", 3, 3, 1, "dilations:I pads:I strides:I", shape_columns, lower_columns},
    {"CenterCropPad", 2, 2, 1, "axes:I", shape_centre, lower_centre},
    {"AffineGrid", 2, 2, 1, "align_corners:i", shape_affine, lower_affine},
    {},
};
