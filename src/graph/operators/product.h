// What the rules of the product operators share.
#pragma once

#include "graph/operators/rules.h"

// A convolution of any number of spatial axes, of which a matrix product is the case with one axis and one tap:
//     sum[image, group, column, position...] = the sum over channels and taps of
//         input(image, group, channel, position * stride + tap * dilation...) * weight(group, column, channel, tap...)
typedef struct {
    int rank; // of the spatial axes
    Ex images, groups, channels, columns, output[MAX_RANK];
    int64_t taps[MAX_RANK], stride[MAX_RANK], dilation[MAX_RANK];
} ProductShape;

// A point of the input, the weights or the sum. Each uses the fields that it has.
typedef struct {
    Ex image, group, channel, column;
    Ex at[MAX_RANK]; // the position, or the tap
} ProductPoint;

typedef struct {
    ProductShape shape;
    void *context;
    Ex (*input)(void *context, const ProductPoint *point);
    Ex (*weight)(void *context, const ProductPoint *point);
    // Sets the index in the result that a point of the sum goes to, one to one, and returns the value there.
    Ex (*result)(void *context, const ProductPoint *point, Ex sum, Ex *index);
} ProductRule;

// The domain of the node's output. Rows are numbered within its extents, which is safe only where the executor skips
// the rest; elsewhere those are the bounds.
Domain product_domain(Lowering *lowering);

// Lowers a product into a new buffer of this type and shape.
Status product_lower(Lowering *lowering, const ProductRule *rule, Type type, const Domain *domain, Buffer **result);

#define CONVOLUTION_ATTRIBUTES "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I"

// These take operands of the row's `types`.
Status convolution_shape(Graph *graph, Node *node);
Status convolution_lower(Lowering *lowering, const Node *node);
Status transposed_convolution_shape(Graph *graph, Node *node);
Status transposed_convolution_lower(Lowering *lowering, const Node *node);

// A MatMul or a Conv of int32 operands from -255 to 255, with the attributes of the node being lowered.
const Operator *exact_product_rules(bool convolution);
Status exact_product_lower(Lowering *lowering, bool convolution, Buffer *a, Buffer *b, Buffer **sums);
