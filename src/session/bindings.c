// A caller's memory, checked and listed as a plan's inputs and outputs.
#include "session/session.h"

static Status bind(const stoker_session *session, const char *role, const char *name, const stoker_tensor *tensor,
                   size_t bytes, Binding *binding) {
    const size_t given = tensor->data ? tensor->bytes : 0;
    if (given < bytes) return FAIL(STOKER_INVALID, "%s '%s' needs %zu bytes, but has %zu", role, name, bytes, given);
    if (tensor->memory != STOKER_HOST && tensor->memory != STOKER_GPU)
        return FAIL(STOKER_INVALID, "%s '%s': %d is no stoker_memory", role, name, (int)tensor->memory);
    if (tensor->memory == STOKER_GPU && !session->model->device->executor->gpu)
        return FAIL(STOKER_INVALID, "%s '%s' is in GPU memory, but the model runs on the CPU", role, name);
    *binding = (Binding){tensor->data, bytes, tensor->memory};
    return STOKER_OK;
}

static bool overlaps_any(const Binding *binding, const Binding *others, size_t count) {
    const uintptr_t start = (uintptr_t)binding->data, end = start + binding->bytes;
    for (size_t i = 0; i < count && binding->bytes; i++) {
        const uintptr_t other = (uintptr_t)others[i].data;
        if (others[i].bytes && other < end && start < other + others[i].bytes) return true;
    }
    return false;
}

// A strided input is bound from its lowest address to its highest.
static Status bind_input(const stoker_session *session, const stoker_tensor *input, const Shape *shape,
                         Binding *binding) {
    const size_t size = stoker_type_size(input->type);
    int64_t below = 0, above = 0;
    for (int axis = 0; axis < input->rank; axis++) {
        const int64_t reach = (shape->dims[axis] - 1) * shape->strides[axis];
        *(reach < 0 ? &below : &above) += reach;
    }
    const int64_t span = shape->strided ? above - below + 1 : element_count(input->rank, input->shape);
    TRY(bind(session, "input", input->name, input, (size_t)span * size, binding));
    if (binding->data) binding->data = (char *)binding->data + (below * (int64_t)size);
    return STOKER_OK;
}

Status bindings_set(stoker_session *session, const stoker_tensor *outputs) {
    const Slot *slot = session->slots;
    const Plan *plan = slot->build->program->plan;
    const size_t count = session->demand.output_count;
    for (size_t i = 0; i < session->input_count; i++)
        TRY(bind_input(session, session->inputs[i], &session->shapes[i], &session->input_bindings[i]));
    session->input_bindings[session->input_count] = (Binding){slot->sizes, plan->size_count * sizeof(int64_t)};
    for (size_t i = 0; i < count; i++) {
        const char *name = slot->outputs[i].name;
        Binding *binding = &session->output_bindings[i];
        TRY(bind(session, "output", name, &outputs[i], slot->outputs[i].bytes, binding));
        // Kernels write outputs while others still read, so a run in place would be quietly wrong.
        if (overlaps_any(binding, session->input_bindings, session->input_count) ||
            overlaps_any(binding, session->output_bindings, i))
            return FAIL(STOKER_INVALID, "output '%s' shares memory with another tensor of the run", name);
    }
    for (size_t i = 0; i < slot->extent_count; i++)
        session->output_bindings[count + i] = (Binding){&session->extents[i], sizeof(int64_t)};
    return STOKER_OK;
}

void outputs_describe(const Slot *slot, const int64_t *extents, stoker_tensor *outputs) {
    for (size_t i = 0; i < slot->build->demand.output_count; i++) {
        stoker_tensor result = slot->outputs[i];
        result.memory = outputs[i].memory;
        result.data = outputs[i].data;
        result.bytes = outputs[i].bytes;
        for (int axis = 0; extents && axis < result.rank; axis++)
            if (slot->measured_axes[i] >> (unsigned)axis & 1U) result.shape[axis] = *extents++;
        outputs[i] = result;
    }
}
