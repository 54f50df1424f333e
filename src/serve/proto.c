#include "serve/proto.h"

#include <string.h>

enum { MAX_HEAD = 20 };

static size_t write_varint(unsigned char *to, uint64_t value) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7U) to[size++] = (unsigned char)(value | 0x80U);
    to[size] = (unsigned char)value;
    return size + 1;
}

// A tag, and then a value or a length.
static size_t write_head(unsigned char head[MAX_HEAD], int number, WireType type, uint64_t value) {
    const size_t size = write_varint(head, ((uint64_t)number << 3U) | type);
    return size + write_varint(head + size, value);
}

void proto_integer(Buffer *out, int number, uint64_t value) {
    unsigned char head[MAX_HEAD];
    buffer_put(out, head, write_head(head, number, WIRE_VARINT, value));
}

void proto_bytes(Buffer *out, int number, const void *bytes, size_t size) {
    unsigned char head[MAX_HEAD];
    buffer_put(out, head, write_head(head, number, WIRE_BYTES, size));
    buffer_put(out, bytes, size);
}

// A client refuses the whole message if a string is not UTF-8.
void proto_text(Buffer *out, int number, const char *text) {
    json_t *valid = cli_json_text(text);
    proto_bytes(out, number, json_string_value(valid), json_string_length(valid));
    json_decref(valid);
}

void proto_enclose(Buffer *out, int number, size_t start) {
    unsigned char head[MAX_HEAD];
    const size_t length = out->size - start, size = write_head(head, number, WIRE_BYTES, length);
    if (!buffer_extend(out, size)) return;
    memmove(out->at + start + size, out->at + start, length);
    memcpy(out->at + start, head, size);
}

static void write_value(Buffer *out, const Field *field, json_t *value) {
    const size_t start = out->size;
    if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) write_value(out, field, json_array_get(value, i));
    } else if (field->is_map) {
        for (void *entry = json_object_iter(value); entry; entry = json_object_iter_next(value, entry)) {
            const size_t own = out->size;
            proto_text(out, 1, json_object_iter_key(entry));
            write_value(out, &(Field){.number = 2, .fields = field->fields}, json_object_iter_value(entry));
            proto_enclose(out, field->number, own);
        }
    } else if (field->fields) {
        proto_json(out, field->fields, value);
        proto_enclose(out, field->number, start);
    } else if (field->words) {
        for (uint64_t i = 0; field->words[i]; i++)
            if (strcmp(field->words[i], json_string_value(value)) == 0) proto_integer(out, field->number, i);
    } else if (json_is_string(value)) {
        proto_text(out, field->number, json_string_value(value));
    } else {
        proto_integer(out, field->number, json_is_true(value) ? 1 : (uint64_t)json_integer_value(value));
    }
}

void proto_json(Buffer *out, const Field *fields, const json_t *object) {
    for (const Field *field = fields; field->name; field++) {
        json_t *value = *field->name ? json_object_get(object, field->name) : (json_t *)object;
        if (value) write_value(out, field, value);
    }
}
