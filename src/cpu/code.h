// The block interpreter's instructions.
//
// A block is some rows by some lanes of a kernel's table. Each instruction makes one array, whose shape says whether it
// varies by row, by lane, both or neither. So index arithmetic is mostly done once a row, and all arithmetic is a flat
// loop over operands of one shape.
#pragma once

#include "cpu/kernel.h"

// VECTORISED compiles a function once for each level of vector instructions, to be chosen when the library is loaded.
// INDEPENDENT says that no trip of the loop after it reads what another writes.
// ThreadSanitizer would instrument the code that chooses, which runs before its own runtime is ready.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#define INDEPENDENT _Pragma("GCC ivdep")
#else
#define VECTORISED
#define INDEPENDENT
#endif

// An element of an array that may be a caller's, and so of any alignment.
#define LOOSE(name, T) typedef T name [[gnu::aligned(1), gnu::may_alias]]

enum {
    BLOCK = 1024,                  // elements at most: a handful of arrays fit the first-level cache
    SLOT_BYTES = (8 * BLOCK) + 192 // not a multiple of a page, or all arrays would share the cache's sets
};

typedef enum { UNIFORM, BY_ROW, BY_LANE, BY_BOTH } Shape;

typedef enum {
    DO_COMPUTE,  // `op` on the args, element by element; EX_SUM is args[0] + `integer` * args[1]
    DO_PACK,     // args[0] as elements of `type`
    DO_UNPACK,   // the reverse
    DO_CONSTANT, // the first bytes of `integer`
    DO_GIVEN,    // the value of a variable, or its first in the block, which its loop writes
    DO_LANE,     // the variable whose values are the lanes
    DO_ROW,      // the variable that is the row's number / `integer` % `extent`
    DO_SUMS,     // the tile's accumulators
    DO_SPREAD,   // args[0] repeated to a larger shape
    DO_LOAD,     // `buffer` at args[0]; if that does not vary by lane, plus `integer` times the lane within the block
    DO_STORE,    // args[1] to the output, addressed in the same way
    DO_CHECK,    // raises fault `integer` if args[0] has a zero
    DO_REDUCE,   // args[0] combined by `op` over the loop `body`
    DO_ROWS,     // runs `body` for each block of the tile's rows
} Action;

typedef struct Scope Scope;

typedef struct Instruction {
    Action action;
    ExprOp op;
    Kind kind;
    Type type;
    size_t size; // of an element of its array
    Shape shape;
    int64_t integer, extent;
    int64_t low, high; // of the operand of a division
    const Buffer *buffer;
    struct Instruction *args[3];
    Scope *body;

    size_t number, slot; // its place among all instructions, and that of its array in the scratch memory
    Scope *scope;        // where it runs
    Scope *lanes;        // if it varies by lane: the loop over them
    int uses;
    bool shared; // another scope uses it
} Instruction;

// The body of a loop. An instruction stands in the outermost one that has all its operands.
struct Scope {
    Scope *parent;
    int depth;
    int count;
    const Ex *variables;  // while compiling: those that it binds
    Instruction *counter; // the DO_GIVEN of its one variable, unless it loops over rows
    int64_t extent;
    Ex limit;      // null, or a size: a reduction needs no trips beyond it
    int64_t width; // the lanes that it takes at a time, if it loops over lanes
    VECTOR(Instruction *) instructions;
    Table known; // while compiling: expressions to instructions
};

typedef struct Code {
    Scope *top;      // the loop over the tile's lanes
    int64_t rows;    // in a block
    size_t first_at; // bytes of scratch before the first slot, for a pointer to each instruction's array
} Code;

// These take `count` elements; `out` may be the same array as an operand of its type, but may not otherwise overlap.

// `op` of the `how` on `a`, `b` and `c`, which have the kinds of its args.
void array_compute(const Instruction *how, int64_t count, void *out, const void *a, const void *b, const void *c);
void array_pack(Type type, int64_t count, void *out, const void *from);
void array_unpack(Type type, int64_t count, void *out, const void *from);

// Elements of 1, 2, 4 or 8 bytes: row r of the block is at starts[r], and its lanes are `stride` elements apart.
typedef struct {
    size_t size;
    int64_t rows, width;
    const void *starts; // int64s
    int64_t stride;
} Access;

// Returns the block: in `out`, or where it lies if it is dense there. What lies outside `from` reads as 0.
const void *array_load(const Access *access, Binding from, void *out);
void array_store(const Access *access, const void *block, void *to);
// Fills `rows` by `width` elements from an array of `shape`.
void array_spread(size_t size, Shape shape, int64_t rows, int64_t width, void *out, const void *from);
// (first + i) / place % extent for each i below `count`.
void array_count(int64_t first, int64_t place, int64_t extent, int64_t count, int64_t *out);
