// Finding an operator's row, and checking a node against it.
#include "graph/operator.h"

#include <string.h>

static const Operator *const families[] = {
    arithmetic_operators,
    attention_operators,
    determinant_operators,
    einsum_operators,
    export_operators,
    filter_operators,
    fourier_operators,
    gather_operators,
    grid_operators,
    image_operators,
    linear_attention_operators,
    loss_operators,
    microsoft_attention_operators,
    microsoft_norm_operators,
    microsoft_product_operators,
    nonzero_operators,
    norm_operators,
    packing_operators,
    pad_operators,
    pattern_operators,
    pooling_operators,
    product_form_operators,
    product_operators,
    quantising_operators,
    rearranging_operators,
    reduction_operators,
    region_operators,
    reshape_operators,
    resize_operators,
    rms_operators,
    rotary_operators,
    running_operators,
    scatter_operators,
    selection_operators,
    slice_operators,
    softmax_operators,
    source_operators,
    unary_operators,
    vision_operators,
    branch_operators,
    loop_operators,
    recurrent_operators,
    sequence_operators,
};

const Operator *operator_family(size_t i) { return i < COUNT_OF(families) ? families[i] : nullptr; }

const Operator *operator_find(const char *domain, const char *name) {
    for (size_t i = 0; i < COUNT_OF(families); i++)
        for (const Operator *op = families[i]; op->name; op++)
            if (strcmp(op->name, name) == 0 && (op->any_domain || strcmp(op->domain ? op->domain : "", domain) == 0))
                return op;
    return nullptr;
}

// One entry of a row's `attributes`.
typedef struct {
    const char *name; // not terminated
    size_t length;
    char kind;
    bool required;
} Declaration;

// Reads the entry at `*text` and moves past it; false at the end.
static bool next_declaration(const char **text, Declaration *declaration) {
    if (!*text || !**text) return false;
    const size_t length = strcspn(*text, ":");
    const char *kind = *text + length + 1;
    *declaration = (Declaration){*text, length, *kind, kind[1] == '!'};
    *text = kind + 1 + strspn(kind + 1, "! ");
    return true;
}

static bool declares(const Declaration *declaration, const char *name) {
    return strlen(name) == declaration->length && memcmp(name, declaration->name, declaration->length) == 0;
}

static Status check_kind(const Attribute *attribute, char kind) {
    static const struct {
        char letter;
        AttributeKind kind;
        bool single;
        const char *text;
    } kinds[] = {
        {'i', ATTRIBUTE_INTEGERS, true, "an integer"},    {'I', ATTRIBUTE_INTEGERS, false, "a list of integers"},
        {'f', ATTRIBUTE_REALS, true, "a float"},          {'F', ATTRIBUTE_REALS, false, "a list of floats"},
        {'s', ATTRIBUTE_TEXT, false, "a text"},           {'t', ATTRIBUTE_TENSOR, false, "a tensor"},
        {'S', ATTRIBUTE_TEXTS, false, "a list of texts"}, {'g', ATTRIBUTE_BODY, false, "a graph"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i].letter == kind && (attribute->kind != kinds[i].kind || (kinds[i].single && attribute->count != 1)))
            return FAIL(STOKER_INVALID, "the attribute %s must be %s", attribute->name, kinds[i].text);
    return STOKER_OK;
}

static Status check_attribute(const Operator *op, const Attribute *attribute) {
    Declaration declaration;
    for (const char *text = op->attributes; next_declaration(&text, &declaration);)
        if (declares(&declaration, attribute->name)) return check_kind(attribute, declaration.kind);
    return FAIL(STOKER_UNSUPPORTED, "the attribute %s is not supported", attribute->name);
}

static Status check_required_attributes(const Node *node) {
    Declaration declaration;
    for (const char *text = node->op->attributes; next_declaration(&text, &declaration);) {
        bool missing = declaration.required;
        FOR_EACH (attribute, node->attributes) missing &= !declares(&declaration, attribute->name);
        if (missing)
            return FAIL(STOKER_INVALID, "the attribute %.*s is missing", (int)declaration.length, declaration.name);
    }
    return STOKER_OK;
}

static Status check_ports(const Node *node) {
    const Operator *op = node->op;
    const size_t inputs = node_operands(node).count;
    if (inputs > (size_t)op->max_inputs)
        return FAIL(STOKER_INVALID, "there are %zu inputs; expected at most %d", inputs, op->max_inputs);
    if (node->outputs.count > (size_t)op->max_outputs)
        return FAIL(STOKER_INVALID, "there are %zu outputs; expected at most %d", node->outputs.count, op->max_outputs);
    size_t required = (size_t)op->min_inputs;
    if (op->max_inputs == ANY_NUMBER && inputs > required) required = inputs;
    for (size_t i = 0; i < required; i++)
        if (i >= inputs || !node->inputs.at[i]) return FAIL(STOKER_INVALID, "input %zu is missing", i);
    return node_output(node, 0) || op->any_outputs ? STOKER_OK : FAIL(STOKER_INVALID, "output 0 is missing");
}

Status operator_check(const Node *node) {
    if (!node->op) return FAIL(STOKER_UNSUPPORTED, "the operator is not supported");
    if (!node->op->attributes || strcmp(node->op->attributes, ANY_ATTRIBUTES) != 0) {
        FOR_EACH (attribute, node->attributes) TRY(check_attribute(node->op, attribute));
        TRY(check_required_attributes(node));
    }
    TRY(check_ports(node));
    return node->op->check ? node->op->check(node) : STOKER_OK;
}
