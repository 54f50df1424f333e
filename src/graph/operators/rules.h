// What the rules of every operator family share: axes, types, broadcasting, and inputs that are read as lists.
#pragma once

#include "graph/lowering.h"

// The fused operators that ONNX Runtime's optimiser writes.
#define MICROSOFT_DOMAIN "com.microsoft"

// Sets an output's type and shape.
void rule_output(Value *output, Type type, int rank, const Ex *dims);
// The same when no dimension is known yet: each is a new symbol. `rank` may be -1.
void rule_output_unknown(Graph *graph, Value *output, Type type, int rank);
// Refuses a rank above MAX_RANK.
Status rule_rank(size_t rank);
// Refuses an input of a lower rank.
Status rule_least_rank(const Value *input, int least);
// Refuses an integer attribute that is neither 0 nor 1.
Status rule_flag(const Node *node, const char *name);
// Refuses an integer attribute that is present and not from 1 to INT32_MAX.
Status rule_positive(const Node *node, const char *name);
// Refuses an integer attribute that is present and outside these limits.
Status rule_between(const Node *node, const char *name, int64_t least, int64_t most);
// Refuses an attribute that is present and is not the number of a type that Stoker has.
Status rule_type_attribute(const Node *node, const char *name);

// The place of the text attribute `name` among the words of `choices`; 0 when it is absent.
Status rule_choice(const Node *node, const char *name, const char *choices, int *choice);

// The attributes with which TensorRT looks a plugin up. rule_plugin() refuses all but version 1 with no namespace.
#define PLUGIN_ATTRIBUTES "plugin_version:s plugin_namespace:s "
Status rule_plugin(const Node *node);

// Counts a negative axis from the end, and checks its range.
Status rule_axis(int64_t axis, int rank, int *result);

// A set of axes: bit i stands for axis i.
typedef unsigned AxisSet;

static inline bool has_axis(AxisSet set, int axis) { return set >> (unsigned)axis & 1U; }
// The axes from `first` to the last.
static inline AxisSet axes_from(int first, int rank) {
    return ((1U << (unsigned)rank) - 1) >> (unsigned)first << (unsigned)first;
}

// Sets of types, for rule_type().
enum {
    REAL_TYPES = 1U << STOKER_FLOAT32 | 1U << STOKER_FLOAT16 | 1U << STOKER_BFLOAT16 | 1U << STOKER_FLOAT64,
    INDEX_TYPES = 1U << STOKER_INT32 | 1U << STOKER_INT64,
    INTEGER_TYPES = INDEX_TYPES | 1U << STOKER_UINT8 | 1U << STOKER_INT8 | 1U << STOKER_UINT16 | 1U << STOKER_INT16 |
                    1U << STOKER_UINT32,
    BOOL_TYPE = 1U << STOKER_BOOL,
    NUMBER_TYPES = REAL_TYPES | INTEGER_TYPES,
    ALL_TYPES = NUMBER_TYPES | BOOL_TYPE,
    // It is in none of the sets above: a rule that orders, divides or converts it must mind its top bit.
    UINT64_TYPE = 1U << STOKER_UINT64,
    EVERY_INTEGER = INTEGER_TYPES | UINT64_TYPE,
    EVERY_NUMBER = NUMBER_TYPES | UINT64_TYPE,
};

// These two accept null, for an omitted input.
Status rule_type(const Value *input, unsigned allowed);
Status rule_same_type(const Value *model, const Value *input);

// Refuses an input of another type or rank.
Status rule_tensor(const Value *input, unsigned types, int rank);
// Refuses an input that is known not to hold exactly one element. It accepts null.
Status rule_single(const Value *input);
// Checks an optional input that holds one value of the type of `model`, or a float32, as the attribute before it did.
Status rule_setting(const Value *model, const Value *input);

// Refuses a dimension that is known to be negative or above MAX_ELEMENTS.
Status rule_size(Ex dim);
// Refuses two dimensions that are known to differ, and else assumes that they do not; `what` names them, as in "the
// channels of the input and the weights". `*merged`, if asked for, is the better known of the two.
Status rule_same_dim(Ex a, Ex b, const char *what, Ex *merged);
// Refuses with `message` if `a` is known to be above `b`, and else assumes that it is not.
Status rule_at_most(Ex a, Ex b, const char *message);
// Refuses an input of another shape; a null dimension may be anything. These two accept a null input.
Status rule_shaped(const Value *input, int rank, const Ex *dims);
Status rule_broadcasts_to(const Value *input, int rank, const Ex *dims);
// Widens the shape in `*rank` and `dims` by NumPy's broadcasting with another. Start from rank 0.
Status rule_broadcast(int *rank, Ex *dims, int other_rank, const Ex *other);
// A dimension that the data decides, up to `most`. The `lower` rule gives it to lower_measure().
Ex rule_measured(Ex most);

// Whether the elements of an integer tensor are known, as constants or in terms of dimensions, and then the elements.
// A null input gives an empty list.
bool rule_list(Exprs *exprs, const Value *input, ExList *list);

typedef struct {
    size_t count;
    const int64_t *at;
} Integers;

// The same, when every element is a constant.
bool rule_integers(Exprs *exprs, const Value *input, Integers *integers);
// Checks a list of distinct axes, and gives them counted from the front, in order and as a set. Either may be null.
Status rule_axes(Integers given, int rank, int *axes, AxisSet *set);
// The axes that a list of `count` parameters is for: those given, or else the first `count`.
Status rule_listed_axes(Integers given, size_t count, int rank, int *axes);
// An attribute's integers; none when it is absent.
Integers rule_attribute_list(const Node *node, const char *name);
// The length of an input that must be an int32 or int64 list with at most one entry an axis; -1 while it is unknown.
Status rule_list_length(const Value *input, int *length);
// Reads such a list as a shape, with a new symbol for each size that is not known.
Status rule_shape_input(Graph *graph, const Value *input, int *rank, Ex *dims);
// Reads an input of one number as a size, which is a new symbol while it is not known.
Status rule_size_input(Graph *graph, const Value *input, Ex *size);
// For a `lower` rule: rule_integers(), or else "unsupported".
Status rule_need_integers(Lowering *lowering, const Value *input, Integers *integers);
// "Unsupported", for an input that decides a shape and is known only when the model runs.
Status rule_not_constant(const Value *input);

// The buffer of input `i` of the node being lowered; null if it is omitted.
static inline Buffer *rule_input(Lowering *lowering, size_t i) {
    return lower_buffer(lowering, node_input(lowering->node, i));
}
// The one of `choices` at `position`.
Ex rule_choose(Ex position, int count, const Ex *choices);
// The only element of a buffer.
Ex rule_read_single(Lowering *lowering, Buffer *buffer);
// The element at `index`, but with `place` on one axis.
Ex rule_read_at(Lowering *lowering, Buffer *buffer, const Ex *index, int axis, Ex place);
// The elements of `buffer`, in row-major order, in the shape of `out`.
Buffer *rule_reshape(Lowering *lowering, Buffer *buffer, Domain out);
Buffer *rule_copy(Lowering *lowering, Buffer *buffer);
// `buffer` itself if it has that type.
Buffer *rule_converted(Lowering *lowering, Buffer *buffer, Type type);
// A copy of some integers. The run fails with `message` if one is outside these limits.
Buffer *rule_checked(Lowering *lowering, Buffer *given, Ex least, Ex most, const char *message);
// Makes the content of `buffer` that of output `i`, if the node has one. Only the type and the bounds may differ.
void rule_deliver(Lowering *lowering, size_t i, Buffer *buffer);
// "Unsupported" if the size of one of these axes varies.
Status rule_fixed(const Buffer *buffer, AxisSet axes);
// A constant of `values`, rounded to a real kind.
Buffer *rule_real_table(Lowering *lowering, Kind kind, int rank, const int64_t *dims, const double *values);
// The type in which partial results are kept: 16 bits would lose range and precision.
static inline Type working_type(Type type) { return type_is_half(type) ? STOKER_FLOAT32 : type; }

// As Concat, for one or more parts that are not empty along the axis. It joins them as a tree, in their array.
Buffer *rule_join(Lowering *lowering, Buffer **parts, size_t count, int axis);
