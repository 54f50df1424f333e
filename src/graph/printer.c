// A graph as text, for tests and for debugging. The same graph always gives the same text.
#include <inttypes.h>

#include "graph/graph.h"

enum { SHOWN_ELEMENTS = 8 };

// A constant is shown where it is used: small ones with their elements.
static void print_constant(Text *text, const Value *value) {
    text_append(text, "%s", value_text(text->pool, value));
    const int64_t count = value_count(value);
    if (count > SHOWN_ELEMENTS) return;
    text_append(text, "{");
    for (int64_t i = 0; i < count; i++) {
        if (i) text_append(text, ",");
        text_append(text, type_is_real(value->type) ? "%Lg" : "%.0Lf", element_exact(value->type, value->data, i));
    }
    text_append(text, "}");
}

static void print_values(Text *text, Values values, bool with_types) {
    for (size_t i = 0; i < values.count; i++) {
        const Value *value = values.at[i];
        if (i) text_append(text, ", ");
        if (!value)
            text_append(text, "_");
        else if (value->data)
            print_constant(text, value);
        else if (with_types)
            text_append(text, "%s: %s", value->name, value_text(text->pool, value));
        else
            text_append(text, "%s", value->name);
    }
}

static void print_attribute(Text *text, const Attribute *attribute) {
    text_append(text, " %s=", attribute->name);
    switch (attribute->kind) {
    case ATTRIBUTE_INTEGERS:
        for (size_t i = 0; i < attribute->count; i++)
            text_append(text, "%s%" PRId64, i ? "," : "", attribute->integers[i]);
        break;
    case ATTRIBUTE_REALS:
        for (size_t i = 0; i < attribute->count; i++) text_append(text, "%s%g", i ? "," : "", attribute->reals[i]);
        break;
    case ATTRIBUTE_TEXT: text_append(text, "'%s'", attribute->text); break;
    case ATTRIBUTE_TENSOR: print_constant(text, attribute->tensor); break;
    case ATTRIBUTE_TEXTS:
        for (size_t i = 0; i < attribute->count; i++) text_append(text, "%s'%s'", i ? "," : "", attribute->texts[i]);
        break;
    case ATTRIBUTE_BODY: text_append(text, "{%zu nodes}", attribute->body->nodes.count); break;
    case ATTRIBUTE_OTHER: text_append(text, "..."); break;
    }
}

const char *graph_text(Pool *pool, const Graph *graph) {
    Text text = {pool};
    text_append(&text, "inputs ");
    print_values(&text, graph->inputs, true);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const Node *node = graph->nodes.at[i];
        text_append(&text, "\n");
        print_values(&text, node->outputs, true);
        text_append(&text, " = %s%s%s(", node->domain, *node->domain ? "." : "", node->type);
        print_values(&text, node->inputs, false);
        text_append(&text, ")");
        FOR_EACH (attribute, node->attributes) print_attribute(&text, attribute);
    }
    text_append(&text, "\noutputs ");
    print_values(&text, graph->outputs, false);
    text_append(&text, "\n");
    return text.at;
}
