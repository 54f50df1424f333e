// The result of stoker_session_profile() for people and for trace viewers.
#pragma once

#include "cli.h"

// The "name" or the "operator" of each of a step's nodes, as a line to free().
char *profile_list_nodes(const json_t *step, const char *field);
// A table with a row for each kernel, on standard output.
void profile_print(const json_t *profile);
// A new object in Chrome's trace event format.
json_t *profile_as_trace(const json_t *profile);
