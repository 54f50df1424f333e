// A ModelProto as a graph: opsets, metadata, inputs, initializers and outputs. Types and shapes that the file gives for
// anything but inputs and constants are never trusted; the passes infer them.
#include "onnx/onnx.h"

#include <inttypes.h>
#include <limits.h>

#include "onnx/reader.h"

enum { OLDEST_OPSET = 7, NEWEST_OPSET = 29 };
// The tag of ir_version, which every writer puts first.
enum { FIRST_BYTE = 0x08 };

const char *read_domain(Reader *reader, Message message, int number) {
    const char *domain = read_text(reader, message, number);
    return strcmp(domain, domain_name("")) == 0 ? "" : domain;
}

Status define_value(Reader *reader, Value *value) {
    if (table_get(&reader->values, value->name)) return FAIL(STOKER_INVALID, "'%s' is defined twice", value->name);
    table_set(&reader->values, value->name, value);
    return STOKER_OK;
}

static Status read_opsets(Reader *reader, Message model) {
    for (Message proto; wire_next(&model, MODEL_OPSET, &proto);) {
        const char *domain = read_domain(reader, proto, OPSET_DOMAIN);
        const int64_t version = wire_integer(proto, OPSET_VERSION, 0);
        if (version < 0 || version > INT_MAX) return FAIL(STOKER_INVALID, "it imports opset %" PRId64, version);
        if (!*domain && (version < OLDEST_OPSET || version > NEWEST_OPSET))
            return FAIL(STOKER_UNSUPPORTED,
                        "opset %" PRId64 " is not supported; convert the model to one from %d to %d", version,
                        OLDEST_OPSET, NEWEST_OPSET);
        const Opset opset = {domain, (int)version};
        table_set(&reader->opsets, domain, pool_copy(reader->pool, &opset, 1, sizeof opset));
        PUSH(reader->pool, reader->graph->declared.opsets, opset);
    }
    if (!reader->opsets.count) return FAIL(STOKER_INVALID, "it imports no opset, so it may be cut short");
    return STOKER_OK;
}

static void read_description(Reader *reader, Message model) {
    const char *producer = read_text(reader, model, MODEL_PRODUCER);
    const char *version = read_text(reader, model, MODEL_PRODUCER_VERSION);
    reader->graph->declared.producer = pool_format(reader->pool, "%s%s%s", producer, *version ? " " : "", version);
    for (Message entry; wire_next(&model, MODEL_METADATA, &entry);)
        PUSH(reader->pool, reader->graph->metadata,
             (Property){read_text(reader, entry, ENTRY_KEY), read_text(reader, entry, ENTRY_VALUE)});
}

static Status read_initializers(Reader *reader, Message graph) {
    for (Message rest = graph, tensor; wire_next(&rest, GRAPH_INITIALIZER, &tensor);) {
        Value *value;
        TRY(read_tensor(reader, tensor, &value));
        TRY(define_value(reader, value));
    }
    align_constants(reader);
    for (Message rest = graph, sparse; wire_next(&rest, GRAPH_SPARSE_INITIALIZER, &sparse);) {
        Value *value = graph_value(reader->graph, read_text(reader, wire_field(sparse, SPARSE_VALUES), TENSOR_NAME));
        value->foreign = "sparse";
        TRY(define_value(reader, value));
    }
    return STOKER_OK;
}

static Status read_inputs(Reader *reader, Message graph) {
    Graph *result = reader->graph;
    for (Message info; wire_next(&graph, GRAPH_INPUT, &info);) {
        Value *input;
        TRY(read_value_info(reader, info, &input));
        // Up to IR version 3 every initializer had to be listed as an input too. It stays a constant.
        if (table_get(&reader->values, input->name)) continue;
        if (!input->type && !input->foreign) return FAIL(STOKER_INVALID, "input '%s' has no type", input->name);
        PUSH(reader->pool, result->inputs, input);
    }
    FOR_EACH (input, result->inputs) TRY(define_value(reader, *input));
    return STOKER_OK;
}

static Status read_outputs(Reader *reader, Message graph) {
    for (Message info; wire_next(&graph, GRAPH_OUTPUT, &info);) {
        Value *declared;
        TRY(read_value_info(reader, info, &declared));
        Value *output = table_get(&reader->values, declared->name);
        if (!output) return FAIL(STOKER_INVALID, "nothing defines the output '%s'", declared->name);
        PUSH(reader->pool, reader->graph->outputs, output);
        PUSH(reader->pool, reader->graph->declared.outputs, declared);
    }
    return reader->graph->outputs.count ? STOKER_OK : FAIL(STOKER_INVALID, "its graph has no outputs");
}

static Status read_model(Reader *reader, Message model) {
    if (!model.bytes.size) return FAIL(STOKER_INVALID, "the file is empty");
    const Message graph = wire_field(model, MODEL_GRAPH);
    if (!wire_present(graph))
        return FAIL(STOKER_INVALID, "it holds no graph: it is not an ONNX model, or is cut short");
    TRY(read_opsets(reader, model));
    read_description(reader, model);
    TRY(read_initializers(reader, graph));
    TRY(read_inputs(reader, graph));
    TRY(read_nodes(reader, graph));
    return read_outputs(reader, graph);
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
    Reader reader = {pool, graph_create(pool), workers, files, by_name, by_name, by_name};
    FOR_EACH (file, files->data) table_set(&reader.files, file->location, &file->content);
    Wire wire = {};
    const Status status = read_model(&reader, (Message){&wire, files->model});
    *graph = reader.graph;
    // After damage every field looks absent, so any other complaint is only its echo.
    return wire.damage ? explain_damage(files->model, &wire) : status;
}
