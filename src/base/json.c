#include "base/json.h"

const char *printable_in_json(Pool *pool, const char *text) {
    json_t *valid = json_string(text);
    json_decref(valid);
    if (valid) return text;
    char *copy = pool_format(pool, "%s", text);
    for (char *c = copy; *c; c++)
        if ((unsigned char)*c > 0x7F) *c = '?';
    return copy;
}

static void release(void *value) { json_decref(value); }

void json_hold(Pool *pool, json_t *value) { pool_defer(pool, release, value); }

static Status unless_failed(bool failed) { return failed ? FAIL(STOKER_NO_MEMORY, "out of host memory") : STOKER_OK; }

Status json_put(json_t *parent, const char *key, json_t *item) {
    return unless_failed(key ? json_object_set_new(parent, key, item) : json_array_append_new(parent, item));
}

Status json_put_node(Pool *pool, json_t *list, const char *name, const char *type) {
    return json_put(
        list, nullptr,
        json_pack("{ss ss}", "name", printable_in_json(pool, name), "operator", printable_in_json(pool, type)));
}

Status json_finish(const json_t *value, char **text) {
    *text = json_dumps(value, 0);
    return unless_failed(!*text);
}

json_t *json_error(double error) { return __builtin_isfinite(error) ? json_real(error) : json_null(); }
