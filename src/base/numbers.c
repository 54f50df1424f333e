#include "base/numbers.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif
#include <string.h>

#include "ops/scalar.h"

typedef struct {
    const char *name;
    size_t size;
    int64_t min, max;
} TypeRow;

static const TypeRow types[] = {
    [STOKER_FLOAT32] = {"float32", 4},
    [STOKER_UINT8] = {"uint8", 1, 0, UINT8_MAX},
    [STOKER_INT8] = {"int8", 1, INT8_MIN, INT8_MAX},
    [STOKER_UINT16] = {"uint16", 2, 0, UINT16_MAX},
    [STOKER_INT16] = {"int16", 2, INT16_MIN, INT16_MAX},
    [STOKER_INT32] = {"int32", 4, INT32_MIN, INT32_MAX},
    [STOKER_INT64] = {"int64", 8, INT64_MIN, INT64_MAX},
    [STOKER_BOOL] = {"bool", 1, 0, 1},
    [STOKER_FLOAT16] = {"float16", 2},
    [STOKER_FLOAT64] = {"float64", 8},
    [STOKER_UINT32] = {"uint32", 4, 0, UINT32_MAX},
    [STOKER_UINT64] = {"uint64", 8, INT64_MIN, INT64_MAX},
    [STOKER_BFLOAT16] = {"bfloat16", 2},
};

static const TypeRow *row(Type type) { return &types[(size_t)type < COUNT_OF(types) ? type : STOKER_NO_TYPE]; }

const char *stoker_type_name(Type type) { return row(type)->name; }
size_t stoker_type_size(Type type) { return row(type)->size; }
int64_t type_min(Type type) { return row(type)->min; }
int64_t type_max(Type type) { return row(type)->max; }

int64_t element_count(int rank, const int64_t *dims) {
    int64_t count = 1;
    bool empty = false;
    for (int i = 0; i < rank; i++) {
        empty |= dims[i] == 0;
        if (dims[i] < 0 || __builtin_mul_overflow(count, max64(dims[i], 1), &count) || count > MAX_ELEMENTS) return -1;
    }
    return empty ? 0 : count;
}

#define READ(T) (*(T *)memcpy(&(T){}, (const char *)data + (index * (int64_t)sizeof(T)), sizeof(T)))

double element_real(Type type, const void *data, int64_t index) {
    switch (type) {
    case STOKER_FLOAT32: return READ(float);
    case STOKER_FLOAT16: return (double)READ(_Float16);
    case STOKER_BFLOAT16: return float_of_bfloat16(READ(uint16_t));
    case STOKER_FLOAT64: return READ(double);
    case STOKER_UINT64: return (double)READ(uint64_t);
    default: return (double)element_integer(type, data, index);
    }
}

int64_t element_integer(Type type, const void *data, int64_t index) {
    switch (type) {
    case STOKER_UINT8: return READ(uint8_t);
    case STOKER_INT8: return READ(int8_t);
    case STOKER_UINT16: return READ(uint16_t);
    case STOKER_INT16: return READ(int16_t);
    case STOKER_INT32: return READ(int32_t);
    case STOKER_UINT32: return READ(uint32_t);
    case STOKER_INT64:
    case STOKER_UINT64: return READ(int64_t);
    case STOKER_BOOL: return READ(uint8_t) != 0;
    default: return type_is_real(type) ? real_to_integer(element_real(type, data, index)) : 0;
    }
}

long double element_exact(Type type, const void *data, int64_t index) {
    if (type_is_real(type)) return element_real(type, data, index);
    return type == STOKER_UINT64 ? (long double)READ(uint64_t) : (long double)element_integer(type, data, index);
}

#define WRITE(T, x) memcpy((char *)data + (index * (int64_t)sizeof(T)), &(T){(T)(x)}, sizeof(T))

void element_set_real(Type type, void *data, int64_t index, double value) {
    switch (type) {
    case STOKER_FLOAT32: WRITE(float, value); break;
    case STOKER_FLOAT16: WRITE(_Float16, value); break;
    case STOKER_BFLOAT16: WRITE(uint16_t, bfloat16_of((float)value)); break;
    default: WRITE(double, value);
    }
}

#ifdef __x86_64__
// GCC converts one float at a time, even with this instruction at hand. Returns how many it did.
[[gnu::target("avx,f16c")]] static int64_t halve_vectors(int64_t count, char *out, const char *from) {
    int64_t done = 0;
    for (; done + 8 <= count; done += 8)
        _mm_storeu_si128((void *)(out + (2 * done)), _mm256_cvtps_ph(_mm256_loadu_ps((const void *)(from + (4 * done))),
                                                                     _MM_FROUND_TO_NEAREST_INT));
    return done;
}
#endif

void floats_to_halves(int64_t count, void *out, const void *from) {
    int64_t done = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("f16c")) done = halve_vectors(count, out, from);
#endif
    for (; done < count; done++) element_set_real(STOKER_FLOAT16, out, done, element_real(STOKER_FLOAT32, from, done));
}
