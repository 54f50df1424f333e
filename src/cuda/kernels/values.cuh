// What generated statements call: the scalar operations, and elements on their way from and to memory.
#pragma once

#include "cuda/kernels/ptx.cuh"
#include "ops/scalar.h"

#define METHOD __device__ __forceinline__

enum { WARP = 32 };

// Operations

OP_FUNCTION float real_exp(float x) { return fast_exp2(x * 1.44269504f); }
OP_FUNCTION double real_exp(double x) { return exp(x); }
OP_FUNCTION float real_reciprocal(float x) { return fast_reciprocal(x); }
OP_FUNCTION double real_reciprocal(double x) { return 1 / x; }

#define DEFINE_OPERATION(name, operands, body)                                                                         \
    template <class T> OP_FUNCTION T op_##name(T a, [[maybe_unused]] T b) { return body; }
REAL_OPERATIONS(DEFINE_OPERATION)
INTEGER_OPERATIONS(DEFINE_OPERATION)
// A product that is fused into a difference goes unrounded. A scaled score would then miss the greatest, which is
// rounded, by enough to overflow exp().
template <> METHOD float op_SUB(float a, float b) { return __fsub_rn(a, b); }
template <> METHOD double op_SUB(double a, double b) { return __dsub_rn(a, b); }
template <> METHOD float op_MIN(float a, float b) { return min_or_nan(a, b); }
template <> METHOD float op_MAX(float a, float b) { return max_or_nan(a, b); }
#if __CUDA_ARCH__ >= 890
template <> METHOD float op_FROM_E4M3(float a, float) { return low_half(e4m3_as_halves((int)a)); }
#else
OP_FUNCTION int round_to_e4m3(float x) { return e4m3_of(x); }
#endif

template <class T> OP_FUNCTION T floor_quotient(T a, T b) { return a / b - (a % b < 0); }
template <class T> OP_FUNCTION T floor_remainder(T a, T b) { return a % b + (a % b < 0 ? b : 0); }

// As a function it has both arms computed, and so needs no branch.
template <class T> OP_FUNCTION T choose(bool condition, T yes, T no) { return condition ? yes : no; }

OP_FUNCTION bool within(int index, int extent) { return (unsigned)index < (unsigned)extent; }
template <class I, class E> OP_FUNCTION bool within(I index, E extent) { return index >= 0 && index < extent; }

template <class T> constexpr bool IS_REAL = T(0.5) != 0;

#define DEFINE_REDUCTION(name, of_reals, of_integers)                                                                  \
    struct name {                                                                                                      \
        template <class T> static METHOD T of(T a, T b) {                                                              \
            if constexpr (IS_REAL<T>)                                                                                  \
                return of_reals(a, b);                                                                                 \
            else                                                                                                       \
                return of_integers(a, b);                                                                              \
        }                                                                                                              \
    };
DEFINE_REDUCTION(Sum, op_ADD, wrapping_add)
DEFINE_REDUCTION(Product, op_MUL, op_TIMES)
DEFINE_REDUCTION(Least, op_MIN, op_LEAST)
DEFINE_REDUCTION(Greatest, op_MAX, op_GREATEST)

template <class T, int N> using Array = T[N];

// Elements

struct Half {
    unsigned short bits;
};

// Only Stored<Bfloat16, 1> serves it.
struct Bfloat16 {
    unsigned short bits;
};

// What an element is computed as.
template <class T> struct Computed {
    using Type = T;
};
template <> struct Computed<Half> {
    using Type = float;
};
template <> struct Computed<Bfloat16> : Computed<Half> {};
template <class T> using Value = typename Computed<T>::Type;

// N consecutive elements, aligned to their size up to 16 bytes, as they are in memory. They are converted only where
// they are used, so a thread does not stall at the load.
template <class T, int N> struct Stored {
    static constexpr int PER_WORD = 4 / sizeof(T), WORDS = (N + PER_WORD - 1) / PER_WORD;
    unsigned words[WORDS];

    static METHOD Stored of(const Value<T> (&values)[N]) {
        Stored stored = {};
#pragma unroll
        for (int i = 0; i < N; i++)
            if constexpr (PER_WORD == 4)
                stored.words[i / 4] |= (values[i] & 0xffu) << i % 4 * 8;
            else if constexpr (PER_WORD == 1)
                stored.words[i] = __float_as_uint(values[i]);
            else if (i % 2)
                stored.words[i / 2] = pack_halves(values[i - 1], values[i]);
        return stored;
    }

    METHOD Value<T> operator[](int i) const {
        if constexpr (PER_WORD == 4) return T(words[i / 4] >> i % 4 * 8);
        if (PER_WORD == 1) return __uint_as_float(words[i]);
        return i % 2 ? high_half(words[i / 2]) : low_half(words[i / 2]);
    }

    METHOD void load(const T *from, bool wanted, Value<T> fill) {
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            words[i] = PER_WORD == 4                            ? (unsigned char)fill * 0x01010101u
                       : PER_WORD == 2 && __float_as_uint(fill) ? pack_halves(fill, fill)
                                                                : __float_as_uint(fill);
        if (!wanted) return;
        if constexpr (N < PER_WORD) {
            words[0] = *(const unsigned short *)from;
        } else if constexpr (WORDS == 1) {
            words[0] = *(const unsigned *)from;
        } else if constexpr (WORDS == 2) {
            const uint2 pair = *(const uint2 *)from;
            words[0] = pair.x, words[1] = pair.y;
        } else {
#pragma unroll
            for (int i = 0; i < WORDS; i += 4) {
                const uint4 four = ((const uint4 *)from)[i / 4];
                words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
            }
        }
    }

    METHOD void store(T *to) const {
        if constexpr (N < PER_WORD) {
            *(unsigned short *)to = words[0];
        } else if constexpr (WORDS == 1) {
            *(unsigned *)to = words[0];
        } else if constexpr (WORDS == 2) {
            *(uint2 *)to = uint2{words[0], words[1]};
        } else {
#pragma unroll
            for (int i = 0; i < WORDS; i += 4)
                ((uint4 *)to)[i / 4] = uint4{words[i], words[i + 1], words[i + 2], words[i + 3]};
        }
    }
};

OP_FUNCTION float value_of(Half x) { return low_half(x.bits); }
OP_FUNCTION float value_of(Bfloat16 x) { return float_of_bfloat16(x.bits); }
template <class T> OP_FUNCTION T value_of(T x) { return x; }

template <class T> OP_FUNCTION T element_of(Value<T> x) { return x; }
template <> METHOD Half element_of<Half>(float x) { return {(unsigned short)pack_halves(x, 0)}; }
template <> METHOD Bfloat16 element_of<Bfloat16>(float x) { return {bfloat16_of(x)}; }

template <class T> struct Stored<T, 1> {
    T element;

    static METHOD Stored of(const Value<T> (&values)[1]) { return {element_of<T>(values[0])}; }
    METHOD Value<T> operator[](int) const { return value_of(element); }
    METHOD void load(const T *from, bool wanted, Value<T> fill) {
        element = element_of<T>(fill);
        if (wanted) element = *from;
    }
    METHOD void store(T *to) const { *to = element; }
};

template <class T, class From> OP_FUNCTION Value<T> narrowed(From x) { return value_of(element_of<T>((Value<T>)x)); }

// Notices a float that is too large for float16.
struct Overflow {
    float largest = 0;

    METHOD float watch(float x) {
        largest = fmaxf(largest, fabsf(x));
        return x;
    }
    METHOD bool happened() const { return largest >= 65520.0f; }
};
