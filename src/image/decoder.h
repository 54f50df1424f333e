// Decodes batches of picture files into the memory of a device, be it the CPU or a GPU.
//
// A batch is started, and later finished. With two, one is decoded while a model reads the other. A batch serves one
// thread at a time, and once it has met as much work it allocates nothing but what the host's libraries do.
#pragma once

#include "base/workers.h"
#include "image/raster.h"
#include "plan/executor.h"

typedef struct Decoder Decoder;
typedef struct Batch Batch;

// What became of one file.
typedef struct {
    Verdict verdict;
    stoker_decoder decoder;
    Raster raster; // those of a batch share one allocation
    bool revised;  // batch_finish() changed the status or the pixels, though never the raster's place or size
} Decoded;

// Each lives until `pool` is destroyed, and must not outlive what it was made from. They need guarded().
// `workers` does the host's share; it may be null, and may have other work too. The first call builds the kernels.
Status decoder_open(Pool *pool, Device *device, stoker_decoder wanted, Workers *workers, Decoder **decoder);
Status batch_open(Pool *pool, Decoder *decoder, Batch **batch);

// Does the host's share and queues the GPU's. The rasters of the batch's previous use end here. The array `files` is
// copied, but the bytes must stay until batch_finish(). These two fail only if the device or the memory does: a bad
// file fails its own item.
Status batch_start(Batch *batch, const stoker_picture *files, size_t count);
Status batch_finish(Batch *batch);

// Valid from batch_start() on. Work that is ordered after batch_stream() may read the rasters at once, with no wait on
// the host; what it made of an item counts unless batch_finish() then marks that as revised.
const Decoded *batch_item(const Batch *batch, size_t item);
// For stoker_session_wait() or stoker_session_set_stream(); null on the CPU.
void *batch_stream(const Batch *batch);

// Later starts write nothing until the work that is now queued on a CUDA stream is done. It returns at once.
Status batch_wait(Batch *batch, void *stream);

// Trades a finished batch's allocation for another one of its device, or for an empty one. The items stay as they are.
void batch_trade(Batch *batch, Scratch *memory);
// Frees such an allocation, after what the batch waits for. Any thread may call it.
void batch_free(const Batch *batch, Scratch *memory);
// Frees the memory of a finished batch's pixels, so its rasters end here.
void batch_trim(Batch *batch);
