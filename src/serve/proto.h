// Writing the wire format of Protocol Buffers, which onnx/wire.h reads. The field numbers are those of Triton's
// grpc_service.proto and model_config.proto, of which KServe's are a part.
#pragma once

#include "onnx/wire.h"
#include "serve/server.h"

void proto_integer(Buffer *out, int number, uint64_t value);
void proto_bytes(Buffer *out, int number, const void *bytes, size_t size);
void proto_text(Buffer *out, int number, const char *text);
// Makes what has been written since `start` a field.
void proto_enclose(Buffer *out, int number, size_t start);

// How a member of a JSON object is a field. A list repeats it.
typedef struct Field {
    const char *name; // empty for the object itself; null at the end of a list of fields
    int number;
    const struct Field *fields; // of a message
    const char *const *words;   // of an enum, by number, up to a null
    bool is_map;                // from the object's keys to such messages
} Field;

void proto_json(Buffer *out, const Field *fields, const json_t *object);
