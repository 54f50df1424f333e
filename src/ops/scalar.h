// What each scalar operation computes. GCC compiles this into the CPU executor and the constant folder, and NVRTC into
// every kernel, so it keeps to the C that both accept and includes nothing.
//
// A row is X(NAME, operands, body), the body an expression in `a` and `b`.
#pragma once

#ifdef __CUDACC_RTC__
#define OP_FUNCTION static __device__ __forceinline__
#else
#define OP_FUNCTION [[maybe_unused]] static inline
#endif

// The user defines `real` as float or double, has type-generic mathematics in scope, and supplies its fastest
// real_exp(x) and real_reciprocal(x) that are right to a few units in the last place.
#define REAL_OPERATIONS(X)                                                                                             \
    X(ADD, 2, (a + b))                                                                                                 \
    X(SUB, 2, (a - b))                                                                                                 \
    X(MUL, 2, (a * b))                                                                                                 \
    X(DIV, 2, (a / b))                                                                                                 \
    X(MIN, 2, (a < b || a != a ? a : b))                                                                               \
    X(MAX, 2, (a > b || a != a ? a : b))                                                                               \
    X(POW, 2, pow(a, b))                                                                                               \
    X(REM, 2, fmod(a, b))                                                                                              \
    X(NEG, 1, -a)                                                                                                      \
    X(ABS, 1, fabs(a))                                                                                                 \
    X(FLOOR, 1, floor(a))                                                                                              \
    X(CEIL, 1, ceil(a))                                                                                                \
    X(ROUND, 1, rint(a))                                                                                               \
    X(SQRT, 1, sqrt(a))                                                                                                \
    X(EXP, 1, real_exp(a))                                                                                             \
    X(EXPM1, 1, expm1(a))                                                                                              \
    X(LOG, 1, log(a))                                                                                                  \
    X(LOG1P, 1, log1p(a))                                                                                              \
    X(SIGMOID, 1, real_reciprocal(1 + real_exp(-a)))                                                                   \
    X(ERF, 1, erf(a))                                                                                                  \
    X(ONE_PLUS_ERF, 1,                                                                                                 \
      (sizeof a > 4 ? 1 + erf(a) : tail_or_rest((float)a, (float)real_exp(log_erfc((float)fabs(a))))))                 \
    X(SIN, 1, sin(a))                                                                                                  \
    X(COS, 1, cos(a))                                                                                                  \
    X(TAN, 1, tan(a))                                                                                                  \
    X(ASIN, 1, asin(a))                                                                                                \
    X(ACOS, 1, acos(a))                                                                                                \
    X(ATAN, 1, atan(a))                                                                                                \
    X(SINH, 1, sinh(a))                                                                                                \
    X(COSH, 1, cosh(a))                                                                                                \
    X(TANH, 1, tanh(a))                                                                                                \
    X(ASINH, 1, asinh(a))                                                                                              \
    X(ACOSH, 1, acosh(a))                                                                                              \
    X(ATANH, 1, atanh(a))                                                                                              \
    X(TO_E4M3, 1, e4m3_of((float)a))                                                                                   \
    X(FROM_E4M3, 1, float_of_e4m3((int)a))

// On `long long`. None is undefined for any operands: arithmetic wraps, and a division by zero gives 0.
#define INTEGER_OPERATIONS(X)                                                                                          \
    X(TIMES, 2, wrapping_multiply(a, b))                                                                               \
    X(QUOTIENT, 2, (b == 0 ? 0 : b == -1 ? wrapping_multiply(a, b) : a / b))                                           \
    X(REMAINDER, 2, (b == 0 || b == -1 ? 0 : a % b))                                                                   \
    X(LEAST, 2, (a < b ? a : b))                                                                                       \
    X(GREATEST, 2, (a > b ? a : b))                                                                                    \
    X(POWER, 2, integer_power(a, b))                                                                                   \
    X(AND, 2, (a & b))                                                                                                 \
    X(OR, 2, (a | b))                                                                                                  \
    X(XOR, 2, (a ^ b))                                                                                                 \
    X(SHIFT_LEFT, 2, (b < 0 || b > 63 ? 0 : (long long)((unsigned long long)a << b)))                                  \
    X(SHIFT_RIGHT, 2, (a >> (b < 0 || b > 63 ? 63 : b)))                                                               \
    X(UNSIGNED_QUOTIENT, 2, (b == 0 ? 0 : (long long)((unsigned long long)a / (unsigned long long)b)))                 \
    X(COMMON_BITS, 2, count_ones((unsigned long long)(a & b)))

OP_FUNCTION long long wrapping_multiply(long long a, long long b) {
    return (long long)((unsigned long long)a * (unsigned long long)b);
}

OP_FUNCTION long long wrapping_add(long long a, long long b) {
    return (long long)((unsigned long long)a + (unsigned long long)b);
}

// By pairs, fours and bytes, which vectorises.
OP_FUNCTION long long count_ones(unsigned long long x) {
    x -= x >> 1 & 0x5555555555555555ULL;
    x = (x & 0x3333333333333333ULL) + (x >> 2 & 0x3333333333333333ULL);
    return (long long)(((x + (x >> 4)) & 0x0f0f0f0f0f0f0f0fULL) * 0x0101010101010101ULL >> 56);
}

OP_FUNCTION long long integer_power(long long base, long long exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
    long long result = 1;
    for (; exponent; exponent /= 2, base = wrapping_multiply(base, base))
        if (exponent % 2) result = wrapping_multiply(result, base);
    return result;
}

// Truncates and saturates; NaN gives 0.
OP_FUNCTION long long real_to_integer(double x) {
    if (x >= 9223372036854775808.0) return 9223372036854775807LL;
    if (x <= -9223372036854775808.0) return -9223372036854775807LL - 1;
    return x == x ? (long long)x : 0;
}

// GELU's 1 + erf(x) needs no precision near x = 0 beyond that of the sum, so one polynomial serves, where erf() takes
// two and a choice. It is a minimax fit that gives erfc(t) within 1.1e-7, and falls without end for large t.
OP_FUNCTION float log_erfc(float t) {
    float sum = (t * -1.89462096e-5F) + 2.12889472e-4F;
    sum = (sum * t) - 7.45824862e-4F;
    sum = (sum * t) - 9.6272332e-4F;
    sum = (sum * t) + 1.99168785e-2F;
    sum = (sum * t) - 0.10305259F;
    sum = (sum * t) - 0.636573762F;
    return ((sum * t) - 1.12838165F) * t;
}

OP_FUNCTION float tail_or_rest(float x, float tail) { return x < 0 ? tail : 2 - tail; }

typedef union {
    float number;
    unsigned bits;
} FloatBits;

// A bfloat16 is the high half of a float. This rounds to nearest even.
OP_FUNCTION unsigned short bfloat16_of(float x) {
    const FloatBits wide = {x};
    return (unsigned short)((x == x ? wide.bits + 0x7fff + (wide.bits >> 16 & 1) : wide.bits | 0x400000) >> 16);
}

OP_FUNCTION float float_of_bfloat16(unsigned bits) {
    FloatBits wide;
    wide.bits = bits << 16;
    return wide.number;
}

// E4M3 has a sign, four bits of exponent and three of fraction, and no infinity. Its bits are held as an int8.
enum { E4M3_MAX = 448, E4M3_NAN = 127, E4M3_SHIFT = 20, E4M3_REBIAS = (127 - 7) << 3 };

// Rounds to nearest even, and saturates.
OP_FUNCTION int e4m3_of(float x) {
    FloatBits size = {x};
    const int sign = size.bits >> 31 ? -128 : 0;
    size.bits &= ~0U >> 1;
    if (x != x) return E4M3_NAN;
    if (size.number >= E4M3_MAX) return sign + E4M3_NAN - 1;
    if (size.number >= 1.0F / 64)
        return sign + (int)((size.bits + (1U << (E4M3_SHIFT - 1)) - 1 + (size.bits >> E4M3_SHIFT & 1)) >> E4M3_SHIFT) -
               E4M3_REBIAS;
    size.number += 16384; // whose last place is a subnormal number's step
    return sign + (int)(size.bits & 15);
}

OP_FUNCTION float float_of_e4m3(int byte) {
    const unsigned code = (unsigned)byte & E4M3_NAN;
    FloatBits size = {(float)code / 512};
    if (code >= 8) size.bits = code == E4M3_NAN ? 0x7fc00000 : (code + E4M3_REBIAS) << E4M3_SHIFT;
    return byte & 128 ? -size.number : size.number;
}
