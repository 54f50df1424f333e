// Small integer helpers, checked size arithmetic, and the properties of element types.
#pragma once

#include "stoker.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { MAX_RANK = STOKER_MAX_RANK };
typedef stoker_type Type;

// No tensor may have more elements, so byte counts and addresses cannot overflow.
constexpr int64_t MAX_ELEMENTS = INT64_C(1) << 40;

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
// These four take a positive `b`.
static inline int64_t floor_div(int64_t a, int64_t b) { return (a / b) - (a % b < 0); }
static inline int64_t floor_mod(int64_t a, int64_t b) { return (a % b) + (a % b < 0 ? b : 0); }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a / b) + (a % b > 0); }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// The product of `dims`, or -1 if one is negative or the product of those that are not zero passes MAX_ELEMENTS.
int64_t element_count(int rank, const int64_t *dims);

// The reals of 16 bits, which are computed as float.
static inline bool type_is_half(Type type) { return type == STOKER_FLOAT16 || type == STOKER_BFLOAT16; }

static inline bool type_is_real(Type type) {
    return type == STOKER_FLOAT32 || type == STOKER_FLOAT64 || type_is_half(type);
}

static inline bool type_is_byte(Type type) { return type == STOKER_INT8 || type == STOKER_UINT8; }

// The least and greatest value of an integer type or of bool. Here and in element_integer(), a uint64 is the int64
// with the same bits.
int64_t type_min(Type type);
int64_t type_max(Type type);

// Element `index` of an array of any type and alignment. A real becomes an integer by saturating truncation.
double element_real(Type type, const void *data, int64_t index);
int64_t element_integer(Type type, const void *data, int64_t index);
// The same with no rounding or wrapping for any type, but slower.
long double element_exact(Type type, const void *data, int64_t index);
// Rounds to a real type.
void element_set_real(Type type, void *data, int64_t index, double value);

// Rounds floats to float16. Both arrays may have any alignment.
void floats_to_halves(int64_t count, void *out, const void *from);
