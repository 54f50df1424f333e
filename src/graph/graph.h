// The graph IR: typed values with symbolic shapes, and nodes in an order in which they can run.
#pragma once

#include "graph/sizes.h"

typedef struct Node Node;
typedef struct Operator Operator;
typedef struct Container Container;

// How much a build needs the elements of an input of the model: not at all, to save work, or to be made at all.
typedef enum { WANT_NONE, WANT_WISHED, WANT_NEEDED } Want;

typedef struct Value {
    const char *name;
    Type type; // STOKER_NO_TYPE until it is inferred
    int rank;  // -1 while it is unknown
    Ex dims[MAX_RANK];
    const void *data;   // a constant's elements, row-major and aligned to their size; else null
    const Ex *elements; // a small tensor that is made of dimensions: its elements; else null
    // Of a graph's input: dims[0] is only an upper bound. The memory may be shorter, and nodes read only what is there.
    bool bounded;
    const int64_t *strides; // of a graph's input that is not dense: in elements, of any sign
    Node *producer;         // null for inputs and constants
    // For an input or constant that Stoker cannot hold: what it is, such as "complex64". It then has no type.
    const char *foreign;
    const Container *container; // what a sequence or an optional holds; it then has no type or rank of its own
    Want wanted;                // of a graph's input; see wants.h
    bool withheld;              // of a graph's input: its elements were asked for, and cannot be had
} Value;

typedef VECTOR(Value *) Values;
typedef VECTOR(Node *) Nodes;

// A graph inside an attribute. It is only ever copied from, so all copies of a graph share it.
typedef struct {
    Values inputs, outputs;
    Nodes nodes;
    // These stand for values of the graphs around it, which its node lists among its inputs from `first_capture` on.
    Values captures;
    size_t first_capture;
} Body;

typedef enum {
    ATTRIBUTE_INTEGERS, // a single number is a list of one
    ATTRIBUTE_REALS,
    ATTRIBUTE_TEXT,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_TEXTS,
    ATTRIBUTE_BODY,
    ATTRIBUTE_OTHER // types, lists of tensors and the like: known by name alone
} AttributeKind;

typedef struct {
    const char *name;
    AttributeKind kind;
    size_t count;
    union {
        const int64_t *integers;
        const float *reals;
        const char *text;
        Value *tensor;
        const char *const *texts;
        const Body *body;
    };
} Attribute;

struct Node {
    const char *name, *domain, *type; // the default domain is ""
    int opset;                        // of its domain, in the file
    const Operator *op;               // null if Stoker has no such operator
    Values inputs, outputs;           // an omitted one is null
    VECTOR(Attribute) attributes;
    const char *refusal;  // why Stoker cannot run it, if that was found while reading
    Ex assumed;           // where its outputs' formulas are right, once they are inferred
    ExList abbreviations; // in pairs: a symbol in an output's shape, and the long formula that it stands for
    size_t captured;      // how many of its inputs, at the end, are only there because its bodies read them
    // Null, or a bool that says whether this run takes the branch that the node is in. If not, its results are not
    // used, and its checks must not fail the run.
    Value *guard;
};

typedef struct {
    const char *key, *value;
} Property;

typedef struct {
    const char *domain;
    int version;
} Opset;

// What a file says beside its nodes.
typedef struct {
    const char *producer;
    VECTOR(Opset) opsets;
    Values outputs; // with their declared types and shapes, which are only hints; no node uses these values
} Declared;

typedef struct Graph {
    Pool *pool;
    Exprs *exprs;
    Values inputs, outputs;
    ExList sizes; // the symbols in the inputs' shapes, if the graph is to be planned for their whole ranges
    VECTOR(int64_t) usual_sizes; // of each, for choosing between branches and between kernels
    VECTOR(int64_t) opt_sizes;   // of those whose range the user gave
    ExList conditions;           // on those sizes, that rewriting has taken for granted
    Nodes nodes;
    bool final;       // it is about to be planned, so nothing more will become known about its inputs
    bool keeps_bytes; // dequantised weights are not folded, so that a plan can multiply their bytes
    VECTOR(Property) metadata;
    Declared declared; // empty in a copy
} Graph;

Graph *graph_create(Pool *pool);
// A copy in `pool`, with its own values, nodes and Exprs. It shares names and constant data, so `graph` must outlive
// it. Only inputs and constants keep their types and shapes: graph_simplify() infers the rest again.
Graph *graph_copy(Pool *pool, const Graph *graph);

// Copies parts of a graph or a body into `graph`: `Copier copier = {graph, {pool}}`.
typedef struct {
    Graph *graph;
    Table twins; // the copy of each Value; one that is set beforehand is used in its place
} Copier;

// Null for null.
Value *copier_value(Copier *copier, const Value *value);
// The copy has new outputs, even if the node was copied before, and is not appended.
Node *copier_node(Copier *copier, const Node *node);

// Calls `visit` for each node, and for those inside their bodies, until it fails.
Status nodes_visit(Nodes nodes, Status (*visit)(void *context, Node *node), void *context);

// The graph as stable text, a node a line.
const char *graph_text(Pool *pool, const Graph *graph);

// A value of unknown type and rank. It keeps `name`, which must outlive the graph.
Value *graph_value(Graph *graph, const char *name);
// A constant that holds a copy of `data`.
Value *graph_constant(Graph *graph, Type type, int rank, const int64_t *dims, const void *data);
// Appends a node in the operator's normal form, with `output_count` new values as its outputs.
Node *graph_append(Graph *graph, const char *domain, const char *type, size_t input_count, Value *const *inputs,
                   size_t output_count);

// Sets the type and a shape of known dimensions.
void value_set_shape(Graph *graph, Value *value, Type type, int rank, const int64_t *dims);
// Whether the rank and every dimension are known, and then the dimensions. `dims` may be null.
bool value_known_shape(const Value *value, int64_t *dims);
// Whether the rank is known and every dimension has a bound.
bool value_is_bounded(const Value *value);
// The number of its elements, or -1 while a dimension is unknown or if there are more than MAX_ELEMENTS.
int64_t value_count(const Value *value);
// Such as "float32[batch,3,224,224]".
const char *value_text(Pool *pool, const Value *value);

// Null when the node has no such input or output.
static inline Value *node_input(const Node *node, size_t i) {
    return i < node->inputs.count ? node->inputs.at[i] : nullptr;
}
static inline Value *node_output(const Node *node, size_t i) {
    return i < node->outputs.count ? node->outputs.at[i] : nullptr;
}

// The inputs that the file lists for it.
static inline Values node_operands(const Node *node) {
    return (Values){node->inputs.at, node->inputs.count - node->captured};
}

// Null when it is absent. The kinds of an operator's attributes are checked before its rules run.
const Attribute *node_attribute(const Node *node, const char *name);
int64_t node_integer(const Node *node, const char *name, int64_t absent);
float node_real(const Node *node, const char *name, float absent);
const char *node_text(const Node *node, const char *name, const char *absent);
// These copy their arguments and replace an attribute of the same name.
void node_set_integers(Graph *graph, Node *node, const char *name, size_t count, const int64_t *integers);
void node_set_reals(Graph *graph, Node *node, const char *name, size_t count, const float *reals);
void node_set_text(Graph *graph, Node *node, const char *name, const char *text);
void node_remove_attribute(Node *node, const char *name);

// Whether it is this operator of the default domain.
bool node_is(const Node *node, const char *type);
// A domain as people write it: "ai.onnx" for the default one.
static inline const char *domain_name(const char *domain) { return *domain ? domain : "ai.onnx"; }

// Puts "node 'name' (Type): " before the current message, and returns `status`. Of nested nodes only the
// innermost is named, so that they cannot push the cause out of the message.
Status node_failed(const Node *node, Status status);
