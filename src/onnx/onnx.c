// A ModelProto as a graph: opsets, metadata, functions and the graph itself. Types and shapes that the file gives for
// anything but inputs and constants are never trusted; the passes infer them.
#include "onnx/onnx.h"

#include <inttypes.h>
#include <limits.h>

#include "onnx/reader.h"

enum { OLDEST_OPSET = 7, NEWEST_OPSET = 29 };
// The tag of ir_version, which every writer puts first.
enum { FIRST_BYTE = 0x08 };

// Protocol Buffers themselves end at 2 GiB.
enum { MAX_FILE_GIBIBYTES = 4 };

const char *read_domain(Reader *reader, Message message, int number) {
    const char *domain = read_text(reader, message, number);
    return strcmp(domain, domain_name("")) == 0 ? "" : domain;
}

Status read_opsets(Reader *reader, Message message, int number, Table *opsets) {
    for (Message proto; wire_next(&message, number, &proto);) {
        const char *domain = read_domain(reader, proto, OPSET_DOMAIN);
        const int64_t version = wire_integer(proto, OPSET_VERSION, 0);
        if (version < 0 || version > INT_MAX) return FAIL(STOKER_INVALID, "it imports opset %" PRId64, version);
        // Of several for one domain, the highest counts.
        const Opset opset = {domain, (int)version}, *other = table_get(opsets, domain);
        if (!other || other->version < version)
            table_set(opsets, domain, pool_copy(reader->pool, &opset, 1, sizeof opset));
        if (!reader->scope) PUSH(reader->pool, reader->graph->declared.opsets, opset);
    }
    const Opset *standard = table_get(opsets, "");
    if (!standard || (standard->version >= OLDEST_OPSET && standard->version <= NEWEST_OPSET)) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "opset %d is not supported; convert the model to one from %d to %d",
                standard->version, OLDEST_OPSET, NEWEST_OPSET);
}

static void read_description(Reader *reader, Message model) {
    const char *producer = read_text(reader, model, MODEL_PRODUCER);
    const char *version = read_text(reader, model, MODEL_PRODUCER_VERSION);
    reader->graph->declared.producer = pool_format(reader->pool, "%s%s%s", producer, *version ? " " : "", version);
    for (Message entry; wire_next(&model, MODEL_METADATA, &entry);)
        PUSH(reader->pool, reader->graph->metadata,
             (Property){read_text(reader, entry, ENTRY_KEY), read_text(reader, entry, ENTRY_VALUE)});
}

Status onnx_admit(Bytes start, size_t size) {
    if (size <= (size_t)MAX_FILE_GIBIBYTES << 30) return STOKER_OK;
    if (!start.size || *start.at != FIRST_BYTE) return FAIL(STOKER_INVALID, "it is not an ONNX model");
    return FAIL(STOKER_UNSUPPORTED, "it is larger than %d GiB; save its weights as external data", MAX_FILE_GIBIBYTES);
}

static Status read_model(Reader *reader, Message model) {
    if (!model.bytes.size) return FAIL(STOKER_INVALID, "the file is empty");
    TRY(onnx_admit(model.bytes, model.bytes.size));
    const Message graph = wire_field(model, MODEL_GRAPH);
    if (!wire_present(graph))
        return FAIL(STOKER_INVALID, "it holds no graph: it is not an ONNX model, or is cut short");
    Table *opsets = pool_copy(reader->pool, &(Table){reader->pool, true}, 1, sizeof *opsets);
    TRY(read_opsets(reader, model, MODEL_OPSET, opsets));
    if (!opsets->count) return FAIL(STOKER_INVALID, "it imports no opset, so it may be cut short");
    read_description(reader, model);
    TRY(read_functions(reader, model));
    TRY(check_node_count(reader, graph));
    TRY(scope_enter(reader, (Scope){.opsets = opsets}));
    Graph *result = reader->graph;
    return read_graph(reader, graph, &result->inputs, &result->outputs, &result->declared.outputs);
}

static Status explain_damage(Bytes file, const Wire *wire) {
    static const char pointer[] = "version https://git-lfs";
    if (file.size >= strlen(pointer) && memcmp(file.at, pointer, strlen(pointer)) == 0)
        return FAIL(STOKER_INVALID, "it is a Git LFS pointer, not an ONNX model; fetch the model with 'git lfs pull'");
    if (*file.at != FIRST_BYTE) return FAIL(STOKER_INVALID, "it is not an ONNX model");
    return FAIL(STOKER_INVALID, "the ONNX data is %s at byte %td of %zu",
                wire->overrun ? "cut short or damaged: a field does not fit" : "damaged", wire->damage - file.at,
                file.size);
}

Status onnx_read(Pool *pool, Workers *workers, OnnxFiles *files, Graph **graph) {
    const Table by_name = {pool, true};
    Reader reader = {pool, graph_create(pool), workers, files, nullptr, by_name, by_name};
    FOR_EACH (file, files->data) table_set(&reader.files, file->location, &file->content);
    Wire wire = {};
    const Status status = read_model(&reader, (Message){&wire, files->model});
    *graph = reader.graph;
    // After damage every field looks absent, so any other complaint is only its echo.
    return wire.damage ? explain_damage(files->model, &wire) : status;
}
