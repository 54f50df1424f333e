// The public way to decode lists of files. A reader has one batch, and each album takes the batch's memory away with
// it. An album that is destroyed goes back to its reader, whose next call uses that memory again.
#include <stdlib.h>

#include "image/decoder.h"
#include "image/formats.h"
#include "session/internal.h"

// Enough for a loop that holds one album while it makes the next.
enum { IDLE_ALBUMS = 2 };
// One very long list must not hold its memory for good.
static constexpr size_t MOST_IDLE_ON_HOST = 256U << 20;
static constexpr size_t MOST_IDLE_ON_GPU = 2048U << 20;

struct stoker_reader {
    Pool *pool; // holds this struct
    Device *device;
    const char *detail;
    Decoder *decoder;
    Batch *batch;
    pthread_mutex_t lock; // for the rest, and for batch_wait()
    size_t references, idle_count;
    stoker_album *idle[IDLE_ALBUMS];
};

struct stoker_album {
    stoker_reader *reader;
    Scratch memory;
    Scratch pictures; // and after them their errors
    size_t count;
    bool spent; // a wait has failed, so its memory is not used again
};

typedef struct {
    stoker_options options;
    stoker_decoder wanted;
    Pool *pool;
    stoker_reader *reader;
} Creation;

static Status create(void *context) {
    Creation *creation = context;
    Pool *pool = creation->pool;
    stoker_reader *reader = creation->reader = NEW(pool, stoker_reader);
    *reader = (stoker_reader){pool, .lock = PTHREAD_MUTEX_INITIALIZER, .references = 1};
    TRY(device_open(pool, &creation->options, &reader->device, &reader->detail));
    Workers *workers;
    TRY(workers_create(pool, creation->options.threads, &workers));
    TRY(decoder_open(pool, reader->device, creation->wanted, workers, &reader->decoder));
    return batch_open(pool, reader->decoder, &reader->batch);
}

Status stoker_reader_create(const stoker_options *options, stoker_decoder decoder, stoker_reader **reader) {
    if (!reader) return missing_argument(__func__);
    *reader = nullptr;
    Creation creation = {.wanted = decoder};
    TRY(options_read(options, &creation.options));
    TRY(in_new_pool(&creation.pool, create, &creation));
    *reader = creation.reader;
    return STOKER_OK;
}

static void free_album(stoker_album *album) {
    batch_free(album->reader->batch, &album->memory);
    free(album->pictures.at);
    free(album);
}

void stoker_reader_destroy(stoker_reader *reader) {
    if (!reader) return;
    pthread_mutex_lock(&reader->lock);
    const bool last = --reader->references == 0;
    pthread_mutex_unlock(&reader->lock);
    if (!last) return;
    while (reader->idle_count) free_album(reader->idle[--reader->idle_count]);
    pool_destroy(reader->pool);
}

const char *stoker_reader_device(const stoker_reader *reader, const char **detail) {
    if (detail) *detail = reader->detail;
    return reader->device->name;
}

// Null when there is no memory.
static stoker_album *take_album(stoker_reader *reader) {
    pthread_mutex_lock(&reader->lock);
    stoker_album *album = reader->idle_count ? reader->idle[--reader->idle_count] : calloc(1, sizeof *album);
    if (album) {
        album->reader = reader;
        reader->references++;
    }
    pthread_mutex_unlock(&reader->lock);
    return album;
}

void stoker_album_destroy(stoker_album *album) {
    if (!album) return;
    stoker_reader *reader = album->reader;
    const size_t most = reader->device->executor->gpu ? MOST_IDLE_ON_GPU : MOST_IDLE_ON_HOST;
    pthread_mutex_lock(&reader->lock);
    const bool kept = !album->spent && album->memory.room <= most && reader->idle_count < IDLE_ALBUMS;
    if (kept) reader->idle[reader->idle_count++] = album;
    pthread_mutex_unlock(&reader->lock);
    if (!kept) free_album(album);
    stoker_reader_destroy(reader);
}

static Status decode(Batch *batch, const stoker_picture *files, size_t count) {
    TRY(batch_start(batch, files, count));
    return batch_finish(batch);
}

static void fail_picture(const stoker_album *album, size_t index, const Verdict *verdict) {
    stoker_decoded *pictures = album->pictures.at;
    char *error = (char *)(pictures + album->count) + (index * VERDICT_BYTES);
    pictures[index] = (stoker_decoded){verdict->status, memcpy(error, verdict->message, VERDICT_BYTES)};
}

typedef struct {
    size_t index, bytes;
} Need;

static int greater_need_first(const void *a, const void *b) {
    const Need *first = a, *second = b;
    return (first->bytes < second->bytes) - (first->bytes > second->bytes);
}

typedef struct {
    const stoker_album *album;
    const stoker_picture *files;
} Retry;

// After a lack of memory: fails the pictures that do not fit even alone, and decodes the others. If those are still too
// many, none of them is to blame, so the call fails.
static Status decode_without_giants(Pool *pool, void *context) {
    const Retry *retry = context;
    const size_t count = retry->album->count;
    Batch *batch = retry->album->reader->batch;
    stoker_picture *files = pool_copy(pool, retry->files, count, sizeof *files);
    Need *needs = NEW_ARRAY(pool, Need, count);
    for (size_t i = 0; i < count; i++) {
        PictureHeader header;
        needs[i] = (Need){i, picture_describe(files[i], &header) ? 0 : picture_bytes(&header)};
    }
    qsort(needs, count, sizeof *needs, greater_need_first);
    for (const Need *need = needs; need < needs + count && need->bytes; need++) {
        Verdict alone;
        verdict_record(&alone, decode(batch, &files[need->index], 1));
        if (alone.status != STOKER_NO_MEMORY) break;
        fail_picture(retry->album, need->index, &alone);
        files[need->index].bytes = 0;
    }
    return decode(batch, files, count);
}

static Status fill(stoker_album *album, const stoker_picture *files, size_t count) {
    Batch *batch = album->reader->batch;
    TRY(scratch_reserve(&album->pictures, count, sizeof(stoker_decoded) + VERDICT_BYTES));
    album->count = count;
    stoker_decoded *pictures = album->pictures.at;
    for (size_t i = 0; i < count; i++) pictures[i].status = STOKER_OK;
    const Status status = decode(batch, files, count);
    TRY(status == STOKER_NO_MEMORY ? with_scratch(decode_without_giants, &(Retry){album, files}) : status);
    for (size_t i = 0; i < count; i++) {
        if (pictures[i].status != STOKER_OK) continue;
        const Decoded *item = batch_item(batch, i);
        const Raster *raster = &item->raster;
        if (item->verdict.status == STOKER_OK)
            pictures[i] = (stoker_decoded){.decoder = item->decoder,
                                           .memory = raster->memory,
                                           .image = {raster->size[AXIS_X], raster->size[AXIS_Y], raster->data}};
        else
            fail_picture(album, i, &item->verdict);
    }
    return STOKER_OK;
}

Status stoker_reader_decode(stoker_reader *reader, const stoker_picture *files, size_t count, stoker_album **album) {
    if (!reader || !album || (count && !files)) return missing_argument(__func__);
    stoker_album *made = take_album(reader);
    *album = nullptr;
    if (!made) return no_host_memory();
    batch_trade(reader->batch, &made->memory);
    const Status status = fill(made, files, count);
    batch_trade(reader->batch, &made->memory);
    if (status == STOKER_OK)
        *album = made;
    else
        stoker_album_destroy(made);
    return status;
}

const stoker_decoded *stoker_album_pictures(const stoker_album *album) { return album->pictures.at; }

Status stoker_album_copy(const stoker_album *album, size_t index, void *to) {
    if (!album || !to) return missing_argument(__func__);
    if (index >= album->count) return FAIL(STOKER_INVALID, "the album of %zu has no picture %zu", album->count, index);
    const stoker_decoded *picture = &stoker_album_pictures(album)[index];
    if (picture->status != STOKER_OK) return FAIL(picture->status, "%s", picture->error);
    const size_t bytes = (size_t)3 * (size_t)picture->image.width * (size_t)picture->image.height;
    Device *device = album->reader->device;
    if (device->executor->gpu) return device->executor->copy(device, to, picture->image.pixels, bytes);
    memcpy(to, picture->image.pixels, bytes);
    return STOKER_OK;
}

Status stoker_album_wait(stoker_album *album, void *stream) {
    if (!album) return missing_argument(__func__);
    pthread_mutex_lock(&album->reader->lock);
    const Status status = batch_wait(album->reader->batch, stream);
    album->spent |= status != STOKER_OK;
    pthread_mutex_unlock(&album->reader->lock);
    return status;
}
