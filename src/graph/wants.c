#include "graph/wants.h"

// The arithmetic that leads to a shape is short. With a limit, asking is cheap however large the graph is.
enum { MAX_SOURCES = 256 };

typedef struct {
    size_t count;
    const Value *at[MAX_SOURCES];
} Sources;

static bool add(Sources *sources, const Value *value) {
    if (!value || value->data || value->elements || value_count(value) == 0) return true;
    for (size_t i = 0; i < sources->count; i++)
        if (sources->at[i] == value) return true;
    if (sources->count == MAX_SOURCES) return false;
    sources->at[sources->count++] = value;
    return true;
}

static bool suits(const Value *input, Want want) {
    int64_t least = 1;
    for (int i = 0; i < input->rank && least <= MAX_WANTED_ELEMENTS; i++) least *= input->dims[i]->low;
    if (want == WANT_WISHED) return value_count(input) == 1 && !type_is_real(input->type) && !input->withheld;
    return input->type && !input->bounded && least <= MAX_WANTED_ELEMENTS;
}

// Lists all that `value` follows from, the inputs included.
static bool trace(const Value *value, Want want, Sources *sources) {
    bool any = false;
    sources->count = 0;
    (void)add(sources, value);
    for (size_t i = 0; i < sources->count; i++) {
        const Node *producer = sources->at[i]->producer;
        if (!producer && !suits(sources->at[i], want)) return false;
        any |= !producer;
        for (size_t j = 0; producer && j < producer->inputs.count; j++)
            if (!add(sources, producer->inputs.at[j])) return false;
    }
    return any;
}

bool value_can_be_had(const Value *value, Want want) { return trace(value, want, &(Sources){}); }

bool value_want(const Value *value, Want want) {
    Sources sources;
    if (!trace(value, want, &sources)) return false;
    for (size_t i = 0; i < sources.count; i++) {
        Value *source = (Value *)sources.at[i]; // the mark is no part of what the value means
        if (!source->producer && source->wanted < want) source->wanted = want;
    }
    return true;
}

bool node_want_lengths(const Node *node) {
    if (!node_is(node, "Slice") && !node_is(node, "TopK")) return false;
    const bool first = value_want(node_input(node, 1), WANT_NEEDED);
    return value_want(node_input(node, 2), WANT_NEEDED) || first;
}
