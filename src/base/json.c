#include "base/json.h"

#include <jansson.h>

const char *printable_in_json(Pool *pool, const char *text) {
    json_t *valid = json_string(text);
    json_decref(valid);
    if (valid) return text;
    char *copy = pool_format(pool, "%s", text);
    for (char *c = copy; *c; c++)
        if ((unsigned char)*c > 0x7F) *c = '?';
    return copy;
}
