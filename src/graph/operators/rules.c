// Helpers for shape rules and lower rules.
#include "graph/operators/rules.h"

#include <inttypes.h>
#include <string.h>

#include "graph/wants.h"

void rule_output(Value *output, Type type, int rank, const Ex *dims) {
    if (!output) return;
    output->type = type;
    output->rank = rank;
    output->elements = nullptr;
    for (int i = 0; i < rank; i++) output->dims[i] = dims[i];
}

void rule_output_unknown(Graph *graph, Value *output, Type type, int rank) {
    Ex dims[MAX_RANK];
    for (int i = 0; i < rank; i++) dims[i] = ex_symbol(graph->exprs, nullptr);
    rule_output(output, type, rank, dims);
}

Status rule_rank(size_t rank) {
    if (rank > MAX_RANK) return FAIL(STOKER_UNSUPPORTED, "a tensor has rank %zu; the limit is %d", rank, MAX_RANK);
    return STOKER_OK;
}

Status rule_least_rank(const Value *input, int least) {
    if (input->rank >= least) return STOKER_OK;
    return FAIL(STOKER_INVALID, "input '%s' has rank %d; expected %d or more", input->name, input->rank, least);
}

Status rule_flag(const Node *node, const char *name) {
    const int64_t value = node_integer(node, name, 0);
    return value == 0 || value == 1 ? STOKER_OK
                                    : FAIL(STOKER_INVALID, "%s is %" PRId64 "; expected 0 or 1", name, value);
}

Status rule_between(const Node *node, const char *name, int64_t least, int64_t most) {
    const int64_t value = node_integer(node, name, least);
    if (value >= least && value <= most) return STOKER_OK;
    return FAIL(STOKER_INVALID, "%s is %" PRId64 "; expected %" PRId64 " to %" PRId64, name, value, least, most);
}

Status rule_positive(const Node *node, const char *name) { return rule_between(node, name, 1, INT32_MAX); }

Status rule_type_attribute(const Node *node, const char *name) {
    const int64_t type = node_integer(node, name, STOKER_FLOAT32);
    if (type > 0 && type <= INT8_MAX && stoker_type_name((Type)type)) return STOKER_OK;
    return FAIL(type > 0 ? STOKER_UNSUPPORTED : STOKER_INVALID, "a cast to ONNX's type %" PRId64 " is not supported",
                type);
}

Status rule_choice(const Node *node, const char *name, const char *choices, int *choice) {
    const char *given = node_text(node, name, nullptr);
    *choice = 0;
    if (!given) return STOKER_OK;
    for (const char *word = choices; *word; ++*choice) {
        const size_t length = strcspn(word, " ");
        if (strlen(given) == length && memcmp(given, word, length) == 0) return STOKER_OK;
        word += length + (word[length] == ' ');
    }
    return FAIL(STOKER_UNSUPPORTED, "%s is '%s'; expected one of: %s", name, given, choices);
}

Status rule_plugin(const Node *node) {
    const char *space = node_text(node, "plugin_namespace", "");
    if (*space) return FAIL(STOKER_UNSUPPORTED, "plugin_namespace is '%s'; expected none", space);
    return rule_choice(node, "plugin_version", "1", &(int){});
}

Status rule_axis(int64_t axis, int rank, int *result) {
    if (axis < -rank || axis >= rank)
        return FAIL(STOKER_INVALID, "axis %" PRId64 " is outside a tensor of rank %d", axis, rank);
    *result = (int)(axis < 0 ? axis + rank : axis);
    return STOKER_OK;
}

Status rule_type(const Value *input, unsigned allowed) {
    if (!input || allowed >> input->type & 1U) return STOKER_OK;
    if (input->type == STOKER_UINT64 && (allowed & INTEGER_TYPES) == INTEGER_TYPES)
        return FAIL(STOKER_UNSUPPORTED, "input '%s' is uint64, which this operator does not support", input->name);
    return FAIL(STOKER_INVALID, "input '%s' is %s, which the operator does not take", input->name,
                stoker_type_name(input->type));
}

Status rule_same_type(const Value *model, const Value *input) {
    if (!model || !input || input->type == model->type) return STOKER_OK;
    return FAIL(STOKER_INVALID, "input '%s' is %s; expected %s, as '%s' is", input->name, stoker_type_name(input->type),
                stoker_type_name(model->type), model->name);
}

Status rule_tensor(const Value *input, unsigned types, int rank) {
    TRY(rule_type(input, types));
    if (input->rank != rank)
        return FAIL(STOKER_INVALID, "input '%s' has rank %d; expected %d", input->name, input->rank, rank);
    return STOKER_OK;
}

Status rule_single(const Value *input) {
    for (int i = 0; input && i < input->rank; i++) {
        if (ex_known(input->dims[i], nullptr) && !ex_is(input->dims[i], 1))
            return FAIL(STOKER_INVALID, "input '%s' has a dimension of %" PRId64 "; expected one element", input->name,
                        input->dims[i]->integer);
        ex_assume(ex_equal(input->dims[i], ex_like(input->dims[i], 1)));
    }
    return STOKER_OK;
}

Status rule_setting(const Value *model, const Value *input) {
    if (input && input->type != STOKER_FLOAT32) TRY(rule_same_type(model, input));
    return rule_single(input);
}

Status rule_size(Ex dim) {
    if (!ex_known(dim, nullptr)) return STOKER_OK;
    if (dim->integer < 0) return FAIL(STOKER_INVALID, "the output would have a dimension of %" PRId64, dim->integer);
    if (dim->integer > MAX_ELEMENTS)
        return FAIL(STOKER_UNSUPPORTED, "the output would have a dimension of %" PRId64 "; the limit is %" PRId64,
                    dim->integer, MAX_ELEMENTS);
    return STOKER_OK;
}

Status rule_same_dim(Ex a, Ex b, const char *what, Ex *merged) {
    if (ex_known(a, nullptr) && ex_known(b, nullptr) && a->integer != b->integer)
        return FAIL(STOKER_INVALID, "%s differ: %" PRId64 " and %" PRId64, what, a->integer, b->integer);
    ex_assume(ex_equal(a, b));
    if (merged) *merged = ex_known(b, nullptr) ? b : a;
    return STOKER_OK;
}

Status rule_at_most(Ex a, Ex b, const char *message) {
    if (ex_known(a, nullptr) && ex_known(b, nullptr) && a->integer > b->integer)
        return FAIL(STOKER_INVALID, "%s", message);
    ex_assume(ex_not(ex_less(b, a)));
    return STOKER_OK;
}

static Status check_axis(const Value *input, int axis, Ex wanted) {
    const Ex given = input->dims[axis];
    if (ex_known(given, nullptr) && ex_known(wanted, nullptr) && given->integer != wanted->integer)
        return FAIL(STOKER_INVALID, "axis %d of input '%s' has size %" PRId64 "; expected %" PRId64, axis, input->name,
                    given->integer, wanted->integer);
    ex_assume(ex_equal(given, wanted));
    return STOKER_OK;
}

Status rule_shaped(const Value *input, int rank, const Ex *dims) {
    if (input) TRY(rule_tensor(input, ALL_TYPES | UINT64_TYPE, rank));
    for (int i = 0; input && i < rank; i++)
        if (dims[i]) TRY(check_axis(input, i, dims[i]));
    return STOKER_OK;
}

Status rule_broadcasts_to(const Value *input, int rank, const Ex *dims) {
    if (input && input->rank > rank)
        return FAIL(STOKER_INVALID, "input '%s' has rank %d; expected at most %d", input->name, input->rank, rank);
    for (int i = 0; input && i < input->rank; i++)
        if (!ex_is(input->dims[i], 1)) TRY(check_axis(input, i, dims[rank - input->rank + i]));
    return STOKER_OK;
}

static Status broadcast_dim(Ex a, Ex b, Ex *result) {
    if (a == b || ex_is(b, 1))
        *result = a;
    else if (ex_is(a, 1))
        *result = b;
    else if (ex_known(a, nullptr) || ex_known(b, nullptr) || (ex_is_bounded(a) && ex_is_bounded(b)))
        return rule_same_dim(a, b, "dimensions that must broadcast", result);
    else
        *result = ex_symbol(a->owner, nullptr); // either may turn out to be 1
    return STOKER_OK;
}

Status rule_broadcast(int *rank, Ex *dims, int other_rank, const Ex *other) {
    const int wider = *rank > other_rank ? *rank : other_rank;
    for (int back = 1; back <= wider; back++) {
        if (back > *rank)
            dims[wider - back] = other[other_rank - back];
        else if (back > other_rank)
            dims[wider - back] = dims[*rank - back];
        else
            TRY(broadcast_dim(dims[*rank - back], other[other_rank - back], &dims[wider - back]));
    }
    *rank = wider;
    return STOKER_OK;
}

Ex rule_measured(Ex most) {
    if (most->high <= 0) return ex_like(most, 0);
    return ex_symbol_within(most->owner, nullptr, 0,
                            ex_is_bounded(most) ? min64(most->high, MAX_ELEMENTS) : MAX_ELEMENTS);
}

// The number of elements of an integer tensor whose content is known, else -1.
static int64_t known_count(const Value *input) {
    int64_t dims[MAX_RANK];
    if (type_is_real(input->type) || !value_known_shape(input, dims)) return -1;
    const int64_t count = element_count(input->rank, dims);
    return input->data || input->elements || count == 0 ? count : -1;
}

bool rule_list(Exprs *exprs, const Value *input, ExList *list) {
    *list = (ExList){};
    const int64_t count = input ? known_count(input) : 0;
    for (int64_t i = 0; i < count; i++) {
        Ex element = input->data ? ex_integer(exprs, element_integer(input->type, input->data, i))
                                 : ex_import(exprs, input->elements[i]);
        PUSH(exprs_pool(exprs), *list, element);
    }
    return count >= 0;
}

bool rule_integers(Exprs *exprs, const Value *input, Integers *integers) {
    *integers = (Integers){};
    const int64_t count = input ? known_count(input) : 0;
    if (count <= 0) return count == 0;
    int64_t *at = NEW_ARRAY(exprs_pool(exprs), int64_t, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        if (input->data)
            at[i] = element_integer(input->type, input->data, i);
        else if (!ex_known(input->elements[i], &at[i]))
            return false;
    }
    *integers = (Integers){(size_t)count, at};
    return true;
}

Status rule_axes(Integers given, int rank, int *axes, AxisSet *set) {
    AxisSet seen = 0;
    for (size_t i = 0; i < given.count; i++) {
        int axis = 0;
        TRY(rule_axis(given.at[i], rank, &axis));
        if (has_axis(seen, axis)) return FAIL(STOKER_INVALID, "axis %d is listed twice", axis);
        seen |= 1U << (unsigned)axis;
        if (axes) axes[i] = axis;
    }
    if (set) *set = seen;
    return STOKER_OK;
}

Status rule_listed_axes(Integers given, size_t count, int rank, int *axes) {
    if (count > (size_t)rank) return FAIL(STOKER_INVALID, "%zu axes are listed for an input of rank %d", count, rank);
    for (size_t i = 0; i < count; i++) axes[i] = (int)i;
    return rule_axes(given, rank, axes, nullptr);
}

Integers rule_attribute_list(const Node *node, const char *name) {
    const Attribute *attribute = node_attribute(node, name);
    return attribute ? (Integers){attribute->count, attribute->integers} : (Integers){};
}

Status rule_list_length(const Value *input, int *length) {
    TRY(rule_type(input, INDEX_TYPES));
    if (input->rank > 1)
        return FAIL(STOKER_INVALID, "input '%s' has rank %d; expected a list", input->name, input->rank);
    int64_t count = 1;
    const bool known = input->rank == 0 || ex_known(input->dims[0], &count);
    if (known) TRY(rule_rank((size_t)count));
    *length = known ? (int)count : -1;
    return STOKER_OK;
}

Status rule_shape_input(Graph *graph, const Value *input, int *rank, Ex *dims) {
    TRY(rule_list_length(input, rank));
    ExList sizes;
    rule_list(graph->exprs, input, &sizes);
    for (int i = 0; i < *rank; i++) {
        dims[i] = sizes.count ? sizes.at[i] : ex_symbol(graph->exprs, nullptr);
        TRY(rule_size(dims[i]));
    }
    return STOKER_OK;
}

Status rule_size_input(Graph *graph, const Value *input, Ex *size) {
    ExList given;
    TRY(rule_type(input, NUMBER_TYPES));
    TRY(rule_single(input));
    if (input->data)
        *size = ex_integer(graph->exprs, element_integer(input->type, input->data, 0));
    else
        *size = rule_list(graph->exprs, input, &given) && given.count ? given.at[0] : ex_symbol(graph->exprs, nullptr);
    return rule_size(*size);
}

Status rule_need_integers(Lowering *lowering, const Value *input, Integers *integers) {
    return rule_integers(lowering->exprs, input, integers) ? STOKER_OK : rule_not_constant(input);
}

Status rule_not_constant(const Value *input) {
    (void)value_want(input, WANT_NEEDED);
    return FAIL(STOKER_UNSUPPORTED,
                "input '%s' decides the output's shape, so it must be a constant or follow from the shapes of the "
                "model's inputs",
                input->name);
}

Ex rule_choose(Ex position, int count, const Ex *choices) {
    Ex chosen = ex_import(position->owner, choices[count - 1]);
    for (int i = count - 2; i >= 0; i--)
        chosen = ex_select(ex_equal(position, ex_like(position, i)), ex_import(position->owner, choices[i]), chosen);
    return chosen;
}

Ex rule_read_single(Lowering *lowering, Buffer *buffer) {
    Ex index[MAX_RANK];
    for (int i = 0; i < buffer->rank; i++) index[i] = ex_integer(lowering->exprs, 0);
    return lower_read(lowering, buffer, index);
}

Ex rule_read_at(Lowering *lowering, Buffer *buffer, const Ex *index, int axis, Ex place) {
    Ex moved[MAX_RANK];
    for (int i = 0; i < buffer->rank; i++) moved[i] = i == axis ? place : index[i];
    return lower_read(lowering, buffer, moved);
}

Buffer *rule_copy(Lowering *lowering, Buffer *buffer) {
    const Domain all = lower_domain_like(lowering, buffer);
    return lower_map(lowering, buffer->type, &all, lower_read(lowering, buffer, all.index));
}

Buffer *rule_converted(Lowering *lowering, Buffer *buffer, Type type) {
    if (buffer->type == type) return buffer;
    const Domain all = lower_domain_like(lowering, buffer);
    return lower_map(lowering, type, &all, lower_read(lowering, buffer, all.index));
}

Buffer *rule_checked(Lowering *lowering, Buffer *given, Ex least, Ex most, const char *message) {
    const Domain all = lower_domain_like(lowering, given);
    const Ex value = lower_read(lowering, given, all.index);
    const Ex wrong = ex_or(ex_less(value, least), ex_less(most, value));
    const Ex fine = ex_not(ex_and(wrong, ex_live(lowering->exprs, all.rank, all.index)));
    return lower_map(lowering, given->type, &all,
                     ex_check(fine, ex_select(wrong, least, value), lower_fault(lowering, message)));
}

void rule_deliver(Lowering *lowering, size_t i, Buffer *buffer) {
    const Value *output = node_output(lowering->node, i);
    if (!output) return;
    const Domain out = lower_domain_of(lowering, output);
    bool same = buffer->type == output->type;
    for (int axis = 0; axis < out.rank; axis++)
        same &= buffer->dims[axis] == out.dims[axis] && buffer->extents[axis] == out.index[axis]->limit;
    lower_bind(lowering, output,
               same ? buffer : lower_map(lowering, output->type, &out, lower_read(lowering, buffer, out.index)));
}

Status rule_fixed(const Buffer *buffer, AxisSet axes) {
    for (int i = 0; buffer && i < buffer->rank; i++)
        if (has_axis(axes, i) && buffer->extents[i])
            return FAIL(STOKER_UNSUPPORTED, "axis %d of an input must have the same size in every run", i);
    return STOKER_OK;
}

Buffer *rule_real_table(Lowering *lowering, Kind kind, int rank, const int64_t *dims, const double *values) {
    if (kind == DOUBLE) return lower_constant(lowering, STOKER_FLOAT64, rank, dims, values);
    const size_t count = (size_t)element_count(rank, dims);
    float *rounded = NEW_ARRAY(lowering->pool, float, count);
    for (size_t i = 0; i < count; i++) rounded[i] = (float)values[i];
    return lower_constant(lowering, STOKER_FLOAT32, rank, dims, rounded);
}
