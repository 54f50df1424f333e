// Telling a TensorRT plan by its first bytes, and reading the header that Ultralytics' exports put before one: a length
// of four bytes, and so much JSON.
#include "base/json.h"
#include "session/opaque/opaque.h"

// NVIDIA does not document the version's place, so it serves only in messages.
enum { MAGIC_BYTES = 4, VERSION_OFFSET = 24, VERSION_BYTES = 3, FIRST_WITH_VERSION = 8, LAST_LIKELY = 30 };

// The second is that of older releases.
static bool starts_plan(Bytes bytes) {
    return bytes.size >= MAGIC_BYTES &&
           (memcmp(bytes.at, "ftrt", MAGIC_BYTES) == 0 || memcmp(bytes.at, "ptrt", MAGIC_BYTES) == 0);
}

static bool starts_header(Bytes bytes) { return bytes.size > sizeof(uint32_t) && bytes.at[sizeof(uint32_t)] == '{'; }

Status plan_file_admit(Bytes start, size_t size) {
    return starts_plan(start) || starts_header(start) ? STOKER_OK : engine_admit(start, size);
}

static const char *builder_of(Pool *pool, Bytes plan) {
    if (plan.size < VERSION_OFFSET + VERSION_BYTES || *plan.at != 'f') return "TensorRT";
    const unsigned char *version = plan.at + VERSION_OFFSET;
    if (*version < FIRST_WITH_VERSION || *version > LAST_LIKELY) return "TensorRT";
    return pool_format(pool, "TensorRT %d.%d.%d", version[0], version[1], version[2]);
}

static Status add_property(Pool *pool, PlanFile *file, const char *key, const json_t *value) {
    const char *text = json_string_value(value);
    if (!text) {
        char *written = json_dumps(value, JSON_ENCODE_ANY);
        if (!written) return no_host_memory();
        pool_defer(pool, free, written);
        text = written;
    }
    PUSH(pool, file->metadata, (Property){key, text});
    return STOKER_OK;
}

static Status read_metadata(Pool *pool, Bytes header, PlanFile *file) {
    json_error_t error;
    json_t *root = json_loadb((const char *)header.at, header.size, 0, &error);
    json_hold(pool, root);
    if (!root) return FAIL(STOKER_INVALID, "the metadata before the TensorRT plan is damaged: %s", error.text);
    const char *key;
    json_t *value;
    json_object_foreach(root, key, value) TRY(add_property(pool, file, key, value));
    return STOKER_OK;
}

static Status read_plan(Pool *pool, Bytes bytes, PlanFile *file) {
    Bytes header = {};
    uint32_t length;
    if (!starts_plan(bytes) && starts_header(bytes)) {
        memcpy(&length, bytes.at, sizeof length);
        if (length > bytes.size - sizeof length) return STOKER_OK;
        header = (Bytes){bytes.at + sizeof length, length};
        bytes = (Bytes){header.at + length, bytes.size - sizeof length - length};
    }
    if (!starts_plan(bytes)) return STOKER_OK;
    *file = (PlanFile){bytes, builder_of(pool, bytes)};
    return header.at ? read_metadata(pool, header, file) : STOKER_OK;
}

Status plan_file_read(Pool *pool, const ModelFile *source, PlanFile *file) {
    *file = (PlanFile){};
    const Status status = read_plan(pool, source->bytes, file);
    return status ? FAIL(status, "%s: %s", source->path, stoker_last_error()) : STOKER_OK;
}
