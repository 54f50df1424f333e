// The result of stoker_session_profile() for people and for trace viewers.
#pragma once

#include "cli.h"

// A table with a row for each kernel, on standard output.
void profile_print(const json_t *profile);
// A new object in Chrome's trace event format.
json_t *profile_as_trace(const json_t *profile);
