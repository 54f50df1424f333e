// Loads and stores. Any load whose address is not proven to lie in its buffer is guarded.
#include "cuda/generate/emit.h"

enum { MAX_ARMS = 64, EARLY_ADDRESSES = 2 };

bool is_wide_access(const Buffer *buffer, Ex address, Ex lane) {
    const int64_t lanes = ex_extent(lane);
    int64_t step = 0;
    if (buffer->type != STOKER_FLOAT32 && buffer->type != STOKER_FLOAT16 && !type_is_byte(buffer->type)) return false;
    if (buffer->limit && !ex_multiple_of(buffer->limit, lanes)) return false;
    return lanes > 1 && !buffer->bounded && buffer->length % lanes == 0 && ex_linear_in(address, lane, &step) &&
           step == 1 && ex_multiple_of(ex_sub(address, lane), lanes);
}

static bool add_arm(const Emitter *emitter, Ex e, Fetch *fetch, int *arms) {
    if (e->op == EX_SELECT) {
        fetch->positional &= !e->args[0]->has_load;
        fetch->uniform &= !ex_uses(e->args[0], emitter->lane);
        return add_arm(emitter, e->args[1], fetch, arms) && add_arm(emitter, e->args[2], fetch, arms);
    }
    if (++*arms > MAX_ARMS) return false;
    if (e->op == EX_CONSTANT && (!fetch->fill || fetch->fill == e)) {
        fetch->fill = e;
        return true;
    }
    if (e->op != EX_LOAD || table_get(&emitter->known, e)) return false;
    if (fetch->loads++ && fetch->type != e->buffer->type) return false;
    fetch->type = e->buffer->type;
    fetch->constant &= e->buffer->role == BUFFER_CONSTANT;
    fetch->positional &= !e->args[0]->has_load;
    fetch->wide &= is_wide_access(e->buffer, e->args[0], emitter->lane);
    return true;
}

bool fetch_of(const Emitter *emitter, Ex e, Fetch *fetch) {
    *fetch = (Fetch){.constant = true, .positional = true, .wide = true, .uniform = true};
    if (!add_arm(emitter, e, fetch, &(int){0}) || !fetch->loads) return false;
    // The fill takes the place of a stored element, so it must be one.
    return !fetch->fill || ex_cast(fetch->fill, fetch->type) == fetch->fill;
}

Place emit_place(Emitter *emitter, Ex e, int lane) {
    Pool *pool = emitter->pool;
    if (e->op == EX_CONSTANT) return (Place){nullptr, "false"};
    if (e->op == EX_LOAD) {
        const Ex address = e->args[0];
        // The first lane of a wide access speaks for all, and is computed without the others.
        const bool wide = is_wide_access(e->buffer, address, emitter->lane);
        const char *at = wide ? pool_format(pool, "(%s + %d)", emit(emitter, ex_sub(address, emitter->lane))[0], lane)
                              : emit_lane(emitter, address, lane);
        const Ex limit =
            e->buffer->limit ? ex_import(e->owner, e->buffer->limit) : ex_integer(e->owner, e->buffer->length);
        const bool inside = address->low >= 0 && address->high < limit->low;
        return (Place){pool_format(pool, "%s + %s", source_buffer(emitter->source, e->buffer), at),
                       inside ? "true" : pool_format(pool, "within(%s, %s)", at, emit(emitter, limit)[0])};
    }
    const char *condition = emit_lane(emitter, e->args[0], lane);
    const Place yes = emit_place(emitter, e->args[1], lane);
    const Place no = emit_place(emitter, e->args[2], lane);
    Place place = {yes.pointer ? yes.pointer : no.pointer,
                   pool_format(pool, "choose<bool>(%s, %s, %s)", condition, yes.wanted, no.wanted)};
    if (yes.pointer && no.pointer)
        place.pointer = pool_format(pool, "choose(%s, %s, %s)", condition, yes.pointer, no.pointer);
    return place;
}

Lanes emit_fetch(Emitter *emitter, Ex e, const Fetch *fetch) {
    Pool *pool = emitter->pool;
    const char *fill = fetch->fill ? emit(emitter, fetch->fill)[0] : "0";
    const char *type = stored_type_name(fetch->type);
    const bool wide = fetch->wide && fetch->uniform;
    const int loads = wide || !ex_uses(e, emitter->lane) ? 1 : emitter->lanes;
    const char **lanes = NEW_ARRAY(pool, const char *, MAX_LANES);
    for (int lane = 0; lane < loads; lane++) {
        const Place place = emit_place(emitter, e, lane);
        const char *name = emit_declare(emitter, pool_format(pool, "Stored<%s, %d>", type, wide ? emitter->lanes : 1));
        text_append(&emitter->code, "    %s.load(%s, %s, %s);\n", name, place.pointer, place.wanted, fill);
        if (wide) return lanes_of(emitter, name);
        lanes[lane] = pool_format(pool, "%s[0]", name);
    }
    for (int lane = loads; lane < emitter->lanes; lane++) lanes[lane] = lanes[0];
    return lanes;
}

typedef struct {
    Emitter *emitter;
    Table seen;
    bool before_wait;
    int registers, addresses;
} EarlyLoads;

static void start_loads(EarlyLoads *early, Ex e) {
    Emitter *emitter = early->emitter;
    if (!e->has_load || table_get(&early->seen, e) || table_get(&emitter->known, e)) return;
    table_set(&early->seen, e, e);
    Fetch fetch;
    if (!fetch_of(emitter, e, &fetch) || !fetch.positional || (fetch.wide && !fetch.uniform)) {
        for (int i = 0; i < e->count; i++) start_loads(early, e->args[i]);
        return;
    }
    const int64_t lanes = ex_uses(e, emitter->lane) ? emitter->lanes : 1;
    const int registers = (int)(fetch.wide ? ceil_div(lanes * (int64_t)stoker_type_size(fetch.type), 4) : lanes);
    if (!is_bound(emitter, e)) return;
    if (early->before_wait && !fetch.constant) {
        if (early->addresses++ >= EARLY_ADDRESSES) return;
        const Place place = emit_place(emitter, e, 0);
        text_append(&emitter->code, "    compute_now(%s);\n", place.pointer);
        return;
    }
    if (registers > early->registers) return;
    early->registers -= registers;
    emit(emitter, e);
}

void emit_loads(Emitter *emitter, Ex e, bool before_wait, int registers) {
    start_loads(&(EarlyLoads){emitter, {emitter->pool}, before_wait, registers}, e);
}

Stores stores_at(Stores stores, int count, const Ex *variables, const Ex *index) {
    for (int i = 0; i < stores.count; i++)
        stores.addresses[i] = ex_substitute(stores.addresses[i], count, variables, index);
    return stores;
}

void emit_store_addresses(Emitter *emitter, const Stores *stores) {
    for (int i = 0; i < stores->count; i++) {
        const char *first = emit_lane(emitter, stores->addresses[i], 0);
        if (stores->buffers[i]->role == BUFFER_SHARED)
            text_append(&emitter->code, "    compute_now(%s);\n", first);
        else
            text_append(&emitter->code, "    compute_now(%s + %s);\n",
                        source_buffer(emitter->source, stores->buffers[i]), first);
    }
}

static void emit_store(Emitter *emitter, Buffer *buffer, Ex address, Ex wanted, Ex value) {
    Text *code = &emitter->code;
    const Lanes values = emit(emitter, value);
    if (buffer->limit) wanted = ex_and(wanted, ex_less(address, ex_import(address->owner, buffer->limit)));
    const bool wide = is_wide_access(buffer, address, emitter->lane) && !ex_uses(wanted, emitter->lane);
    const int width = wide ? emitter->lanes : 1;
    const char *type = stored_type_name(buffer->type);
    const char *convert = buffer->overflow_fault ? "m.overflow.watch" : pool_format(emitter->pool, "Value<%s>", type);
    if (buffer->overflow_fault) emitter->source->overflow_fault = buffer->overflow_fault;
    for (int first = 0; first < emitter->lanes; first += width) {
        const char *condition = emit_lane(emitter, wanted, first);
        const char *at = emit_lane(emitter, address, first);
        text_append(code, "    if (%s) Stored<%s, %d>::of({", condition, type, width);
        for (int lane = first; lane < first + width; lane++) text_append(code, "%s(%s), ", convert, values[lane]);
        text_append(code, "}).store(%s + %s);\n", source_buffer(emitter->source, buffer), at);
    }
}

void emit_stores(Emitter *emitter, const Stores *stores, Ex wanted, Ex value) {
    for (int i = 0; i < stores->count; i++)
        emit_store(emitter, stores->buffers[i], stores->addresses[i], wanted, value);
}
