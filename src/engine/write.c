// Writing an engine file, as a list of parts that point at the weights and kernels where they are.
#include <string.h>

#include "engine/format.h"

typedef struct {
    Pool *pool;
    VECTOR(Bytes) parts;
    uint64_t size;
} Writer;

static void put(Writer *writer, const void *data, size_t size) {
    PUSH(writer->pool, writer->parts, (Bytes){data, size});
    writer->size += size;
}

static void put_number(Writer *writer, uint64_t number) {
    put(writer, pool_copy(writer->pool, &number, 1, sizeof number), sizeof number);
}

static void put_bytes(Writer *writer, Bytes bytes) {
    static const char zeros[FIELD_ALIGNMENT];
    put_number(writer, bytes.size);
    put(writer, bytes.at, bytes.size);
    put(writer, zeros, padding_after(bytes.size));
}

static void put_text(Writer *writer, const char *text) {
    put_bytes(writer, (Bytes){(const unsigned char *)text, strlen(text)});
}

static void put_body(Writer *writer, const Engine *engine) {
    put_number(writer, engine->precision);
    put_number(writer, engine->dims.count);
    FOR_EACH (dim, engine->dims) {
        put_text(writer, dim->name);
        put_number(writer, (uint64_t)dim->min);
        put_number(writer, (uint64_t)dim->opt);
        put_number(writer, (uint64_t)dim->max);
    }
    put_number(writer, engine->quanta.count);
    FOR_EACH (quantum, engine->quanta) {
        put_text(writer, quantum->name);
        put_number(writer, quantum->float8 ? ONNX_E4M3 : quantum->type);
        put_number(writer, (uint64_t)quantum->zero_point);
        put(writer, pool_copy(writer->pool, &(double){quantum->scale}, 1, sizeof(double)), sizeof(double));
    }
    put_bytes(writer, engine->onnx.model);
    put_number(writer, engine->onnx.data.count);
    FOR_EACH (file, engine->onnx.data) {
        put_text(writer, file->location);
        put_bytes(writer, file->content);
    }
    put_text(writer, STOKER_VERSION);
    FOR_EACH (entry, engine->derived) {
        put_number(writer, entry->key.high);
        put_number(writer, entry->key.low);
        put_bytes(writer, entry->content);
    }
}

Status engine_write(Pool *pool, const Engine *engine, int threads, const char *path) {
    Workers *workers;
    TRY(workers_create(pool, threads, &workers));
    Header header = {.version = ENGINE_VERSION};
    memcpy(header.magic, ENGINE_MAGIC, sizeof header.magic);
    Writer writer = {pool};
    put(&writer, &header, sizeof header);
    put_body(&writer, engine);
    header.size = writer.size;
    header.checksum = engine_checksum(pool, workers, writer.parts.count - 1, writer.parts.at + 1);
    return file_replace_parts(path, writer.parts.count, writer.parts.at, true);
}
