// The names of a model's classes. Every name is valid UTF-8.
#pragma once

#include "base/pool.h"

typedef VECTOR(const char *) Labels;

// Reads a name a line. `classes` is how many there must be, or 0 if the model does not say.
Status labels_read(Pool *pool, const char *path, size_t classes, Labels *labels);

// Reads Ultralytics' `names` metadata, a Python dictionary or list. Text of any other form gives no names.
Labels labels_from_metadata(Pool *pool, const char *text);
