// The block interpreter's loads, stores and repetitions. They move elements by size, whatever their type.
#include <string.h>

#include "cpu/code.h"

LOOSE(Start, int64_t);

#define INLINE [[gnu::always_inline]] static inline

// Calls `function` with its first argument, the size of an element, as a constant.
#define BY_SIZE(function, size, ...)                                                                                   \
    ((size) == 4   ? function(4, __VA_ARGS__)                                                                          \
     : (size) == 8 ? function(8, __VA_ARGS__)                                                                          \
     : (size) == 2 ? function(2, __VA_ARGS__)                                                                          \
                   : function(1, __VA_ARGS__))

// Whether the block is one run of consecutive elements.
INLINE bool is_dense(const Access *access) {
    const Start *starts = access->starts;
    const uint64_t width = (uint64_t)access->width;
    if (width > 1 && access->stride != 1) return false;
    if ((uint64_t)starts[access->rows - 1] - (uint64_t)starts[0] != (uint64_t)(access->rows - 1) * width) return false;
    uint64_t differences = 0;
    for (int64_t r = 1; r < access->rows; r++) differences |= (uint64_t)starts[r] - (uint64_t)starts[r - 1] - width;
    return !differences;
}

// Rows are often a vector or two, for which a call to memcpy() would cost more than the copy.
INLINE void copy_row(char *restrict to, const char *restrict from, int64_t bytes) {
    enum { CHUNK = 64 };
    if (bytes < CHUNK) {
        memcpy(to, from, (size_t)bytes);
        return;
    }
    for (int64_t at = 0; at < bytes; at += CHUNK) {
        const int64_t start = min64(at, bytes - CHUNK);
        memcpy(to + start, from + start, CHUNK);
    }
}

INLINE void copy_strided(int64_t size, int64_t count, char *restrict to, int64_t to_stride, const char *restrict from,
                         int64_t from_stride) {
    if (to_stride == 1 && from_stride == 1)
        copy_row(to, from, count * size);
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(to + (i * to_stride * size), from + (i * from_stride * size), (size_t)size);
}

INLINE void load_element(int64_t size, char *restrict to, const char *restrict data, int64_t length, int64_t at) {
    static const char zero[8];
    memcpy(to, at >= 0 && at < length ? data + (at * size) : zero, (size_t)size);
}

INLINE const void *load(int64_t size, const Access *access, Binding from, char *restrict out) {
    const Start *starts = access->starts;
    const char *data = from.data;
    const int64_t length = (int64_t)from.bytes / size;
    const int64_t rows = access->rows, width = access->width, stride = access->stride;
    if (starts[0] >= 0 && starts[0] <= length - (rows * width) && is_dense(access)) return data + (starts[0] * size);
    if (width == 1) {
        for (int64_t r = 0; r < rows; r++) load_element(size, out + (r * size), data, length, starts[r]);
        return out;
    }
    const int64_t before = min64((width - 1) * stride, 0), after = max64((width - 1) * stride, 0);
    for (int64_t r = 0; r < rows; r++) {
        char *row = out + (r * width * size);
        if (starts[r] >= -before && starts[r] < length - after)
            copy_strided(size, width, row, 1, data + (starts[r] * size), stride);
        else if (starts[r] < -after || starts[r] >= length - before)
            memset(row, 0, (size_t)(width * size));
        else
            for (int64_t i = 0; i < width; i++)
                load_element(size, row + (i * size), data, length, starts[r] + (i * stride));
    }
    return out;
}

VECTORISED const void *array_load(const Access *access, Binding from, void *out) {
    return BY_SIZE(load, access->size, access, from, out);
}

INLINE void store(int64_t size, const Access *access, const char *block, char *to) {
    const Start *starts = access->starts;
    const int64_t rows = access->rows, width = access->width, stride = access->stride;
    if (is_dense(access))
        memcpy(to + (starts[0] * size), block, (size_t)(rows * width * size));
    else if (width == 1)
        for (int64_t r = 0; r < rows; r++) memcpy(to + (starts[r] * size), block + (r * size), (size_t)size);
    else
        for (int64_t r = 0; r < rows; r++)
            copy_strided(size, width, to + (starts[r] * size), stride, block + (r * width * size), 1);
}

VECTORISED void array_store(const Access *access, const void *block, void *to) {
    BY_SIZE(store, access->size, access, block, to);
}

INLINE void repeat_each(int64_t size, int64_t count, int64_t times, char *restrict out, const char *restrict from) {
    for (int64_t r = 0; r < count; r++) copy_strided(size, times, out + (r * times * size), 1, from + (r * size), 0);
}

VECTORISED static void repeat_any(size_t size, int64_t count, int64_t times, void *out, const void *from) {
    BY_SIZE(repeat_each, size, count, times, out, from);
}

void array_spread(size_t size, Shape shape, int64_t rows, int64_t width, void *out, const void *from) {
    const size_t bytes = (size_t)width * size;
    if (shape == UNIFORM)
        repeat_any(size, 1, rows * width, out, from);
    else if (shape == BY_ROW)
        repeat_any(size, rows, width, out, from);
    else
        for (size_t r = 0; r < (size_t)rows; r++) memcpy((char *)out + (r * bytes), from, bytes);
}

VECTORISED void array_count(int64_t first, int64_t place, int64_t extent, int64_t count, int64_t *out) {
    int64_t value = first / place % extent;
    for (int64_t done = 0, left = place - (first % place); done < count; left = place) {
        const int64_t run = min64(place == 1 ? extent - value : left, count - done);
        if (place == 1)
            for (int64_t i = 0; i < run; i++) out[done + i] = value + i;
        else
            for (int64_t i = 0; i < run; i++) out[done + i] = value;
        value = place == 1 || value + 1 == extent ? 0 : value + 1;
        done += run;
    }
}
