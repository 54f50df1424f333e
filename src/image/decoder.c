// A batch goes through three stages: every header is read, the rasters are laid out, and the files are decoded. The
// host takes the files that the GPU does not, while the GPU works, and at the end those that the GPU has doubts about.
#include "image/decoder.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "cuda/gpu_jpeg.h"
#include "image/device_scratch.h"

struct Decoder {
    Device *device;
    Workers *workers;
    GpuJpeg *gpu; // null if the host decodes everything
    stoker_decoder name;
};

typedef struct {
    stoker_picture file;
    Decoded decoded;
    PictureHeader header;
} Item;

// A worker's memory.
typedef struct {
    Scratch stored, upright;
} Desk;

struct Batch {
    const Decoder *decoder;
    Stream *stream; // null on the CPU
    JpegQueue *queue;
    bool queued; // the GPU may be at work, or its doubts are yet to be read
    Scratch memory;
    Scratch items, for_gpu, for_host; // of Item, GpuFile and Item *
    size_t count, gpu_count, host_count;
    Desk desks[MAX_WORKERS];
};

Status decoder_open(Pool *pool, Device *device, stoker_decoder wanted, Workers *workers, Decoder **decoder) {
    if ((unsigned)wanted > STOKER_DECODER_STOKER) return FAIL(STOKER_INVALID, "%d is no stoker_decoder", (int)wanted);
    if (wanted > STOKER_DECODER_LIBJPEG && !device->executor->gpu)
        return FAIL(STOKER_INVALID, "%s needs a GPU, but the device is the CPU",
                    wanted == STOKER_DECODER_NVJPEG ? "nvJPEG" : "Stoker's own decoder");
    const bool nvjpeg = wanted == STOKER_DECODER_NVJPEG;
    Decoder *made = *decoder = NEW(pool, Decoder);
    *made = (Decoder){device, workers, .name = nvjpeg ? wanted : STOKER_DECODER_STOKER};
    if (!device->executor->gpu || wanted == STOKER_DECODER_LIBJPEG) return STOKER_OK;
    return gpu_jpeg_open(pool, device, nvjpeg, &made->gpu);
}

static Status catch_up(const Batch *batch) {
    return batch->stream ? batch->decoder->device->executor->catch_up(batch->stream) : STOKER_OK;
}

void batch_free(const Batch *batch, Scratch *memory) {
    if (memory->at) (void)catch_up(batch);
    device_scratch_free(batch->decoder->device, memory);
}

void batch_trim(Batch *batch) {
    if (batch->queued) (void)catch_up(batch);
    batch_free(batch, &batch->memory);
    for (Desk *desk = batch->desks; desk < batch->desks + MAX_WORKERS; desk++) {
        free(desk->stored.at);
        free(desk->upright.at);
        *desk = (Desk){};
    }
}

static void close_batch(void *resource) {
    Batch *batch = resource;
    batch_trim(batch);
    free(batch->items.at);
    free(batch->for_gpu.at);
    free(batch->for_host.at);
}

Status batch_open(Pool *pool, Decoder *decoder, Batch **batch) {
    Batch *made = *batch = NEW(pool, Batch);
    made->decoder = decoder;
    const Executor *executor = decoder->device->executor;
    if (executor->gpu) TRY(executor->open_stream(pool, decoder->device, &made->stream));
    if (decoder->gpu) TRY(jpeg_queue_open(pool, decoder->gpu, made->stream, decoder->workers, &made->queue));
    pool_defer(pool, close_batch, made); // last, so that it runs while the stream and the queue are there
    return STOKER_OK;
}

static Item *item_at(const Batch *batch, size_t item) { return (Item *)batch->items.at + item; }

static void describe(void *context, size_t index, int) {
    const Batch *batch = context;
    Item *item = item_at(batch, index);
    item->decoded = (Decoded){.decoder = STOKER_DECODER_LIBJPEG};
    verdict_record(&item->decoded.verdict, picture_describe(item->file, &item->header));
    if (item->decoded.verdict.status != STOKER_OK) return;
    item->decoded.raster = (Raster){.bytes = picture_bytes(&item->header),
                                    .memory = batch->stream ? STOKER_GPU : STOKER_HOST,
                                    .size = {upright_size(&item->header, AXIS_X), upright_size(&item->header, AXIS_Y)}};
    const Decoder *decoder = batch->decoder;
    if (decoder->gpu && gpu_jpeg_takes(decoder->gpu, item->file, &item->header)) item->decoded.decoder = decoder->name;
}

static size_t room_of(const Item *item) {
    return (size_t)round_up((int64_t)item->decoded.raster.bytes, STOKER_ALIGNMENT);
}

static Status reserve_memory(Batch *batch) {
    size_t used = 0;
    for (size_t i = 0; i < batch->count; i++) used += room_of(item_at(batch, i));
    if (used > batch->memory.room) TRY(catch_up(batch));
    return device_scratch_reserve(batch->decoder->device, &batch->memory, used);
}

static void give_to_host(Batch *batch, Item *item) {
    item->decoded.decoder = STOKER_DECODER_LIBJPEG;
    ((Item **)batch->for_host.at)[batch->host_count++] = item;
}

static void share_out(Batch *batch) {
    size_t start = 0;
    for (size_t i = 0; i < batch->count; i++) {
        Item *item = item_at(batch, i);
        if (item->decoded.verdict.status != STOKER_OK) continue;
        uint8_t *pixels = item->decoded.raster.data = (uint8_t *)batch->memory.at + start;
        start += room_of(item);
        if (item->decoded.decoder == STOKER_DECODER_LIBJPEG)
            give_to_host(batch, item);
        else
            ((GpuFile *)batch->for_gpu.at)[batch->gpu_count++] = (GpuFile){item->file, &item->header, pixels};
    }
}

static Status decode_at(const Batch *batch, const Item *item, Desk *desk) {
    const Raster *raster = &item->decoded.raster;
    if (!batch->stream) return picture_decode(item->file, &item->header, &desk->stored, raster->data);
    TRY(scratch_reserve(&desk->upright, raster->bytes, 1));
    TRY(picture_decode(item->file, &item->header, &desk->stored, desk->upright.at));
    Device *device = batch->decoder->device;
    return device->executor->copy(device, raster->data, desk->upright.at, raster->bytes);
}

static void decode_item(void *context, size_t index, int worker) {
    Batch *batch = context;
    Item *item = ((Item **)batch->for_host.at)[index];
    verdict_record(&item->decoded.verdict, decode_at(batch, item, &batch->desks[worker]));
}

static Status decode_on_host(Batch *batch) {
    const size_t count = batch->host_count;
    batch->host_count = 0;
    workers_run(batch->decoder->workers, count, decode_item, batch);
    for (size_t i = 0; i < count; i++) {
        const Verdict *verdict = &((Item **)batch->for_host.at)[i]->decoded.verdict;
        if (verdict->status == STOKER_DEVICE) return verdict_raise(verdict);
    }
    return STOKER_OK;
}

static Status start(Batch *batch, const stoker_picture *files, size_t count) {
    if (batch->queued) TRY(catch_up(batch));
    batch->queued = false;
    TRY(scratch_reserve(&batch->items, count, sizeof(Item)));
    TRY(scratch_reserve(&batch->for_gpu, count, sizeof(GpuFile)));
    TRY(scratch_reserve(&batch->for_host, count, sizeof(Item *)));
    batch->count = count;
    batch->gpu_count = batch->host_count = 0;
    for (size_t i = 0; i < count; i++) item_at(batch, i)->file = files[i];
    workers_run(batch->decoder->workers, count, describe, batch);
    TRY(reserve_memory(batch));
    share_out(batch);
    // The host's copies are not on the stream, which may be waiting for readers of the last rasters.
    if (batch->host_count) TRY(catch_up(batch));
    batch->queued = batch->gpu_count;
    if (batch->queued) TRY(jpeg_queue_start(batch->queue, batch->for_gpu.at, batch->gpu_count));
    return decode_on_host(batch);
}

Status batch_start(Batch *batch, const stoker_picture *files, size_t count) {
    const Status status = start(batch, files, count);
    if (status != STOKER_OK) batch->count = 0;
    return status;
}

Status batch_finish(Batch *batch) {
    if (!batch->queued) return STOKER_OK;
    TRY(catch_up(batch));
    batch->queued = false;
    for (size_t i = 0, file = 0; i < batch->count; i++) {
        Item *item = item_at(batch, i);
        if (item->decoded.decoder == STOKER_DECODER_LIBJPEG || !jpeg_queue_doubts(batch->queue, file++)) continue;
        item->decoded.revised = true;
        give_to_host(batch, item);
    }
    return decode_on_host(batch);
}

const Decoded *batch_item(const Batch *batch, size_t item) { return &item_at(batch, item)->decoded; }

void *batch_stream(const Batch *batch) { return batch->stream ? batch->stream->own : nullptr; }

Status batch_wait(Batch *batch, void *stream) {
    return batch->stream ? batch->decoder->device->executor->wait(batch->stream, stream, false) : STOKER_OK;
}

void batch_trade(Batch *batch, Scratch *memory) {
    const Scratch own = batch->memory;
    batch->memory = *memory;
    *memory = own;
}
