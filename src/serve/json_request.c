// A request for inference in KServe's JSON, with Triton's binary tensors after it.
//
// Jansson would make an object of each number, at twenty times the memory, and knows no NaN. So the inputs' lists of
// data are first cut out of the text, each leaving {"at": OFFSET}, and are read in place once their types are known.
#include <errno.h>
#include <gnutls/gnutls.h>
#include <math.h>
#include <string.h>

#include "serve/job.h"

enum { MAX_OUTLINE = MIB, INPUT_DEPTH = 3 };

typedef struct {
    const char *at, *end; // a zero follows somewhere
} Cursor;

static int peek(Cursor *cursor) {
    while (cursor->at < cursor->end && (*cursor->at == ' ' || (*cursor->at >= '\t' && *cursor->at <= '\r')))
        cursor->at++;
    return cursor->at < cursor->end ? *cursor->at : EOF;
}

static bool take(Cursor *cursor, const char *word) {
    const size_t length = strlen(word);
    if (peek(cursor) != *word || length > (size_t)(cursor->end - cursor->at) || memcmp(cursor->at, word, length) != 0)
        return false;
    cursor->at += length;
    return true;
}

static void skip_string(Cursor *cursor) {
    for (cursor->at++; cursor->at < cursor->end && *cursor->at != '"'; cursor->at++)
        if (*cursor->at == '\\' && cursor->at + 1 < cursor->end) cursor->at++;
    if (cursor->at < cursor->end) cursor->at++;
}

// Lists

// Takes a list at the cursor, flat or nested, and calls element() at each thing in it that is no list.
static bool walk_list(Cursor *cursor, bool (*element)(Cursor *cursor, void *context), void *context) {
    size_t depth = 0;
    do {
        for (; peek(cursor) == '['; cursor->at++) depth++;
        const bool empty = peek(cursor) == ']';
        NEED(depth && (empty || element(cursor, context)));
        for (; depth && peek(cursor) == ']'; cursor->at++) depth--;
    } while (depth && take(cursor, ",") && peek(cursor) != ']');
    return !depth;
}

static bool count_element(Cursor *cursor, void *count) {
    const char *start = cursor->at;
    if (peek(cursor) == '"')
        skip_string(cursor);
    else
        while (cursor->at < cursor->end && *cursor->at > ' ' && *cursor->at != ',' && *cursor->at != ']') cursor->at++;
    ++*(size_t *)count;
    return cursor->at > start;
}

static void write_outline(const char *body, Cursor cursor, Buffer *outline) {
    const char *copied = cursor.at;
    for (int depth = 0, c; (c = peek(&cursor)) != EOF && outline->size + (size_t)(cursor.at - copied) <= MAX_OUTLINE;) {
        if (depth == INPUT_DEPTH && take(&cursor, "\"data\"")) {
            if (!take(&cursor, ":") || peek(&cursor) != '[') continue;
            const char *start = cursor.at;
            size_t count = 0;
            buffer_put(outline, copied, (size_t)(start - copied));
            copied = start;
            if (!walk_list(&cursor, count_element, &count)) break; // Jansson will say what is wrong
            buffer_format(outline, "{\"at\":%td,\"end\":%td,\"count\":%zu}", start - body, cursor.at - body, count);
            copied = cursor.at;
        } else if (c == '"') {
            skip_string(&cursor);
        } else {
            depth += (c == '[' || c == '{') - (c == ']' || c == '}');
            cursor.at++;
        }
    }
    buffer_put(outline, copied, (size_t)min64(cursor.end - copied, MAX_OUTLINE + 1));
}

// Elements

typedef struct {
    Job *job;
    stoker_tensor *input;
    size_t index, count;
} Filling;

static bool read_integer(Cursor *cursor, const Filling *filling) {
    const bool truth = filling->input->type == STOKER_BOOL;
    int64_t value = truth && take(cursor, "true");
    if (!value && !(truth && take(cursor, "false"))) {
        char *after;
        errno = 0;
        // strtoull() would wrap a negative number.
        const bool natural = filling->input->type == STOKER_UINT64 && peek(cursor) != '-';
        value = natural ? (int64_t)strtoull(cursor->at, &after, 10) : strtoll(cursor->at, &after, 10);
        NEED(natural || value >= 0 || filling->input->type != STOKER_UINT64);
        NEED(after > cursor->at && after <= cursor->end && !errno);
        cursor->at = after;
    }
    return input_set_integer(filling->job, filling->input, filling->index, value);
}

// A number that is too large for the type is refused, and does not become infinite.
static bool read_real(Cursor *cursor, const Filling *filling) {
    const stoker_type type = filling->input->type;
    void *to = (char *)filling->input->data + (filling->index * stoker_type_size(type));
    char *after;
    errno = 0;
    const double value = type == STOKER_FLOAT32 ? strtof(cursor->at, &after) : strtod(cursor->at, &after);
    NEED(after > cursor->at && after <= cursor->end && !(errno && isinf(value)));
    element_set_real(type, to, 0, value);
    NEED(!isfinite(value) || isfinite(element_real(type, to, 0)));
    cursor->at = after;
    return true;
}

// A picture is no text, so it comes in base64, which is longer.
static bool read_picture(Cursor *cursor, const Filling *filling) {
    const char *start = cursor->at;
    NEED(peek(cursor) == '"');
    skip_string(cursor);
    json_t *text = json_loadb(start, (size_t)(cursor->at - start), JSON_DECODE_ANY, nullptr);
    const gnutls_datum_t coded = {(unsigned char *)json_string_value(text), (unsigned)json_string_length(text)};
    gnutls_datum_t file = {};
    const bool read = text && gnutls_base64_decode2(&coded, &file) == GNUTLS_E_SUCCESS;
    if (read) bytes_append(filling->input, (Bytes){file.data, file.size});
    gnutls_free(file.data);
    json_decref(text);
    return read;
}

static bool read_element(Cursor *cursor, void *context) {
    Filling *filling = context;
    const stoker_type type = filling->input->type;
    NEED(filling->index < filling->count);
    NEED((type == TYPE_BYTES ? read_picture : type_is_real(type) ? read_real : read_integer)(cursor, filling));
    NEED(peek(cursor) == ',' || peek(cursor) == ']');
    filling->index++;
    return true;
}

// The caller can write an outline's object too, so nothing in it is trusted.
static bool read_data(Job *job, stoker_tensor *input, json_t *data) {
    json_int_t at, end, count;
    if (json_unpack(data, "{s:I,s:I,s:I}", "at", &at, "end", &end, "count", &count) != 0 || at < 0 || at > end ||
        (size_t)end > job->body.size || count < 0 || count > end - at)
        return INVALID(job, "input '%s' needs a list as its \"data\", or else a binary_data_size", input->name);
    NEED(input_make_room(job, input, (size_t)count, (size_t)(end - at)));
    Filling filling = {job, input, 0, (size_t)count};
    if (walk_list(&(Cursor){job->body.at + at, job->body.at + end}, read_element, &filling) &&
        filling.index == filling.count)
        return true;
    return !job->failure.code && INVALID(job, "element %zu of input '%s' is no %s", filling.index, input->name,
                                         input->type == TYPE_BYTES ? "string in base64" : datatype_name(input->type));
}

// The outline

static const char *read_text(Job *job, const json_t *object, const char *key, const char *owner) {
    const json_t *text = json_object_get(object, key);
    if (json_is_string(text))
        return job_text(job, (Bytes){(const unsigned char *)json_string_value(text), json_string_length(text)});
    (void)INVALID(job, "%s needs a string as its \"%s\"", owner, key);
    return nullptr;
}

// `wanted` is null unless they are of an output.
static bool read_parameters(Job *job, json_t *parameters, bool of_tensor, Wanted *wanted) {
    for (void *field = json_object_iter(parameters); field; field = json_object_iter_next(parameters, field)) {
        const json_t *value = json_object_iter_value(field);
        char other[32] = {};
        if (!json_is_string(value) && json_dumpb(value, other, sizeof other - 1, JSON_ENCODE_ANY) >= sizeof other)
            *other = 0;
        const char *name = json_object_iter_key(field),
                   *text = json_is_string(value) ? json_string_value(value) : other;
        NEED(of_tensor ? job_set_for_tensor(job, wanted, name, text) : job_set(job, name, text, false));
    }
    return true;
}

static bool read_input(Job *job, const json_t *object, stoker_tensor *input, Bytes *binary) {
    input->name = read_text(job, object, "name", "an input");
    const char *datatype = input->name ? read_text(job, object, "datatype", "an input") : nullptr;
    json_t *shape = json_object_get(object, "shape"), *parameters = json_object_get(object, "parameters");
    NEED(datatype && read_parameters(job, parameters, true, nullptr));
    bool whole = json_is_array(shape);
    for (size_t i = 0; i < json_array_size(shape) && i < MAX_RANK; i++) {
        whole &= json_is_integer(json_array_get(shape, i));
        input->shape[i] = json_integer_value(json_array_get(shape, i));
    }
    if (!whole) return INVALID(job, "input '%s' needs a list of integers as its \"shape\"", input->name);
    NEED(input_describe(job, input, datatype, json_array_size(shape)));

    const json_t *size = json_object_get(parameters, "binary_data_size");
    if (!size) return read_data(job, input, json_object_get(object, "data"));
    const Bytes own = {binary->at, (size_t)json_integer_value(size)};
    if (!json_is_integer(size) || own.size > binary->size || json_object_get(object, "data"))
        return INVALID(job, "input '%s' has \"data\" too, or a binary_data_size that is not within the %zu bytes left",
                       input->name, binary->size);
    *binary = (Bytes){own.at + own.size, binary->size - own.size};
    return input_take(job, input, own);
}

static bool read_outline(Job *job, const json_t *root, Bytes binary) {
    const json_t *inputs = json_object_get(root, "inputs"), *outputs = json_object_get(root, "outputs");
    if (!json_is_array(inputs) || (outputs && !json_is_array(outputs) && !json_is_null(outputs)))
        return INVALID(job, "the request must be an object with a list of \"inputs\", and perhaps one of \"outputs\"");
    const json_t *id = json_object_get(root, "id");
    if (id && !json_is_null(id)) job->id = read_text(job, root, "id", "the request");
    json_t *own = json_object_get(root, "parameters");
    job->binary = json_is_true(json_object_get(own, "binary_data_output"));
    NEED(!job->failure.code && read_parameters(job, own, false, nullptr));
    NEED(job_expect(job, json_array_size(inputs), json_array_size(outputs)));
    for (size_t i = 0; i < job->input_count; i++)
        NEED(read_input(job, json_array_get(inputs, i), &job->inputs[i], &binary));
    if (binary.size) return INVALID(job, "%zu bytes after the JSON belong to no input", binary.size);
    for (size_t i = 0; i < job->wanted_count; i++) {
        json_t *output = json_array_get(outputs, i), *parameters = json_object_get(output, "parameters");
        const json_t *is_binary = json_object_get(parameters, "binary_data");
        job->wanted[i] = (Wanted){read_text(job, output, "name", "an output"),
                                  .binary = is_binary ? json_is_true(is_binary) : job->binary};
        NEED(job->wanted[i].name && read_parameters(job, parameters, true, &job->wanted[i]));
    }
    return true;
}

bool json_read_request(Job *job, size_t header_bytes) {
    if (!header_bytes || header_bytes > job->body.size)
        return INVALID(job, "the body is empty, or Inference-Header-Content-Length is 0 or beyond it");
    const unsigned char *body = (unsigned char *)job->body.at;
    const char *start = (const char *)without_bom((Bytes){body, header_bytes}).at;
    Buffer outline = {};
    write_outline(job->body.at, (Cursor){start, job->body.at + header_bytes}, &outline);
    json_error_t error = {};
    json_t *root = json_loadb(outline.at, outline.size, JSON_REJECT_DUPLICATES, &error);
    const bool cut = outline.size > MAX_OUTLINE && json_error_code(&error) != json_error_invalid_syntax;
    const bool read = root  ? read_outline(job, root, (Bytes){body + header_bytes, job->body.size - header_bytes})
                      : cut ? INVALID(job, "the JSON is longer than 1 MiB, even without its inputs' data")
                            : INVALID(job, "the request is not JSON: %s", error.text);
    json_decref(root);
    buffer_free(&outline);
    return read;
}
