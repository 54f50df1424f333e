// What the TopK and NMS kernels share: a block finds the elements of a row that pass a test, and sorts them.
//
// The source that includes this defines Element, THREADS (whole warps), and each field of Selection in capitals. Every
// thread of the block calls each function here.
#pragma once

#include "cuda/kernels/ptx.cuh"
#include "ops/selection.h"

constexpr int WARP = 32;
constexpr bool WIDE = sizeof(Element) == 8;
constexpr int SHARED_ROOM = LENGTH < SHARED_ELEMENTS ? LENGTH : SHARED_ELEMENTS;

// An entry is an element's key and index. The least is the best, and no two of a row are equal.
template <class T> struct alignas(16) EntryOf {
    unsigned long long key;
    int position;

    static __device__ unsigned long long key_of(double x) { return double_key(x); }
    static __device__ unsigned long long key_of(long long x) { return integer_key(x); }
    static __device__ EntryOf of(T x, int index) { return {SMALLEST ? key_of(x) : ~key_of(x), index}; }
    __device__ int index() const { return position; }
    __device__ bool operator<(EntryOf other) const {
        return key < other.key || (key == other.key && position < other.position);
    }
};

template <> struct EntryOf<float> {
    unsigned long long bits;

    static __device__ EntryOf of(float x, int index) {
        return {(unsigned long long)(SMALLEST ? float_key(x) : ~float_key(x)) << 32 | (unsigned)index};
    }
    __device__ int index() const { return (int)bits; }
    __device__ bool operator<(EntryOf other) const { return bits < other.bits; }
};

using Entry = EntryOf<Element>;

// Where a block sorts: room for twice SHARED_ROOM entries, and for twice LENGTH if that is more.
struct Space {
    Entry *shared, *scratch;

    __device__ Entry *room_for(int count) const {
        return LENGTH <= SHARED_ROOM || count <= SHARED_ROOM ? shared : scratch;
    }
};

static __device__ __forceinline__ int count_before(Entry entry, const Entry *sorted, int count) {
    int low = 0;
    for (int high = count; low < high;) {
        const int middle = (low + high) / 2;
        if (sorted[middle] < entry)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// A merge sort in which every entry finds its own place: among a warp's worth by counting, and from then on by a
// binary search in the run that it merges with. It uses the `count` places after `from` too, and returns the sorted
// ones. There must be a barrier before it; it ends with one.
static __device__ __forceinline__ const Entry *sort_entries(Entry *from, int count) {
    Entry *to = from + count;
    for (int i = threadIdx.x; i < count; i += THREADS) {
        const Entry entry = from[i];
        const int start = i & -WARP, end = min(start + WARP, count);
        int place = start;
#pragma unroll 8
        for (int j = start; j < end; j++) place += from[j] < entry;
        to[place] = entry;
    }
    __syncthreads();
    for (int run = WARP; run < count; run *= 2) {
        Entry *const spare = from;
        from = to;
        to = spare;
        for (int i = threadIdx.x; i < count; i += THREADS) {
            const Entry entry = from[i];
            const int other = min((i & -run) ^ run, count);
            to[(i & ~run) + count_before(entry, from + other, min(run, count - other))] = entry;
        }
        __syncthreads();
    }
    return to;
}

// Counts the elements that pass `test(element, index)`, and writes the entries of `room` of them in no fixed order.
template <class Test>
static __device__ __forceinline__ int collect(const Element *row, int length, Test test, Entry *entries, int room) {
    // Loads are issued in batches, since one at a time would leave the block waiting on memory.
    constexpr int PER_THREAD = (LENGTH + THREADS - 1) / THREADS;
    constexpr int BATCH = PER_THREAD < 13 ? PER_THREAD : 13;
    __shared__ int found;
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
    for (int first = threadIdx.x; first < length; first += BATCH * THREADS) {
        Element elements[BATCH];
#pragma unroll
        for (int j = 0; j < BATCH; j++) elements[j] = row[min(first + j * THREADS, length - 1)];
#pragma unroll
        for (int j = 0; j < BATCH; j++) {
            const int index = first + j * THREADS;
            if (index >= length || !test(elements[j], index)) continue;
            const int slot = atomicAdd(&found, 1);
            if (slot < room) entries[slot] = Entry::of(elements[j], index);
        }
    }
    __syncthreads();
    const int count = found;
    __syncthreads();
    return count;
}

struct Sorted {
    const Entry *entries;
    int count;
};

// The entries of the elements that pass `test`, best first. It starts and ends with a barrier.
template <class Test>
static __device__ __forceinline__ Sorted sort_passing(const Element *row, int length, Test test, Space space) {
    const int count = collect(row, length, test, space.shared, SHARED_ROOM);
    if (LENGTH > SHARED_ROOM && count > SHARED_ROOM) collect(row, length, test, space.scratch, LENGTH);
    return {sort_entries(space.room_for(count), count), count};
}
