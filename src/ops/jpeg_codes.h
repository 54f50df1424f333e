// Huffman codes as tables that take one look for a word of any length. GCC and NVRTC both compile this.
#pragma once

#include "ops/jpeg_frame.h"

// The long words of a canonical code lie at the top of its range. So a table is indexed by the next 10 bits, or by 13
// from JPEG_FINE on, or by all 16 from JPEG_FINEST on. The offsets make the three parts meet.
enum {
    JPEG_FINE = 0xF000,
    JPEG_FINEST = 0xFE00,
    JPEG_FINE_OFFSET = (JPEG_FINE >> 3) - (JPEG_FINE >> 6),
    JPEG_FINEST_OFFSET = JPEG_FINEST - ((JPEG_FINEST >> 3) - JPEG_FINE_OFFSET),
    JPEG_TABLE = 0x10000 - JPEG_FINEST_OFFSET,
    JPEG_ENTRIES = JPEG_CODES * JPEG_TABLE
};

// `window` is the next 32 bits of the scan.
OP_FUNCTION unsigned jpeg_entry_of(unsigned window) {
    const int fine = jpeg_max((int)(window >> 19) - JPEG_FINE_OFFSET, (int)(window >> 16) - JPEG_FINEST_OFFSET);
    return (unsigned)jpeg_max((int)(window >> 22), fine);
}

// Whether a code is one that libjpeg accepts, and that a table can hold.
OP_FUNCTION bool jpeg_code_fits(const JpegCode *code, bool is_dc) {
    unsigned used = 0, words = 0;
    for (int length = 1; length <= JPEG_CODE_BITS; length++) {
        const unsigned count = code->counts[length - 1];
        if (count && used < (length > 13 ? JPEG_FINEST : length > 10 ? JPEG_FINE : 0U)) return false;
        used += count << (JPEG_CODE_BITS - length);
        words += count;
    }
    if (used >> JPEG_CODE_BITS || words > sizeof code->symbols) return false;
    for (unsigned i = 0; is_dc && i < words; i++)
        if (code->symbols[i] > 15) return false;
    return true;
}

// A symbol is 16 bits: how many bits it takes with its value, how many of those are the value, and how many places it
// moves on in its block. JPEG_AREA places end any block.
OP_FUNCTION unsigned jpeg_symbol(unsigned bits, unsigned size, unsigned places) {
    return bits | size << 5 | places << 9;
}
OP_FUNCTION unsigned jpeg_bits(unsigned symbol) { return symbol & 31; }
OP_FUNCTION unsigned jpeg_size(unsigned symbol) { return symbol >> 5 & 15; }
OP_FUNCTION unsigned jpeg_places(unsigned symbol) { return symbol >> 9; }

OP_FUNCTION int jpeg_value(unsigned symbol, unsigned window) {
    const unsigned mask = (1U << jpeg_size(symbol)) - 1, value = window >> (32 - jpeg_bits(symbol)) & mask;
    return (int)value - (value > mask / 2 ? 0 : (int)mask);
}

// The symbol at the top of `window`. What is no word reads as a value that is too large for any block.
OP_FUNCTION unsigned jpeg_search(const JpegCode *code, bool is_dc, unsigned window) {
    unsigned first = 0, earlier = 0;
    for (unsigned length = 1; length <= JPEG_CODE_BITS; length++) {
        const unsigned count = code->counts[length - 1], rank = (window >> (32 - length)) - first;
        if (rank < count) {
            const unsigned size = code->symbols[earlier + rank] & 15U, zeros = code->symbols[earlier + rank] >> 4U;
            return jpeg_symbol(length + size, size, is_dc || size || zeros == 15 ? zeros + 1 : JPEG_AREA);
        }
        first = (first + count) << 1;
        earlier += count;
    }
    return jpeg_symbol(JPEG_CODE_BITS, 15, 1);
}

// One of the JPEG_ENTRIES. Its low half is the next symbol. Its high half, for those who skip the values, stands for
// all the symbols of one block that the entry's bits decide.
OP_FUNCTION unsigned jpeg_entry(const JpegCode *codes, unsigned index) {
    const unsigned table = index / JPEG_TABLE, entry = index % JPEG_TABLE;
    const unsigned known = entry < JPEG_FINE >> 6 ? 10 : entry < JPEG_FINEST - JPEG_FINEST_OFFSET ? 13 : 16;
    const unsigned offset = known == 10 ? 0 : known == 13 ? JPEG_FINE_OFFSET : JPEG_FINEST_OFFSET;
    const unsigned window = (entry + offset) << (32 - known);
    const unsigned first = jpeg_search(&codes[table], table % 2 == 0, window);
    unsigned bits = jpeg_bits(first), places = jpeg_places(first);
    while (bits < known && places < JPEG_AREA - 16) {
        const unsigned next = jpeg_search(&codes[table | 1], false, window << bits);
        if (jpeg_size(next) == 15 || bits + jpeg_bits(next) - jpeg_size(next) > known) break;
        bits += jpeg_bits(next);
        places += jpeg_places(next);
    }
    return first | jpeg_symbol(bits, 0, places) << 16;
}
