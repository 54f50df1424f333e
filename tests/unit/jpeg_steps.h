// The steps that the JPEG kernels are made of, run in turn on the host and judged by libjpeg-turbo.
#pragma once

#undef NDEBUG
#include <assert.h>
#include <stdlib.h>

#include "image/formats.h"
#include "ops/jpeg_pixels.h"
#include "ops/jpeg_scan.h"

enum { MOST_BYTES = 1 << 16, MOST_BLOCKS = 1024 };

typedef struct {
    unsigned words[(MOST_BYTES + JPEG_OVERREAD) / 4], starts[MOST_BLOCKS], ends[MOST_BLOCKS];
    unsigned entries[JPEG_ENTRIES];
    unsigned short symbols[JPEG_ENTRIES];
    unsigned long long samples[MOST_BLOCKS * JPEG_AREA / 8];
} Work;

// The scan is empty if its markers are out of turn.
static JpegScan unstuff(stoker_picture file, const PictureHeader *header, Work *work) {
    const JpegFrame *frame = &header->frame;
    JpegScan scan = {work->words, work->starts, 0, frame->intervals, frame->second_pair, jpeg_period(frame)};
    const uint8_t *bytes = file.data;
    unsigned kept = 0, restarts = 0;
    for (size_t i = header->scan_start; i + 1 < file.bytes; i++) {
        if (jpeg_is_marker(bytes[i], bytes[i + 1])) {
            if (!jpeg_is_in_turn(bytes[i + 1], restarts, frame->intervals)) break;
            work->starts[restarts++] = 8 * kept;
            if (restarts == frame->intervals) return scan.end = 8 * kept, scan;
        }
        const unsigned previous = i > header->scan_start ? bytes[i - 1] : 0; // as the scan is staged
        if (jpeg_is_kept(previous, bytes[i], bytes[i + 1])) ((uint8_t *)work->words)[kept++ ^ 3] = bytes[i];
    }
    return scan;
}

// Each piece starts from no more than what a node keeps.
static void find_ends(unsigned *seed, const JpegFrame *frame, const JpegScan *scan, Work *work) {
    for (unsigned i = 0; i < JPEG_ENTRIES; i++) {
        work->entries[i] = jpeg_entry(frame->codes, i);
        work->symbols[i] = (unsigned short)work->entries[i];
    }
    JpegWalk walk = {};
    for (unsigned stop = 0; stop < scan->end;) {
        const unsigned blocks = walk.blocks;
        walk = jpeg_walk_from(scan, walk.position, walk.place, walk.member);
        walk.blocks = blocks;
        stop += 32 * (unsigned)(1 + (rand_r(seed) % 8));
        jpeg_walk(scan, work->entries, &walk, stop, work->ends, frame->blocks);
    }
}

// False on any doubt.
static bool read_blocks(const JpegFrame *frame, const JpegScan *scan, Work *work) {
    bool sure = true;
    JpegLevels levels = 0;
    for (unsigned block = 0; block < frame->blocks; block++) {
        const unsigned member = block % frame->member_count, plane = frame->members[member].plane;
        const unsigned short *symbols = work->symbols + jpeg_dc_table(frame->second_pair, member);
        JpegBits bits = jpeg_bits_at(scan, jpeg_block_start(frame, scan, work->ends, block));
        levels = (block % frame->interval_blocks ? levels : 0) + jpeg_read_difference(symbols, &bits, plane);
        short coefficients[JPEG_AREA] = {};
        sure &= jpeg_read_block(symbols + JPEG_TABLE, frame->quantisers[plane], &bits, jpeg_level(levels, plane),
                                coefficients);
        sure &= jpeg_block_meets_next(frame, scan, work->ends, block, bits.position);
        jpeg_transform(frame, block, coefficients, (unsigned char *)work->samples);
    }
    return sure;
}

// Whether the steps vouch for the file. If they do, libjpeg-turbo must accept it, with the same pixels.
static bool decodes(unsigned *seed, stoker_picture file, const PictureHeader *header) {
    static Work work; // it keeps the last picture's data, as a GPU's memory does
    const JpegScan scan = unstuff(file, header, &work);
    find_ends(seed, &header->frame, &scan, &work);
    if (!read_blocks(&header->frame, &scan, &work)) return false;
    const stoker_image wanted = {header->size[AXIS_X], header->size[AXIS_Y], malloc(picture_bytes(header))};
    const Status status = header->decode(file, header, wanted.pixels);
    assert(status == STOKER_OK);
    for (int y = 0; y < wanted.height; y++) {
        for (int x = 0; x < wanted.width; x += JPEG_RUN) {
            int channels[JPEG_PLANES][JPEG_RUN];
            jpeg_pixels(&header->frame.layout, (const unsigned char *)work.samples, x, y, channels);
            for (int i = 0; i < 3 * JPEG_RUN && x + (i / 3) < wanted.width; i++)
                assert(channels[i % 3][i / 3] == wanted.pixels[(3 * ((y * wanted.width) + x)) + i]);
        }
    }
    free(wanted.pixels);
    return true;
}
