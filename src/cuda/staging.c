#include "cuda/staging.h"

#include <assert.h>
#include <string.h>

#include "cuda/pointers.h"

enum {
    KERNEL_ALIGNMENT = 16,
    SMALL_INPUT = 64 << 10,  // up to here a copy costs its latency rather than its bytes
    SMALL_OUTPUT = 16 << 10, // beyond this, scattered stores across the bus cost more than a copy
    PIECE_BYTES = 320 << 10, // one piece crosses the bus while the host stages the next
    MOST_STAGED = 64 << 20,  // pinned memory cannot be swapped, so larger tensors go through the driver's own staging
};

// Who can reach a binding's memory best.
typedef enum { HOST_COPIES, KERNELS_REACH, DRIVER_COPIES } Location;

typedef enum {
    IN_PLACE, // the kernels use the caller's memory
    COPIED,   // one copy between the caller's memory and the port's own on the card
    STAGED,   // the same by way of the port's pinned memory
    PACKED,   // a small input: all of them cross together, and only when their bytes have changed
    MAPPED,   // a small output, which the kernels write straight to pinned memory
} Route;

typedef struct {
    const Buffer *buffer;
    bool small;
    size_t offset; // if small: its place in the shared block
    Binding seen;  // the pointer that `location` is of
    Location location;
    Route route;
    CUfunction bring; // of an input that is not small, nor a guest's
    Held *own;
    size_t memory_room, pinned_room;
} Port;

struct Staging {
    Card *card;
    const Plan *plan;
    Stream *stream;
    Places *places;
    size_t alignment; // that the kernels need
    Port *inputs, *outputs;
    // The pinned side has the small inputs, the small outputs and the fault word. The card's has the small inputs, with
    // the same bytes except from `unsent_start` to `unsent_end`.
    Held *block;
    size_t unsent_start, unsent_end;
};

// `*offset` moves past the places of the small ports. `reread` holds buffers that would be slow to read in host memory.
static Port *create_ports(Pool *pool, const Staging *staging, Buffers buffers, const Table *reread, size_t *offset) {
    Port *ports = NEW_ARRAY(pool, Port, buffers.count);
    for (size_t i = 0; i < buffers.count; i++) {
        const Buffer *buffer = buffers.at[i];
        const size_t most = buffer->role == BUFFER_INPUT ? SMALL_INPUT : SMALL_OUTPUT;
        const bool small = staging->places->store && buffer_bytes(buffer) <= most && !table_get(reread, buffer);
        ports[i] = (Port){buffer, small, *offset, .own = card_hold(pool, staging->card)};
        if (small) *offset += (size_t)round_up((int64_t)buffer_bytes(buffer), ARENA_ALIGNMENT);
    }
    return ports;
}

static Launch bring_launch(const Buffer *input) {
    return (Launch){input->halved ? "#define HALVED 1\n#include \"cuda/kernels/bring.cuh\"\n"
                                  : "#define HALVED 0\n#include \"cuda/kernels/bring.cuh\"\n"};
}

Status staging_create(Pool *pool, Card *card, const Plan *plan, Stream *stream, Places *places, Staging **staging) {
    Table reread = {pool};
    FOR_EACH (step, plan->steps)
        FOR_EACH (buffer, (*step)->reads)
            if ((*buffer)->role == BUFFER_OUTPUT) table_set(&reread, *buffer, *buffer);

    Staging *made = *staging = NEW(pool, Staging);
    *made = (Staging){
        card, plan, stream, places, places->store ? KERNEL_ALIGNMENT : GUEST_ALIGNMENT, .block = card_hold(pool, card)};
    size_t offset = 0;
    made->inputs = create_ports(pool, made, plan->inputs, &reread, &offset);
    for (Port *port = made->inputs; port < made->inputs + plan->inputs.count; port++)
        if (!port->small && places->store)
            port->bring = store_kernel(places->store, (Launch[]){bring_launch(port->buffer)})->function;
    made->unsent_end = offset;
    TRY(held_allocate(made->block, offset));
    made->outputs = create_ports(pool, made, plan->outputs, &reread, &offset);
    TRY(held_pin(made->block, offset + sizeof(int)));
    memset(made->block->pinned, 0, offset + sizeof(int));

    places->inputs = NEW_ARRAY(pool, void *, plan->inputs.count);
    places->outputs = NEW_ARRAY(pool, void *, plan->outputs.count);
    places->fault = (int *)((char *)made->block->pinned + offset);
    return STOKER_OK;
}

Status staging_add_kernels(Store *store, Builder *builder) {
    Recipe recipe = {};
    FOR_EACH (input, builder->plan->inputs)
        if (buffer_bytes(*input) > SMALL_INPUT) PUSH(builder->pool, recipe.launches, bring_launch(*input));
    return store_add_kernels(store, builder, (Recipes){&(Recipe *){&recipe}, 1});
}

size_t staging_most_bytes(const Plan *plan) {
    size_t bytes = ALLOCATION_SLACK;
    // A small input may have a place in the block and, for unaligned GPU memory, one of its own.
    FOR_EACH (input, plan->inputs)
        bytes += buffer_bytes(*input) + (size_t)min64((int64_t)buffer_bytes(*input), SMALL_INPUT) + ARENA_ALIGNMENT +
                 ALLOCATION_SLACK;
    FOR_EACH (output, plan->outputs) bytes += buffer_bytes(*output) + ALLOCATION_SLACK;
    return bytes;
}

// Routes

// Asks the driver only about a new pointer. A false claim is refused, and a stranger's memory is copied.
static Status locate(const Staging *staging, Port *port, const Binding *binding) {
    if (binding->data == port->seen.data && binding->memory == port->seen.memory) return STOKER_OK;
    Home home;
    TRY(pointer_home(&staging->card->device, binding->data, &home));
    if (home == HOME_UNKNOWN && binding->memory == STOKER_GPU)
        return FAIL(STOKER_INVALID, "%s %zu is marked STOKER_GPU, but its data is not in GPU memory",
                    port->buffer->role == BUFFER_INPUT ? "input" : "output", port->buffer->port);
    // A large tensor in the caller's pinned memory needs no staging.
    const bool by_host =
        binding->memory == STOKER_HOST && (home == HOME_UNKNOWN || (home == HOME_PINNED && port->small));
    const bool here = home == HOME_HERE && binding->memory == STOKER_GPU;
    port->location = by_host ? HOST_COPIES : here ? KERNELS_REACH : DRIVER_COPIES;
    port->seen = *binding;
    return STOKER_OK;
}

// A caller's allocator may give less alignment than a guest needs, and the allocation's slack makes up for it.
static char *memory_of(const Staging *staging, const Held *held) {
    static_assert(GUEST_ALIGNMENT - STOKER_ALIGNMENT <= ALLOCATION_SLACK);
    return (char *)held->memory + (-(uintptr_t)held->memory % staging->alignment);
}

static Route route_for(const Staging *staging, const Port *port, const Binding *binding) {
    if (port->location == KERNELS_REACH && (uintptr_t)binding->data % staging->alignment == 0) return IN_PLACE;
    if (port->location != HOST_COPIES || binding->bytes > MOST_STAGED) return COPIED;
    if (!port->small) return STAGED;
    return port->buffer->role == BUFFER_INPUT ? PACKED : MAPPED;
}

// A port whose size varies gets room for what has come so far, as its bound may be far above that.
static Status make_room(const Staging *staging, const Port *port, size_t bytes, Status (*allocate)(Held *, size_t),
                        size_t *room) {
    if (*room && bytes > *room) TRY(stream_drain(staging->stream));
    return held_grow(port->own, allocate, bytes, buffer_bytes(port->buffer), room);
}

// Chooses a binding's route and gives the address for the kernels.
static Status place(const Staging *staging, Port *port, const Binding *binding, void **address) {
    assert(binding->bytes <= buffer_bytes(port->buffer));
    if (!binding->bytes) {
        // The pointer may be null, and a kernel may still make a load whose value it does not use.
        port->route = IN_PLACE;
        *address = memory_of(staging, staging->block);
        return STOKER_OK;
    }
    TRY(locate(staging, port, binding));
    port->route = route_for(staging, port, binding);
    if (port->route == STAGED) TRY(make_room(staging, port, binding->bytes, held_pin, &port->pinned_room));
    if (port->route == STAGED || port->route == COPIED)
        TRY(make_room(staging, port, binding->bytes, held_allocate, &port->memory_room));
    switch (port->route) {
    case IN_PLACE: *address = binding->data; break;
    case PACKED: *address = (char *)staging->block->memory + port->offset; break;
    case MAPPED: *address = (char *)staging->block->pinned + port->offset; break;
    default: *address = memory_of(staging, port->own);
    }
    return STOKER_OK;
}

// Copies

static Status pack(Staging *staging, const Port *port, const Binding *binding) {
    char *slot = (char *)staging->block->pinned + port->offset;
    if (memcmp(slot, binding->data, binding->bytes) == 0) return STOKER_OK;
    TRY(stream_drain(staging->stream));
    memcpy(slot, binding->data, binding->bytes);
    const size_t end = port->offset + binding->bytes;
    if (!staging->unsent_end || port->offset < staging->unsent_start) staging->unsent_start = port->offset;
    if (end > staging->unsent_end) staging->unsent_end = end;
    return STOKER_OK;
}

// A captured run's are sent now, once and for all of its replays.
static Status send_packed(Staging *staging, Manner manner) {
    const size_t start = staging->unsent_start, bytes = staging->unsent_end - start;
    char *to = (char *)staging->block->memory + start;
    const char *from = (char *)staging->block->pinned + start;
    TRY(manner == RUN_CAPTURED ? card_copy(staging->card, to, from, bytes)
                               : copy_queue(staging->stream->current, to, from, bytes));
    staging->unsent_start = staging->unsent_end = 0;
    return STOKER_OK;
}

// Both allocations have slack for the rest of the last vector. `bytes` are those that cross the bus.
static Status bring(const Staging *staging, const Port *port, char *to, char *from, size_t bytes) {
    enum { THREADS = 128 };
    const int64_t vectors = ceil_div((int64_t)bytes, KERNEL_ALIGNMENT);
    char *last = from + ((vectors - 1) * KERNEL_ALIGNMENT);
    void *arguments[] = {(void *)&to, (void *)&from, (void *)&last};
    const CUDA_KERNEL_NODE_PARAMS kernel = {port->bring, (unsigned)ceil_div(vectors, THREADS), 1, 1, THREADS, 1, 1, 0,
                                            arguments};
    return kernel_queue(staging->stream->current, &kernel);
}

// Writing the pinned memory takes longer than the bus does, so an input that the kernels would round anyway is staged
// as float16, which changes no result.
static Status send_staged(const Staging *staging, const Port *port, const Binding *binding) {
    TRY(stream_drain(staging->stream));
    const bool halved = port->buffer->halved;
    for (size_t start = 0; start < binding->bytes; start += PIECE_BYTES) {
        size_t bytes = (size_t)min64(PIECE_BYTES, (int64_t)(binding->bytes - start));
        const bool last = start + bytes == binding->bytes;
        const char *from = (const char *)binding->data + start;
        char *piece = (char *)port->own->pinned + start, *to = memory_of(staging, port->own) + start;
        if (halved) {
            floats_to_halves((int64_t)(bytes / sizeof(float)), piece, from);
            bytes /= 2;
        } else {
            memcpy(piece, from, bytes);
        }
        TRY(port->bring && (last || halved) ? bring(staging, port, to, piece, bytes)
                                            : copy_queue(staging->stream->current, to, piece, bytes));
    }
    return STOKER_OK;
}

Status staging_send(Staging *staging, Manner manner, const Binding *inputs, const Binding *outputs) {
    const Plan *plan = staging->plan;
    for (size_t i = 0; i < plan->outputs.count; i++)
        TRY(place(staging, &staging->outputs[i], &outputs[i], &staging->places->outputs[i]));
    bool packed = false;
    for (size_t i = 0; i < plan->inputs.count; i++) {
        Port *port = &staging->inputs[i];
        TRY(place(staging, port, &inputs[i], &staging->places->inputs[i]));
        if (port->route == COPIED)
            TRY(copy_queue(staging->stream->current, memory_of(staging, port->own), inputs[i].data, inputs[i].bytes));
        if (port->route == STAGED) TRY(send_staged(staging, port, &inputs[i]));
        if (port->route == PACKED) TRY(pack(staging, port, &inputs[i]));
        packed = packed || port->route == PACKED;
    }
    return packed ? send_packed(staging, manner) : STOKER_OK;
}

Status staging_fetch(const Staging *staging, const Binding *outputs) {
    for (size_t i = 0; i < staging->plan->outputs.count; i++) {
        const Port *port = &staging->outputs[i];
        if (port->route != COPIED && port->route != STAGED) continue;
        void *to = port->route == STAGED ? port->own->pinned : outputs[i].data;
        TRY(copy_queue(staging->stream->current, to, memory_of(staging, port->own), outputs[i].bytes));
    }
    return STOKER_OK;
}

void staging_deliver(const Staging *staging, const Binding *outputs) {
    for (size_t i = 0; i < staging->plan->outputs.count; i++) {
        const Port *port = &staging->outputs[i];
        if (port->route == STAGED) memcpy(outputs[i].data, port->own->pinned, outputs[i].bytes);
        if (port->route == MAPPED)
            memcpy(outputs[i].data, (char *)staging->block->pinned + port->offset, outputs[i].bytes);
    }
}
