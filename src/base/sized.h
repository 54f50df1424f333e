// The public structs that start with their size. They grow at the end, so a caller that was compiled against an older
// header has a shorter one. A field that is added must start past the old size, and not in its padding.
#pragma once

#include "base/status.h"

// Copies the caller's struct, which may be null, into this version's. What it lacks is zero.
#define SIZED_READ(T, own, given) sized_read((T *){own}, (const T *){given}, sizeof(T), #T)
// Fills the caller's struct as far as both versions go.
#define SIZED_WRITE(T, given, own) sized_write((T *){given}, (const T *){own}, sizeof(T), #T)

Status sized_read(void *own, const void *given, size_t bytes, const char *type);
Status sized_write(void *given, const void *own, size_t bytes, const char *type);
