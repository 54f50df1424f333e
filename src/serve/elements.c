// A request's inputs: their types, their shapes, and their elements in each way that they can come.
#include <string.h>

#include "serve/job.h"

static const char *const DATATYPES[] = {
    [TYPE_BYTES] = "BYTES",     [STOKER_FLOAT32] = "FP32", [STOKER_UINT8] = "UINT8",  [STOKER_INT8] = "INT8",
    [STOKER_UINT16] = "UINT16", [STOKER_INT16] = "INT16",  [STOKER_INT32] = "INT32",  [STOKER_INT64] = "INT64",
    [STOKER_BOOL] = "BOOL",     [STOKER_FLOAT16] = "FP16", [STOKER_FLOAT64] = "FP64", [STOKER_UINT32] = "UINT32",
    [STOKER_UINT64] = "UINT64", [STOKER_BFLOAT16] = "BF16"};

const char *datatype_name(stoker_type type) { return DATATYPES[type]; }

static size_t count_of(const stoker_tensor *tensor) { return (size_t)element_count(tensor->rank, tensor->shape); }

bool input_describe(Job *job, stoker_tensor *input, const char *datatype, size_t rank) {
    size_t type = 0;
    while (type < COUNT_OF(DATATYPES) && !(DATATYPES[type] && strcasecmp(DATATYPES[type], datatype) == 0)) type++;
    if (type == COUNT_OF(DATATYPES))
        return INVALID(job, "input '%s' has the datatype '%s', which is not supported", input->name, datatype);
    if (rank > MAX_RANK) return INVALID(job, "input '%s' has more than %d dimensions", input->name, MAX_RANK);
    input->type = (stoker_type)type;
    input->rank = (int)rank;
    if (element_count(input->rank, input->shape) < 0)
        return INVALID(job, "input '%s' has a negative dimension, or more than 2^40 elements", input->name);
    input->bytes = count_of(input) * stoker_type_size(input->type);
    if (input->type != TYPE_BYTES) return true;
    if (job->input_count > 1)
        return INVALID(job, "input '%s' is BYTES, which are pictures and must be the only input", input->name);
    return count_of(input) <= MAX_PICTURES || INVALID(job, "the request has more than %d pictures", MAX_PICTURES);
}

bool input_take(Job *job, stoker_tensor *input, Bytes data) {
    if (input->type != TYPE_BYTES && data.size != input->bytes)
        return INVALID(job, "input '%s' has %zu bytes, but its shape needs %zu", input->name, data.size, input->bytes);
    unsigned char *own = input->data = (void *)data.at;
    input->bytes = data.size;
    for (size_t i = 0; input->type == STOKER_BOOL && i < data.size; i++) own[i] = own[i] != 0;
    return true;
}

bool input_make_room(Job *job, stoker_tensor *input, size_t given, size_t text_bytes) {
    if (given != count_of(input))
        return INVALID(job, "input '%s' has %zu elements, but its shape needs %zu", input->name, given,
                       count_of(input));
    input->data = job_allocate(job, input->type == TYPE_BYTES ? text_bytes + (4 * given) : input->bytes, 1);
    return input->data;
}

bool input_set_integer(Job *job, stoker_tensor *input, size_t index, int64_t value) {
    if (value < type_min(input->type) || value > type_max(input->type))
        return INVALID(job, "element %zu of input '%s' is %lld, which does not fit %s", index, input->name,
                       (long long)value, datatype_name(input->type));
    const size_t size = stoker_type_size(input->type);
    memcpy((char *)input->data + (index * size), &value, size);
    return true;
}

void bytes_append(stoker_tensor *tensor, Bytes element) {
    char *end = mempcpy((char *)tensor->data + tensor->bytes, &(uint32_t){(uint32_t)element.size}, sizeof(uint32_t));
    if (element.size) memcpy(end, element.at, element.size);
    tensor->bytes += sizeof(uint32_t) + element.size;
}

bool bytes_next(Bytes *rest, Bytes *element) {
    uint32_t size;
    if (rest->size < sizeof size) return false;
    memcpy(&size, rest->at, sizeof size);
    if (size > rest->size - sizeof size) return false;
    *element = (Bytes){rest->at + sizeof size, size};
    *rest = (Bytes){element->at + size, rest->size - sizeof size - size};
    return true;
}
