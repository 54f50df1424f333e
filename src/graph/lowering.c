#include "graph/lowering.h"

#include <assert.h>

void domain_set_axis(Domain *domain, int axis, Ex extent) {
    domain->dims[axis] = ex_bound(extent);
    domain->extents[axis] = extent;
    domain->index[axis] = ex_variable_below(extent);
}

Domain lower_domain_over(int rank, const Ex *extents) {
    Domain domain = {.rank = rank};
    for (int i = 0; i < rank; i++) domain_set_axis(&domain, i, extents[i]);
    return domain;
}

Domain lower_domain(Lowering *lowering, int rank, const int64_t *dims) {
    Domain domain = {.rank = rank};
    for (int i = 0; i < rank; i++) domain_set_axis(&domain, i, ex_integer(lowering->exprs, dims[i]));
    return domain;
}

Domain lower_domain_of(Lowering *lowering, const Value *value) {
    Domain domain = {.rank = value->rank};
    for (int i = 0; i < value->rank; i++) domain_set_axis(&domain, i, ex_import(lowering->exprs, value->dims[i]));
    return domain;
}

Domain lower_domain_like(Lowering *lowering, const Buffer *buffer) {
    Domain domain = {.rank = buffer->rank};
    for (int i = 0; i < buffer->rank; i++) domain_set_axis(&domain, i, lower_extent(lowering, buffer, i));
    return domain;
}

Ex lower_extent(Lowering *lowering, const Buffer *buffer, int axis) {
    return buffer->extents[axis] ? buffer->extents[axis] : ex_integer(lowering->exprs, buffer->dims[axis]);
}

bool buffer_varies(const Buffer *buffer) {
    for (int i = 0; i < buffer->rank; i++)
        if (buffer->extents[i]) return true;
    return false;
}

Buffer *lower_constant(Lowering *lowering, Type type, int rank, const int64_t *dims, const void *data) {
    Buffer *buffer = buffer_create(lowering->pool, type, rank, dims);
    buffer->role = BUFFER_CONSTANT;
    buffer->data = data;
    return buffer;
}

Buffer *lower_buffer(Lowering *lowering, const Value *value) {
    if (!value) return nullptr;
    Buffer *buffer = table_get(&lowering->buffers, value);
    if (buffer) return buffer;
    const Domain shape = lower_domain_of(lowering, value);
    assert(value->data || !element_count(shape.rank, shape.dims));
    buffer = lower_constant(lowering, value->type, shape.rank, shape.dims, value->data ? value->data : "");
    for (int i = 0; i < shape.rank; i++) buffer->extents[i] = shape.index[i]->limit;
    table_set(&lowering->buffers, value, buffer);
    return buffer;
}

Ex lower_read(Lowering *lowering, Buffer *buffer, const Ex *index) {
    return buffer_read(lowering->exprs, buffer, index);
}

Ex lower_read_broadcast(Lowering *lowering, Buffer *buffer, int rank, const Ex *index) {
    assert(buffer->rank <= rank);
    return lower_read(lowering, buffer, index + (rank - buffer->rank));
}

Step *lower_step(Lowering *lowering, StepKind kind) {
    Step *step = NEW(lowering->pool, Step);
    step->kind = kind;
    step->name = lowering->node ? lowering->node->name : "";
    if (lowering->owner) step->origin = pool_copy(lowering->pool, &(Origin){lowering->owner}, 1, sizeof(Origin));
    PUSH(lowering->pool, lowering->steps, step);
    return step;
}

Buffer *lower_map(Lowering *lowering, Type type, const Domain *domain, Ex value) {
    Buffer *buffer = buffer_create(lowering->pool, type, domain->rank, domain->dims);
    for (int i = 0; i < domain->rank; i++) buffer->extents[i] = domain->index[i]->limit;
    if (!buffer->length) return buffer;
    Step *step = lower_step(lowering, STEP_MAP);
    step->rank = domain->rank;
    for (int i = 0; i < domain->rank; i++) step->variables[i] = step->index[i] = domain->index[i];
    step->value = type_is_real(type) ? ex_convert(value, kind_of(type)) : ex_cast(value, type);
    PUSH(lowering->pool, step->writes, buffer);
    return buffer;
}

void lower_bind(Lowering *lowering, const Value *output, Buffer *buffer) {
    assert(buffer->type == output->type && buffer->rank == output->rank);
    for (int i = 0; i < buffer->rank; i++) {
        const Ex extent = ex_import(lowering->exprs, output->dims[i]);
        if (!ex_known(extent, nullptr) && !buffer->extents[i]) buffer->extents[i] = ex_max(extent, ex_like(extent, 0));
        assert(buffer->extents[i] || ex_is(extent, buffer->dims[i]));
    }
    table_set(&lowering->buffers, output, buffer);
}

void lower_define(Lowering *lowering, const Value *output, const Domain *domain, Ex value) {
    lower_bind(lowering, output, lower_map(lowering, output->type, domain, value));
}

static Buffer *keep(Lowering *lowering, Ex value) {
    Buffer *buffer = lower_map(lowering, STOKER_INT64, &(Domain){}, value);
    buffer->kept = true;
    return buffer;
}

Ex lower_size(Lowering *lowering, Ex value, int64_t low, int64_t high) {
    return ex_size(lowering->exprs, keep(lowering, value), 0, low, high);
}

void lower_measure(Lowering *lowering, Ex symbol, Ex value) {
    if (symbol->op == EX_SYMBOL) ex_define(symbol->name, lower_size(lowering, value, symbol->low, symbol->high));
}

void lower_require(Lowering *lowering, Ex condition, const char *message) {
    if (!ex_is(condition, 1)) keep(lowering, ex_check(condition, condition, lower_fault(lowering, message)));
}

int lower_fault(Lowering *lowering, const char *message) {
    const Node *node = lowering->node;
    PUSH(lowering->pool, lowering->faults,
         (Fault){pool_format(lowering->pool, "node '%s' (%s): %s", node->name, node->type, message)});
    return (int)lowering->faults.count;
}
