// Text for the JSON that the library gives out.
#pragma once

#include "base/pool.h"

// JSON holds only UTF-8. In text that is something else, each byte outside ASCII becomes a question mark.
const char *printable_in_json(Pool *pool, const char *text);
