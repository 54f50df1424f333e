#include "graph/lowering.h"

#include <assert.h>

Domain lower_domain(Lowering *lowering, int rank, const int64_t *dims) {
    Domain domain = {.rank = rank};
    for (int i = 0; i < rank; i++) {
        domain.dims[i] = dims[i];
        domain.index[i] = ex_variable(lowering->exprs, dims[i]);
    }
    return domain;
}

Domain lower_domain_of(Lowering *lowering, const Value *value) {
    int64_t dims[MAX_RANK];
    [[maybe_unused]] const bool known = value_known_shape(value, dims);
    assert(known);
    return lower_domain(lowering, value->rank, dims);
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
    PUSH(lowering->pool, lowering->steps, step);
    return step;
}

Buffer *lower_map(Lowering *lowering, Type type, const Domain *domain, Ex value) {
    Buffer *buffer = buffer_create(lowering->pool, type, domain->rank, domain->dims);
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
    for (int i = 0; i < buffer->rank; i++) assert(ex_is(output->dims[i], buffer->dims[i]));
    table_set(&lowering->buffers, output, buffer);
}

void lower_define(Lowering *lowering, const Value *output, const Domain *domain, Ex value) {
    lower_bind(lowering, output, lower_map(lowering, output->type, domain, value));
}

void lower_bind_extent(Lowering *lowering, const Value *output, Buffer *extent) {
    assert(extent->type == STOKER_INT64 && extent->length == 1);
    table_set(&lowering->extents, output, extent);
}

int lower_fault(Lowering *lowering, const char *message) {
    const Node *node = lowering->node;
    PUSH(lowering->pool, lowering->faults,
         (Fault){pool_format(lowering->pool, "node '%s' (%s): %s", node->name, node->type, message)});
    return (int)lowering->faults.count;
}
