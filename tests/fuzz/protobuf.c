// A mutator that keeps the lengths of nested messages right, so that most changes reach the operators' rules.
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "fuzz.h"
#include "onnx/wire.h"

enum { MOST_FIELDS = 256, MOST_DEPTH = 24, VARINT_BYTES = 10 };

// Offsets in a message. `content` is past the length, if there is one.
typedef struct {
    size_t start, value, content, end;
    uint64_t tag, number;
} Field;

static bool read_varint(const uint8_t *data, size_t size, size_t *at, uint64_t *number) {
    Numbers numbers = {.type = WIRE_VARINT, .packed = {&(Wire){}, {data + *at, size - *at}}};
    const bool read = *at < size && wire_next_number(&numbers, number);
    *at = size - numbers.packed.bytes.size;
    return read;
}

// 0 unless all of the bytes are fields.
static size_t split(const uint8_t *data, size_t size, Field fields[MOST_FIELDS]) {
    size_t count = 0;
    for (size_t at = 0; at < size && count < MOST_FIELDS; at = fields[count++].end) {
        Field *field = &fields[count];
        *field = (Field){at};
        if (!read_varint(data, size, &at, &field->tag)) return 0;
        const uint64_t type = field->tag & 7;
        field->value = at;
        if (type != WIRE_FIXED32 && ((type & ~WIRE_BYTES) || !read_varint(data, size, &at, &field->number))) return 0;
        const uint64_t length = type == WIRE_BYTES ? field->number : type == WIRE_FIXED32 ? 4 : 0;
        if (length > size - at) return 0;
        field->content = at;
        field->end = at + length;
    }
    return count;
}

static size_t write_varint(uint8_t *to, uint64_t number) {
    size_t size = 0;
    for (; number > 0x7F; number >>= 7) to[size++] = (uint8_t)(number | 0x80);
    to[size++] = (uint8_t)number;
    return size;
}

static uint64_t odd_number(unsigned *seed, uint64_t old) {
    static const int powers[] = {8, 16, 20, 26, 31, 32, 40, 62, 63};
    const uint64_t near = (uint64_t)(rand_r(seed) % 3) - 1, power = 1ULL << powers[rand_r(seed) % COUNT_OF(powers)];
    const uint64_t choices[] = {old + near, 0, rand_r(seed) % 14, -(uint64_t)(rand_r(seed) % 6), power + near, -power};
    return choices[rand_r(seed) % COUNT_OF(choices)];
}

static size_t mutate(unsigned *seed, uint8_t *data, size_t size, size_t room, int depth);

// Writes what is to follow the field's tag, into more room than the field has.
static size_t new_value(unsigned *seed, const uint8_t *data, const Field *field, uint8_t *to, size_t room, int depth) {
    const uint64_t type = field->tag & 7;
    if (type == WIRE_VARINT) return write_varint(to, odd_number(seed, field->number));
    uint8_t *content = memcpy(to + VARINT_BYTES, data + field->content, field->end - field->content);
    size_t size = field->end - field->content;
    if (size && size % sizeof(uint64_t) == 0 && size <= 64 && rand_r(seed) % 2) // the raw data of a shape or an axis
        memcpy(content + (rand_r(seed) % size / 8 * 8), &(uint64_t){odd_number(seed, content[0])}, sizeof(uint64_t));
    else if (type == WIRE_BYTES)
        size = mutate(seed, content, size, room - VARINT_BYTES, depth + 1);
    else
        (void)LLVMFuzzerMutate(content, size, size);
    const size_t length = type == WIRE_BYTES ? write_varint(to, size) : 0;
    memmove(to + length, content, size);
    return length + size;
}

static size_t mutate(unsigned *seed, uint8_t *data, size_t size, size_t room, int depth) {
    Field fields[MOST_FIELDS];
    const size_t count = depth < MOST_DEPTH && rand_r(seed) % 50 ? split(data, size, fields) : 0;
    if (!count) return LLVMFuzzerMutate(data, size, (size_t)min64((int64_t)room, (int64_t)size + 16));
    const Field *field = &fields[rand_r(seed) % count];
    if (!depth && rand_r(seed) % 8) // most of a model's fields matter little beside its graph
        for (const Field *other = fields; other < fields + count; other++)
            if (other->end - other->start > field->end - field->start) field = other;
    const Field *other = &fields[rand_r(seed) % count];
    const size_t most = room + (2 * (size_t)VARINT_BYTES);
    uint8_t *made = malloc(most);
    size_t from = field->start, to = field->end, length = 0;
    const int choice = rand_r(seed) % 24;
    if (choice > 2) {
        from = field->value;
        length = new_value(seed, data, field, made, most, depth);
    } else if (choice) { // another field comes before it, or in its place
        to = choice == 1 ? from : to;
        length = other->end - other->start;
        memcpy(made, data + other->start, length);
    }
    if (size - (to - from) + length <= room) {
        memmove(data + from + length, data + to, size - to);
        memcpy(data + from, made, length);
        size += length - (to - from);
    }
    free(made);
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    return mutate(&seed, data, size, room, 0);
}
