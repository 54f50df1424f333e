// The JSON that the library gives out.
#pragma once

#include <jansson.h>

#include "base/pool.h"

// JSON holds only UTF-8. In text that is something else, each byte outside ASCII becomes a question mark.
const char *printable_in_json(Pool *pool, const char *text);

// A measured error, which is null if it is not finite.
json_t *json_error(double error);

// Releases `value` with the pool. In all of these, a null value stands for memory that ran out.
void json_hold(Pool *pool, json_t *value);
// Hands `item` to an object, or with no key to an array.
Status json_put(json_t *parent, const char *key, json_t *item);
// Appends the description of a graph's node.
Status json_put_node(Pool *pool, json_t *list, const char *name, const char *type);
// Gives the text, for free().
Status json_finish(const json_t *value, char **text);
