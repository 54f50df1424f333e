// nvJPEG, opened at run time and used on the card's context and on streams of ours.
#pragma once

#include "cuda/card.h"
#include "ops/jpeg_frame.h"

typedef struct Nvjpeg Nvjpeg;
// It serves one thread at a time.
typedef struct NvjpegLane NvjpegLane;

// Each lives until `pool` is destroyed. STOKER_DEVICE if nvJPEG cannot be loaded.
Status nvjpeg_open(Pool *pool, Card *card, Nvjpeg **nvjpeg);
Status nvjpeg_lane_open(Pool *pool, Nvjpeg *nvjpeg, NvjpegLane **lane);

// Whether it is what cameras write: YCbCr, with the chroma at full or half resolution along each axis.
bool nvjpeg_takes(const JpegFrame *frame);

// Writes the frame's planes and waits. After a failure the file is for libjpeg-turbo.
Status nvjpeg_decode(NvjpegLane *lane, stoker_picture file, const JpegFrame *frame, uint8_t *samples);
