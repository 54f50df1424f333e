// What the parts of the ONNX reader share. The field numbers are those of onnx.proto.
#pragma once

#include <string.h>

#include "onnx/onnx.h"
#include "onnx/wire.h"

enum { MODEL_PRODUCER = 2, MODEL_PRODUCER_VERSION = 3, MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_METADATA = 14 };
enum { MODEL_FUNCTION = 25, NODE_OVERLOAD = 8, ATTRIBUTE_NAME = 1, ATTRIBUTE_GRAPH = 6, ATTRIBUTE_REFERENCE = 21 };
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

// Reading and rewriting recurse through bodies and calls.
enum { MAX_DEPTH = 32 };

// A call of one of the model's functions, while its nodes are read.
typedef struct Call {
    const char *name; // of the calling node
    Table attributes; // a Message by name: what the caller gives, or else the function's default
    Table results;    // the caller's outputs, by their names in the function
} Call;

// The names of the model's graph, of a body or of a function.
typedef struct Scope {
    Table values;        // by name
    const Table *opsets; // by domain
    const Call *call;    // of the function that it is, or is inside
    int depth;
    // Only a body has these. It sees the names of the scope around it, and `owner` is its node there.
    struct Scope *outer;
    Body *body;
    Node *owner;
} Scope;

typedef struct {
    Pool *pool;
    Graph *graph;
    Workers *workers;
    OnnxFiles *source;
    Scope *scope;         // the one being read
    Table functions;      // by domain, name and overload
    Table files;          // the Bytes of external data, by location
    Values misaligned;    // constants that wait for align_constants()
    size_t inlined_bytes; // that calls of functions have had read so far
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

// Adds the OperatorSetIdProtos in a field to a table by domain.
Status read_opsets(Reader *reader, Message message, int number, Table *opsets);

// scopes.c

// Makes a copy of `given`, with no names yet, the current scope. The caller puts the earlier one back.
Status scope_enter(Reader *reader, Scope given);
// Gives a value a name in the current scope, where a name is defined once. Null is an omitted input of a function.
Status define_value(Reader *reader, const char *name, Value *value);
// False if nothing defines the name.
bool find_value(Reader *reader, const char *name, Value **value);
// Reads a GraphProto into the current scope, and appends its nodes. `declared` gets what it says of its outputs.
Status read_graph(Reader *reader, Message graph, Values *inputs, Values *outputs, Values *declared);
// A GraphProto in an attribute of `owner`, whose own inputs are linked.
Status read_body(Reader *reader, Message graph, Node *owner, const Body **body);

// attributes.c

// All but the graphs, and then only those.
Status read_attributes(Reader *reader, Message proto, Node *node);
Status read_bodies(Reader *reader, Message proto, Node *node);
// Follows a reference to an attribute of the current call. It is absent if the call has none.
Message resolve_attribute(Reader *reader, Message attribute);
bool attribute_is_graph(Message attribute);

// nodes.c

// Appends the nodes in a field of a graph or a function whose inputs are defined.
Status read_nodes(Reader *reader, Message message, int number);

// functions.c

typedef struct Function Function;

Status read_functions(Reader *reader, Message model);
// Notes that a call has had more bytes read, and refuses a model that expands past the limits.
Status count_inlined(Reader *reader, size_t bytes);
// The function of the model's that a node calls, or null.
Function *find_function(Reader *reader, Message node);
// Refuses a graph with too many nodes, those of its bodies and calls included, before any is read.
Status check_node_count(Reader *reader, Message graph);
// Appends the function's nodes in place of `node`, whose inputs are linked.
Status inline_function(Reader *reader, Function *function, Message proto, Node *node);
