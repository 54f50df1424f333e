// A node's attributes. Inside a function, one may refer to an attribute of the call.
#include "onnx/reader.h"

// No operator has more; with a limit, looking them up one by one is cheap.
enum { MAX_ATTRIBUTES = 256 };

// AttributeProto's fields, and the numbers in its field `type`.
enum { FIELD_F = 2, FIELD_I, FIELD_S, FIELD_T };
enum { FIELD_FLOATS = 7, FIELD_INTS, FIELD_STRINGS };
enum { FIELD_TYPE = 20 };
enum { KIND_FLOAT = 1, KIND_INT, KIND_STRING, KIND_TENSOR, KIND_GRAPH, KIND_FLOATS, KIND_INTS, KIND_STRINGS };

Message resolve_attribute(Reader *reader, Message attribute) {
    const Call *call = reader->scope->call;
    const Message reference = wire_field(attribute, ATTRIBUTE_REFERENCE);
    if (!call || !reference.bytes.size) return attribute;
    const Message *given = table_get(&call->attributes, read_string(reader, reference));
    return given ? *given : (Message){attribute.wire};
}

bool attribute_is_graph(Message attribute) { return wire_integer(attribute, FIELD_TYPE, 0) == KIND_GRAPH; }

// With `single`, the result is one number: zero if the writer left it out, as the default.
static const void *read_numbers(Reader *reader, Numbers numbers, bool single, size_t size, size_t *count) {
    *count = single ? 1 : wire_count_numbers(numbers);
    void *array = pool_allocate(reader->pool, *count, size);
    wire_copy_numbers(numbers, *count, size, array);
    return array;
}

static void read_texts(Reader *reader, Message proto, Attribute *attribute) {
    VECTOR(const char *) texts = {};
    for (Message text; wire_next(&proto, FIELD_STRINGS, &text);) PUSH(reader->pool, texts, read_string(reader, text));
    *attribute = (Attribute){attribute->name, ATTRIBUTE_TEXTS, texts.count, .texts = texts.at};
}

static Status read_attribute(Reader *reader, const char *name, Message proto, Node *node) {
    Attribute attribute = {.name = name, .kind = ATTRIBUTE_OTHER, .count = 1};
    if (node_attribute(node, name)) return FAIL(STOKER_INVALID, "it has two attributes '%s'", name);
    if (node->attributes.count == MAX_ATTRIBUTES)
        return FAIL(STOKER_UNSUPPORTED, "it has more than %d attributes", MAX_ATTRIBUTES);

    const int64_t kind = wire_integer(proto, FIELD_TYPE, 0);
    if (kind == KIND_INT || kind == KIND_INTS) {
        const Numbers numbers = {proto, kind == KIND_INT ? FIELD_I : FIELD_INTS, WIRE_VARINT};
        attribute.kind = ATTRIBUTE_INTEGERS;
        attribute.integers = read_numbers(reader, numbers, kind == KIND_INT, sizeof(int64_t), &attribute.count);
    } else if (kind == KIND_FLOAT || kind == KIND_FLOATS) {
        const Numbers numbers = {proto, kind == KIND_FLOAT ? FIELD_F : FIELD_FLOATS, WIRE_FIXED32};
        attribute.kind = ATTRIBUTE_REALS;
        attribute.reals = read_numbers(reader, numbers, kind == KIND_FLOAT, sizeof(float), &attribute.count);
    } else if (kind == KIND_STRING) {
        attribute.kind = ATTRIBUTE_TEXT;
        attribute.text = read_text(reader, proto, FIELD_S);
    } else if (kind == KIND_STRINGS) {
        read_texts(reader, proto, &attribute);
    } else if (kind == KIND_GRAPH) {
        attribute.kind = ATTRIBUTE_BODY;
        TRY(read_body(reader, wire_field(proto, ATTRIBUTE_GRAPH), node, &attribute.body));
    } else if (kind == KIND_TENSOR) {
        TRY(read_tensor(reader, wire_field(proto, FIELD_T), &attribute.tensor));
        align_constants(reader);
        const char *foreign = attribute.tensor->foreign;
        if (foreign)
            node->refusal = pool_format(reader->pool, "attribute '%s' is %s", name, foreign);
        else
            attribute.kind = ATTRIBUTE_TENSOR;
    }
    PUSH(reader->pool, node->attributes, attribute);
    return STOKER_OK;
}

static Status read_some(Reader *reader, Message proto, Node *node, bool graphs) {
    for (Message spelt; wire_next(&proto, NODE_ATTRIBUTE, &spelt);) {
        if (!reader->scope->call && wire_field(spelt, ATTRIBUTE_REFERENCE).bytes.size)
            return FAIL(STOKER_INVALID, "its attribute '%s' refers to that of a function, but it is in none",
                        read_text(reader, spelt, ATTRIBUTE_NAME));
        const Message meant = resolve_attribute(reader, spelt);
        if (!wire_present(meant) || attribute_is_graph(meant) != graphs) continue;
        if (meant.bytes.at != spelt.bytes.at) TRY(count_inlined(reader, meant.bytes.size));
        TRY(read_attribute(reader, read_text(reader, spelt, ATTRIBUTE_NAME), meant, node));
    }
    return STOKER_OK;
}

Status read_attributes(Reader *reader, Message proto, Node *node) { return read_some(reader, proto, node, false); }
Status read_bodies(Reader *reader, Message proto, Node *node) { return read_some(reader, proto, node, true); }
