// The Protocol Buffers wire format, read in place.
//
// A message is a range of bytes, and each look-up walks its fields without entering them. Nothing here recurses or
// allocates, so nesting costs nothing and a fixed number of look-ups a message takes linear time. Damage is sticky: the
// first bad byte is noted in the Wire, and from then on every field is absent. So callers check once, at the end.
#pragma once

#include <stdint.h>

#include "base/files.h"

typedef struct {
    const unsigned char *damage; // null while all is well
    bool overrun;                // the damage is a field that runs past the end of its message
} Wire;

// An absent message has a null `bytes.at`, and no fields.
typedef struct {
    Wire *wire;
    Bytes bytes;
} Message;

typedef enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } WireType;

static inline bool wire_present(Message message) { return message.bytes.at != nullptr; }

// Takes the next length-delimited field numbered `number` from the front of `*rest`. False when none is left.
bool wire_next(Message *rest, int number, Message *field);
// A length-delimited field that is not repeated: a message, a string or bytes.
Message wire_field(Message message, int number);
int64_t wire_integer(Message message, int number, int64_t absent);

// The elements of a repeated number, packed or not or both: `Numbers numbers = {message, number, type}`.
typedef struct {
    Message rest;
    int number;
    WireType type;
    Message packed;
} Numbers;

// The next element's bits. False when none is left.
bool wire_next_number(Numbers *numbers, uint64_t *bits);
size_t wire_count_numbers(Numbers numbers);
// Stores the low `size` bytes of each of the first `count` elements in an array.
void wire_copy_numbers(Numbers numbers, size_t count, size_t size, void *array);
