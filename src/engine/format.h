// What the reader and the writer of engine files share. Every later release must read what this one writes.
#pragma once

#include "base/workers.h"
#include "engine/engine.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied to and from the file as they are");

enum { ENGINE_VERSION = 2, FIRST_WITH_QUANTA = 2, FIELD_ALIGNMENT = 8 };
enum { ONNX_E4M3 = 17 }; // the type of a quantum of fp8

// No ONNX file starts so, and a transfer as text changes it.
#define ENGINE_MAGIC "\x89STOKER\n"

typedef struct {
    char magic[sizeof ENGINE_MAGIC - 1];
    uint64_t version;
    uint64_t size;     // of the whole file
    uint64_t checksum; // of all that follows the header
} Header;

static inline size_t padding_after(size_t size) { return -size % FIELD_ALIGNMENT; }

// The checksum of the bytes of `parts`, one after another.
uint64_t engine_checksum(Pool *pool, Workers *workers, size_t count, const Bytes *parts);
