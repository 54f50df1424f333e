// A caller's inputs, checked against the model: their names and types for every run, and their shapes when they are
// new.
#include <inttypes.h>
#include <stdio.h>

#include "session/internal.h"

Status no_such_port(const char *role, const char *name, const stoker_port *ports, size_t count) {
    char names[512] = "none";
    size_t length = 0;
    for (size_t i = 0; i < count && length < sizeof names; i++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s'%s'", i ? ", " : "", ports[i].name);
    return FAIL(STOKER_INVALID, "the model has no %s '%s'; it has %s", role, name, names);
}

// The stride of an axis of one element is never used, and producers give it any value.
static Status read_strides(const stoker_tensor *tensor, Shape *shape) {
    if (element_count(tensor->rank, tensor->shape) <= 0) return STOKER_OK;
    int64_t dense = 1;
    for (int axis = tensor->rank - 1; axis >= 0; dense *= shape->dims[axis--]) {
        if (shape->dims[axis] == 1) continue;
        const int64_t stride = shape->strides[axis] = tensor->strides[axis];
        if (stride < -MAX_ELEMENTS / shape->dims[axis] || stride > MAX_ELEMENTS / shape->dims[axis])
            return FAIL(STOKER_UNSUPPORTED, "input '%s' spans more than 2^40 elements", tensor->name);
        if (stride != dense) shape->strided = true;
    }
    if (!shape->strided) memset(shape->strides, 0, sizeof shape->strides);
    return STOKER_OK;
}

static Status read_input(const stoker_model *model, const stoker_tensor *tensor, const stoker_tensor **inputs,
                         Shape *shapes) {
    if (!tensor->name) return FAIL(STOKER_INVALID, "an input has no name");
    const stoker_port *port = table_get(&model->input_ports, tensor->name);
    if (!port) return no_such_port("input", tensor->name, model->inputs, model->graph->inputs.count);
    const size_t i = (size_t)(port - model->inputs);
    if (inputs[i]) return FAIL(STOKER_INVALID, "input '%s' is given twice", port->name);
    if (tensor->type != port->type) {
        const char *given = stoker_type_name(tensor->type);
        return FAIL(STOKER_INVALID, "input '%s' is %s, but the model takes %s", port->name,
                    given ? given : "of no known type", stoker_type_name(port->type));
    }
    if (tensor->rank < 0 || tensor->rank > MAX_RANK)
        return FAIL(STOKER_INVALID, "input '%s' has rank %d; expected 0 to %d", port->name, tensor->rank, MAX_RANK);

    Shape *shape = &shapes[i];
    *shape = (Shape){tensor->rank};
    for (int axis = 0; axis < tensor->rank; axis++) shape->dims[axis] = tensor->shape[axis];
    if (model->graph->inputs.at[i]->bounded && tensor->rank && shape->dims[0] >= 0)
        shape->dims[0] = max64(shape->dims[0], port->shape[0]);
    inputs[i] = tensor;
    return tensor->strides ? read_strides(tensor, shape) : STOKER_OK;
}

Status inputs_read(const stoker_model *model, const stoker_tensor *given, size_t count, const stoker_tensor **inputs,
                   Shape *shapes) {
    const size_t wanted = model->graph->inputs.count;
    for (size_t i = 0; i < wanted; i++) inputs[i] = nullptr;
    for (size_t i = 0; i < count; i++) TRY(read_input(model, &given[i], inputs, shapes));
    for (size_t i = 0; i < wanted; i++)
        if (!inputs[i]) return FAIL(STOKER_INVALID, "input '%s' is missing", model->inputs[i].name);
    return STOKER_OK;
}

const stoker_dim *range_of(const stoker_model *model, const Value *input, int axis) {
    const Ex dim = input->dims[axis];
    return dim->op == EX_SYMBOL ? table_get(&model->ranges, dim->name) : nullptr;
}

const char *shapes_text(Pool *pool, const stoker_model *model, const Shape *least, const Shape *most) {
    Text text = {pool};
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        text_append(&text, "%s %s[", i ? "," : "", model->graph->inputs.at[i]->name);
        for (int axis = 0; axis < most[i].rank; axis++) {
            text_append(&text, "%s%" PRId64, axis ? "," : "", least[i].dims[axis]);
            if (most[i].dims[axis] > least[i].dims[axis]) text_append(&text, "..%" PRId64, most[i].dims[axis]);
        }
        text_append(&text, "]");
    }
    return text.at ? text.at : " no inputs";
}

// Where a free dimension first got its value.
typedef struct {
    const char *input;
    int axis;
    int64_t extent;
} Sighting;

static Status wrong_shape(Pool *pool, const Value *declared, const Shape *shape, const char *why) {
    Text given = {pool};
    text_append(&given, "[");
    for (int i = 0; i < shape->rank; i++) text_append(&given, "%s%" PRId64, i ? "," : "", shape->dims[i]);
    return FAIL(STOKER_INVALID, "input '%s' has shape %s], but the model takes %s: %s", declared->name, given.at,
                value_text(pool, declared), why);
}

// What is wrong with `extent` for an axis of an input, or null.
static const char *axis_fault(const stoker_model *model, Table *sightings, const Value *input, int axis,
                              int64_t extent) {
    Pool *pool = sightings->pool;
    Ex dim = input->dims[axis];
    if (ex_known(dim, nullptr))
        return dim->integer == extent ? nullptr : pool_format(pool, "axis %d must be %" PRId64, axis, dim->integer);
    if (dim->op != EX_SYMBOL) return nullptr;

    const stoker_dim *range = range_of(model, input, axis);
    if (range && (extent < range->min || extent > range->max))
        return pool_format(pool, "axis %d (%s) must be from %" PRId64 " to %" PRId64, axis, dim->name, range->min,
                           range->max);
    const Sighting *first = table_get(sightings, dim);
    if (first && first->extent != extent)
        return pool_format(pool, "axis %d (%s) must be %" PRId64 ", as axis %d of '%s' is", axis, dim->name,
                           first->extent, first->axis, first->input);
    if (!first) table_set(sightings, dim, pool_copy(pool, &(Sighting){input->name, axis, extent}, 1, sizeof(Sighting)));
    return nullptr;
}

Status shapes_check(Pool *pool, const stoker_model *model, const Shape *shapes) {
    Table sightings = {pool};
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        const Value *input = model->graph->inputs.at[i];
        const Shape *shape = &shapes[i];
        if (element_count((int)shape->rank, shape->dims) < 0)
            return wrong_shape(pool, input, shape, "a dimension is negative, or there are more than 2^40 elements");
        if (input->rank >= 0 && input->rank != shape->rank)
            return wrong_shape(pool, input, shape, pool_format(pool, "its rank must be %d", input->rank));
        for (int axis = 0; axis < input->rank; axis++) {
            const char *fault = axis_fault(model, &sightings, input, axis, shape->dims[axis]);
            if (fault) return wrong_shape(pool, input, shape, fault);
        }
    }
    return STOKER_OK;
}
