// Decoding of fields. Every read is checked against the end of the message that holds it.
#include "onnx/wire.h"

#include <string.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied from the file as they are");

typedef struct {
    const unsigned char *start;
    uint64_t type;
    uint64_t bits; // of a number
    Message content;
} Field;

static bool damaged(Wire *wire, const unsigned char *where, bool overrun) {
    if (!wire->damage) *wire = (Wire){where, overrun};
    return false;
}

static bool take_bytes(Message *rest, uint64_t size, Bytes *bytes) {
    if (size > rest->bytes.size) {
        (void)damaged(rest->wire, rest->bytes.at, true);
        return false;
    }
    *bytes = (Bytes){rest->bytes.at, size};
    rest->bytes = (Bytes){rest->bytes.at + size, rest->bytes.size - size};
    return true;
}

static bool take_number(Message *rest, uint64_t type, uint64_t *bits) {
    Bytes taken;
    *bits = 0;
    if (type == WIRE_FIXED32 || type == WIRE_FIXED64) {
        if (!take_bytes(rest, type == WIRE_FIXED32 ? 4 : 8, &taken)) return false;
        memcpy(bits, taken.at, taken.size);
        return true;
    }
    for (unsigned shift = 0; type == WIRE_VARINT && shift < 64; shift += 7) {
        if (!take_bytes(rest, 1, &taken)) return false;
        *bits |= (uint64_t)(*taken.at & 0x7FU) << shift;
        if (*taken.at < 0x80) return true;
    }
    return damaged(rest->wire, rest->bytes.at, false);
}

// Skips to the next field numbered `number`, and takes it.
static bool take_field(Message *rest, int number, Field *field) {
    while (rest->bytes.size && !rest->wire->damage) {
        uint64_t tag;
        *field = (Field){.start = rest->bytes.at, .content = {rest->wire}};
        if (!take_number(rest, WIRE_VARINT, &tag)) return false;
        if (tag >> 3U == 0) return damaged(rest->wire, field->start, false);
        field->type = tag & 7U;
        if (!take_number(rest, field->type == WIRE_BYTES ? WIRE_VARINT : field->type, &field->bits)) return false;
        if (field->type == WIRE_BYTES && !take_bytes(rest, field->bits, &field->content.bytes)) return false;
        if (tag >> 3U == (uint64_t)number) return true;
    }
    return false;
}

static bool has_type(const Field *field, WireType type) {
    return field->type == type || damaged(field->content.wire, field->start, false);
}

bool wire_next(Message *rest, int number, Message *field) {
    Field taken;
    if (!take_field(rest, number, &taken) || !has_type(&taken, WIRE_BYTES)) return false;
    *field = taken.content;
    return true;
}

Message wire_field(Message message, int number) {
    Message field = {message.wire}, second;
    // Protocol Buffers would merge the two. No exporter relies on that, and to take either alone would misread the
    // file.
    if (wire_next(&message, number, &field) && wire_next(&message, number, &second))
        damaged(message.wire, second.bytes.at, false);
    return field;
}

int64_t wire_integer(Message message, int number, int64_t absent) {
    int64_t value = absent;
    Field field;
    while (take_field(&message, number, &field) && has_type(&field, WIRE_VARINT)) value = (int64_t)field.bits;
    return value;
}

bool wire_next_number(Numbers *numbers, uint64_t *bits) {
    while (!numbers->packed.bytes.size) {
        Field field;
        if (!take_field(&numbers->rest, numbers->number, &field)) return false;
        *bits = field.bits;
        if (field.type != WIRE_BYTES) return has_type(&field, numbers->type);
        numbers->packed = field.content;
    }
    return take_number(&numbers->packed, numbers->type, bits);
}

size_t wire_count_numbers(Numbers numbers) {
    size_t count = 0;
    for (uint64_t bits; wire_next_number(&numbers, &bits);) count++;
    return count;
}

void wire_copy_numbers(Numbers numbers, size_t count, size_t size, void *array) {
    uint64_t bits;
    for (size_t i = 0; i < count && wire_next_number(&numbers, &bits); i++)
        memcpy((char *)array + (i * size), &bits, size);
}
