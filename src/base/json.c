#include "base/json.h"

#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"

const char *printable_in_json(Pool *pool, const char *text) {
    if (is_utf8_text(text, strlen(text))) return text;
    char *copy = pool_format(pool, "%s", text);
    for (char *c = copy; *c; c++)
        if ((unsigned char)*c > 0x7F) *c = '?';
    return copy;
}

static void release(void *value) { json_decref(value); }

void json_hold(Pool *pool, json_t *value) { pool_defer(pool, release, value); }

static Status unless_failed(bool failed) { return failed ? no_host_memory() : STOKER_OK; }

Status json_put(json_t *parent, const char *key, json_t *item) {
    return unless_failed(key ? json_object_set_new(parent, key, item) : json_array_append_new(parent, item));
}

Status json_put_node(Pool *pool, json_t *list, const char *name, const char *type) {
    return json_put(
        list, nullptr,
        json_pack("{ss ss}", "name", printable_in_json(pool, name), "operator", printable_in_json(pool, type)));
}

// json_dumps() would leave out a part of a key for which it has no memory, and succeed.
Status json_finish(const json_t *value, char **text) {
    const size_t length = json_dumpb(value, nullptr, 0, 0);
    *text = length ? calloc(length + 1, 1) : nullptr;
    if (*text && json_dumpb(value, *text, length, 0) == length) return STOKER_OK;
    free(*text);
    *text = nullptr;
    return no_host_memory();
}

json_t *json_error(double error) { return __builtin_isfinite(error) ? json_real(error) : json_null(); }
