// What the parts of the ONNX reader share. The field numbers are those of onnx.proto.
#pragma once

#include <string.h>

#include "onnx/onnx.h"
#include "onnx/wire.h"

enum { MODEL_PRODUCER = 2, MODEL_PRODUCER_VERSION = 3, MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_METADATA = 14 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12, GRAPH_SPARSE_INITIALIZER = 15 };
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_NAME = 3, NODE_TYPE = 4, NODE_ATTRIBUTE = 5, NODE_DOMAIN = 7 };
enum { INFO_NAME = 1, INFO_TYPE = 2 };
enum { TYPE_TENSOR = 1, TYPE_SEQUENCE = 4, TYPE_MAP = 5, TYPE_OPAQUE = 7, TYPE_SPARSE = 8, TYPE_OPTIONAL = 9 };
enum { TENSOR_TYPE_ELEMENT = 1, TENSOR_TYPE_SHAPE = 2 };
enum { SHAPE_DIM = 1 };
enum { DIM_VALUE = 1, DIM_PARAM = 2 };
enum { SPARSE_VALUES = 1 };
enum {
    TENSOR_DIMS = 1,
    TENSOR_TYPE = 2,
    TENSOR_SEGMENT = 3,
    TENSOR_FLOATS = 4,
    TENSOR_INT32S = 5,
    TENSOR_INT64S = 7,
    TENSOR_NAME = 8,
    TENSOR_RAW = 9,
    TENSOR_DOUBLES = 10,
    TENSOR_UINT64S = 11,
    TENSOR_EXTERNAL = 13,
    TENSOR_LOCATION = 14
};

typedef struct {
    Pool *pool;
    Graph *graph;
    Workers *workers;
    OnnxFiles *source;
    Table values;      // by name
    Table opsets;      // by domain
    Table files;       // the Bytes of external data, by location
    Values misaligned; // constants that wait for align_constants()
} Reader;

// A string as a C string; "" when it is absent.
static inline const char *read_string(Reader *reader, Message string) {
    char *text = pool_allocate(reader->pool, string.bytes.size + 1, 1);
    return string.bytes.size ? memcpy(text, string.bytes.at, string.bytes.size) : text;
}

static inline const char *read_text(Reader *reader, Message message, int number) {
    return read_string(reader, wire_field(message, number));
}

// The domain in a field, with the default one as "".
const char *read_domain(Reader *reader, Message message, int number);

// A TensorProto as a constant, and a ValueInfoProto as a value. One that Stoker cannot hold is marked `foreign`.
Status read_tensor(Reader *reader, Message tensor, Value **value);
Status read_value_info(Reader *reader, Message info, Value **value);

// Moves the constants that read_tensor() left misaligned in the file. Call it before anything reads their elements.
void align_constants(Reader *reader);

// The `size` bytes that a TensorProto keeps in another file.
Status read_external(Reader *reader, Message tensor, size_t size, Bytes *bytes);

// Gives a value its name in the graph; a name is defined once.
Status define_value(Reader *reader, Value *value);

// Appends the nodes of a GraphProto whose inputs and initializers are defined.
Status read_nodes(Reader *reader, Message graph);
