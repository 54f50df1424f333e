// gRPC's ModelInferRequest and ModelInferResponse.
#include <string.h>

#include "serve/proto.h"
#include "serve/served.h"

enum { MODEL_NAME = 1, MODEL_VERSION, ID, PARAMETERS, INPUTS, WANTED, RAW_INPUTS };
enum { OUTPUTS = 5, RAW_OUTPUTS };
enum { NAME = 1, DATATYPE = 2, SHAPE = 3, CONTENTS = 5 }; // an input's parameters have the request's number
enum { WANTED_PARAMETERS = 2 };
enum { KEY = 1, VALUE };
enum { AS_BOOL = 1, AS_INT64, AS_STRING, AS_DOUBLE, AS_UINT64 };
enum { BOOLS = 1, INTS, INT64S, UINTS, UINT64S, FLOATS, DOUBLES, STRINGS };

static const char *read_text(Job *job, Message message, int number) {
    return job_text(job, wire_field(message, number).bytes);
}

static size_t count_fields(Message message, int number) {
    size_t count = 0;
    for (Message field; wire_next(&message, number, &field);) count++;
    return count;
}

// An InferParameter as JSON would spell it. Null after a failure.
static const char *read_value(Job *job, Message value) {
    if (wire_present(wire_field(value, AS_STRING))) return read_text(job, value, AS_STRING);
    char text[32];
    uint64_t bits;
    if (wire_next_number(&(Numbers){value, AS_BOOL, WIRE_VARINT}, &bits)) return bits ? "true" : "false";
    if (wire_next_number(&(Numbers){value, AS_DOUBLE, WIRE_FIXED64}, &bits))
        (void)snprintf(text, sizeof text, "%.17g", element_real(STOKER_FLOAT64, &bits, 0));
    else if (wire_next_number(&(Numbers){value, AS_UINT64, WIRE_VARINT}, &bits))
        (void)snprintf(text, sizeof text, "%llu", (unsigned long long)bits);
    else
        (void)snprintf(text, sizeof text, "%lld", (long long)wire_integer(value, AS_INT64, 0));
    return job_text(job, (Bytes){(unsigned char *)text, strlen(text)});
}

// `wanted` is null unless they are of an output.
static bool read_parameters(Job *job, Message owner, bool of_tensor, Wanted *wanted) {
    for (Message entry; wire_next(&owner, wanted ? WANTED_PARAMETERS : PARAMETERS, &entry);) {
        if (++job->parameter_count > MAX_TENSORS)
            return INVALID(job, "the request has more than %d parameters", MAX_TENSORS);
        const char *name = read_text(job, entry, KEY), *value = read_value(job, wire_field(entry, VALUE));
        NEED(name && value);
        NEED(of_tensor ? job_set_for_tensor(job, wanted, name, value) : job_set(job, name, value, false));
    }
    return true;
}

static bool read_strings(Job *job, stoker_tensor *input, Message contents) {
    NEED(input_make_room(job, input, count_fields(contents, STRINGS), contents.bytes.size));
    for (Message element; wire_next(&contents, STRINGS, &element);) bytes_append(input, element.bytes);
    return true;
}

static bool read_contents(Job *job, stoker_tensor *input, Message contents) {
    static const int fields[] = {[STOKER_BOOL] = BOOLS,      [STOKER_INT8] = INTS,      [STOKER_INT16] = INTS,
                                 [STOKER_INT32] = INTS,      [STOKER_INT64] = INT64S,   [STOKER_UINT8] = UINTS,
                                 [STOKER_UINT16] = UINTS,    [STOKER_UINT32] = UINTS,   [STOKER_FLOAT32] = FLOATS,
                                 [STOKER_FLOAT64] = DOUBLES, [STOKER_UINT64] = UINT64S, [STOKER_BFLOAT16] = 0};
    if (input->type == TYPE_BYTES) return read_strings(job, input, contents);
    const int field = fields[input->type];
    if (!field && input->bytes)
        return INVALID(job, "input '%s' is %s, so it must be in raw_input_contents", input->name,
                       datatype_name(input->type));
    Numbers numbers = {contents, field, field == FLOATS ? WIRE_FIXED32 : field == DOUBLES ? WIRE_FIXED64 : WIRE_VARINT};
    const size_t count = wire_count_numbers(numbers);
    NEED(input_make_room(job, input, count, 0));
    if (numbers.type != WIRE_VARINT) wire_copy_numbers(numbers, count, stoker_type_size(input->type), input->data);
    uint64_t bits;
    for (size_t i = 0; numbers.type == WIRE_VARINT && i < count && wire_next_number(&numbers, &bits); i++)
        NEED(input_set_integer(job, input, i, (int64_t)bits));
    return true;
}

// `raw` is absent if the elements are in the tensor's own message.
static bool read_input(Job *job, Message tensor, Message raw, stoker_tensor *input) {
    input->name = read_text(job, tensor, NAME);
    const char *datatype = read_text(job, tensor, DATATYPE);
    NEED(input->name && datatype && read_parameters(job, tensor, true, nullptr));
    const Numbers shape = {tensor, SHAPE, WIRE_VARINT};
    wire_copy_numbers(shape, MAX_RANK, sizeof *input->shape, input->shape);
    NEED(input_describe(job, input, datatype, wire_count_numbers(shape)));
    const Message contents = wire_field(tensor, CONTENTS);
    if (!wire_present(raw)) return read_contents(job, input, contents);
    if (contents.bytes.size) return INVALID(job, "input '%s' has both contents and raw_input_contents", input->name);
    return input_take(job, input, raw.bytes);
}

static bool read_request(Job *job, Message request) {
    const char *name = read_text(job, request, MODEL_NAME), *version = read_text(job, request, MODEL_VERSION);
    job->id = read_text(job, request, ID);
    NEED(name && version && job->id && job_open(job, name, version));
    NEED(read_parameters(job, request, false, nullptr));
    NEED(job_expect(job, count_fields(request, INPUTS), count_fields(request, WANTED)));
    const size_t raw_count = count_fields(request, RAW_INPUTS);
    if (raw_count && raw_count != job->input_count)
        return INVALID(job, "the request has %zu inputs, but %zu raw_input_contents", job->input_count, raw_count);
    Message inputs = request, raws = request, outputs = request, field, raw = {};
    for (size_t i = 0; i < job->input_count; i++) {
        NEED(wire_next(&inputs, INPUTS, &field) && (!raw_count || wire_next(&raws, RAW_INPUTS, &raw)));
        NEED(read_input(job, field, raw, &job->inputs[i]));
    }
    for (size_t i = 0; i < job->wanted_count; i++) {
        NEED(wire_next(&outputs, WANTED, &field));
        job->wanted[i] = (Wanted){read_text(job, field, NAME)};
        NEED(job->wanted[i].name && read_parameters(job, field, true, &job->wanted[i]));
    }
    return true;
}

bool proto_read_request(Job *job) {
    Wire wire = {};
    const bool read = read_request(job, (Message){&wire, {(unsigned char *)job->body.at, job->body.size}});
    return wire.damage ? INVALID(job, "the message is no ModelInferRequest") : read;
}

// Clients of a stream know by it that a request has no more replies to come.
static void mark_final(Buffer *reply) {
    const size_t entry = reply->size;
    proto_text(reply, KEY, "triton_final_response");
    const size_t value = reply->size;
    proto_integer(reply, AS_BOOL, true);
    proto_enclose(reply, VALUE, value);
    proto_enclose(reply, PARAMETERS, entry);
}

void proto_write_reply(const Job *job, bool streamed, Buffer *reply) {
    if (streamed) mark_final(reply);
    if (job->served) proto_text(reply, MODEL_NAME, job->served->name);
    if (job->served) proto_text(reply, MODEL_VERSION, job->served->version);
    if (job->id && *job->id) proto_text(reply, ID, job->id);
    for (size_t i = 0; !job->failure.code && i < job->wanted_count; i++) {
        const stoker_tensor *output = &job->outputs[job->wanted[i].place];
        const size_t start = reply->size;
        proto_text(reply, NAME, output->name);
        proto_text(reply, DATATYPE, datatype_name(output->type));
        for (int axis = 0; axis < output->rank; axis++) proto_integer(reply, SHAPE, (uint64_t)output->shape[axis]);
        proto_enclose(reply, OUTPUTS, start);
        proto_bytes(reply, RAW_OUTPUTS, output->data, output->bytes);
    }
}
