// Triton's `reshape`: clients see an input or output in another shape than the model's, with the same elements.
#include "serve/config.h"

// Those of the fixed axes, or -1 if they are too many.
static int64_t count_elements(Pattern pattern, int *free_axes) {
    *free_axes = 0;
    for (int i = 0; i < pattern.rank; i++) {
        *free_axes += pattern.dims[i] < 0;
        pattern.dims[i] = llabs(pattern.dims[i]);
    }
    return element_count(pattern.rank, pattern.dims);
}

static bool add_batch(Pattern *pattern) {
    NEED(pattern->rank < MAX_RANK);
    memmove(pattern->dims + 1, pattern->dims, (size_t)pattern->rank++ * sizeof *pattern->dims);
    pattern->dims[0] = -1;
    return true;
}

static bool fit(Declared *declared, const stoker_model *model, int max_batch) {
    size_t count;
    const stoker_port *port = (declared->is_input ? stoker_model_inputs : stoker_model_outputs)(model, &count);
    for (; count && !(declared->name && strcmp(port->name, declared->name) == 0); count--) port++;
    NEED(count);
    if (port->rank < 0 ? max_batch > 0 : port->rank > declared->inner.rank)
        NEED(add_batch(&declared->outer) && add_batch(&declared->inner));
    int free_axes[2];
    const int64_t elements = count_elements(declared->outer, &free_axes[0]);
    return (port->rank < 0 || port->rank == declared->inner.rank) && elements >= 0 &&
           elements == count_elements(declared->inner, &free_axes[1]) && free_axes[0] == free_axes[1];
}

bool reshape_prepare(Config *config, const stoker_model *model, Failure *failure) {
    for (size_t i = 0; i < config->port_count; i++) {
        Declared *port = &config->ports[i];
        if (port->reshapes && !fit(port, model, config->settings.max_batch))
            return REFUSE(failure, CODE_INVALID, "the reshape of %s '%s' does not fit its dims, or the model",
                          port->is_input ? "input" : "output", port->name ? port->name : "");
    }
    return true;
}

// The free axes keep their lengths and their order.
static void convert(const Pattern *from, const Pattern *to, stoker_tensor *tensor) {
    int64_t lengths[MAX_RANK] = {}, *length = lengths;
    if (tensor->rank != from->rank) return;
    for (int i = 0; i < from->rank; i++) {
        if (from->dims[i] < 0) *length++ = tensor->shape[i];
        if (from->dims[i] >= 0 && from->dims[i] != tensor->shape[i]) return;
    }
    length = lengths;
    tensor->rank = to->rank;
    for (int i = 0; i < MAX_RANK; i++) tensor->shape[i] = to->dims[i] < 0 ? *length++ : to->dims[i];
}

void reshape_input(const Config *config, stoker_tensor *input) {
    const Declared *port = config_port(config, input->name, true);
    if (port && port->reshapes) convert(&port->outer, &port->inner, input);
}

void reshape_output(const Config *config, stoker_tensor *output) {
    const Declared *port = config_port(config, output->name, false);
    if (port && port->reshapes) convert(&port->inner, &port->outer, output);
}
