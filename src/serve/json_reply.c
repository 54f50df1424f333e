// The reply to a request for inference in KServe's JSON, with Triton's binary tensors after it.
#include <math.h>
#include <string.h>

#include "serve/served.h"

// JSON has no words for what is not finite, so these are those that Python's readers and RapidJSON take.
static void write_real(Buffer *reply, double value, bool wide) {
    if (isnan(value))
        buffer_text(reply, "NaN");
    else if (isinf(value))
        buffer_text(reply, value < 0 ? "-Infinity" : "Infinity");
    else if (value == 0)
        buffer_text(reply, signbit(value) ? "-0.0" : "0.0");
    else
        buffer_format(reply, "%.*g", wide ? 17 : 9, value);
}

static void write_element(Buffer *reply, const stoker_tensor *tensor, int64_t index) {
    if (type_is_real(tensor->type))
        write_real(reply, element_real(tensor->type, tensor->data, index), tensor->type == STOKER_FLOAT64);
    else if (tensor->type == STOKER_BOOL)
        buffer_text(reply, element_integer(tensor->type, tensor->data, index) ? "true" : "false");
    else
        buffer_format(reply, tensor->type == STOKER_UINT64 ? "%llu" : "%lld",
                      (long long)element_integer(tensor->type, tensor->data, index));
}

static void write_data(Buffer *reply, const stoker_tensor *tensor) {
    Bytes rest = {tensor->data, tensor->bytes}, element;
    for (int64_t i = 0, count = element_count(tensor->rank, tensor->shape); i < count; i++) {
        if (i) buffer_text(reply, ",");
        if (tensor->type != TYPE_BYTES) {
            write_element(reply, tensor, i);
        } else if (bytes_next(&rest, &element)) {
            char *text = cli_need(strndup((const char *)element.at, element.size));
            buffer_json_text(reply, "", text);
            free(text);
        }
    }
}

size_t json_write_reply(const Job *job, Buffer *reply) {
    buffer_json_text(reply, "{\"model_name\":", job->served->name);
    buffer_json_text(reply, ",\"model_version\":", job->served->version);
    if (job->id) buffer_json_text(reply, ",\"id\":", job->id);
    buffer_text(reply, ",\"outputs\":[");
    bool binary = false;
    for (const Wanted *wanted = job->wanted; wanted < job->wanted + job->wanted_count; wanted++) {
        const stoker_tensor *output = &job->outputs[wanted->place];
        buffer_json_text(reply, wanted == job->wanted ? "{\"name\":" : ",{\"name\":", output->name);
        buffer_json_text(reply, ",\"datatype\":", datatype_name(output->type));
        buffer_text(reply, ",\"shape\":[");
        for (int i = 0; i < output->rank; i++) buffer_json_number(reply, i ? "," : "", (double)output->shape[i], 0);
        binary |= wanted->binary;
        if (wanted->binary) {
            buffer_json_number(reply, "],\"parameters\":{\"binary_data_size\":", (double)output->bytes, 0);
        } else {
            buffer_text(reply, "],\"data\":[");
            write_data(reply, output);
        }
        buffer_text(reply, wanted->binary ? "}}" : "]}");
    }
    buffer_text(reply, "]}");
    const size_t header_bytes = reply->size;
    for (const Wanted *wanted = job->wanted; wanted < job->wanted + job->wanted_count; wanted++)
        if (wanted->binary) buffer_put(reply, job->outputs[wanted->place].data, job->outputs[wanted->place].bytes);
    return binary ? header_bytes : 0;
}
