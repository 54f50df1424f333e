// Lowering one operator by means of others. The steps are those that the called operator's own node would give, so
// whatever the planner does for a spelt-out graph it does for a fused operator too.
#pragma once

#include "graph/operators/rules.h"

enum { MAX_CALL_INPUTS = 5, MAX_CALL_ATTRIBUTES = 3 };

typedef struct {
    const char *type; // of the default domain; none whose result has a size that the data decides
    Buffer *inputs[MAX_CALL_INPUTS];
    Attribute attributes[MAX_CALL_ATTRIBUTES];
    const Operator *op; // in place of `type`
    bool inherits;      // it gets the attributes of the node being lowered too, but for its own
} Call;

#define INTEGER_SETTING(name, value)                                                                                   \
    {                                                                                                                  \
        name, ATTRIBUTE_INTEGERS, 1, .integers = (int64_t[]) { value }                                                 \
    }
#define REAL_SETTING(name, value)                                                                                      \
    {                                                                                                                  \
        name, ATTRIBUTE_REALS, 1, .reals = (float[]) { value }                                                         \
    }

// For a shape rule: runs that of `op` on the node, but with these inputs.
Status rule_shape_as(Graph *graph, const Node *node, const Operator *op, size_t count, Value *const *inputs);

// Runs the operator's two rules, and gives its first output. Messages name the node being lowered.
Status rule_call(Lowering *lowering, const Call *call, Buffer **result);
// The same, as the first output of the node being lowered.
Status rule_delegate(Lowering *lowering, const Call *call);
