// Reading an engine file. A right checksum does not make its lengths right, so every field is checked against the end.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "engine/format.h"

// Once a field does not fit, every later one is empty, so callers check once, at the end.
typedef struct {
    Pool *pool;
    Bytes rest;
    bool overrun;
} Cursor;

static Bytes take(Cursor *cursor, uint64_t size) {
    cursor->overrun |= size > cursor->rest.size;
    const Bytes taken = {cursor->rest.at, cursor->overrun ? 0 : size};
    cursor->rest = (Bytes){taken.at + taken.size, cursor->rest.size - taken.size};
    return taken;
}

static uint64_t take_number(Cursor *cursor) {
    uint64_t number = 0;
    const Bytes bytes = take(cursor, sizeof number);
    memcpy(&number, bytes.at, bytes.size);
    return number;
}

static Bytes take_bytes(Cursor *cursor) {
    const Bytes bytes = take(cursor, take_number(cursor));
    (void)take(cursor, padding_after(bytes.size));
    return bytes;
}

static const char *take_text(Cursor *cursor) {
    const Bytes bytes = take_bytes(cursor);
    return memcpy(pool_allocate(cursor->pool, bytes.size + 1, 1), bytes.at, bytes.size);
}

static void take_dims(Cursor *cursor, Dims *dims) {
    for (uint64_t left = take_number(cursor); left && !cursor->overrun; left--) {
        stoker_dim dim = {take_text(cursor)};
        dim.min = (int64_t)take_number(cursor);
        dim.opt = (int64_t)take_number(cursor);
        dim.max = (int64_t)take_number(cursor);
        PUSH(cursor->pool, *dims, dim);
    }
}

// Whether all are sound.
static bool take_quanta(Cursor *cursor, Quanta *quanta) {
    bool sound = true;
    for (uint64_t left = take_number(cursor); left && !cursor->overrun; left--) {
        const char *name = take_text(cursor);
        const uint64_t type = take_number(cursor), zero_point = take_number(cursor), bits = take_number(cursor);
        const bool float8 = type == ONNX_E4M3;
        const Quantum quantum = {name, type == STOKER_UINT8 ? STOKER_UINT8 : STOKER_INT8, (int64_t)zero_point,
                                 (float)element_real(STOKER_FLOAT64, &bits, 0), float8};
        sound &= (float8 ? !zero_point : quantum.type == type) && (!quanta->count || quanta->at[0].float8 == float8) &&
                 quantum.zero_point >= type_min(quantum.type) && quantum.zero_point <= type_max(quantum.type) &&
                 isnormal(quantum.scale) && quantum.scale > 0;
        PUSH(cursor->pool, *quanta, quantum);
    }
    return sound;
}

static void take_onnx(Cursor *cursor, OnnxFiles *onnx) {
    onnx->model = take_bytes(cursor);
    for (uint64_t left = take_number(cursor); left && !cursor->overrun; left--) {
        DataFile file = {take_text(cursor)};
        file.content = take_bytes(cursor);
        PUSH(cursor->pool, onnx->data, file);
    }
}

// Entries are found by the hash of all that they depend on, so another build of this release can at worst miss.
static Entries take_derived(Cursor *cursor) {
    Entries entries = {};
    while (cursor->rest.size && !cursor->overrun) {
        Entry entry = {{take_number(cursor)}};
        entry.key.low = take_number(cursor);
        entry.content = take_bytes(cursor);
        PUSH(cursor->pool, entries, entry);
    }
    return cursor->overrun ? (Entries){} : entries;
}

static Status read_body(Pool *pool, Bytes body, Engine *engine) {
    Cursor cursor = {pool, body};
    const uint64_t precision = take_number(&cursor);
    take_dims(&cursor, &engine->dims);
    const bool sound = engine->version < FIRST_WITH_QUANTA || take_quanta(&cursor, &engine->quanta);
    take_onnx(&cursor, &engine->onnx);
    engine->writer = take_text(&cursor);
    if (cursor.overrun) return FAIL(STOKER_INVALID, "the engine file is damaged: a field runs past its end");
    if (!sound) return FAIL(STOKER_INVALID, "the engine file is damaged: a tensor's scale is out of range");
    if (precision > STOKER_PRECISION_FP8)
        return FAIL(STOKER_UNSUPPORTED, "the engine file is from Stoker %s, and has a precision that Stoker %s lacks",
                    engine->writer, STOKER_VERSION);
    engine->precision = (stoker_precision)precision;
    if (strcmp(engine->writer, STOKER_VERSION) == 0) engine->derived = take_derived(&cursor);
    return STOKER_OK;
}

static Status read_engine(Pool *pool, Workers *workers, Bytes file, Engine *engine) {
    Header header;
    if (file.size < sizeof header) return FAIL(STOKER_INVALID, "the engine file is cut short inside its header");
    memcpy(&header, file.at, sizeof header);
    if (header.version > ENGINE_VERSION)
        return FAIL(STOKER_UNSUPPORTED,
                    "the engine file has format %" PRIu64 ", and Stoker %s reads up to %d: it needs a newer Stoker",
                    header.version, STOKER_VERSION, ENGINE_VERSION);
    if (!header.version) return FAIL(STOKER_INVALID, "the engine file is damaged: its format is 0");
    if (header.size != file.size)
        return FAIL(STOKER_INVALID, "the engine file is %s: it has %zu bytes, and should have %" PRIu64,
                    file.size < header.size ? "cut short" : "damaged", file.size, header.size);
    const Bytes body = {file.at + sizeof header, file.size - sizeof header};
    if (engine_checksum(pool, workers, 1, &body) != header.checksum)
        return FAIL(STOKER_INVALID, "the engine file is damaged: its checksum is wrong");
    *engine = (Engine){(int)header.version};
    return read_body(pool, body, engine);
}

// The start of the magic number is enough, so that a file that was cut inside it is still told for what it is.
static bool is_engine(Bytes file) {
    return file.size && memcmp(file.at, ENGINE_MAGIC, (size_t)min64((int64_t)file.size, sizeof ENGINE_MAGIC - 1)) == 0;
}

Status engine_admit(Bytes start, size_t size) { return is_engine(start) ? STOKER_OK : onnx_admit(start, size); }

Status model_file_take(Pool *pool, const char *path, int threads, Admit *admit, ModelFile *file) {
    *file = (ModelFile){path, .threads = threads};
    Pool *scratch = pool_child(pool);
    Workers *workers;
    TRY(workers_create(scratch, file->threads, &workers));
    const Status status = file_take(pool, workers, path, admit, &file->bytes);
    pool_destroy(scratch);
    return status;
}

Status engine_read(Pool *pool, const ModelFile *file, Engine *engine, Graph **graph) {
    *engine = (Engine){.onnx = {file->bytes, file->path}};
    Pool *scratch = pool_child(pool);
    Workers *workers;
    TRY(workers_create(scratch, file->threads, &workers));
    Status status = is_engine(file->bytes) ? read_engine(pool, workers, file->bytes, engine) : STOKER_OK;
    if (!status) status = onnx_read(pool, workers, &engine->onnx, graph);
    pool_destroy(scratch);
    engine->onnx.path = nullptr; // it is the caller's
    return status ? FAIL(status, "%s: %s", file->path, stoker_last_error()) : STOKER_OK;
}
