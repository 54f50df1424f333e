// Reading the entropy-coded data of a JPEG, from any place in it. GCC and NVRTC both compile this.
//
// Nothing here trusts the data or the place. Each loop ends within the bits that it was asked for, or within one block.
#pragma once

#include "ops/jpeg_codes.h"

// Stuffing

// In the file, 0xFF is followed by a zero if it is data, by more 0xFF if it is filling, and else by a marker's code.
enum { JPEG_ESCAPE = 0xFF, JPEG_FIRST_RESTART = 0xD0, JPEG_RESTART_CODES = 8, JPEG_END_OF_IMAGE = 0xD9 };

OP_FUNCTION bool jpeg_is_marker(unsigned first, unsigned code) {
    return first == JPEG_ESCAPE && code && code != JPEG_ESCAPE;
}

OP_FUNCTION bool jpeg_is_restart(unsigned first, unsigned code) {
    return first == JPEG_ESCAPE && code - JPEG_FIRST_RESTART < JPEG_RESTART_CODES;
}

// Whether a marker is the one that must follow so many restarts: the next of them, or the picture's end.
OP_FUNCTION bool jpeg_is_in_turn(unsigned code, unsigned restarts, unsigned intervals) {
    if (restarts + 1 < intervals) return code == JPEG_FIRST_RESTART + (restarts % JPEG_RESTART_CODES);
    return code == JPEG_END_OF_IMAGE;
}

// Markers other than restarts are kept, so that no two of them have the same position.
OP_FUNCTION bool jpeg_is_kept(unsigned previous, unsigned byte, unsigned next) {
    if (byte == JPEG_ESCAPE) return next != JPEG_ESCAPE && !jpeg_is_restart(byte, next);
    return previous != JPEG_ESCAPE || (byte && !jpeg_is_restart(previous, byte));
}

// Positions count the bits that are kept. A block that starts at the end reads less than this many bytes after it.
enum { JPEG_OVERREAD = 512 };

typedef struct {
    const unsigned *words;  // the first bit of each is its highest
    const unsigned *starts; // of the intervals after the first
    unsigned end, intervals;
    unsigned second_pair, period; // after so many members their codes repeat
} JpegScan;

OP_FUNCTION unsigned jpeg_period(const JpegFrame *frame) { return frame->second_pair ? frame->member_count : 1; }

OP_FUNCTION unsigned jpeg_interval_end(const JpegScan *scan, unsigned interval) {
    return interval + 1 < scan->intervals ? jpeg_min(scan->starts[interval], scan->end) : scan->end;
}

// How many of the ascending numbers are not above `x`.
OP_FUNCTION unsigned jpeg_rank(const unsigned *numbers, unsigned count, unsigned x) {
    unsigned low = 0;
    for (unsigned high = count; low < high;) {
        const unsigned middle = (low + high) / 2;
        if (numbers[middle] <= x)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// Bits

// `spare` is the word after the other two. It is fetched while a table is looked at, so that a step waits for only one.
typedef struct {
    const unsigned *words;
    unsigned position, high, low, spare;
    bool has_spare;
} JpegBits;

OP_FUNCTION JpegBits jpeg_bits_at(const JpegScan *scan, unsigned position) {
    const unsigned *at = scan->words + (position / 32);
    const JpegBits bits = {scan->words, position, at[0], at[1], 0, false};
    return bits;
}

// The next 32 bits. It comes before each jpeg_pass().
OP_FUNCTION unsigned jpeg_window(JpegBits *bits) {
    if (!bits->has_spare) bits->spare = bits->words[(bits->position / 32) + 2];
    return (unsigned)(((unsigned long long)bits->high << 32 | bits->low) << bits->position % 32 >> 32);
}

OP_FUNCTION void jpeg_pass(JpegBits *bits, unsigned symbol) {
    const unsigned before = bits->position;
    bits->position += jpeg_bits(symbol);
    bits->has_spare = !((before ^ bits->position) & 32);
    bits->high = bits->has_spare ? bits->high : bits->low;
    bits->low = bits->has_spare ? bits->low : bits->spare;
}

// Walking, which finds where the blocks end

// Two walks that agree in the first three of these agree from there on.
typedef struct {
    unsigned position, place, member;
    unsigned blocks; // that have ended
    unsigned interval;
} JpegWalk;

OP_FUNCTION JpegWalk jpeg_walk_from(const JpegScan *scan, unsigned position, unsigned place, unsigned member) {
    const JpegWalk walk = {position, place, member, 0, jpeg_rank(scan->starts, scan->intervals - 1, position)};
    return walk;
}

OP_FUNCTION unsigned jpeg_dc_table(unsigned second_pair, unsigned member) {
    return (second_pair >> member & 1) * 2 * JPEG_TABLE;
}

// The step is free of branches, as the lanes of a warp end their blocks at different times.
OP_FUNCTION void jpeg_walk_within(const JpegScan *scan, const unsigned *entries, JpegWalk *walk, unsigned stop,
                                  unsigned limit, unsigned *ends, unsigned end_count) {
    JpegBits bits = jpeg_bits_at(scan, walk->position);
    unsigned ac_table = jpeg_dc_table(scan->second_pair, walk->member) + JPEG_TABLE;
    unsigned table = walk->place ? ac_table : ac_table - JPEG_TABLE;
    while (bits.position < stop) {
        const unsigned entry = entries[table + jpeg_entry_of(jpeg_window(&bits))];
        const unsigned next_member = walk->member + 1 == scan->period ? 0 : walk->member + 1;
        const unsigned next_table = jpeg_dc_table(scan->second_pair, next_member);
        // A block that is full ends with no symbol to say so, perhaps among those of the entry.
        const bool fits = walk->place + (jpeg_places(entry >> 16) % JPEG_AREA) < JPEG_AREA;
        const unsigned symbol = fits ? entry >> 16 : entry & 0xFFFF;
        jpeg_pass(&bits, symbol);
        walk->place += jpeg_places(symbol);
        const bool ended = walk->place >= JPEG_AREA;
        // What pads an interval to a whole byte is no block.
        const bool counts = ended && bits.position <= limit;
        if (counts && walk->blocks < end_count) ends[walk->blocks] = bits.position;
        walk->blocks += counts;
        table = ended ? next_table : ac_table;
        ac_table = ended ? next_table + JPEG_TABLE : ac_table;
        walk->member = ended ? next_member : walk->member;
        walk->place = ended ? 0 : walk->place;
    }
    walk->position = bits.position;
}

// Goes on to `stop`, or less than 32 bits past it, or to the scan's end. It notes the ends of blocks below `end_count`.
OP_FUNCTION void jpeg_walk(const JpegScan *scan, const unsigned *entries, JpegWalk *walk, unsigned stop, unsigned *ends,
                           unsigned end_count) {
    while (walk->position < jpeg_min(stop, scan->end)) {
        const unsigned limit = jpeg_interval_end(scan, walk->interval);
        const bool empty =
            limit <= walk->position; // only a damaged file has such an interval, and it may have millions
        jpeg_walk_within(scan, entries, walk, jpeg_min(stop, limit), limit, ends, end_count);
        if (walk->position < limit) return;
        walk->position = empty ? scan->end : limit;
        walk->place = walk->member = 0;
        walk->interval++;
    }
}

// Blocks, once their ends are known

// Where a block starts. `ends` may hold anything.
OP_FUNCTION unsigned jpeg_block_start(const JpegFrame *frame, const JpegScan *scan, const unsigned *ends,
                                      unsigned block) {
    if (block % frame->interval_blocks) return jpeg_min(ends[block - 1], scan->end);
    return block ? jpeg_interval_end(scan, (block / frame->interval_blocks) - 1) : 0;
}

// If this holds for every block, by induction they were all read as a reader from the start would have read them.
OP_FUNCTION bool jpeg_block_meets_next(const JpegFrame *frame, const JpegScan *scan, const unsigned *ends,
                                       unsigned block, unsigned end) {
    const bool last = (block + 1) % frame->interval_blocks == 0 || block + 1 == frame->blocks;
    return end <= jpeg_interval_end(scan, block / frame->interval_blocks) && (last || end == ends[block]);
}

// A DC coefficient is coded as the difference from the last of its plane. The sums of all three planes go into one
// number, so that one running sum serves them.
typedef unsigned long long JpegLevels;
enum { JPEG_LEVEL_BITS = 21 };

OP_FUNCTION JpegLevels jpeg_read_difference(const unsigned short *dc_symbols, JpegBits *bits, unsigned plane) {
    const unsigned window = jpeg_window(bits), symbol = dc_symbols[jpeg_entry_of(window)];
    jpeg_pass(bits, symbol);
    return (JpegLevels)(long long)jpeg_value(symbol, window) << (plane * JPEG_LEVEL_BITS);
}

OP_FUNCTION int jpeg_level(JpegLevels levels, unsigned plane) {
    const JpegLevels half = 1U << (JPEG_LEVEL_BITS - 1);
    const JpegLevels raised = levels + half + (half << JPEG_LEVEL_BITS) + (half << 2 * JPEG_LEVEL_BITS);
    return (int)(raised >> (plane * JPEG_LEVEL_BITS) & ((2 * half) - 1)) - (int)half;
}

// The coefficients of 64 samples have a norm of 1024 at most, before they are rounded. Up to this one, nothing
// overflows the 16 bits that libjpeg-turbo's transform works in.
enum { JPEG_MAX_NORM = 1440 };

// Stores a coefficient, and gives its square, or something too large.
OP_FUNCTION unsigned jpeg_dequantise(int value, unsigned quantiser, short *block) {
    const unsigned product = (unsigned)value * (quantiser >> 8);
    const unsigned size = jpeg_min(jpeg_min(product, 0 - product), 2 * JPEG_MAX_NORM);
    block[quantiser & 0xFF] = (short)product;
    return size * size;
}

// Reads the AC coefficients into a zeroed block. False if the block is one that no encoder writes.
OP_FUNCTION bool jpeg_read_block(const unsigned short *ac_symbols, const unsigned *quantisers, JpegBits *bits,
                                 int level, short *block) {
    unsigned squares = jpeg_dequantise(level, quantisers[0], block), place = 0;
    while (place < JPEG_AREA - 1) {
        const unsigned window = jpeg_window(bits), symbol = ac_symbols[jpeg_entry_of(window)];
        jpeg_pass(bits, symbol);
        if (jpeg_places(symbol) == JPEG_AREA) break;
        place += jpeg_places(symbol);
        squares += jpeg_dequantise(jpeg_value(symbol, window), quantisers[place % JPEG_AREA], block);
    }
    return place < JPEG_AREA && squares <= JPEG_MAX_NORM * JPEG_MAX_NORM && level == (short)level;
}
