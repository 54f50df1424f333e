// What an operator's `lower` rule works with. A rule says what each output element is, in terms of elements of its
// inputs; it may make as many buffers on the way as it likes, since fusion removes those that are not worth keeping.
//
//     Domain out = lower_domain_of(lowering, node->outputs.at[0]);
//     Ex x = lower_read_broadcast(lowering, lower_buffer(lowering, node->inputs.at[0]), out.rank, out.index);
//     lower_define(lowering, node->outputs.at[0], &out, ex_max(x, ex_like(x, 0)));
//
// A rule is not called when all of its node's outputs are empty and it has none to measure, but it may meet empty
// inputs. Where sizes vary, `dims` are bounds and `extents` give the meaning; see sizes.h.
#pragma once

#include "graph/operator.h"
#include "graph/step.h"

typedef struct {
    const char *message;
    bool overflow; // of a tensor narrowed to float16, so that the run can be redone wide
} Fault;

typedef VECTOR(Fault) Faults;

struct Lowering {
    Pool *pool;
    Exprs *exprs;
    const Node *node; // the one being lowered
    Steps steps;
    Faults faults;     // fault number N is at[N - 1]
    bool skips;        // the executor leaves out all points beyond a variable's limit
    Table buffers;     // by Value
    const Node *owner; // null, or the graph's node that new steps serve; `node` may be a call's, which does not last
};

// A shape with a new variable for each axis.
typedef struct {
    int rank;
    int64_t dims[MAX_RANK];
    Ex extents[MAX_RANK], index[MAX_RANK];
} Domain;

Domain lower_domain(Lowering *lowering, int rank, const int64_t *dims);
Domain lower_domain_over(int rank, const Ex *extents);
Domain lower_domain_of(Lowering *lowering, const Value *value);
Domain lower_domain_like(Lowering *lowering, const Buffer *buffer);
// Gives an axis of `domain` a new variable.
void domain_set_axis(Domain *domain, int axis, Ex extent);

Ex lower_extent(Lowering *lowering, const Buffer *buffer, int axis);
bool buffer_varies(const Buffer *buffer);

// The buffer that holds an input of the node; null for null.
Buffer *lower_buffer(Lowering *lowering, const Value *value);
// A constant that keeps `data`, which must live as long as lowering->pool.
Buffer *lower_constant(Lowering *lowering, Type type, int rank, const int64_t *dims, const void *data);

// One element. An element of a constant at a known index is a constant expression.
Ex lower_read(Lowering *lowering, Buffer *buffer, const Ex *index);
// The same with NumPy's broadcasting, for an index of `rank` axes.
Ex lower_read_broadcast(Lowering *lowering, Buffer *buffer, int rank, const Ex *index);

// A new buffer that holds `value` at each point of `domain`. The value is converted to the type's kind and integers
// wrap; it is not rounded to float16, since fused steps compute in float.
Buffer *lower_map(Lowering *lowering, Type type, const Domain *domain, Ex value);
// Makes `buffer`, of the same type and shape, the content of an output of the node. It may be one of the inputs.
void lower_bind(Lowering *lowering, const Value *output, Buffer *buffer);
// lower_map() and lower_bind() in one.
void lower_define(Lowering *lowering, const Value *output, const Domain *domain, Ex value);
// `value`, which is within these limits, as a size that a loop or a domain may have.
Ex lower_size(Lowering *lowering, Ex value, int64_t low, int64_t high);
// Says what a result of rule_measured() is in this run.
void lower_measure(Lowering *lowering, Ex symbol, Ex value);
// Has the run fail with `message` unless `condition` holds.
void lower_require(Lowering *lowering, Ex condition, const char *message);

// Appends a step for the rule to fill in. TopK and NMS need only `reads`, `writes` (from buffer_create) and `settings`.
Step *lower_step(Lowering *lowering, StepKind kind);

// A fault number for ex_check(); the message gets the node's name. A step with a check is never fused into another, so
// check indices in a lower_map() of their own, outside any select.
int lower_fault(Lowering *lowering, const char *message);
