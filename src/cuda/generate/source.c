#include "cuda/generate/source.h"

#include "cpu/cpu.h"
#include "cuda/generate/emit.h"

Source *source_start(Plan *plan) {
    Pool *pool = pool_child(plan->pool);
    Source *source = NEW(pool, Source);
    *source = (Source){plan, pool, {pool}, {pool}};
    return source;
}

void source_define(Source *source, const char *name, int64_t value) {
    text_append(&source->head, "#define %s %lld\n", name, (long long)value);
}

const char *source_buffer(Source *source, Buffer *buffer) {
    if (buffer->role == BUFFER_SHARED)
        return pool_format(source->pool, "(%s *)(shared_memory() + %zu)", stored_type_name(buffer->type),
                           buffer->offset);
    size_t index = 0;
    while (index < source->arguments.count && source->arguments.at[index] != buffer) index++;
    if (index == source->arguments.count) PUSH(source->plan->pool, source->arguments, buffer);
    return pool_format(source->pool, "m.b%zu", index);
}

const char *source_size(Source *source, Ex size) {
    size_t index = 0;
    while (index < source->sizes.count && source->sizes.at[index] != size) index++;
    if (index == source->sizes.count) PUSH(source->pool, source->sizes, size);
    source_buffer(source, size->buffer);
    return pool_format(source->pool, "m.s%zu", index);
}

const char *source_fault(Source *source, int fault) {
    PUSH(source->plan->pool, source->faults, fault);
    return pool_format(source->pool, "m.faults[%zu]", source->faults.count - 1);
}

const char *stored_type_name(Type type) {
    static const char *const names[] = {
        [STOKER_FLOAT16] = "Half",     [STOKER_FLOAT32] = "float",         [STOKER_FLOAT64] = "double",
        [STOKER_INT8] = "signed char", [STOKER_UINT8] = "unsigned char",   [STOKER_BOOL] = "unsigned char",
        [STOKER_INT16] = "short",      [STOKER_UINT16] = "unsigned short", [STOKER_INT32] = "int",
        [STOKER_UINT32] = "unsigned",  [STOKER_INT64] = "long long",       [STOKER_UINT64] = "long long",
        [STOKER_BFLOAT16] = "Bfloat16"};
    return names[type];
}

// The arguments, with or without their types, and `after` between them.
static void list_arguments(Text *text, const Source *source, bool typed, const char *after) {
    for (size_t i = 0; i < source->arguments.count; i++) {
        const Buffer *buffer = source->arguments.at[i];
        if (typed) text_append(text, "%s *", stored_type_name(buffer->type));
        text_append(text, "b%zu%s", i, after);
    }
    if (source->faults.count) text_append(text, "%sfaults%s", typed ? "const int *" : "", after);
    text_append(text, "%sfault", typed ? "int *" : "");
}

static void write_live_blocks(Source *source) {
    Emitter *emitter = emitter_start(source, 1);
    const char *blocks = emit(emitter, source->live_blocks)[0];
    text_append(&emitter->code, "    return %s;\n", blocks);
    emitter_finish(emitter, "unsigned live_blocks(Memory &m)");
}

// Those of the inputs are there before the graph starts, but another kernel writes one that the data decides. Each is
// held to its range, so that no value can lead outside the buffers.
static void load_sizes(Text *text, Source *source) {
    bool waits = false;
    FOR_EACH (size, source->sizes) waits |= (*size)->buffer->role != BUFFER_INPUT;
    if (waits) text_append(text, "    start_dependents();\n    wait_for_inputs();\n");
    FOR_EACH (each, source->sizes) {
        const Ex size = *each;
        text_append(text, "    %s = op_GREATEST<long long>(op_LEAST<long long>(%s[%lld], %lld), %lld);\n",
                    source_size(source, size), source_buffer(source, size->buffer), (long long)size->args[0]->integer,
                    (long long)size->high, (long long)size->low);
    }
    if (source->live_blocks) text_append(text, "    if (blockIdx.x >= live_blocks(m)) return wait_for_inputs();\n");
}

Recipe *source_finish(Source *source, const char *label, int64_t blocks, int64_t threads, size_t shared_bytes) {
    Pool *pool = source->plan->pool;
    if (source->live_blocks && ex_known(source->live_blocks, nullptr)) source->live_blocks = nullptr;
    if (source->live_blocks) write_live_blocks(source);
    const char *overflow = source->overflow_fault ? source_fault(source, source->overflow_fault) : nullptr;
    Text text = {source->pool};
    text_append(&text, "#define THREADS %lld\n%s#include \"cuda/kernels/across.cuh\"\n\n", (long long)threads,
                source->head.at);
    text_append(&text, "struct Memory {\n    ");
    list_arguments(&text, source, true, ";\n    ");
    text_append(&text, ";\n    Overflow overflow;\n");
    for (size_t i = 0; i < source->sizes.count; i++)
        text_append(&text, "    %s s%zu;\n", value_type_name(source->sizes.at[i]), i);
    text_append(&text, "};\n\n%s\n", source->body.at);
    text_append(&text, "extern \"C\" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) run(");
    list_arguments(&text, source, true, ", ");
    text_append(&text, ") {\n    Memory m = {");
    list_arguments(&text, source, false, ", ");
    text_append(&text, "};\n");
    load_sizes(&text, source);
    text_append(&text, "    compute(m);\n");
    if (overflow) text_append(&text, "    if (m.overflow.happened()) *fault = %s;\n", overflow);
    text_append(&text, "}\n");

    Launch launch = {pool_format(pool, "%s", text.at),
                     (unsigned)blocks,
                     (unsigned)threads,
                     shared_bytes,
                     source->arguments,
                     source->live_blocks};
    if (source->faults.count) {
        Buffer *faults = buffer_create(pool, STOKER_INT32, 1, (int64_t[]){(int64_t)source->faults.count});
        faults->role = BUFFER_CONSTANT;
        faults->data = source->faults.at;
        PUSH(pool, launch.arguments, faults);
    }
    Recipe *recipe = NEW(pool, Recipe);
    recipe->label = pool_format(pool, "%s", label);
    PUSH(pool, recipe->launches, launch);
    pool_destroy(source->pool);
    return recipe;
}

enum { FLOAT_EXPONENT = 0x7f800000 };

typedef struct {
    Buffer buffer; // with no `data`
    Ex value, variables[MAX_RANK];
    const char *name;
    bool tf32;
} Derived;

Buffer *derived_constant(Plan *plan, Type type, Ex value, int rank, const Ex *variables) {
    Derived *derived = NEW(plan->pool, Derived);
    int64_t dims[MAX_RANK];
    for (int i = 0; i < rank; i++) dims[i] = ex_extent(derived->variables[i] = variables[i]);
    derived->buffer = *buffer_create(plan->pool, type, rank, dims);
    derived->buffer.role = BUFFER_CONSTANT;
    derived->value = value;
    derived->name = pool_format(plan->pool, "%s %d", ex_fingerprint(plan->pool, value, rank, variables), (int)type);
    return &derived->buffer;
}

void derived_round_to_tf32(Plan *plan, Buffer *constant) {
    Derived *derived = (Derived *)constant;
    derived->tf32 = true;
    derived->name = pool_format(plan->pool, "%s tf32", derived->name);
}

const char *recipe_constant_name(const Buffer *constant) { return ((const Derived *)constant)->name; }

Status recipe_constant(Pool *pool, Workers *workers, const Buffer *constant, void *out) {
    const Derived *derived = (const Derived *)constant;
    TRY(cpu_evaluate(pool, workers, derived->value, constant->rank, derived->variables, constant->type, out));
    // The tensor cores ignore the 13 low bits, so half of their range is all that must be added.
    uint32_t *bits = out;
    for (int64_t i = 0; derived->tf32 && i < constant->length; i++)
        if (~bits[i] & FLOAT_EXPONENT) bits[i] += 1U << 12;
    return STOKER_OK;
}

// A kernel that does nothing. It holds the plugin's place while its neighbours are tuned, and brings its constants.
static Recipe *plugin_stand_in(Plan *plan, const Step *step) {
    Source *source = source_start(plan);
    source_define(source, "RESIDENT_BLOCKS", 1);
    FOR_EACH (buffer, step->reads) source_buffer(source, *buffer);
    text_append(&source->body, "OP_FUNCTION void compute(Memory &) { wait_for_inputs(); }\n");
    return source_finish(source, "plugin", 1, WARP, 0);
}

Status recipes_for_step(Plan *plan, const Target *target, const Step *step, size_t limit, Recipes *recipes) {
    if (step->kind == STEP_PLUGIN) {
        PUSH(plan->pool, *recipes, plugin_stand_in(plan, step));
        return STOKER_OK;
    }
    if (step->kind == STEP_TOP_K || step->kind == STEP_NMS)
        return selection_recipes(plan, target, step, limit, recipes);
    if (step->kind == STEP_MAP) return map_recipes(plan, target, step, limit, recipes);
    if (step->kind == STEP_ATTENTION) return attention_recipes(plan, target, step, limit, recipes);
    if (step->kind == STEP_BUNDLE) return bundle_recipes(plan, target, step, limit, recipes);
    return product_recipes(plan, target, step, limit, recipes);
}
