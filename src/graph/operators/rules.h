// What the rules of every operator family share: axes, types, broadcasting, and inputs that are read as lists.
#pragma once

#include "graph/lowering.h"

// `elements` is kept for tensors of at most this many.
enum { MAX_TRACKED_ELEMENTS = 64 };

// Sets an output's type and shape.
void rule_output(Value *output, Type type, int rank, const Ex *dims);
// The same when no dimension is known yet: each is a new symbol. `rank` may be -1.
void rule_output_unknown(Graph *graph, Value *output, Type type, int rank);
// Refuses a rank above MAX_RANK.
Status rule_rank(size_t rank);

// The place of the text attribute `name` among the words of `choices`; 0 when it is absent.
Status rule_choice(const Node *node, const char *name, const char *choices, int *choice);

// Counts a negative axis from the end, and checks its range.
Status rule_axis(int64_t axis, int rank, int *result);

// Sets of types, for rule_type().
enum {
    REAL_TYPES = 1U << STOKER_FLOAT32 | 1U << STOKER_FLOAT16 | 1U << STOKER_FLOAT64,
    INDEX_TYPES = 1U << STOKER_INT32 | 1U << STOKER_INT64,
    INTEGER_TYPES = INDEX_TYPES | 1U << STOKER_UINT8 | 1U << STOKER_INT8 | 1U << STOKER_UINT16 | 1U << STOKER_INT16 |
                    1U << STOKER_UINT32,
    BOOL_TYPE = 1U << STOKER_BOOL,
    NUMBER_TYPES = REAL_TYPES | INTEGER_TYPES,
    ALL_TYPES = NUMBER_TYPES | BOOL_TYPE
};

// These two accept null, for an omitted input.
Status rule_type(const Value *input, unsigned allowed);
Status rule_same_type(const Value *model, const Value *input);

// Refuses two dimensions that are known to differ; `what` names them, as in "the channels of the input and the
// weights". `*merged`, if asked for, is the better known of the two.
Status rule_same_dim(Ex a, Ex b, const char *what, Ex *merged);
// Widens the shape in `*rank` and `dims` by NumPy's broadcasting with another. Start from rank 0.
Status rule_broadcast(int *rank, Ex *dims, int other_rank, const Ex *other);
// The product of some dimensions.
Ex rule_product(Exprs *exprs, int count, const Ex *dims);

// A constant as one of `exprs`; anything else is returned as it is.
Ex rule_adopt(Exprs *exprs, Ex e);

// Whether the elements of an integer tensor are known, as constants or in terms of dimensions, and then the elements.
// A null input gives an empty list.
bool rule_list(Exprs *exprs, const Value *input, ExList *list);

typedef struct {
    size_t count;
    const int64_t *at;
} Integers;

// The same, when every element is a constant.
bool rule_integers(Exprs *exprs, const Value *input, Integers *integers);
// For a `lower` rule: the same, or else "unsupported".
Status rule_need_integers(Lowering *lowering, const Value *input, Integers *integers);
// "Unsupported", for an input that decides a shape and is known only when the model runs.
Status rule_not_constant(const Value *input);
