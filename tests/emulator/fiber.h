// Fibers for x86-64. A switch is a dozen instructions, where swapcontext() makes two system calls.
#pragma once

#include <stddef.h>

// A fiber that is not running is its stack pointer.
typedef void *Fiber;

// A fiber that starts in `entry`, which must not return. `top` is the 16-byte aligned end of its stack.
static inline Fiber fiber_create(char *top, void (*entry)(void)) {
    enum { SAVED_REGISTERS = 6 };
    void (**slots)(void) = (void (**)(void))top;
    slots[-1] = nullptr; // where a call would have left a return address
    slots[-2] = entry;
    return (Fiber)(slots - 2 - SAVED_REGISTERS);
}

// Leaves the running fiber in `*from` and continues `to`.
[[gnu::naked]] static void fiber_switch([[maybe_unused]] Fiber *from, [[maybe_unused]] Fiber to) {
    __asm__("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
            "mov %rsp, (%rdi); mov %rsi, %rsp;"
            "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}
