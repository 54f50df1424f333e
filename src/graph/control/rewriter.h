// What a `rewrite` rule works with. Control flow never reaches a plan: its node is replaced by copies of its bodies,
// once for a branch and once for each trip of a loop.
//
// Each node that a rule adds is inferred and folded at once, so the rule can look at the result. Failure is sticky:
// after it, every call gives a value of unknown type, so a rule checks `status` only before it relies on one.
#pragma once

#include "graph/operators/rules.h"

// The most trips of one loop, and the most for one whose end only the data decides.
enum { MAX_TRIPS = 4096, MAX_OPEN_TRIPS = 128 };

struct Rewriter {
    Graph *graph;
    Pool *scratch;
    const Node *node; // the one being replaced
    Value *guard;     // that new nodes get
    Status status;
    bool postponed; // too little is known, so the node stays and what was added is dropped
    // Infers a node and appends it, or what it is rewritten to, unless it folds.
    Status (*visit)(void *walk, Node *node);
    void *walk;
    size_t *work; // counts what rewriting has added to the graph, for `visit` to limit
};

// The tensors of a sequence, or the one value of an optional that has one. They are known when planning, so a
// container takes no memory in a run.
struct Container {
    bool optional;
    size_t count;
    Values *items; // may be longer: a sequence shares it with those that were made by appending
};

static inline const char *container_text(const Container *container) {
    return container->optional ? "optional" : "a sequence";
}

static inline bool value_is_inferred(const Value *value) {
    return value->container || (value->type && value->rank >= 0);
}
// Whether nothing has failed and each of the values is inferred. If one is not, the node is postponed.
bool rewrite_knows(Rewriter *rewriter, Values values);
// Postpones the node until the graph is final, and then refuses it with `reason`. It first asks for the model's inputs
// that `value` follows from, if there are such.
Status rewrite_lacks(Rewriter *rewriter, const Value *value, const char *reason);

// Whether a tensor of one integer or bool is known, and then its element.
bool value_known_integer(const Value *value, int64_t *integer);
// The same as a formula, which may hold sizes; else null.
Ex value_formula(Exprs *exprs, const Value *value);
// Refuses all but a tensor of one element of these types. It accepts null.
Status rule_scalar(const Value *input, unsigned types);
// Refuses a container. It accepts null.
Status rule_plain(const Value *input);

// A new node with one output. Set its attributes, and then give it to rewrite_add(), which gives that output.
Node *rewrite_node(Rewriter *rewriter, const Operator *op, Values inputs);
Value *rewrite_add(Rewriter *rewriter, Node *node);
// Both in one, for a standard operator, with an integer attribute unless its name is null.
Value *rewrite_apply(Rewriter *rewriter, const char *type, Values inputs, const char *attribute, int64_t integer);
#define VALUES(...) ((Values){(Value *[]){__VA_ARGS__}, sizeof((Value *[]){__VA_ARGS__}) / sizeof(Value *)})
#define APPLY(rewriter, type, ...) rewrite_apply(rewriter, type, VALUES(__VA_ARGS__), nullptr, 0)

Value *rewrite_integer(Rewriter *rewriter, Type type, int64_t integer);
// An int64 list of one.
Value *rewrite_list(Rewriter *rewriter, int64_t integer);
// The one element of a tensor, as a tensor of rank 0.
Value *rewrite_scalar(Rewriter *rewriter, Value *value);
// Both are bools of rank 0, or null for true.
Value *rewrite_and(Rewriter *rewriter, Value *a, Value *b);

// Makes `value` an output of the node being replaced. Do this last, when nothing can postpone the node any more.
Status rewrite_output(Rewriter *rewriter, size_t output, Value *value);
// The same for the one output of a node, with a failure of any earlier call.
static inline Status rewrite_result(Rewriter *rewriter, Value *value) { return rewrite_output(rewriter, 0, value); }

// One of the node's bodies, to be copied once or many times.
typedef struct {
    const Body *body;
    Copier copier;
    Table changing; // the body's values that differ from copy to copy; the nodes for the others are copied once
    size_t copies;
} Instance;

// Fails unless the body has these many inputs and outputs.
Status instance_open(Rewriter *rewriter, const char *attribute, size_t inputs, size_t outputs, Instance *instance);
// Adds a copy of the body that reads `inputs`, and gives its outputs.
Values instance_copy(Rewriter *rewriter, Instance *instance, Values inputs);
// The same under a further guard. What is wrong with a body that may not run is no reason to refuse the model, so if
// the copy is invalid it is taken back, and the result is the message. Else it is null.
const char *instance_try(Rewriter *rewriter, Instance *instance, Value *guard, Values inputs, Values *outputs);

// joints.c: the operators that hold the copies together. No file can name them.

// `yes` or `no`, by a bool of rank 0. They may differ in their dimensions, and may be containers of one length.
Value *rewrite_choice(Rewriter *rewriter, Value *condition, Value *yes, Value *no);
// `value`, in a run that fails with `message` if the bool `fails` is true.
Value *rewrite_unless(Rewriter *rewriter, Value *fails, const char *message, Value *value);
// Whether trip number `trip` is below `count`, an int64 of rank 0 or null for no end. Null if it is certain to be.
Value *rewrite_below(Rewriter *rewriter, int64_t trip, Value *count);
// value_formula(), which also sees through rewrite_below().
Ex guard_formula(Exprs *exprs, const Value *guard);
// As Gather with one index, which must be below the axis's bound, but with one kernel for all of them.
Value *rewrite_row(Rewriter *rewriter, Value *value, int axis, int64_t index);
// `value`, which a kernel then writes to memory whatever fusion would prefer.
Value *rewrite_stored(Rewriter *rewriter, Value *value);
// As Concat, but for one tensor or very many. With `stack`, each gets a new axis first.
Value *rewrite_join(Rewriter *rewriter, Values given, int64_t axis, bool stack);

// A number that the kernel loads, where a constant would be in its source and make it a kernel of its own.
Ex lower_hidden(Lowering *lowering, int64_t number, int64_t bound);
