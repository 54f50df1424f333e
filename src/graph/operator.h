// The operator table: one row for each operator, in the one form that all its opsets are brought to.
#pragma once

#include "graph/graph.h"

typedef struct Lowering Lowering;
typedef struct Rewriter Rewriter;

enum { ANY_NUMBER = INT32_MAX };
#define ANY_ATTRIBUTES "*"

// The rules report what they found and what they expected; their callers add the node's name.
struct Operator {
    const char *name;
    int min_inputs, max_inputs; // the first min_inputs are never null, nor is any when max_inputs is ANY_NUMBER
    int max_outputs;            // the first is never null
    // Each attribute as "name:kind", apart by spaces. Kinds: i and f for one number, I and F for lists, s text, t
    // tensor, S texts, g graph, o anything. A "!" after the kind says that the attribute is required.
    const char *attributes;
    // Checks the node and sets the type, rank and dims of its outputs. It runs only when
    // every input has a type and a rank. What it cannot know yet becomes a new symbol or an unknown rank.
    Status (*shape)(Graph *graph, Node *node);
    // Says what the outputs are, as steps. Every dimension of the node's inputs and outputs has a bound by then, and
    // is known if the row is `rigid`.
    Status (*lower)(Lowering *lowering, const Node *node);
    // Refuses what is wrong or unsupported whatever the inputs are, such as an attribute's value. May be null.
    Status (*check)(const Node *node);
    int variant;        // for rules that serve several rows
    const char *domain; // null for the default domain
    unsigned types;     // for rules that serve several rows: the set of types that the operator takes
    // For an elementwise operator: an element of the output, given that of each input (null for an omitted one).
    Ex (*element)(const Node *node, const Ex *x);
    bool rigid;      // its rules cannot serve sizes that vary
    bool any_domain; // a TensorRT plugin, which TensorRT finds by its name alone
    // In place of `shape` and `lower`: puts other nodes in the node's place; see control/rewriter.h.
    Status (*rewrite)(Rewriter *rewriter, const Node *node);
    bool opaque;      // its results must not become formulas
    bool any_outputs; // the first may be omitted too
    bool containers;  // its inputs may be sequences or optionals
};

// Each file under operators/ defines one family, ended by a row with no name.
extern const Operator arithmetic_operators[], attention_operators[], determinant_operators[], einsum_operators[],
    export_operators[], filter_operators[], fourier_operators[], gather_operators[], grid_operators[],
    image_operators[], linear_attention_operators[], loss_operators[], microsoft_attention_operators[],
    microsoft_norm_operators[], microsoft_product_operators[], nonzero_operators[], norm_operators[],
    packing_operators[], pad_operators[], pattern_operators[], pooling_operators[], product_form_operators[],
    product_operators[], quantising_operators[], rearranging_operators[], reduction_operators[], region_operators[],
    reshape_operators[], resize_operators[], rms_operators[], rotary_operators[], running_operators[],
    scatter_operators[], selection_operators[], slice_operators[], softmax_operators[], source_operators[],
    unary_operators[], vision_operators[];

// Those under control/.
extern const Operator branch_operators[], loop_operators[], recurrent_operators[], sequence_operators[];

// Family number `i`; null after the last.
const Operator *operator_family(size_t i);
// Null when there is no such operator.
const Operator *operator_find(const char *domain, const char *name);

// Appends `node`, as a file of its opset spells it, to the graph as one or more nodes in normal form, and sets their
// `op`. A Constant node makes its output a constant instead. A node of no known operator is appended as it is.
Status operator_normalise(Graph *graph, Node *node);

// Checks the counts of inputs and outputs and the attributes' names and kinds, then runs the row's `check`.
Status operator_check(const Node *node);
