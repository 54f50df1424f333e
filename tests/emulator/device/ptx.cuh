// The host's version of src/cuda/kernels/ptx.cuh, which says what each function means.
#pragma once

static inline char *shared_memory() { return machine_position.shared; }

static inline void start_dependents() {}
static inline void wait_for_inputs() { machine_wait_for_inputs(); }

static inline float low_half(unsigned pair) { return __builtin_bit_cast(_Float16, (unsigned short)pair); }
static inline float high_half(unsigned pair) { return low_half(pair >> 16); }

static inline unsigned pack_halves(float low, float high) {
    const unsigned low_bits = __builtin_bit_cast(unsigned short, (_Float16)low);
    const unsigned high_bits = __builtin_bit_cast(unsigned short, (_Float16)high);
    return high_bits << 16 | low_bits;
}

namespace emulated {
static inline float flush_to_zero(float x) { return fabs(x) < __FLT_MIN__ ? copysign(0.0f, x) : x; }

// Float16 with the same fields, but for the bias of the exponent.
static inline float e4m3(unsigned char byte) {
    return byte % 128 == 127 ? __builtin_nanf("") : 256 * low_half((byte & 128) << 8 | (byte & 127) << 7);
}
} // namespace emulated

static inline float fast_exp2(float x) { return emulated::flush_to_zero(exp2(x)); }
static inline float fast_reciprocal(float x) { return emulated::flush_to_zero(1 / emulated::flush_to_zero(x)); }

static inline float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
static inline float min_or_nan(float a, float b) { return a < b || a != a ? a : b; }

static inline void compute_now(unsigned) {}
static inline void compute_now(const void *) {}
static inline void prefetch_to_l2(const void *line) { (void)*(const volatile char *)line; }

static inline void copy_async(void *to, const void *from, bool wanted) {
    const uint4 bytes = wanted ? *(const uint4 *)from : uint4{0, 0, 0, 0};
    machine_check_shared(to, sizeof bytes);
#if __CUDA_ARCH__ >= 800
    machine_copy_async(to, &bytes);
#else
    *(uint4 *)to = bytes;
#endif
}

static inline void commit_copies() { machine_commit_copies(); }
template <int PENDING> static inline void wait_for_copies() { machine_wait_for_copies(PENDING); }

namespace emulated {

template <class T> static inline T &operands_of(void *const *lanes, int lane) {
    if (!lanes[lane]) machine_fail("a lane takes no part in a matrix instruction");
    return *(T *)lanes[lane];
}

struct MatrixLoad {
    unsigned *fragment;
    const unsigned *row;

    [[gnu::no_sanitize("alignment")]] static void run(void *const *lanes) {
        for (int lane = 0; lane < WARP_LANES; lane++) {
            const unsigned *row = operands_of<MatrixLoad>(lanes, lane).row;
            for (int word = 0; word < 4; word++)
                operands_of<MatrixLoad>(lanes, lane % 8 * 4 + word).fragment[lane / 8] = row[word];
        }
    }
};

struct TransposedLoad {
    unsigned *fragment;
    const unsigned short *row;

    [[gnu::no_sanitize("alignment")]] static void run(void *const *lanes) {
        for (int lane = 0; lane < WARP_LANES; lane++)
            for (int matrix = 0; matrix < 4; matrix++) {
                const int first = 8 * matrix + lane % 4 * 2;
                const unsigned low = operands_of<TransposedLoad>(lanes, first).row[lane / 4];
                const unsigned high = operands_of<TransposedLoad>(lanes, first + 1).row[lane / 4];
                operands_of<TransposedLoad>(lanes, lane).fragment[matrix] = high << 16 | low;
            }
    }
};

// Counted in 32-bit words of PARTS numbers, all products have one layout: `a` is 16 rows of 8 words, and `b` is 8
// columns of 8 words. Lane 4 * g + t holds words t and t + 4: of column g in b[0] and b[1], of row g in a[0] and a[2],
// and of row g + 8 in a[1] and a[3]. It holds columns 2 * t and 2 * t + 1 of the sum: row g first, then row g + 8.
template <class Element, class Total = float> struct MatrixProduct {
    static constexpr int PARTS = 4 / sizeof(Element);
    Total *sum;
    const unsigned *a;
    unsigned b[2];

    template <class Byte = signed char> static float number(unsigned word, int part) {
        if constexpr (PARTS == 4 && Total(0.5) != 0) return e4m3(word >> 8 * part);
        if constexpr (PARTS == 4) return Byte(word >> 8 * part);
        return PARTS == 1 ? __uint_as_float(word & 0xffffe000) : low_half(word >> 16 * part);
    }

    [[gnu::no_sanitize("alignment")]] static void run(void *const *lanes) {
        using Row [[gnu::vector_size(32)]] = float;
        [[gnu::uninitialized]] float left[16][8 * PARTS];
        [[gnu::uninitialized]] Row right[8 * PARTS], product[16];
        for (int lane = 0; lane < WARP_LANES; lane++) {
            const MatrixProduct &given = operands_of<MatrixProduct>(lanes, lane);
            for (int half = 0; half < 2; half++)
                for (int part = 0; part < PARTS; part++) {
                    const int k = (lane % 4 + 4 * half) * PARTS + part;
                    left[lane / 4][k] = number<Element>(given.a[2 * half], part);
                    left[lane / 4 + 8][k] = number<Element>(given.a[2 * half + 1], part);
                    right[k][lane / 4] = number(given.b[half], part);
                }
        }
        for (int row = 0; row < 16; row++) {
            Row total = {};
            for (int k = 0; k < 8 * PARTS; k++) total += left[row][k] * right[k];
            product[row] = total;
        }
        for (int lane = 0; lane < WARP_LANES; lane++)
            for (int i = 0; i < 4; i++)
                ((MatrixProduct *)lanes[lane])->sum[i] += Total(product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2]);
    }
};

template <class Instruction> static inline void execute(Instruction operands) {
    machine_meet(~0u, Instruction::run, &operands);
}

} // namespace emulated

static inline void load_matrices(unsigned (&fragment)[4], const void *row) {
    machine_check_shared(row, 16);
    emulated::execute(emulated::MatrixLoad{fragment, (const unsigned *)row});
}

static inline void load_transposed(unsigned (&fragment)[4], const void *row) {
    machine_check_shared(row, 16);
    emulated::execute(emulated::TransposedLoad{fragment, (const unsigned short *)row});
}

static inline void multiply_halves(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    emulated::execute(emulated::MatrixProduct<_Float16>{sum, a, {b0, b1}});
}

// A float holds the sum of 32 products of bytes exactly.
template <bool SIGNED>
static inline void multiply_bytes(int (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    if constexpr (SIGNED)
        emulated::execute(emulated::MatrixProduct<signed char, int>{sum, a, {b0, b1}});
    else
        emulated::execute(emulated::MatrixProduct<unsigned char, int>{sum, a, {b0, b1}});
}

static inline int truncated(float x) { return x == x ? (int)x : 0; }

#if __CUDA_ARCH__ >= 800
static inline unsigned round_to_tf32(unsigned bits) {
    return isfinite(__uint_as_float(bits)) ? (bits + 0x1000) & 0xffffe000 : bits;
}

static inline void multiply_tf32(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    emulated::execute(emulated::MatrixProduct<float>{sum, a, {b0, b1}});
}
#endif

#if __CUDA_ARCH__ >= 890
static inline signed char round_to_e4m3(float x) {
    int code = 0;
    for (int bit = 64; bit; bit /= 2)
        if (emulated::e4m3(code | bit) <= fabs(x)) code |= bit;
    const float middle = (emulated::e4m3(code) + emulated::e4m3(code + 1)) / 2;
    code += fabs(x) > middle || (fabs(x) == middle && code % 2);
    return x != x ? 127 : code | __float_as_uint(x) >> 31 << 7;
}

static inline unsigned e4m3_as_halves(unsigned short pair) {
    return pack_halves(emulated::e4m3(pair), emulated::e4m3(pair >> 8));
}

static inline void multiply_float8(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    emulated::execute(emulated::MatrixProduct<signed char>{sum, a, {b0, b1}});
}
#endif
