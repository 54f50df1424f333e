// Sequences and optionals. What each holds is known when planning, so the nodes that make one only list values, and
// those that read one are rewritten to read these values. The former are then unused, and are dropped.
#include <inttypes.h>

#include "graph/control/rewriter.h"

static Values items_of(const Container *container) { return (Values){container->items->at, container->count}; }

static Container *new_container(Graph *graph, bool optional, Values items) {
    Container *container = NEW(graph->pool, Container);
    *container = (Container){optional, items.count, NEW(graph->pool, Values)};
    FOR_EACH (item, items) PUSH(graph->pool, *container->items, *item);
    return container;
}

static Status read_sequence(const Value *input, Values *items) {
    if (!input->container || input->container->optional)
        return FAIL(STOKER_INVALID, "input '%s' is not a sequence", input->name);
    *items = items_of(input->container);
    return STOKER_OK;
}

// `last` is the greatest position allowed. `*position` stays as it is if the input is omitted, and is -1 if unknown.
static Status read_position(const Value *input, Values items, int64_t last, int64_t *position) {
    TRY(rule_scalar(input, INDEX_TYPES));
    const int64_t count = (int64_t)items.count;
    int64_t given = *position;
    *position = -1;
    if (input && !value_known_integer(input, &given)) return STOKER_OK;
    if (given < -count || given > last)
        return FAIL(STOKER_INVALID, "position %" PRId64 " is outside a sequence of %" PRId64, given, count);
    *position = given < 0 ? given + count : given;
    return STOKER_OK;
}

// Making

static Status shape_empty(Graph *graph, Node *node) {
    node->outputs.at[0]->container = new_container(graph, false, (Values){});
    return STOKER_OK;
}

static Status shape_construct(Graph *graph, Node *node) {
    FOR_EACH (input, node->inputs) TRY(rule_same_type(node->inputs.at[0], *input));
    node->outputs.at[0]->container = new_container(graph, false, node->inputs);
    return STOKER_OK;
}

static Value *construct(Rewriter *rewriter, Values items) {
    return rewrite_apply(rewriter, items.count ? "SequenceConstruct" : "SequenceEmpty", items, nullptr, 0);
}

// A loop that appends in each trip would otherwise copy the whole list each time.
static Status shape_append(Graph *graph, Node *node) {
    const Container *old = node->inputs.at[0]->container;
    Container *longer = old->items->count == old->count ? pool_copy(graph->pool, old, 1, sizeof *old)
                                                        : new_container(graph, false, items_of(old));
    PUSH(graph->pool, *longer->items, node->inputs.at[1]);
    longer->count++;
    node->outputs.at[0]->container = longer;
    return STOKER_OK;
}

static const Operator APPEND = {"SequenceInsert", 2, 2, 1, "", shape_append, .containers = true};

static const char *const UNKNOWN_POSITION = "the data decides its position";

// `inserted` is null to erase.
static Status change_sequence(Rewriter *rewriter, Value *inserted, const Value *given) {
    Value *sequence = rewriter->node->inputs.at[0];
    Values items, changed = {};
    TRY(read_sequence(sequence, &items));
    TRY(rule_plain(inserted));
    TRY(rule_same_type(items.count ? items.at[0] : nullptr, inserted));
    const int64_t count = (int64_t)items.count;
    int64_t position = inserted ? count : -1;
    TRY(read_position(given, items, count - !inserted, &position));
    if (position < 0) return rewrite_lacks(rewriter, given, UNKNOWN_POSITION);
    if (position == count)
        return rewrite_result(rewriter,
                              rewrite_add(rewriter, rewrite_node(rewriter, &APPEND, VALUES(sequence, inserted))));
    for (int64_t i = 0; i < count; i++) {
        if (i == position && inserted) PUSH(rewriter->scratch, changed, inserted);
        if (i != position || inserted) PUSH(rewriter->scratch, changed, items.at[i]);
    }
    return rewrite_result(rewriter, construct(rewriter, changed));
}

static Status rewrite_insert(Rewriter *rewriter, const Node *node) {
    return change_sequence(rewriter, node->inputs.at[1], node_input(node, 2));
}

static Status rewrite_erase(Rewriter *rewriter, const Node *node) {
    return change_sequence(rewriter, nullptr, node_input(node, 1));
}

static Status check_count(int64_t count) {
    if (count <= MAX_TRIPS) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "it makes %" PRId64 " tensors; the limit is %d", count, MAX_TRIPS);
}

static Status split_by_list(Rewriter *rewriter, Value *x, Value *lengths, int axis) {
    int64_t count = 0;
    if (!ex_known(lengths->dims[0], &count)) return rewrite_lacks(rewriter, lengths, "the number of its parts varies");
    TRY(check_count(count));
    if (!count) return rewrite_result(rewriter, construct(rewriter, (Values){}));
    Node *split = rewrite_node(rewriter, operator_find("", "Split"), VALUES(x, lengths));
    node_set_integers(rewriter->graph, split, "axis", 1, &(int64_t){axis});
    while (split->outputs.count < (size_t)count)
        PUSH(rewriter->graph->pool, split->outputs, graph_value(rewriter->graph, split->outputs.at[0]->name));
    rewrite_add(rewriter, split);
    return rewrite_result(rewriter, construct(rewriter, split->outputs));
}

static Status rewrite_split(Rewriter *rewriter, const Node *node) {
    Value *x = node->inputs.at[0], *given = node_input(node, 1);
    int axis = 0;
    TRY(rule_axis(node_integer(node, "axis", 0), x->rank, &axis));
    TRY(rule_type(given, INDEX_TYPES));
    if (given && given->rank > 1) return rule_tensor(given, INDEX_TYPES, 1);
    if (given && given->rank == 1) return split_by_list(rewriter, x, given, axis);
    int64_t length = 0, each = 1;
    if (given && !value_known_integer(given, &each))
        return rewrite_lacks(rewriter, given, "the data decides its parts");
    if (!ex_known(x->dims[axis], &length)) return rewrite_lacks(rewriter, nullptr, "the number of its parts varies");
    if (each < 1) return FAIL(STOKER_INVALID, "split is %" PRId64 "; expected 1 or more", each);
    TRY(check_count(ceil_div(length, each)));
    // ONNX's text ignores keepdims beside a split, but PyTorch writes unbind() so, and ONNX Runtime heeds it.
    Values parts = {};
    for (int64_t start = 0; start < length; start += min64(each, length)) {
        Value *part = each == 1 && !node_integer(node, "keepdims", 1)
                          ? rewrite_row(rewriter, x, axis, start)
                          : APPLY(rewriter, "Slice", x, rewrite_list(rewriter, start),
                                  rewrite_list(rewriter, start + min64(each, length)), rewrite_list(rewriter, axis));
        PUSH(rewriter->scratch, parts, part);
    }
    return rewrite_result(rewriter, construct(rewriter, parts));
}

// Reading

static Status rewrite_length(Rewriter *rewriter, const Node *node) {
    Values items;
    TRY(read_sequence(node->inputs.at[0], &items));
    return rewrite_result(rewriter, rewrite_integer(rewriter, STOKER_INT64, (int64_t)items.count));
}

// A position that the data decides picks among tensors of one shape.
static Status rewrite_at(Rewriter *rewriter, const Node *node) {
    Value *given = node->inputs.at[1];
    Values items;
    int64_t position = 0;
    TRY(read_sequence(node->inputs.at[0], &items));
    TRY(read_position(given, items, (int64_t)items.count - 1, &position));
    if (position >= 0) return rewrite_result(rewriter, items.at[position]);
    bool alike = items.count && items.at[0]->rank < MAX_RANK;
    FOR_EACH (item, items) {
        alike &= (*item)->rank == items.at[0]->rank;
        for (int i = 0; alike && i < (*item)->rank; i++) alike = (*item)->dims[i] == items.at[0]->dims[i];
    }
    if (!alike)
        return rewrite_lacks(rewriter, given, "the data decides its position among tensors of different shapes");
    return rewrite_result(
        rewriter, APPLY(rewriter, "Gather", rewrite_join(rewriter, items, 0, true), rewrite_scalar(rewriter, given)));
}

static Status rewrite_concat(Rewriter *rewriter, const Node *node) {
    Values items;
    TRY(rule_flag(node, "new_axis"));
    TRY(read_sequence(node->inputs.at[0], &items));
    if (!items.count) return FAIL(STOKER_INVALID, "the sequence is empty");
    return rewrite_result(
        rewriter, rewrite_join(rewriter, items, node_integer(node, "axis", 0), node_integer(node, "new_axis", 0)));
}

static Status rewrite_map(Rewriter *rewriter, const Node *node) {
    const Values operands = node_operands(node);
    Values first, others;
    Instance body;
    TRY(read_sequence(operands.at[0], &first));
    TRY(instance_open(rewriter, "body", operands.count, node->outputs.count, &body));
    Values *results = NEW_ARRAY(rewriter->scratch, Values, node->outputs.count);
    for (size_t i = 0; i < first.count; i++) {
        Values inputs = {};
        FOR_EACH (operand, operands) {
            if ((*operand)->container) TRY(read_sequence(*operand, &others));
            if ((*operand)->container && others.count != first.count)
                return FAIL(STOKER_INVALID, "its sequences have %zu and %zu tensors", first.count, others.count);
            PUSH(rewriter->scratch, inputs, (*operand)->container ? others.at[i] : *operand);
        }
        const Values made = instance_copy(rewriter, &body, inputs);
        if (!rewrite_knows(rewriter, made)) return rewriter->status;
        for (size_t j = 0; j < made.count; j++) PUSH(rewriter->scratch, results[j], made.at[j]);
    }
    for (size_t j = 0; j < node->outputs.count; j++) TRY(rewrite_output(rewriter, j, construct(rewriter, results[j])));
    return STOKER_OK;
}

// Optionals. From opset 18 their readers take any other value as one that is there.

static Status shape_optional(Graph *graph, Node *node) {
    const Values items = {node->inputs.at, node_input(node, 0) != nullptr};
    node->outputs.at[0]->container = new_container(graph, true, items);
    return STOKER_OK;
}

// Null if there is none.
static Value *element_of(const Node *node) {
    Value *input = node_input(node, 0);
    if (!input || !input->container || !input->container->optional) return input;
    return input->container->count ? input->container->items->at[0] : nullptr;
}

static Status rewrite_has(Rewriter *rewriter, const Node *node) {
    return rewrite_result(rewriter, rewrite_integer(rewriter, STOKER_BOOL, element_of(node) != nullptr));
}

static Status rewrite_get(Rewriter *rewriter, const Node *node) {
    Value *element = element_of(node);
    return element ? rewrite_result(rewriter, element) : FAIL(STOKER_INVALID, "the optional is empty");
}

const Operator sequence_operators[] = {
    {"SequenceEmpty", 0, 0, 1, "dtype:i", shape_empty},
    {"SequenceConstruct", 1, ANY_NUMBER, 1, "", shape_construct},
    {"SequenceInsert", 2, 3, 1, "", .rewrite = rewrite_insert, .containers = true},
    {"SequenceErase", 1, 2, 1, "", .rewrite = rewrite_erase, .containers = true},
    {"SplitToSequence", 1, 2, 1, "axis:i keepdims:i", .rewrite = rewrite_split},
    {"SequenceLength", 1, 1, 1, "", .rewrite = rewrite_length, .containers = true},
    {"SequenceAt", 2, 2, 1, "", .rewrite = rewrite_at, .containers = true},
    {"ConcatFromSequence", 1, 1, 1, "axis:i! new_axis:i", .rewrite = rewrite_concat, .containers = true},
    {"SequenceMap", 1, ANY_NUMBER, ANY_NUMBER, "body:g!", .rewrite = rewrite_map, .containers = true},
    {"Optional", 0, 1, 1, "type:o", shape_optional, .containers = true},
    {"OptionalHasElement", 0, 1, 1, "", .rewrite = rewrite_has, .containers = true},
    {"OptionalGetElement", 1, 1, 1, "", .rewrite = rewrite_get, .containers = true},
    {},
};
