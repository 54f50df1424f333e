// Every instruction that needs inline PTX, but for those of ptx_hopper.cuh. All other device code is plain CUDA C++, so
// the tests can run it on the host with their own versions of these two files.
#pragma once

// The block's dynamic shared memory, 128-byte aligned.
static __device__ __forceinline__ char *shared_memory() {
    extern __shared__ __align__(128) char dynamic_shared[];
    return dynamic_shared;
}

// Lets the kernels that depend on this one start, up to their wait_for_inputs().
static __device__ __forceinline__ void start_dependents() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns when the kernels that this one depends on have ended and their writes can be seen.
static __device__ __forceinline__ void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The float16 in the low or high half of a word.
static __device__ __forceinline__ float low_half(unsigned pair) {
    float x;
    asm("{ .reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, l; }" : "=f"(x) : "r"(pair));
    return x;
}

static __device__ __forceinline__ float high_half(unsigned pair) {
    float x;
    asm("{ .reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h; }" : "=f"(x) : "r"(pair));
    return x;
}

// Rounds to nearest even.
static __device__ __forceinline__ unsigned pack_halves(float low, float high) {
    unsigned pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
    asm("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
        : "=r"(pair)
        : "f"(low), "f"(high));
#endif
    return pair;
}

// Toward zero, of a float that fits; NaN gives 0.
static __device__ __forceinline__ int truncated(float x) { return __float2int_rz(x); }

// Within two units in the last place; subnormal results become 0.
static __device__ __forceinline__ float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

static __device__ __forceinline__ float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The greater or lesser operand, or NaN if either is.
static __device__ __forceinline__ float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

static __device__ __forceinline__ float min_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a < b || a != a ? a : b;
#endif
}

// Has a value computed here, such as before wait_for_inputs(), and not where it is first needed. The assembler moves
// whatever has no visible use, so the value decides whether to signal a performance counter, which is harmless.
static __device__ __forceinline__ void compute_now(unsigned value) {
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, %1; @p pmevent 1; }" ::"r"(value), "r"(~gridDim.x));
}

static __device__ __forceinline__ void compute_now(const void *value) {
    asm volatile("{ .reg .pred p; setp.eq.u64 p, %0, %1; @p pmevent 1; }" ::"l"(value), "l"((size_t)gridDim.x));
}

static __device__ __forceinline__ void prefetch_to_l2(const void *line) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

// Starts a copy of 16 aligned bytes from global to shared memory, or of zeros if not `wanted`, when `from` is not read.
static __device__ __forceinline__ void copy_async(void *to, const void *from, bool wanted) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((unsigned)__cvta_generic_to_shared(to)),
                 "l"(from), "r"(wanted ? 16 : 0)
                 : "memory");
#else
    *(uint4 *)to = wanted ? *(const uint4 *)from : uint4{0, 0, 0, 0};
#endif
}

// Closes a group of this thread's copies.
static __device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most PENDING of this thread's latest groups are unfinished.
template <int PENDING> static __device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// Four matrices of 8 rows of 16 bytes in shared memory. Lane 8 * i + r gives row r of matrix i, and lane 4 * r + w gets
// word w of that row in fragment[i].
static __device__ __forceinline__ void load_matrices(unsigned (&fragment)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"((unsigned)__cvta_generic_to_shared(row))
                 : "memory");
}

// The same with each matrix of float16 transposed: lane 4 * c + w gets column c of rows 2 * w and 2 * w + 1.
static __device__ __forceinline__ void load_transposed(unsigned (&fragment)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"((unsigned)__cvta_generic_to_shared(row))
                 : "memory");
}

// sum += a * b over a warp, in the fragment layouts of mma.m16n8k16 for float16.
static __device__ __forceinline__ void multiply_halves(float (&sum)[4], const unsigned (&a)[4], unsigned b0,
                                                       unsigned b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

// The same in the layouts of mma.m16n8k32, with int8 in `b`, and in `a` if SIGNED, else uint8.
#if __CUDA_ARCH__ >= 800
#define BYTE_PRODUCT(type)                                                                                             \
    "mma.sync.aligned.m16n8k32.row.col.s32." type ".s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
#else
#define QUARTER(type, sums, a, b)                                                                                      \
    "mma.sync.aligned.m8n8k16.row.col.s32." type ".s8.s32 {" sums "}, {" a "}, {" b "}, {" sums "};"
#define BYTE_PRODUCT(type)                                                                                             \
    QUARTER(type, "%0,%1", "%4", "%8")                                                                                 \
    QUARTER(type, "%2,%3", "%5", "%8") QUARTER(type, "%0,%1", "%6", "%9") QUARTER(type, "%2,%3", "%7", "%9")
#endif
template <bool SIGNED>
static __device__ __forceinline__ void multiply_bytes(int (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    if constexpr (SIGNED)
        asm(BYTE_PRODUCT("s8")
            : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    else
        asm(BYTE_PRODUCT("u8")
            : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#if __CUDA_ARCH__ >= 800
// The bits of a float, rounded to TF32's 10 bits of fraction, ties away from zero.
static __device__ __forceinline__ unsigned round_to_tf32(unsigned bits) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
    return bits;
}

// The same product in the layouts of mma.m16n8k8 for TF32, which ignores the operands' 13 low bits.
static __device__ __forceinline__ void multiply_tf32(float (&sum)[4], const unsigned (&a)[4], unsigned b0,
                                                     unsigned b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

#if __CUDA_ARCH__ >= 890
// As e4m3_of() of ops/scalar.h.
static __device__ __forceinline__ signed char round_to_e4m3(float x) {
    unsigned short pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
    return pair;
}

static __device__ __forceinline__ unsigned e4m3_as_halves(unsigned short pair) {
    unsigned halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    return halves;
}

// The product of E4M3 floats, in the layouts of multiply_bytes().
static __device__ __forceinline__ void multiply_float8(float (&sum)[4], const unsigned (&a)[4], unsigned b0,
                                                       unsigned b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif
