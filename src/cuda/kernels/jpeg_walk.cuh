// Three kernels that find where each block of a scan ends, with no walk through the whole of it.
//
// The scan is cut into pieces. A walk that starts at a wrong bit soon falls into step with the true one, but seldom if
// it is wrong about which member of a unit it is in, so a piece has a guess for each member. Nothing here needs to
// be right: jpeg_blocks.cuh checks the result.
#pragma once

#include "cuda/kernels/jpeg_common.cuh"

// A walk that has met no guess after so many bits gives up. By then the host would have been as quick.
constexpr unsigned PATIENCE_BITS = 1 << 17;
constexpr unsigned SCAN_END = ~1u, NOWHERE = ~0u;

// A thread, and the node that it stands for.
struct Walker {
    JpegJob &job;
    const JpegScan scan;
    const unsigned *entries;
    const unsigned piece_bits, guesses;
    const unsigned part, span; // the second is how many nodes a block has
    const unsigned first = part * span, node = first + threadIdx.x, piece = node / guesses;
    const bool exists = threadIdx.x < span && piece * piece_bits < scan.end;

    __device__ __forceinline__ void advance(JpegWalk &walk, unsigned to_piece) const {
        jpeg_walk(&scan, entries, &walk, to_piece * piece_bits, nullptr, 0);
    }

    // Of a walk that has just entered a piece.
    __device__ __forceinline__ unsigned state_of(const JpegWalk &walk) const {
        return walk.position % 32 | walk.place << 5 | walk.member << 11;
    }

    __device__ __forceinline__ JpegWalk resume(unsigned at_node) const {
        const unsigned state = job.states[at_node];
        return jpeg_walk_from(&scan, at_node / guesses * piece_bits + state % 32, state >> 5 & 63, state >> 11);
    }
};

// Every thread calls this. It needs a barrier after it.
OP_FUNCTION Walker walker_of(const JpegWave *wave) {
    __shared__ __align__(16) unsigned entries[JPEG_ENTRIES];
    const auto [job, part] = share_of(wave, GRID_NODES);
    copy_to_shared<JPEG_THREADS>(entries, job.entries);
    return {job, scan_of(job), entries, job.piece_bits, job.guesses, part, JPEG_THREADS / job.guesses * job.guesses};
}

// Gives each node its state, by a walk that starts some way before its piece. The guesses start at different bits too,
// as the short pattern of a flat area may otherwise keep them all out of step.
OP_FUNCTION void jpeg_guess(const JpegWave *wave) {
    const Walker self = walker_of(wave);
    __syncthreads();
    if (!self.exists) return;
    const unsigned start = self.piece * self.piece_bits, lead = self.job.lead_bits, guess = self.node % self.guesses;
    JpegWalk walk =
        start > lead ? jpeg_walk_from(&self.scan, start - lead + guess, 0, guess) : jpeg_walk_from(&self.scan, 0, 0, 0);
    self.advance(walk, self.piece);
    self.job.states[self.node] = self.state_of(walk);
}

OP_FUNCTION JpegLink find_link(const Walker &self) {
    const unsigned short *states = self.job.states;
    JpegWalk walk = self.resume(self.node);
    for (unsigned piece = self.piece + 1; (piece - self.piece) * self.piece_bits <= PATIENCE_BITS; piece++) {
        self.advance(walk, piece);
        if (walk.position >= self.scan.end) return {SCAN_END, walk.blocks};
        unsigned met = NOWHERE;
#pragma unroll
        for (unsigned guess = 0; guess < JPEG_MEMBERS; guess++) {
            const unsigned node = piece * self.guesses + guess;
            if (guess < self.guesses && states[node] == self.state_of(walk)) met = min(met, node);
        }
        if (met != NOWHERE) return {met, walk.blocks};
    }
    return {NOWHERE, 0};
}

// Walks on from each node until it meets another, and then follows those links out of the block's nodes.
OP_FUNCTION void jpeg_link(const JpegWave *wave) {
    __shared__ JpegLink links[JPEG_THREADS];
    const Walker self = walker_of(wave);
    __syncthreads();
    const JpegLink link = links[threadIdx.x] = self.exists ? find_link(self) : JpegLink{NOWHERE, 0};
    __syncthreads();
    if (threadIdx.x >= self.span) return;
    JpegLink exit = link;
    while (exit.node - self.first < self.span) {
        const JpegLink next = links[exit.node - self.first];
        exit = {next.node, exit.blocks + next.blocks};
    }
    self.job.links[self.node] = link;
    self.job.exits[self.node] = exit;
}

// For thread 0: the true walk's first node that is not an earlier block's, with all the blocks that end before it.
//
// That is a chain of loads, one for each earlier thread block. Walks merge, so the node by which the true one enters a
// block is likely the one that any node of the block before leads to, and those are fetched side by side.
OP_FUNCTION JpegLink find_entrance(const Walker &self) {
    __shared__ unsigned likely[JPEG_THREADS];
    __shared__ JpegLink fetched[JPEG_THREADS];
    const JpegLink *exits = self.job.exits;
    JpegLink way = {0, 0};
    for (unsigned round = 0; round < self.part; round += JPEG_THREADS) {
        const unsigned part = round + threadIdx.x;
        if (part < self.part) {
            const unsigned node = likely[threadIdx.x] = part ? exits[(part - 1) * self.span].node : 0;
            if (node < self.first) fetched[threadIdx.x] = exits[node];
        }
        __syncthreads();
        for (unsigned i = 0; threadIdx.x == 0 && i < min(self.part - round, (unsigned)JPEG_THREADS); i++) {
            if (way.node >= (round + i + 1) * self.span) continue;
            JpegLink exit = fetched[i];
            if (way.node != likely[i]) exit = exits[way.node];
            way = {exit.node, way.blocks + exit.blocks};
        }
        __syncthreads();
    }
    return way;
}

// The nodes on the true walk go their way again, and now know the numbers of their blocks. They take the first threads.
OP_FUNCTION void jpeg_mark(const JpegWave *wave) {
    __shared__ JpegLink links[JPEG_THREADS], chosen[JPEG_THREADS];
    const Walker self = walker_of(wave);
    if (threadIdx.x < self.span) links[threadIdx.x] = self.job.links[self.node];
    chosen[threadIdx.x] = {NOWHERE, 0};
    JpegLink way = find_entrance(self);
    __syncthreads();
    for (unsigned count = 0; threadIdx.x == 0 && way.node - self.first < self.span; count++) {
        const JpegLink link = links[way.node - self.first];
        if (link.node != NOWHERE) chosen[count] = way;
        way = {link.node, way.blocks + link.blocks};
    }
    __syncthreads();
    const JpegLink own = chosen[threadIdx.x];
    if (own.node == NOWHERE) return;
    JpegWalk walk = self.resume(own.node);
    walk.blocks = own.blocks;
    const unsigned next = links[own.node - self.first].node;
    const unsigned stop = next == SCAN_END ? self.scan.end : next / self.guesses * self.piece_bits;
    jpeg_walk(&self.scan, self.entries, &walk, stop, self.job.ends, self.job.frame.blocks);
}
