// Tensors and their declared types. Raw data that is aligned stays among the file's bytes; all else is copied, and
// never into more memory than a fixed multiple of the bytes that the file spends on it.
#include <inttypes.h>
#include <string.h>

#include "onnx/reader.h"

enum { LOCATION_EXTERNAL = 1 };
enum { COPY_BYTES = 1U << 21U, COPY_ALIGNMENT = 64 };

// ONNX's element types that are no stoker_type.
static const char *const foreign_types[] = {
    [8] = "string",      [14] = "complex64",      [15] = "complex128", [17] = "float8e4m3fn", [18] = "float8e4m3fnuz",
    [19] = "float8e5m2", [20] = "float8e5m2fnuz", [21] = "uint4",      [22] = "int4",         [23] = "float4e2m1",
    [24] = "float8e8m0", [25] = "uint2",          [26] = "int2",       [27] = "float6e2m3",   [28] = "float6e3m2",
};

static void set_type(Reader *reader, Value *value, int64_t number, size_t rank) {
    const bool listed = number >= 0 && number < (int64_t)COUNT_OF(foreign_types);
    if (!listed)
        value->foreign = pool_format(reader->pool, "of element type %" PRId64, number);
    else if (foreign_types[number])
        value->foreign = foreign_types[number];
    else if (rank > MAX_RANK)
        value->foreign = pool_format(reader->pool, "of rank %zu, above the limit of %d", rank, MAX_RANK);
    else
        value->type = (Type)number;
}

static Numbers typed_field(Message tensor, Type type) {
    switch (type) {
    case STOKER_FLOAT32: return (Numbers){tensor, TENSOR_FLOATS, WIRE_FIXED32};
    case STOKER_FLOAT64: return (Numbers){tensor, TENSOR_DOUBLES, WIRE_FIXED64};
    case STOKER_INT64: return (Numbers){tensor, TENSOR_INT64S, WIRE_VARINT};
    case STOKER_UINT32:
    case STOKER_UINT64: return (Numbers){tensor, TENSOR_UINT64S, WIRE_VARINT};
    default: return (Numbers){tensor, TENSOR_INT32S, WIRE_VARINT}; // reals of 16 bits as their bits
    }
}

static Status read_typed_elements(Reader *reader, Message tensor, size_t count, Value *value) {
    const Numbers numbers = typed_field(tensor, value->type);
    const size_t found = wire_count_numbers(numbers), size = stoker_type_size(value->type);
    if (found != count) return FAIL(STOKER_INVALID, "it holds %zu elements, but its shape needs %zu", found, count);
    void *data = pool_allocate(reader->pool, count, size);
    wire_copy_numbers(numbers, count, size, data);
    value->data = data;
    return STOKER_OK;
}

static Status read_elements(Reader *reader, Message tensor, size_t count, Value *value) {
    const size_t size = stoker_type_size(value->type);
    Bytes raw = wire_field(tensor, TENSOR_RAW).bytes;
    if (wire_integer(tensor, TENSOR_LOCATION, 0) == LOCATION_EXTERNAL)
        TRY(read_external(reader, tensor, count * size, &raw));
    if (!raw.size) return read_typed_elements(reader, tensor, count, value);
    if (raw.size != count * size)
        return FAIL(STOKER_INVALID, "it holds %zu bytes, but its shape needs %zu", raw.size, count * size);
    value->data = raw.at;
    if ((uintptr_t)raw.at % size) PUSH(reader->pool, reader->misaligned, value);
    return STOKER_OK;
}

static Status read_content(Reader *reader, Message tensor, Value *value) {
    const Numbers shape = {tensor, TENSOR_DIMS, WIRE_VARINT};
    const size_t rank = wire_count_numbers(shape);
    if (wire_present(wire_field(tensor, TENSOR_SEGMENT)))
        value->foreign = "stored in segments";
    else
        set_type(reader, value, wire_integer(tensor, TENSOR_TYPE, 0), rank);
    if (value->foreign) return STOKER_OK;
    if (!value->type) return FAIL(STOKER_INVALID, "it has no element type");

    int64_t dims[MAX_RANK] = {};
    wire_copy_numbers(shape, rank, sizeof *dims, dims);
    const int64_t count = element_count((int)rank, dims);
    if (count < 0) return FAIL(STOKER_INVALID, "its shape is negative or has more than 2^40 elements");
    value_set_shape(reader->graph, value, value->type, (int)rank, dims);
    return read_elements(reader, tensor, (size_t)count, value);
}

Status read_tensor(Reader *reader, Message tensor, Value **value) {
    *value = graph_value(reader->graph, read_text(reader, tensor, TENSOR_NAME));
    const Status status = read_content(reader, tensor, *value);
    return status ? FAIL(status, "tensor '%s': %s", (*value)->name, stoker_last_error()) : STOKER_OK;
}

typedef struct {
    char *to;
    const char *from;
    size_t size;
} Copy;

static void copy_part(void *copies, size_t item, int) {
    const Copy *copy = (const Copy *)copies + item;
    memcpy(copy->to, copy->from, copy->size);
}

static int64_t value_bytes(const Value *value) { return value_count(value) * (int64_t)stoker_type_size(value->type); }

// Three in four float32 tensors of a file are misaligned, so all cores share the copies. They go into one allocation,
// which can have huge pages.
void align_constants(Reader *reader) {
    size_t total = 0;
    FOR_EACH (value, reader->misaligned)
        if (__builtin_add_overflow(total, round_up(value_bytes(*value), COPY_ALIGNMENT), &total)) total = SIZE_MAX;
    char *to = pool_allocate(reader->pool, total, 1);
    VECTOR(Copy) copies = {};
    FOR_EACH (value, reader->misaligned) {
        const int64_t size = value_bytes(*value);
        const char *from = (*value)->data;
        for (int64_t done = 0; done < size; done += COPY_BYTES)
            PUSH(reader->pool, copies, (Copy){to + done, from + done, (size_t)min64(size - done, COPY_BYTES)});
        (*value)->data = to;
        to += round_up(size, COPY_ALIGNMENT);
    }
    workers_run(reader->workers, copies.count, copy_part, copies.at);
    reader->misaligned.count = 0;
}

// Exporters write these for "any size", on axes that have nothing to do with each other.
static bool is_placeholder(const char *name) {
    return !*name || strcmp(name, "?") == 0 || strcmp(name, "None") == 0 || strcmp(name, "-1") == 0;
}

static Ex read_dim(Reader *reader, Message dim, const Value *value, int axis) {
    const int64_t extent = wire_integer(dim, DIM_VALUE, -1);
    if (extent >= 0) return ex_integer(reader->graph->exprs, extent);
    const char *name = read_text(reader, dim, DIM_PARAM);
    if (is_placeholder(name)) name = pool_format(reader->pool, "%s:%d", value->name, axis);
    return ex_symbol(reader->graph->exprs, name);
}

// Null for a plain tensor.
static const char *container_kind(Message type) {
    if (wire_present(wire_field(type, TYPE_SEQUENCE))) return "a sequence";
    if (wire_present(wire_field(type, TYPE_MAP))) return "a map";
    if (wire_present(wire_field(type, TYPE_OPAQUE))) return "opaque";
    if (wire_present(wire_field(type, TYPE_SPARSE))) return "sparse";
    return wire_present(wire_field(type, TYPE_OPTIONAL)) ? "optional" : nullptr;
}

Status read_value_info(Reader *reader, Message info, Value **value) {
    Value *declared = *value = graph_value(reader->graph, read_text(reader, info, INFO_NAME));
    if (!*declared->name) return FAIL(STOKER_INVALID, "an input or output of the graph has no name");
    const Message type = wire_field(info, INFO_TYPE);
    declared->foreign = container_kind(type);
    if (declared->foreign) return STOKER_OK;

    const Message tensor = wire_field(type, TYPE_TENSOR), shape = wire_field(tensor, TENSOR_TYPE_SHAPE);
    size_t rank = 0;
    for (Message rest = shape, dim; wire_next(&rest, SHAPE_DIM, &dim); rank++)
        if (rank < MAX_RANK) declared->dims[rank] = read_dim(reader, dim, declared, (int)rank);
    set_type(reader, declared, wire_integer(tensor, TENSOR_TYPE_ELEMENT, 0), rank);
    if (wire_present(shape) && rank <= MAX_RANK) declared->rank = (int)rank;
    return STOKER_OK;
}
