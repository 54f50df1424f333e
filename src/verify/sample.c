// stoker_model_sample(): made-up inputs that a model is likely to accept, going by what its graph does with them.
#include <stdlib.h>

#include "session/internal.h"

// Operators whose outputs hold only elements of their first input.
static const char *const CARRIERS[] = {"Cast",    "CastLike", "Concat", "Expand",  "Flatten", "Gather",    "Identity",
                                       "Reshape", "Slice",    "Split",  "Squeeze", "Tile",    "Transpose", "Unsqueeze"};

typedef struct {
    const stoker_model *model;
    const Value *input;
    int64_t rows; // of the shortest table that the input indexes; 0 if there is none
} Inquiry;

static bool carries(const Node *node, size_t input) {
    for (size_t i = 0; i < COUNT_OF(CARRIERS); i++)
        if (node_is(node, CARRIERS[i])) return input == 0 || node_is(node, "Concat");
    return false;
}

// The length of the axis that an input of `node` indexes, with 1 where it is not known. 0 if it is no index.
static int64_t indexed_length(const Node *node, size_t input) {
    const Value *table = nullptr;
    int64_t axis = 0;
    if (input == 1 && (node_is(node, "Gather") || node_is(node, "GatherElements"))) {
        table = node_input(node, 0);
        axis = node_integer(node, "axis", 0);
    } else if (input < 2 && strcmp(node->type, "EmbedLayerNormalization") == 0) {
        table = node_input(node, 2 + (2 * input));
    }
    if (!table) return 0;
    if (axis < 0) axis += table->rank;
    int64_t length = 1;
    return axis >= 0 && axis < table->rank && ex_known(table->dims[axis], &length) ? max64(length, 1) : 1;
}

static Status find_rows(Pool *pool, void *context) {
    Inquiry *inquiry = context;
    Table copies = {pool};
    table_set(&copies, inquiry->input, inquiry);
    FOR_EACH (each, inquiry->model->graph->nodes) {
        const Node *node = *each;
        for (size_t i = 0; i < node->inputs.count; i++) {
            if (!node->inputs.at[i] || !table_get(&copies, node->inputs.at[i])) continue;
            const int64_t rows = indexed_length(node, i);
            if (rows) inquiry->rows = inquiry->rows ? min64(inquiry->rows, rows) : rows;
            if (!carries(node, i)) continue;
            FOR_EACH (output, node->outputs)
                if (*output) table_set(&copies, *output, inquiry);
        }
    }
    return STOKER_OK;
}

// `sample` is from 0 to 1. What is neither index nor pixel is a mask, or a size or count, for which 1 is harmless.
static int64_t make_integer(const stoker_tensor *tensor, int64_t rows, int64_t position, double sample) {
    if (rows) return (int64_t)(sample * ((double)min64(rows - 1, type_max(tensor->type)) + 1));
    if (tensor->rank >= 3 && (tensor->type == STOKER_UINT8 || tensor->type == STOKER_INT8))
        return type_min(tensor->type) + (int64_t)(sample * 256);
    if (tensor->rank < 2) return 1;
    const int64_t length = tensor->shape[tensor->rank - 1];
    return position % length < length - (length / 8);
}

static void fill(const stoker_tensor *tensor, int64_t count, int64_t rows, uint64_t seed) {
    const size_t size = stoker_type_size(tensor->type);
    unsigned short state[3];
    memcpy(state, &seed, sizeof state);
    for (int64_t i = 0; i < count; i++) {
        const double sample = erand48(state);
        if (type_is_real(tensor->type))
            element_set_real(tensor->type, tensor->data, i, sample);
        else // the host is little-endian, so an int64's first bytes are any narrower type
            memcpy((char *)tensor->data + ((size_t)i * size), &(int64_t){make_integer(tensor, rows, i, sample)}, size);
    }
}

Status stoker_model_sample(const stoker_model *model, const stoker_tensor *input, uint64_t seed) {
    if (!model || !input || !input->name) return missing_argument(__func__);
    const stoker_port *port = table_get(&model->input_ports, input->name);
    if (!port) return no_such_port("input", input->name, model->inputs, model->graph->inputs.count);
    const int64_t count = input->rank >= 0 && input->rank <= MAX_RANK ? element_count(input->rank, input->shape) : -1;
    if (input->type != port->type || count < 0 || input->memory != STOKER_HOST || input->strides ||
        (size_t)count * stoker_type_size(input->type) > (input->data ? input->bytes : 0))
        return FAIL(STOKER_INVALID, "input '%s' must be dense %s on the host, with room for its shape", port->name,
                    stoker_type_name(port->type));
    Inquiry inquiry = {model, model->graph->inputs.at[port - model->inputs]};
    if (!type_is_real(input->type)) TRY(with_scratch(find_rows, &inquiry));
    const Key key = key_with_bytes(key_with_text((Key){}, port->name), &seed, sizeof seed);
    memcpy(&seed, &key, sizeof seed);
    if (input->data) fill(input, count, inquiry.rows, seed);
    return STOKER_OK;
}
