// Label files as editors and spreadsheets save them, and the names that Ultralytics' exporter stores in a model.
#include "vision/labels.h"

#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/utf8.h"

enum { MAX_FILE_BYTES = 64 << 20 };

static const char BLANKS[] = " \t";

// Whether `text` starts with a blank of this many bytes. Text copied from a web page brings no-break spaces.
static bool is_blank(const char *text, size_t bytes) {
    return bytes == 1 ? *text && strchr(BLANKS, *text) : strncmp(text, "\xC2\xA0", 2) == 0;
}

static char *trim(char *text) {
    while (is_blank(text, 1) || is_blank(text, 2)) text += is_blank(text, 1) ? 1 : 2;
    char *end = text + strlen(text);
    while (end > text && (is_blank(end - 1, 1) || (end - 1 > text && is_blank(end - 2, 2))))
        end -= is_blank(end - 1, 1) ? 1 : 2;
    *end = 0;
    return text;
}

// Cuts `text` at each LF, CRLF or CR. Empty rows at the end are left out.
static Labels split_rows(Pool *pool, char *text) {
    Labels rows = {};
    while (*text) {
        char *end = text + strcspn(text, "\r\n");
        char *next = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != 0);
        *end = 0;
        PUSH(pool, rows, trim(text));
        text = next;
    }
    while (rows.count && !*rows.at[rows.count - 1]) rows.count--;
    return rows;
}

static Labels without_empty_rows(Pool *pool, Labels rows) {
    Labels named = {};
    FOR_EACH (row, rows)
        if (**row) PUSH(pool, named, *row);
    return named;
}

// What follows a row's own number, as in "7,cock" or "7: cock"; null if it does not start with that.
static const char *after_number(const char *row, size_t number) {
    char *end;
    if (*row < '0' || *row > '9' || strtoull(row, &end, 10) != number || !*end || !strchr(",;: \t", *end))
        return nullptr;
    end += strspn(end, BLANKS);
    if (*end && strchr(",;:", *end)) end++;
    return end + strspn(end, BLANKS);
}

static void drop_numbers(Labels *labels) {
    for (size_t i = 0; i < labels->count; i++)
        if (!after_number(labels->at[i], i)) return;
    for (size_t i = 0; i < labels->count; i++) labels->at[i] = after_number(labels->at[i], i);
}

// A spreadsheet puts a name with a comma or a quote in quotes, and doubles those inside it.
static const char *unquoted(Pool *pool, const char *name) {
    if (*name != '"') return name;
    char *plain = NEW_ARRAY(pool, char, strlen(name)), *to = plain;
    for (const char *from = name + 1; *from; from += *from == '"' ? 2 : 1) {
        if (*from == '"' && from[1] != '"') return from[1] ? name : plain;
        *to++ = *from;
    }
    return name;
}

Status labels_read(Pool *pool, const char *path, size_t classes, Labels *labels) {
    Bytes file;
    TRY(file_read(pool, path, MAX_FILE_BYTES, &file));
    if (!is_utf8_text((const char *)file.at, file.size))
        return FAIL(STOKER_INVALID, "the label file '%s' is not UTF-8 text; save it as UTF-8", path);
    char *text = memcpy(NEW_ARRAY(pool, char, file.size + 1), file.at, file.size);
    text += bom_bytes(text, file.size);
    // An empty row holds the place of a class only if the count shows that it must.
    const Labels rows = split_rows(pool, text), named = without_empty_rows(pool, rows);
    if (!named.count) return FAIL(STOKER_INVALID, "the label file '%s' has no names", path);
    if (!classes && named.count != rows.count)
        return FAIL(STOKER_INVALID, "the label file '%s' has empty rows among its names; fill or remove them", path);
    *labels = rows.count == classes ? rows : named;
    if (classes && labels->count != classes)
        return FAIL(STOKER_INVALID, "the label file '%s' has %zu names, but the model has %zu classes", path,
                    named.count, classes);
    drop_numbers(labels);
    FOR_EACH (name, *labels) *name = unquoted(pool, *name);
    return STOKER_OK;
}

// Cuts out, in place, the Python string whose quote `*cursor` points at, and moves past it. Null if it never ends.
static const char *take_string(char **cursor) {
    const char quote = **cursor;
    char *string = *cursor + 1, *from = string, *to = string;
    while (*from && *from != quote) {
        if (*from == '\\' && from[1] && strchr("\\'\"", from[1])) from++;
        *to++ = *from++;
    }
    if (!*from) return nullptr;
    *cursor = from + 1;
    *to = 0;
    return string;
}

Labels labels_from_metadata(Pool *pool, const char *text) {
    Labels labels = {};
    if (!text || !is_utf8_text(text, strlen(text)) || (*text != '{' && *text != '[')) return labels;
    const bool keyed = *text == '{';
    char *cursor = pool_format(pool, "%s", text);
    do {
        cursor += 1 + strspn(cursor + 1, BLANKS);
        if (keyed) {
            if (strtoull(cursor + strspn(cursor, "'\""), &cursor, 10) != labels.count) return (Labels){};
            cursor += strspn(cursor, "'\"");
            cursor += strspn(cursor, ": ");
        }
        const char *name = *cursor == '\'' || *cursor == '"' ? take_string(&cursor) : nullptr;
        if (!name) return (Labels){};
        PUSH(pool, labels, name);
    } while (*cursor == ',');
    return labels;
}

typedef struct {
    const stoker_model *model;
    const char *path;
    size_t classes;
    const char ***names;
} Naming;

static Status name_classes(Pool *pool, void *context) {
    const Naming *naming = context;
    Labels labels;
    if (naming->path)
        TRY(labels_read(pool, naming->path, naming->classes, &labels));
    else
        labels = labels_from_metadata(pool, stoker_model_metadata(naming->model, "names"));
    if (!labels.count || labels.count != naming->classes) return STOKER_OK;
    size_t bytes = 0;
    for (size_t i = 0; i < labels.count; i++) bytes += sizeof *labels.at + strlen(labels.at[i]) + 1;
    const char **names = *naming->names = (const char **)malloc(bytes);
    if (!names) return no_host_memory();
    char *text = (char *)(names + labels.count);
    for (size_t i = 0; i < labels.count; i++) {
        names[i] = text;
        text = stpcpy(text, labels.at[i]) + 1;
    }
    return STOKER_OK;
}

stoker_status stoker_model_labels(const stoker_model *model, const char *path, size_t classes, const char ***names) {
    if (names) *names = nullptr;
    if (!model || !names) return FAIL(STOKER_INVALID, "labels were asked for with a null");
    return classes ? with_scratch(name_classes, &(Naming){model, path, classes, names}) : STOKER_OK;
}
