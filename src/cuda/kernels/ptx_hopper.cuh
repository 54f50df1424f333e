// The inline PTX of sm_90a alone: barriers in shared memory, the bulk copy engine and wgmma. As with ptx.cuh, the tests
// have their own version.
#pragma once

static __device__ __forceinline__ unsigned shared_address(const void *pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

// A barrier in shared memory. A phase ends when `arrivals` have come and all bytes that were announced have landed.
struct Barrier {
    unsigned long long state;

    __device__ __forceinline__ void start(unsigned arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }

    __device__ __forceinline__ void arrive(bool wanted) {
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
                         shared_address(this)),
                     "r"((unsigned)wanted)
                     : "memory");
    }

    // Arrives when this thread's copy_async() calls so far have landed.
    __device__ __forceinline__ void arrive_after_copies() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this)) : "memory");
    }

    // Arrives, and announces a copy from global memory that the engine makes. All three are multiples of 16.
    __device__ __forceinline__ void arrive_with_copy(void *to, const void *from, unsigned bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %3;"
                     "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];" ::"r"(
                         shared_address(this)),
                     "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes)
                     : "memory");
    }

    // Waits for the end of a phase, which must be the current one or the one before. The first is 0, and -1 has ended.
    __device__ __forceinline__ void wait(unsigned phase) {
        asm volatile("{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
                     "@!ended bra again; }" ::"r"(shared_address(this)),
                     "r"(phase % 2)
                     : "memory");
    }
};

// Shows the barriers that this thread has started to the copy engine.
static __device__ __forceinline__ void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

// Sets the registers of each thread in a group of four warps. The block's total cannot grow.
template <int REGISTERS> static __device__ __forceinline__ void lower_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> static __device__ __forceinline__ void raise_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Products of a group of four warps, which run while the warps go on

// Comes before products whose registers something else has written.
static __device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
static __device__ __forceinline__ void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most PENDING of the warp's latest commits are unfinished.
template <int PENDING> static __device__ __forceinline__ void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a register's other uses across this point.
static __device__ __forceinline__ void hold(float &x) { asm volatile("" : "+f"(x)::"memory"); }
template <class Word> static __device__ __forceinline__ void hold(Word &x) { asm volatile("" : "+r"(x)::"memory"); }

// The instruction names every register, so each width is spelled out.
#define SUMS_2 "%0,%1,%2,%3,%4,%5,%6,%7"
#define SUMS_4 SUMS_2 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define SUMS_6 SUMS_4 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define SUMS_8 SUMS_6 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define SUMS_10 SUMS_8 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define SUMS_12 SUMS_10 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define SUMS_16 SUMS_12 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SUMS_24                                                                                                        \
    SUMS_16 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"                                         \
            ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define SUMS_32                                                                                                        \
    SUMS_24 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"                             \
            ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define BIND_1(c, t) c(sums[t][0]), c(sums[t][1]), c(sums[t][2]), c(sums[t][3])
#define BIND_2(c, t) BIND_1(c, t), BIND_1(c, t + 1)
#define BIND_4(c, t) BIND_2(c, t), BIND_2(c, t + 2)
#define BIND_6(c, t) BIND_4(c, t), BIND_2(c, t + 4)
#define BIND_8(c, t) BIND_4(c, t), BIND_4(c, t + 4)
#define BIND_10(c, t) BIND_8(c, t), BIND_2(c, t + 8)
#define BIND_12(c, t) BIND_8(c, t), BIND_4(c, t + 8)
#define BIND_16(c, t) BIND_8(c, t), BIND_8(c, t + 8)
#define BIND_24(c, t) BIND_16(c, t), BIND_8(c, t + 16)
#define BIND_32(c, t) BIND_16(c, t), BIND_16(c, t + 16)
#define WGMMA(tiles, columns, operands, types, constraint, options)                                                    \
    if constexpr (TILES == tiles)                                                                                      \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" SUMS_##tiles "}, " operands ", 1" options \
                                                                                          ";"                          \
                     : BIND_##tiles(constraint, 0)                                                                     \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor));
#define WGMMA_OF_ANY_WIDTH(...)                                                                                        \
    WGMMA(2, 16, "{%8,%9,%10,%11}, %12", __VA_ARGS__)                                                                  \
    WGMMA(4, 32, "{%16,%17,%18,%19}, %20", __VA_ARGS__)                                                                \
    WGMMA(6, 48, "{%24,%25,%26,%27}, %28", __VA_ARGS__)                                                                \
    WGMMA(8, 64, "{%32,%33,%34,%35}, %36", __VA_ARGS__)                                                                \
    WGMMA(10, 80, "{%40,%41,%42,%43}, %44", __VA_ARGS__)                                                               \
    WGMMA(12, 96, "{%48,%49,%50,%51}, %52", __VA_ARGS__)                                                               \
    WGMMA(16, 128, "{%64,%65,%66,%67}, %68", __VA_ARGS__)                                                              \
    WGMMA(24, 192, "{%96,%97,%98,%99}, %100", __VA_ARGS__)                                                             \
    WGMMA(32, 256, "{%128,%129,%130,%131}, %132", __VA_ARGS__)

// Starts sums += a * b for one step. Each warp has its own `a` and `sums`, in the layouts of mma. `b` is in shared
// memory and 16-byte aligned: for each tile and each of the step's two granules, that granule of the tile's 8 columns.
// Bytes with float sums are E4M3.
template <class Element, class Total, int TILES>
static __device__ __forceinline__ void start_product(Total (&sums)[TILES][4], const unsigned (&a)[4], const void *b) {
    // In units of 16 bytes: the address, the distance to a column's next granule, and that to the next tile.
    const unsigned long long descriptor = 16ull << 32 | (shared_address(b) / 16 % (1 << 14) + (8 << 16));
    if constexpr (sizeof(Element) == 4) {
        WGMMA_OF_ANY_WIDTH("k8.f32.tf32.tf32", "+f", ", 1, 1")
    } else if constexpr (sizeof(Element) == 2) {
        WGMMA_OF_ANY_WIDTH("k16.f32.f16.f16", "+f", ", 1, 1, 0")
    } else if constexpr (Total(0.5) != 0) {
        WGMMA_OF_ANY_WIDTH("k32.f32.e4m3.e4m3", "+f", ", 1, 1")
    } else if constexpr (Element(-1) < 0) {
        WGMMA_OF_ANY_WIDTH("k32.s32.s8.s8", "+r", "")
    } else {
        WGMMA_OF_ANY_WIDTH("k32.s32.u8.s8", "+r", "")
    }
}
