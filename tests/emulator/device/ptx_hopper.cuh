// The host's version of src/cuda/kernels/ptx_hopper.cuh, which says what each function means.
#pragma once

struct Barrier {
    unsigned short arrivals, missing;
    unsigned bytes : 31, parity : 1;

    void start(unsigned count) {
        machine_check_shared(this, sizeof(unsigned long long));
        *this = {(unsigned short)count, (unsigned short)count};
    }

    // Those who waited get their turn at once, so that a slot which is released too early is overwritten.
    void arrive(bool wanted) {
        if (wanted) count_arrival();
        machine_wait_until([](const void *, unsigned) { return true; }, this, 0);
    }

    void count_arrival() {
        if (!missing) machine_fail("more threads arrive at a barrier than it counts");
        missing--;
        end_phase();
    }

    void arrive_after_copies() {
        Errand errand = machine_copies_so_far();
        errand.barrier = this;
        errand.run = [](const Errand *e) { machine_land_copies(e), ((Barrier *)e->barrier)->count_arrival(); };
        machine_start_errand(errand);
    }

    void arrive_with_copy(void *to, const void *from, unsigned count) {
        if (((size_t)from | count) % 16 || count >> 20) machine_fail("a bulk copy is misaligned or too long");
        machine_check_shared(to, 16);
        machine_check_shared((char *)to + count - 16, 16);
        prefetch_to_l2(from); // a read, which fails here if it comes too early
        machine_poison(to, count);
        bytes += count;
        count_arrival();
        machine_start_errand({land, this, to, from, count});
    }

    void wait(unsigned phase) {
        if (parity != phase % 2) return;
        machine_wait_until([](const void *b, unsigned p) { return ((const Barrier *)b)->parity != p; }, this,
                           phase % 2);
    }

    void end_phase() {
        if (!missing && !bytes) missing = arrivals, parity ^= 1;
    }

    static void land(const Errand *copy) {
        __builtin_memcpy(copy->to, copy->from, copy->number);
        ((Barrier *)copy->barrier)->bytes -= copy->number;
        ((Barrier *)copy->barrier)->end_phase();
    }
};

static inline void publish_barriers() {}
template <int REGISTERS> static inline void lower_registers() {}
template <int REGISTERS> static inline void raise_registers() {}
template <class T> static inline void hold(T &) {}

// A product is done when its warp waits for it, and fails if its weights have changed since it was started.
namespace emulated {

struct Running {
    void (*multiply)(void *const *lanes);
    void *sums;
    const unsigned *a, *b;
    unsigned tiles, checksum, commit;

    unsigned sum_of_weights() const {
        unsigned total = 0;
        for (unsigned i = threadIdx.x % WARP_LANES; i < 64 * tiles; i += WARP_LANES) total = total * 31 + b[i];
        return total;
    }
};

struct Queue {
    static constexpr unsigned LENGTH = 16;
    unsigned started, done, commits;
    bool begun;
    Running products[LENGTH];
};

// The zeroed statics would count as shared memory.
[[gnu::section(".data")]] static Queue queues[384];

template <class Element, class Total> static void multiply_by_descriptor(void *const *lanes) {
    using Instruction = MatrixProduct<Element, Total>;
    const Running &first = operands_of<Running>(lanes, 0);
    for (unsigned tile = 0; tile < first.tiles; tile++) {
        [[gnu::uninitialized]] Instruction operands[WARP_LANES];
        [[gnu::uninitialized]] void *pointers[WARP_LANES];
        for (int lane = 0; lane < WARP_LANES; lane++) {
            const Running &own = operands_of<Running>(lanes, lane);
            if (own.b != first.b) machine_fail("lanes give wgmma different weights");
            operands[lane] = {
                (Total *)own.sums + 4 * tile, own.a, {own.b[64 * tile + lane], own.b[64 * tile + 32 + lane]}};
            pointers[lane] = &operands[lane];
        }
        Instruction::run(pointers);
    }
}

} // namespace emulated

static inline void begin_products() { emulated::queues[threadIdx.x].begun = true; }

static inline void commit_products() {
    emulated::queues[threadIdx.x].commits++;
    emulated::queues[threadIdx.x].begun = false;
}

template <int PENDING> static inline void wait_for_products() {
    emulated::Queue &queue = emulated::queues[threadIdx.x];
    for (; queue.done != queue.started; queue.done++) {
        emulated::Running &product = queue.products[queue.done % queue.LENGTH];
        if (product.commit + PENDING >= queue.commits) break;
        if (product.checksum != product.sum_of_weights()) machine_fail("the weights of a running wgmma have changed");
        machine_meet(~0u, product.multiply, &product);
    }
}

template <class Element, class Total, int TILES>
static inline void start_product(Total (&sums)[TILES][4], const unsigned (&a)[4], const void *b) {
    using namespace emulated;
    Queue &queue = queues[threadIdx.x];
    if (!queue.begun) machine_fail("a wgmma has no fence before it");
    if (queue.started - queue.done == queue.LENGTH) machine_fail("too many products are running");
    machine_check_shared(b, 16);
    machine_check_shared((const char *)b + 256 * TILES - 16, 16);
    Running &product = queue.products[queue.started++ % queue.LENGTH];
    product = {multiply_by_descriptor<Element, Total>, sums, a, (const unsigned *)b, TILES, 0, queue.commits};
    product.checksum = product.sum_of_weights();
}
