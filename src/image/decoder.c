// A batch goes through three stages: every header is read, the rasters are laid out, and the files are decoded.
#include "image/decoder.h"

#include <stdio.h>
#include <stdlib.h>

#include "cuda/gpu_picture.h"

struct Decoder {
    Device *device;
    Workers *workers;
};

typedef struct {
    stoker_picture file;
    Decoded decoded;
} Item;

struct Batch {
    Decoder *decoder;
    Stream *stream; // null on the CPU
    Scratch memory, items;
    size_t count, used;
    struct {
        Scratch stored, upright;
    } desks[MAX_WORKERS];
};

Status decoder_open(Pool *pool, Device *device, stoker_decoder wanted, Workers *workers, Decoder **decoder) {
    if ((unsigned)wanted > STOKER_DECODER_STOKER) return FAIL(STOKER_INVALID, "%d is no stoker_decoder", (int)wanted);
    if (wanted > STOKER_DECODER_LIBJPEG && !device->executor->gpu)
        return FAIL(STOKER_INVALID, "%s needs a GPU, but the device is the CPU",
                    wanted == STOKER_DECODER_NVJPEG ? "nvJPEG" : "Stoker's own decoder");
    *decoder = NEW(pool, Decoder);
    **decoder = (Decoder){device, workers};
    GpuDecoder *nvjpeg;
    return wanted == STOKER_DECODER_NVJPEG ? gpu_decoder_open(pool, device, &nvjpeg) : STOKER_OK;
}

void decoder_free(const Decoder *decoder, Scratch *memory) {
    Device *device = decoder->device;
    if (!device->executor->gpu)
        free(memory->at);
    else if (memory->at)
        device->executor->free(device, memory->at);
    *memory = (Scratch){};
}

static void close_batch(void *resource) {
    Batch *batch = resource;
    decoder_free(batch->decoder, &batch->memory);
    free(batch->items.at);
    for (int i = 0; i < MAX_WORKERS; i++) {
        free(batch->desks[i].stored.at);
        free(batch->desks[i].upright.at);
    }
}

Status batch_open(Pool *pool, Decoder *decoder, Batch **batch) {
    Batch *made = *batch = NEW(pool, Batch);
    made->decoder = decoder;
    pool_defer(pool, close_batch, made);
    const Executor *executor = decoder->device->executor;
    return executor->gpu ? executor->open_stream(pool, decoder->device, &made->stream) : STOKER_OK;
}

static Item *item_at(const Batch *batch, size_t item) { return (Item *)batch->items.at + item; }

static void record(Decoded *decoded, Status status) {
    decoded->status = status;
    if (status != STOKER_OK) (void)snprintf(decoded->error, sizeof decoded->error, "%s", stoker_last_error());
}

static void describe(void *context, size_t index, int) {
    Item *item = item_at(context, index);
    JpegHeader header;
    record(&item->decoded, jpeg_describe(item->file, &header));
    if (item->decoded.status != STOKER_OK) return;
    const int upright[] = {header.size[stored_axis(header.orientation, AXIS_X)],
                           header.size[stored_axis(header.orientation, AXIS_Y)]};
    item->decoded.raster = raster_rgb(nullptr, upright, 1);
}

static Status lay_out(Batch *batch) {
    Device *device = batch->decoder->device;
    batch->used = 0;
    for (size_t i = 0; i < batch->count; i++)
        batch->used += (size_t)round_up((int64_t)item_at(batch, i)->decoded.raster.bytes, RASTER_ALIGNMENT);
    if (!batch->stream) {
        TRY(scratch_reserve(&batch->memory, batch->used, 1));
    } else if (batch->used > batch->memory.room) {
        decoder_free(batch->decoder, &batch->memory);
        TRY(device->executor->allocate(device, 2 * batch->used, &batch->memory.at));
        batch->memory.room = 2 * batch->used;
    }
    for (size_t i = 0, start = 0; i < batch->count && batch->used; i++) {
        Raster *raster = &item_at(batch, i)->decoded.raster;
        raster->data = (uint8_t *)batch->memory.at + start;
        raster->memory = batch->stream ? STOKER_GPU : STOKER_HOST;
        start += (size_t)round_up((int64_t)raster->bytes, RASTER_ALIGNMENT);
    }
    return STOKER_OK;
}

static Status decode_on_host(Batch *batch, const Item *item, int worker) {
    const Raster *target = &item->decoded.raster;
    Scratch *upright = &batch->desks[worker].upright;
    Raster stored;
    TRY(jpeg_decode(item->file, &batch->desks[worker].stored, &stored));
    if (batch->stream) TRY(scratch_reserve(upright, target->bytes, 1));
    raster_copy_upright(&stored, batch->stream ? upright->at : target->data);
    Device *device = batch->decoder->device;
    return batch->stream ? device->executor->copy(device, target->data, upright->at, target->bytes) : STOKER_OK;
}

static void decode(void *context, size_t index, int worker) {
    Item *item = item_at(context, index);
    if (item->decoded.status == STOKER_OK) record(&item->decoded, decode_on_host(context, item, worker));
}

Status batch_start(Batch *batch, const stoker_picture *files, size_t count) {
    batch->count = 0;
    TRY(scratch_reserve(&batch->items, count, sizeof(Item)));
    batch->count = count;
    for (size_t i = 0; i < count; i++) *item_at(batch, i) = (Item){files[i], {.decoder = STOKER_DECODER_LIBJPEG}};
    workers_run(batch->decoder->workers, count, describe, batch);
    if (batch->stream) TRY(batch->decoder->device->executor->catch_up(batch->stream));
    TRY(lay_out(batch));
    workers_run(batch->decoder->workers, count, decode, batch);
    return STOKER_OK;
}

Status batch_finish(Batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        if (batch_item(batch, i)->status == STOKER_DEVICE)
            return FAIL(STOKER_DEVICE, "%s", batch_item(batch, i)->error);
    return STOKER_OK;
}

const Decoded *batch_item(const Batch *batch, size_t item) { return &item_at(batch, item)->decoded; }

uint8_t *batch_memory(const Batch *batch, size_t *bytes) {
    *bytes = batch->used;
    return batch->memory.at;
}

void *batch_stream(const Batch *batch) { return batch->stream ? batch->stream->own : nullptr; }

Status batch_wait(Batch *batch, void *stream) {
    return batch->stream ? batch->decoder->device->executor->wait(batch->stream, stream, false) : STOKER_OK;
}

Status batch_fetch(const Batch *batch, size_t item, Scratch *memory, Raster *raster) {
    *raster = batch_item(batch, item)->raster;
    if (!batch->stream) return STOKER_OK;
    TRY(scratch_reserve(memory, raster->bytes, 1));
    Device *device = batch->decoder->device;
    TRY(device->executor->copy(device, memory->at, raster->data, raster->bytes));
    raster->data = memory->at;
    raster->memory = STOKER_HOST;
    return STOKER_OK;
}

void batch_trade(Batch *batch, Scratch *memory) {
    const Scratch own = batch->memory;
    batch->memory = *memory;
    *memory = own;
}
