// CUDA C++'s built-in names, for a host compiler. It includes no standard header, so that a kernel compiles quickly.
#pragma once

#include "machine.h"

#define __CUDACC_RTC__ 1
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static // blocks run one after another, and the driver poisons a kernel's statics before each

#define threadIdx (machine_position.thread)
#define blockIdx (machine_position.block)
#define blockDim (machine_position.block_size)
#define gridDim (machine_position.grid_size)

using size_t = decltype(sizeof 0);

#define VECTOR_TYPES(name, T)                                                                                          \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                                                 \
    struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };                                                           \
    static inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                                  \
    static inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTOR_TYPES(uchar, unsigned char)
VECTOR_TYPES(ushort, unsigned short)
VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)
VECTOR_TYPES(float, float)
#undef VECTOR_TYPES

// Bits

static inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
static inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
static inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
static inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
static inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

static inline int __popc(unsigned x) { return __builtin_popcount(x); }
static inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
static inline int __ffs(int x) { return __builtin_ffs(x); }
static inline int __ffsll(long long x) { return __builtin_ffsll(x); }
static inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
static inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
static inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

// Mathematics

// clang-format off
#define UNARY_FUNCTIONS(X) \
    X(fabs) X(floor) X(ceil) X(rint) X(round) X(trunc) X(sqrt) X(exp) X(exp2) X(expm1) X(log) X(log2) X(log1p) X(erf) \
    X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh)
#define BINARY_FUNCTIONS(X) X(pow) X(fmod) X(fmin) X(fmax) X(copysign) X(atan2)
// clang-format on
#define UNARY(name)                                                                                                    \
    static inline float name##f(float x) { return __builtin_##name##f(x); }                                            \
    static inline float name(float x) { return __builtin_##name##f(x); }                                               \
    static inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                                                                   \
    static inline float name##f(float a, float b) { return __builtin_##name##f(a, b); }                                \
    static inline float name(float a, float b) { return __builtin_##name##f(a, b); }                                   \
    static inline double name(double a, double b) { return __builtin_##name(a, b); }
#define INTEGER_EXTREMES(T)                                                                                            \
    static inline T min(T a, T b) { return a < b ? a : b; }                                                            \
    static inline T max(T a, T b) { return a > b ? a : b; }

// The namespace keeps these apart from the C library's functions of the same names.
namespace device_mathematics {
UNARY_FUNCTIONS(UNARY)
BINARY_FUNCTIONS(BINARY)
INTEGER_EXTREMES(int)
INTEGER_EXTREMES(unsigned)
INTEGER_EXTREMES(long long)
INTEGER_EXTREMES(unsigned long long)
static inline float min(float a, float b) { return fmin(a, b); }
static inline float max(float a, float b) { return fmax(a, b); }
static inline double min(double a, double b) { return fmin(a, b); }
static inline double max(double a, double b) { return fmax(a, b); }
static inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
static inline float rsqrtf(float x) { return 1 / sqrt(x); }
static inline bool isnan(double x) { return __builtin_isnan(x); }
static inline bool isinf(double x) { return __builtin_isinf(x); }
static inline bool isfinite(double x) { return __builtin_isfinite(x); }
static inline float __expf(float x) { return exp(x); }
static inline float __fdividef(float a, float b) { return a / b; }
static inline float __fadd_rn(float a, float b) { return a + b; }
static inline float __fsub_rn(float a, float b) { return a - b; }
static inline double __dsub_rn(double a, double b) { return a - b; }
static inline float __fmul_rn(float a, float b) { return a * b; }
} // namespace device_mathematics
using namespace device_mathematics;

#undef UNARY_FUNCTIONS
#undef BINARY_FUNCTIONS
#undef UNARY
#undef BINARY
#undef INTEGER_EXTREMES

// Memory. Threads never run at once, so every access is atomic and ordered already.

static inline void __threadfence() {}
static inline void __threadfence_system() {}
template <class T> static inline T __ldcg(const T *from) { return *from; }
template <class T> static inline void __stcg(T *to, T value) { *to = value; }

template <class T, class V> static inline T atomicExch(T *at, V value) {
    const T old = *at;
    *at = value;
    return old;
}
template <class T, class V> static inline T atomicAdd(T *at, V value) { return atomicExch(at, *at + value); }
template <class T, class V> static inline T atomicOr(T *at, V value) { return atomicExch(at, *at | value); }
template <class T, class V> static inline T atomicAnd(T *at, V value) { return atomicExch(at, *at & value); }
template <class T, class V> static inline T atomicMin(T *at, V value) { return atomicExch(at, min(*at, (T)value)); }
template <class T, class V> static inline T atomicMax(T *at, V value) { return atomicExch(at, max(*at, (T)value)); }
template <class T, class U, class V> static inline T atomicCAS(T *at, U expected, V value) {
    return *at == (T)expected ? atomicExch(at, value) : *at;
}
static inline unsigned atomicInc(unsigned *at, unsigned last) { return atomicExch(at, *at >= last ? 0 : *at + 1); }

// Blocks and warps

static inline void __syncthreads(int line = __builtin_LINE()) { machine_barrier(line, false); }
static inline int __syncthreads_count(int vote, int line = __builtin_LINE()) { return machine_barrier(line, vote); }
static inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return machine_barrier(line, vote) > 0; }
static inline int __syncthreads_and(int vote, int line = __builtin_LINE()) { return !machine_barrier(line, !vote); }

namespace emulated {

static inline int lane() { return threadIdx.x % WARP_LANES; }

static inline void nothing(void *const *) {}

static inline void ballot(void *const *lanes) {
    unsigned votes = 0;
    for (int i = 0; i < WARP_LANES; i++)
        if (lanes[i] && *(unsigned *)lanes[i]) votes |= 1u << i;
    for (int i = 0; i < WARP_LANES; i++)
        if (lanes[i]) *(unsigned *)lanes[i] = votes;
}

template <class T> struct Shuffle {
    T given, taken;
    int source;

    static void run(void *const *lanes) {
        for (int i = 0; i < WARP_LANES; i++) {
            Shuffle *to = (Shuffle *)lanes[i];
            if (!to) continue;
            if (!lanes[to->source]) machine_fail("a shuffle reads a lane that takes no part");
            to->taken = ((Shuffle *)lanes[to->source])->given;
        }
    }
};

// `offset` counts from the start of the lane's group of `width`; outside the group, a lane reads itself.
template <class T> static inline T shuffle(unsigned mask, T value, int offset, int width) {
    const int first = lane() / width * width;
    Shuffle<T> operands = {value, value, offset >= 0 && offset < width ? first + offset : lane()};
    machine_meet(mask, Shuffle<T>::run, &operands);
    return operands.taken;
}

template <class... Arguments> struct Signature {
    static_assert((__is_convertible(Arguments, const volatile void *) && ...), "a kernel's arguments are pointers");
    static constexpr int COUNT = sizeof...(Arguments);

    template <auto KERNEL, int... I> static void call(void *const *arguments) { KERNEL((Arguments)arguments[I]...); }
    template <auto KERNEL> static constexpr auto CALL = call<KERNEL, __integer_pack(COUNT)...>;
};

template <class... Arguments> Signature<Arguments...> signature_of(void (*)(Arguments...));

} // namespace emulated

static inline void __syncwarp(unsigned mask = ~0u) { machine_meet(mask, emulated::nothing, &mask); }

static inline unsigned __ballot_sync(unsigned mask, int vote) {
    unsigned votes = vote != 0;
    machine_meet(mask, emulated::ballot, &votes);
    return votes;
}
static inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
static inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T> static inline T __shfl_sync(unsigned mask, T value, int source, int width = WARP_LANES) {
    return emulated::shuffle(mask, value, source & (width - 1), width);
}
template <class T> static inline T __shfl_up_sync(unsigned mask, T value, int delta, int width = WARP_LANES) {
    return emulated::shuffle(mask, value, emulated::lane() % width - delta, width);
}
template <class T> static inline T __shfl_down_sync(unsigned mask, T value, int delta, int width = WARP_LANES) {
    return emulated::shuffle(mask, value, emulated::lane() % width + delta, width);
}
template <class T> static inline T __shfl_xor_sync(unsigned mask, T value, int bits, int width = WARP_LANES) {
    return emulated::shuffle(mask, value, emulated::lane() % width ^ bits, width);
}
