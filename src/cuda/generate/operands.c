#include "cuda/generate/operands.h"

enum {
    OUTPUT_REGISTERS = 32, // for what one unit of the output loads ahead
    FIRST_WITH_TF32 = 80,
    MAX_EXTENT = 1 << 30,
};

bool multiplies_exactly(const Plan *plan, const Target *target, const Step *step) {
    return step->product.type == STOKER_FLOAT32 &&
           (plan->options.precision == STOKER_PRECISION_EXACT || target->architecture < FIRST_WITH_TF32);
}

int64_t usual_extent(const Plan *plan, Ex variable) {
    int64_t extent;
    return ex_evaluate(ex_limit(variable), plan->usual_sizes, &extent) ? max64(extent, 1) : ex_extent(variable);
}

bool fits_int_coordinates(const Step *step) {
    bool fits = true;
    for (int i = 0; i < PRODUCT_RANK; i++)
        fits &= ex_extent(step->product.a_variables[i]) <= MAX_EXTENT &&
                ex_extent(step->product.b_variables[i]) <= MAX_EXTENT;
    return fits;
}

void sizes_write(Source *source, const Step *step, size_t count, const Size *sizes) {
    for (size_t i = 0; i < count; i++) source_define(source, sizes[i].name, sizes[i].value);
    text_append(&source->body, "using Element = %s;\n\n", stored_type_name(step->product.type));
}

void work_write(Source *source, const char *members, size_t count, const Ex *values) {
    Emitter *emitter = emitter_start(source, 1);
    Text list = {source->pool};
    for (size_t i = 0; i < count; i++) text_append(&list, "(unsigned)%s, ", emit(emitter, values[i])[0]);
    text_append(&emitter->code, "    return {%s};\n", list.at);
    text_append(&source->body, "struct Work {\n    unsigned %s;\n};\n\n", members);
    emitter_finish(emitter, "Work work_of(Memory &m)");
}

bool can_copy(const Emitter *emitter, const Step *step, Ex granule) {
    Fetch fetch;
    return fetch_of(emitter, granule, &fetch) && fetch.wide && fetch.uniform && fetch.positional &&
           fetch.type == step->product.type && (!fetch.fill || fetch.fill == ex_like(granule, 0));
}

const char *emit_elements(Emitter *emitter, const Step *step, Ex value) {
    const Lanes lanes = emit(emitter, value);
    const int fault = step->product.overflow_fault;
    if (fault) emitter->source->overflow_fault = fault;
    Text text = {emitter->pool};
    text_append(&text, "Stored<Element, %d>::of({", emitter->lanes);
    for (int i = 0; i < emitter->lanes; i++)
        text_append(&text, "%s(%s), ", fault ? "m.overflow.watch" : "Value<Element>", lanes[i]);
    text_append(&text, "})");
    return text.at;
}

void output_write(Source *source, const Step *step, int lanes, const int64_t *extents, Stores stores) {
    static const char *const names[] = {"group", "image", "y", "x", "vector"};
    source_define(source, "LANES", lanes);
    Emitter *emitter = emitter_start(source, lanes);
    Ex index[PRODUCT_RANK];
    for (int i = 0; i < PRODUCT_RANK; i++)
        index[i] = emit_input(emitter, extents[i] / (i == OUT_COLUMN ? lanes : 1), names[i]);
    index[OUT_COLUMN] = first_lane_times(emitter, index[OUT_COLUMN]);
    Ex wanted = emit_input(emitter, 2, "wanted");
    for (int i = 0; i < PRODUCT_RANK; i++) wanted = ex_and(wanted, ex_inside(index[i], ex_limit(step->variables[i])));
    stores = stores_at(stores, PRODUCT_RANK, step->variables, index);
    const Ex value =
        ex_substitute(product_value_of(step, emit_array(emitter, "sum")), PRODUCT_RANK, step->variables, index);

    emit_loads(emitter, value, true, OUTPUT_REGISTERS);
    emit_store_addresses(emitter, &stores);
    const char *prepare = emitter_cut(emitter);
    emit_loads(emitter, value, false, OUTPUT_REGISTERS);
    const char *fetch = emitter_cut(emitter);
    emit_stores(emitter, &stores, wanted, value);
    text_append(
        &source->body,
        "struct Output {%s\n"
        "    METHOD void prepare(Memory &m, int group, int image, int y, int x, int vector, int wanted) {%s    }\n"
        "    METHOD void fetch(Memory &m) {%s    }\n"
        "    METHOD void finish(Memory &m, const float (&sum)[LANES]) {%s    }\n};\n\n",
        emitter->declarations.at, prepare, fetch, emitter->code.at);
}
