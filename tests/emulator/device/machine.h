// What the stand-in driver offers to the kernels that it runs. The driver is C and the kernels are C++.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

enum { WARP_LANES = 32 };

typedef struct {
    unsigned x, y, z;
} uint3;

// Where the running thread is. One thread runs at a time.
typedef struct {
    uint3 thread, block, block_size, grid_size;
    char *shared; // the block's dynamic shared memory
} Position;

extern Position machine_position;

// One warp-wide instruction: `lanes[i]` is what lane i brought to it, or null if that lane takes no part.
typedef void WarpInstruction(void *const *lanes);

// Waits for every live lane of `mask`, and then `instruction` runs once for them all.
void machine_meet(unsigned mask, WarpInstruction *instruction, void *operands);
// Waits for every live thread of the block to reach the barrier on this source line. Gives how many came with `vote`.
int machine_barrier(int line, bool vote);
void machine_wait_for_inputs(void);

// Ends the launch unless the bytes lie in the block's shared memory, aligned to their number.
void machine_check_shared(const void *address, unsigned bytes);
// Takes 16 bytes now, and leaves `to` poisoned until a wait covers the copy.
void machine_copy_async(void *to, const void *bytes);
void machine_commit_copies(void);
void machine_wait_for_copies(int pending_groups);

// Lets other threads run, and then until `ready` holds.
void machine_wait_until(bool ready(const void *what, unsigned number), const void *what, unsigned number);

// Something that the hardware does by itself. It happens as late as it can: when no thread could go on without it.
typedef struct Errand {
    void (*run)(const struct Errand *errand);
    void *barrier, *to;
    const void *from;
    unsigned number;
} Errand;

void machine_start_errand(Errand errand);
void machine_poison(void *memory, unsigned bytes);
// Names this thread's copies so far. An errand can then have them land.
Errand machine_copies_so_far(void);
void machine_land_copies(const Errand *copies);

// Ends the launch with an error.
[[noreturn]] void machine_fail(const char *reason);

// What a compiled kernel exports, as `machine_kernel`.
typedef struct {
    void (*call)(void *const *arguments);
    int argument_count;
    char *static_shared, *static_shared_end;
} Kernel;

#ifdef __cplusplus
}
#endif
