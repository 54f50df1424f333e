// One step of a warp's product, on tiles of 16 rows and of 8 columns in the layouts of mma. IS_HALF, IS_BYTE,
// IS_FLOAT8 and IS_EXACT choose the arithmetic.
#pragma once

// A granule is 16 bytes of consecutive channels, and a step is the two granules that one mma sums over.
constexpr int GRANULE = 16;

#if IS_BYTE && !IS_FLOAT8
using Accumulator = int;
#else
using Accumulator = float;
#endif

#if IS_EXACT
// The same product with no tensor cores: each thread collects its rows and columns from the fragments' owners.
template <bool CORRECTED, int ROWS, int COLUMNS>
OP_FUNCTION void multiply_tiles(float (&sums)[ROWS][COLUMNS][4], const unsigned (&a)[ROWS][4],
                                const unsigned (&b)[COLUMNS][2]) {
#pragma unroll
    for (int k = 0; k < 8; k++) {
        float left[ROWS][2], right[COLUMNS][2];
#pragma unroll
        for (int i = 0; i < 2 * ROWS; i++)
            left[i / 2][i % 2] = __uint_as_float(__shfl_sync(~0u, a[i / 2][k / 4 * 2 + i % 2], k % 4, 4));
#pragma unroll
        for (int j = 0; j < 2 * COLUMNS; j++)
            right[j / 2][j % 2] =
                __uint_as_float(__shfl_sync(~0u, b[j / 2][k / 4], (threadIdx.x % 4 * 2 + j % 2) * 4 + k % 4));
#pragma unroll
        for (int i = 0; i < ROWS; i++)
#pragma unroll
            for (int j = 0; j < 4 * COLUMNS; j++) sums[i][j / 4][j % 4] += left[i][j % 4 / 2] * right[j / 4][j % 2];
    }
}
#elif IS_HALF || IS_BYTE
template <bool CORRECTED, int ROWS, int COLUMNS>
OP_FUNCTION void multiply_tiles(Accumulator (&sums)[ROWS][COLUMNS][4], const unsigned (&a)[ROWS][4],
                                const unsigned (&b)[COLUMNS][2]) {
#pragma unroll
    for (int i = 0; i < ROWS; i++)
#pragma unroll
        for (int j = 0; j < COLUMNS; j++)
#if IS_FLOAT8
            multiply_float8(sums[i][j], a[i], b[j][0], b[j][1]);
#elif IS_BYTE
            multiply_bytes<(Element(-1) < 0)>(sums[i][j], a[i], b[j][0], b[j][1]);
#else
            multiply_halves(sums[i][j], a[i], b[j][0], b[j][1]);
#endif
}
#else
// Floats as TF32 numbers, and what that rounding lost. An infinity takes no part in the correction, where it would
// meet a zero.
template <bool CORRECTED, int N> struct Rounded {
    unsigned high[N], finite_high[N], low[N];

    METHOD void take(const unsigned (&bits)[N]) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            high[i] = round_to_tf32(bits[i]);
            if constexpr (CORRECTED) {
                const bool finite = isfinite(__uint_as_float(high[i]));
                finite_high[i] = finite ? high[i] : 0;
                low[i] = finite ? __float_as_uint(__uint_as_float(bits[i]) - __uint_as_float(high[i])) : 0;
            }
        }
    }
};

// Each operand is rounded once, and no correction is written that is not wanted: in an unrolled sum, NVRTC would take
// many seconds to remove the repeats and the dead code.
template <bool CORRECTED, int ROWS, int COLUMNS>
OP_FUNCTION void multiply_tiles(float (&sums)[ROWS][COLUMNS][4], const unsigned (&a)[ROWS][4],
                                const unsigned (&b)[COLUMNS][2]) {
    Rounded<CORRECTED, 2> right[COLUMNS];
#pragma unroll
    for (int j = 0; j < COLUMNS; j++) right[j].take(b[j]);
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        Rounded<CORRECTED, 4> left;
        left.take(a[i]);
#pragma unroll
        for (int j = 0; j < COLUMNS; j++) {
            if constexpr (CORRECTED) {
                multiply_tf32(sums[i][j], left.low, right[j].finite_high[0], right[j].finite_high[1]);
                multiply_tf32(sums[i][j], left.finite_high, right[j].low[0], right[j].low[1]);
            }
            multiply_tf32(sums[i][j], left.high, right[j].high[0], right[j].high[1]);
        }
    }
}
#endif
