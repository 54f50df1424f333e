// The block interpreter's arithmetic: each operation of ops/scalar.h as a loop that the compiler vectorises.
#include <string.h>
#include <tgmath.h>

#include "cpu/code.h"

LOOSE(Float, float);
LOOSE(Double, double);
LOOSE(Integer, long long);
LOOSE(Bits, uint16_t);

#define EACH INDEPENDENT for (int64_t i = 0; i < count; i++)

[[gnu::always_inline]] static inline float power_of_two(uint32_t exponent) {
    const uint32_t bits = (exponent + 127U) << 23U;
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// expf() with no branch or call: 2^n * e^r, where |r| <= ln(2) / 2 and e^r is its Taylor series.
[[gnu::always_inline]] static inline float float_exp(float x) {
    const float rounder = 0x1.8p23F; // adding it leaves the nearest integer in the lowest bits
    x = x < -104.0F ? -104.0F : x;
    x = x > 89.0F ? 89.0F : x;
    const float shifted = (x * (float)M_LOG2E) + rounder;
    const float n = shifted - rounder;
    const float r = (x - (n * 0x1.62e4p-1F)) - (n * 0x1.7f7d1cp-20F); // ln(2) in two parts, the first product exact
    float series = (r * (1.0F / 5040)) + (1.0F / 720);
    series = (series * r) + (1.0F / 120);
    series = (series * r) + (1.0F / 24);
    series = (series * r) + (1.0F / 6);
    series = (series * r) + 0.5F;
    series = (series * r) + 1;
    series = (series * r) + 1;
    uint32_t bits = 0;
    memcpy(&bits, &shifted, sizeof bits);
    // 2^n in two factors, as it may be out of range itself. What is left of the rounder's bits is shifted out.
    return series * power_of_two(bits / 2) * power_of_two(bits - (bits / 2));
}

#define real_exp(x) _Generic(x, float: float_exp, double: exp)(x)
#define real_reciprocal(x) (1 / (x))

#define OPERATION(name, operands, body)                                                                                \
    case EX_##name:                                                                                                    \
        EACH {                                                                                                         \
            const Number a = left[i];                                                                                  \
            [[maybe_unused]] const Number b = operands > 1 ? right[i] : 0;                                             \
            out[i] = body;                                                                                             \
        }                                                                                                              \
        break;

// The operations whose operands are all of the type T, a select's condition aside. <tgmath.h> needs its Plain form.
#define ARITHMETIC(name, T, Plain, OPERATIONS)                                                                         \
    VECTORISED static void name(ExprOp op, int64_t count, void *result, const T *left, const T *right,                 \
                                const Integer *condition) {                                                            \
        typedef Plain Number;                                                                                          \
        T *out = result;                                                                                               \
        Integer *truth = result;                                                                                       \
        switch (op) {                                                                                                  \
            OPERATIONS(OPERATION)                                                                                      \
        case EX_LESS: EACH truth[i] = left[i] < right[i]; break;                                                       \
        case EX_EQUAL: EACH truth[i] = left[i] == right[i]; break;                                                     \
        case EX_SELECT:                                                                                                \
            EACH {                                                                                                     \
                const T yes = left[i], no = right[i];                                                                  \
                out[i] = condition[i] ? yes : no;                                                                      \
            }                                                                                                          \
            break;                                                                                                     \
        default: unreachable();                                                                                        \
        }                                                                                                              \
    }

ARITHMETIC(compute_floats, Float, float, REAL_OPERATIONS)
ARITHMETIC(compute_doubles, Double, double, REAL_OPERATIONS)
ARITHMETIC(compute_integers, Integer, long long, INTEGER_OPERATIONS)

VECTORISED static void add_multiple(int64_t factor, int64_t count, Integer *out, const Integer *a, const Integer *b) {
    if (factor == 1)
        EACH out[i] = wrapping_add(a[i], b[i]);
    else
        EACH out[i] = wrapping_add(a[i], wrapping_multiply(factor, b[i]));
}

// Vectors have no division, but within 31 bits a multiplication and a shift are exact.
VECTORISED static void divide(const Instruction *how, int64_t count, Integer *out, const Integer *a) {
    const int64_t divisor = how->integer;
    const bool quotient = how->op == EX_DIVIDE_BY;
    const int64_t limit = INT32_MAX / 4;
    if (how->low < -limit || how->high > limit || divisor > limit) {
        EACH out[i] = quotient ? floor_div(a[i], divisor) : floor_mod(a[i], divisor);
        return;
    }
    const int64_t least = floor_div(how->low, divisor);
    const int64_t origin = least * divisor;
    const unsigned shift = 31U + 64U - (unsigned)__builtin_clzll((uint64_t)divisor - 1);
    const uint32_t multiplier = (uint32_t)ceil_div((int64_t)(UINT64_C(1) << shift), divisor);
    EACH {
        const int64_t above = a[i] - origin;
        const int64_t whole = (int64_t)(((uint64_t)above * multiplier) >> shift);
        out[i] = quotient ? least + whole : above - (whole * divisor);
    }
}

#define CONVERT(To, From, how) EACH((To *)out)[i] = how(((const From *)from)[i])

VECTORISED static void convert(Kind to, Kind kind, int64_t count, void *out, const void *from) {
    if (to == INTEGER && kind == FLOAT) CONVERT(Integer, Float, real_to_integer);
    if (to == INTEGER && kind == DOUBLE) CONVERT(Integer, Double, real_to_integer);
    if (to == FLOAT && kind == INTEGER) CONVERT(Float, Integer, (float));
    if (to == FLOAT && kind == DOUBLE) CONVERT(Float, Double, (float));
    if (to == DOUBLE && kind == INTEGER) CONVERT(Double, Integer, (double));
    if (to == DOUBLE && kind == FLOAT) CONVERT(Double, Float, (double));
}

void array_compute(const Instruction *how, int64_t count, void *out, const void *a, const void *b, const void *c) {
    const bool select = how->op == EX_SELECT;
    const void *left = select ? b : a, *right = select ? c : b;
    const Kind kind = how->args[select]->kind;
    if (how->op == EX_SUM)
        add_multiple(how->integer, count, out, a, b);
    else if (how->op == EX_DIVIDE_BY || how->op == EX_MODULO_BY)
        divide(how, count, out, a);
    else if (how->op == EX_CONVERT)
        convert(how->kind, kind, count, out, a);
    else if (kind == FLOAT)
        compute_floats(how->op, count, out, left, right, a);
    else if (kind == DOUBLE)
        compute_doubles(how->op, count, out, left, right, a);
    else
        compute_integers(how->op, count, out, left, right, a);
}

// The integer types that are narrower than their kind, but for bool: X(type, as stored, as computed).
#define NARROW_TYPES(X)                                                                                                \
    X(STOKER_UINT8, uint8_t, Integer)                                                                                  \
    X(STOKER_INT8, int8_t, Integer)                                                                                    \
    X(STOKER_UINT16, uint16_t, Integer)                                                                                \
    X(STOKER_INT16, int16_t, Integer)                                                                                  \
    X(STOKER_UINT32, uint32_t, Integer)                                                                                \
    X(STOKER_INT32, int32_t, Integer)

#define PACK(type, T, Wide)                                                                                            \
    case type: CONVERT(T, Wide, (T)); break;

VECTORISED void array_pack(Type type, int64_t count, void *out, const void *from) {
    switch (type) {
        NARROW_TYPES(PACK)
    case STOKER_FLOAT16: floats_to_halves(count, out, from); break;
    case STOKER_BFLOAT16: CONVERT(uint16_t, Float, bfloat16_of); break;
    default: CONVERT(uint8_t, Integer, (bool));
    }
}

#define UNPACK(type, T, Wide)                                                                                          \
    case type: {                                                                                                       \
        LOOSE(Stored, T);                                                                                              \
        CONVERT(Wide, Stored, (Wide));                                                                                 \
        break;                                                                                                         \
    }

VECTORISED void array_unpack(Type type, int64_t count, void *out, const void *from) {
    switch (type) {
        NARROW_TYPES(UNPACK)
        UNPACK(STOKER_FLOAT16, _Float16, Float)
    case STOKER_BFLOAT16: CONVERT(Float, Bits, float_of_bfloat16); break;
    default: CONVERT(Integer, uint8_t, (bool));
    }
}
