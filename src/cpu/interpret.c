// Runs a kernel's instructions, a block at a time.
#include <string.h>

#include "cpu/code.h"

typedef struct {
    const Code *code;
    Memory *memory;
    Tile tile;
    void *out;
    const void **arrays; // by instruction; a load's may lie in its buffer instead of its slot
    char *slots;
    int64_t row, rows, lane, width; // the block
} Frame;

Binding memory_of(const Memory *memory, const Buffer *buffer) {
    switch (buffer->role) {
    case BUFFER_INPUT: return memory->inputs[buffer->port];
    case BUFFER_OUTPUT: return memory->outputs[buffer->port];
    case BUFFER_CONSTANT: return (Binding){(void *)buffer->data, buffer_bytes(buffer)};
    default: return (Binding){memory->arena + buffer->offset, buffer_bytes(buffer)};
    }
}

static void *slot_of(const Frame *f, const Instruction *i) { return f->slots + (i->slot * SLOT_BYTES); }
static const void *array_of(const Frame *f, const Instruction *i) { return i ? f->arrays[i->number] : nullptr; }
static int64_t rows_of(const Frame *f, const Instruction *i) { return i->shape & BY_ROW ? f->rows : 1; }
static int64_t width_of(const Frame *f, const Instruction *i) { return i->shape & BY_LANE ? f->width : 1; }
static int64_t count_of(const Frame *f, const Instruction *i) { return rows_of(f, i) * width_of(f, i); }

static void run_scope(Frame *f, const Scope *scope);

// One trip of a loop over one variable, which takes `width` of its values at once if they are lanes.
static void run_trip(Frame *f, const Scope *scope, int64_t first, int64_t end) {
    int64_t *counter = slot_of(f, scope->counter);
    *counter = first;
    if (scope->width) {
        f->lane = first;
        f->width = min64(scope->width, end - first);
    }
    run_scope(f, scope);
}

// Combines the lanes of each row, by halves, which also keeps the rounding error of a long sum small.
static void fold_lanes(const Frame *f, const Instruction *i, bool first, char *out) {
    alignas(64) char half[4 * BLOCK];
    const int64_t size = (int64_t)i->size;
    for (int64_t r = 0; r < rows_of(f, i); r++, out += size) {
        const char *from = (const char *)array_of(f, i->args[0]) + (r * f->width * size);
        for (int64_t n = f->width; n > 1; n = (n + 1) / 2, from = half) {
            array_compute(i, n / 2, half, from, from + ((n + 1) / 2 * size), nullptr);
            if (n % 2) memmove(half + (n / 2 * size), from + (n / 2 * size), i->size);
        }
        if (first)
            memcpy(out, from, i->size);
        else
            array_compute(i, 1, out, out, from, nullptr);
    }
}

static int64_t end_of(const Frame *f, const Scope *loop) {
    if (!loop->limit) return loop->extent;
    const Binding sizes = memory_of(f->memory, loop->limit->buffer);
    return max64(min64(element_integer(STOKER_INT64, sizes.data, loop->limit->args[0]->integer), loop->extent), 1);
}

static void reduce(Frame *f, const Instruction *i, void *out) {
    const Scope *loop = i->body;
    const int64_t end = end_of(f, loop);
    for (int64_t at = 0; at < end; at += max64(loop->width, 1)) {
        run_trip(f, loop, at, end);
        if (loop->width)
            fold_lanes(f, i, at == 0, out);
        else if (at == 0)
            memcpy(out, array_of(f, i->args[0]), (size_t)count_of(f, i) * i->size);
        else
            array_compute(i, count_of(f, i), out, out, array_of(f, i->args[0]), nullptr);
    }
}

static void run_rows(Frame *f, const Scope *scope) {
    const int64_t end = f->tile.row + f->tile.rows;
    for (f->row = f->tile.row; f->row < end; f->row += f->rows) {
        f->rows = min64(f->code->rows, end - f->row);
        run_scope(f, scope);
    }
}

static Access access_of(const Frame *f, const Instruction *i) {
    const Instruction *address = i->args[0];
    const int64_t width = address->shape & BY_LANE ? 1 : width_of(f, i);
    return (Access){i->size, count_of(f, address), width, array_of(f, address), i->integer};
}

static const void *read_sums(const Frame *f, float *out) {
    const Tile *tile = &f->tile;
    const float *sums = tile->sums + ((f->row - tile->row) * tile->pitch) + (f->lane - tile->lane);
    if (f->width == tile->pitch) return sums;
    for (int64_t r = 0; r < f->rows; r++)
        memcpy(out + (r * f->width), sums + (r * tile->pitch), (size_t)f->width * sizeof *out);
    return out;
}

static void check(const Frame *f, const Instruction *i) {
    for (int64_t at = 0; at < count_of(f, i); at++)
        if (!element_integer(STOKER_INT64, array_of(f, i->args[0]), at)) f->memory->fault = (int)i->integer;
}

// Returns the instruction's array.
static const void *execute(Frame *f, const Instruction *i) {
    void *out = slot_of(f, i);
    const void *a = array_of(f, i->args[0]);
    switch (i->action) {
    case DO_COMPUTE: array_compute(i, count_of(f, i), out, a, array_of(f, i->args[1]), array_of(f, i->args[2])); break;
    case DO_PACK: array_pack(i->type, count_of(f, i), out, a); break;
    case DO_UNPACK: array_unpack(i->type, count_of(f, i), out, a); break;
    case DO_CONSTANT: return &i->integer;
    case DO_GIVEN: break;
    case DO_LANE: array_count(f->lane, 1, INT64_MAX, f->width, out); break;
    case DO_ROW: array_count(f->row, i->integer, i->extent, f->rows, out); break;
    case DO_SUMS: return read_sums(f, out);
    case DO_SPREAD: array_spread(i->size, i->args[0]->shape, rows_of(f, i), width_of(f, i), out, a); break;
    case DO_LOAD: return array_load((Access[]){access_of(f, i)}, memory_of(f->memory, i->buffer), out);
    case DO_STORE: array_store((Access[]){access_of(f, i)}, array_of(f, i->args[1]), f->out); break;
    case DO_CHECK: check(f, i); break;
    case DO_REDUCE: reduce(f, i, out); break;
    case DO_ROWS: run_rows(f, i->body); break;
    }
    return out;
}

static void run_scope(Frame *f, const Scope *scope) {
    FOR_EACH (i, scope->instructions) f->arrays[(*i)->number] = execute(f, *i);
}

void kernel_run(const Kernel *kernel, Memory *memory, Tile tile, void *out, void *scratch) {
    const Code *code = kernel->code;
    Frame frame = {code, memory, tile, out, (const void **)scratch, (char *)scratch + code->first_at, .width = 1};
    const int64_t end = tile.lane + tile.lanes;
    for (int64_t lane = tile.lane; lane < end; lane += max64(code->top->width, 1)) {
        // What is repeated for every row ahead of their loop must serve its largest block.
        frame.rows = min64(code->rows, tile.rows);
        run_trip(&frame, code->top, lane, end);
    }
}
