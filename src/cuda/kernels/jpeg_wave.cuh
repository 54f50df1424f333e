// What the JPEG kernels are told. The host writes it, so it keeps to the C that GCC and NVRTC both compile.
//
// A wave is the pictures of one set of launches. Its upload is a JpegWave, the rest of this description, and then each
// scan as the file has it. Each scan starts a chunk, and zeros come before and after it.
#pragma once

#include "ops/jpeg_scan.h"

// The grids of the kernels. A picture has a run of thread blocks in each, and these are what one block takes.
enum {
    GRID_CHUNKS, // JPEG_CHUNK bytes of a scan, or after those JPEG_THREADS of the entries of the tables
    GRID_NODES,  // as many pieces of a scan as have a thread for each of their guesses
    GRID_BLOCKS, // JPEG_BLOCK_THREADS blocks of samples
    GRID_PIXELS, // JPEG_TILE pixels across and down
    GRID_COUNT
};
enum { JPEG_THREADS = 256, JPEG_BLOCK_THREADS = 128, JPEG_CHUNK = 16 * JPEG_THREADS, JPEG_TILE = 64 };

// A node is a guess at the state in which a walk enters a piece. Its link leads to a later node.
typedef struct {
    unsigned node, blocks; // the second have ended on the way
} JpegLink;

typedef struct {
    JpegFrame frame;
    unsigned first_chunk, chunks; // of the upload
    unsigned piece_bits, lead_bits, guesses;
    // Twice the bytes that are kept before the first marker that is not a restart in its turn, plus one if
    // that is the picture's end in its turn.
    unsigned ending;

    unsigned *words, *starts;
    unsigned *entries;
    unsigned short *symbols; // the low halves of the entries
    unsigned short *states;  // of the nodes
    JpegLink *links, *exits; // the second lead out of a thread block's nodes
    unsigned *ends;          // of the blocks
    JpegLevels *levels;      // what each thread block passes on to the next
    unsigned char *samples, *pixels;
    int *doubt; // in the host's memory; it is set if the pixels may not be libjpeg-turbo's
} JpegJob;

typedef struct {
    JpegJob *jobs;
    const unsigned *firsts[GRID_COUNT]; // each job's first thread block
    unsigned count;
} JpegWave;
