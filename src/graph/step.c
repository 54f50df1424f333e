#include "graph/step.h"

Buffer *buffer_create(Pool *pool, Type type, int rank, const int64_t *dims) {
    Buffer *buffer = NEW(pool, Buffer);
    *buffer = (Buffer){.type = type, .rank = rank, .length = 1};
    for (int i = rank - 1; i >= 0; i--) {
        buffer->dims[i] = dims[i];
        buffer->strides[i] = buffer->length;
        // A rule's own buffer may be too large; lowering refuses it once the rule returns.
        if (__builtin_mul_overflow(buffer->length, dims[i], &buffer->length)) buffer->length = INT64_MAX;
    }
    return buffer;
}

Ex buffer_read(Exprs *exprs, Buffer *buffer, const Ex *index) {
    const Kind kind = kind_of(buffer->type);
    if (!buffer->length) return ex_constant(exprs, kind, 0);
    Ex at[MAX_RANK];
    for (int i = 0; i < buffer->rank; i++) at[i] = buffer->dims[i] == 1 ? ex_integer(exprs, 0) : index[i];
    int64_t position = 0;
    if (buffer->role != BUFFER_CONSTANT || !ex_known(ex_flatten(exprs, buffer->rank, at, buffer->dims), &position))
        return ex_load(exprs, buffer, buffer->rank, at);
    if (position < 0 || position >= buffer->length) return ex_constant(exprs, kind, 0);
    return kind == INTEGER ? ex_integer(exprs, element_integer(buffer->type, buffer->data, position))
                           : ex_constant(exprs, kind, element_real(buffer->type, buffer->data, position));
}

void step_absorb(Pool *pool, Step *whole, const Step *part) {
    whole->origin = pool_copy(pool, &(Origin){.parts = {whole->origin, part->origin}}, 1, sizeof(Origin));
}

StepNodes step_nodes(Pool *pool, const Step *step) {
    StepNodes nodes = {};
    Table seen = {pool};
    VECTOR(const Origin *) pending = {};
    PUSH(pool, pending, step->origin);
    FOR_EACH (stage, step->stages) PUSH(pool, pending, (*stage)->origin);
    while (pending.count) {
        const Origin *origin = pending.at[--pending.count];
        const void *key = origin && origin->node ? (const void *)origin->node : origin;
        if (!key || table_get(&seen, key)) continue;
        table_set(&seen, key, key);
        if (origin->node) PUSH(pool, nodes, origin->node);
        for (size_t i = 0; i < COUNT_OF(origin->parts); i++) PUSH(pool, pending, origin->parts[i]);
    }
    return nodes;
}

bool step_hides(const Step *step, const Buffer *buffer) {
    FOR_EACH (stage, step->stages)
        if ((*stage)->hidden && (*stage)->writes.at[0] == buffer) return true;
    return false;
}

const char *step_kind_name(const Step *step) {
    static const char *const kinds[] = {"map", "product", "top-k", "nms", "bundle", "plugin", "attention"};
    return kinds[step->kind];
}

int step_bodies(Step *step, Ex *bodies[MAX_BODIES]) {
    bodies[BODY_VALUE] = &step->value;
    bodies[BODY_A] = &step->product.a;
    bodies[BODY_B] = &step->product.b;
    bodies[BODY_QUERY] = &step->scores.a;
    bodies[BODY_KEY] = &step->scores.b;
    return step->kind == STEP_ATTENTION ? MAX_BODIES : step->kind == STEP_PRODUCT ? BODY_QUERY : step->kind == STEP_MAP;
}

void rewrite_step(Step *step, Ex (*visit)(void *context, Ex e), void *context) {
    Ex *bodies[MAX_BODIES];
    for (int body = step_bodies(step, bodies) - 1; body >= 0; body--)
        *bodies[body] = ex_rewrite(*bodies[body], visit, context);
}

bool loads_only_constants(Pool *pool, Ex e) {
    const ExList nodes = ex_nodes(pool, 1, &e);
    FOR_EACH (node, nodes)
        if ((*node)->op == EX_LOAD && (*node)->buffer->role != BUFFER_CONSTANT) return false;
    return true;
}

bool step_varies(const Step *step) {
    Ex *bodies[MAX_BODIES];
    const int count = step_bodies((Step *)step, bodies);
    bool varies = count && step->writes.at[0]->limit;
    for (int i = 0; i < count; i++) varies |= (*bodies[i])->has_size;
    for (int i = 0; i < step->rank; i++) varies |= step->variables[i]->limit != nullptr;
    return varies;
}

double inner_trips(const Step *step, Ex e) {
    double trips = 1;
    for (int i = 0; i < e->variable_count; i++) {
        bool outer = false;
        for (int j = 0; j < step->rank; j++) outer |= step->variables[j] == e->variables[i];
        if (!outer) trips *= (double)ex_extent(e->variables[i]);
    }
    return trips;
}

int row_beside(const Step *step, Ex e, int64_t length) {
    if (step->kind != STEP_MAP || length < SHORTEST_ROW || length > LONGEST_ROW) return -1;
    int place = -1;
    for (int i = 0; i < step->rank; i++)
        if (ex_extent(step->variables[i]) == length && !ex_uses(e, step->variables[i])) place = i;
    return place;
}

int row_variable(Pool *pool, const Step *step) {
    const ExList nodes =
        step->kind == STEP_MAP && step->value->has_reduce ? ex_nodes(pool, 1, &step->value) : (ExList){};
    int found = -1;
    int64_t most = 0; // the points that would each compute such a reduction
    FOR_EACH (node, nodes) {
        const Ex e = *node;
        if (e->op != EX_REDUCE || e->count != 2 || inner_trips(step, e) > 1 || ex_extent(e->args[1]) <= most) continue;
        const int place = row_beside(step, e, ex_extent(e->args[1]));
        if (place < 0) continue;
        found = place;
        most = ex_extent(e->args[1]);
    }
    return found;
}

bool product_is_thin(const Step *step) {
    const Ex *b = step->product.b_variables;
    return step->kind != STEP_ATTENTION && ex_extent(b[B_GROUP]) > 1 && ex_extent(b[B_CHANNEL]) <= 2 &&
           ex_extent(b[B_COLUMN]) <= 4;
}

bool product_may_loop(const Step *step) {
    return product_is_thin(step) || step->product.a->has_reduce || points_of(3, step->variables + OUT_IMAGE) == 1;
}

Ex product_as_reduction(const Step *step) {
    const Product *product = &step->product;
    const Ex *out = step->variables;
    Ex loops[3];
    for (int i = 0; i < 3; i++) loops[i] = ex_variable_below(ex_limit(product->b_variables[B_TAP_Y + i]));
    Ex a[PRODUCT_RANK] = {out[OUT_GROUP], out[OUT_IMAGE], [A_CHANNEL] = loops[2]};
    for (int i = 0; i < 2; i++)
        a[A_Y + i] = ex_add(ex_times(out[OUT_Y + i], product->stride[i]), ex_times(loops[i], product->dilation[i]));
    const Ex b[PRODUCT_RANK] = {out[OUT_GROUP], out[OUT_COLUMN], loops[0], loops[1], loops[2]};
    Ex factors[] = {ex_substitute(product->a, PRODUCT_RANK, product->a_variables, a),
                    ex_substitute(product->b, PRODUCT_RANK, product->b_variables, b)};
    for (int i = 0; i < 2 && product->float8; i++) factors[i] = ex_apply(EX_FROM_E4M3, factors[i], nullptr);
    return ex_reduce(REDUCE_SUM, ex_mul(factors[0], factors[1]), 3, loops);
}

static Ex replace_accumulator(void *sum, Ex e) { return e->op == EX_ACCUMULATOR ? sum : e; }

Ex product_value_of(const Step *step, Ex sum) { return ex_rewrite(step->value, replace_accumulator, (void *)sum); }

Step step_as_map(const Step *step) {
    Step map = *step;
    map.kind = STEP_MAP;
    map.rank = 0;
    const bool product = step->kind == STEP_PRODUCT, thin = product && product_is_thin(step);
    if (product) map.value = product_value_of(step, product_as_reduction(step));
    for (int i = 0; i < step->rank; i++) {
        const Ex variable = step->variables[thin && i < OUT_COLUMN ? (i + 1) % OUT_COLUMN : i];
        if (variable->op == EX_VARIABLE) map.variables[map.rank++] = variable;
    }
    return map;
}

int64_t points_of(int count, const Ex *variables) {
    int64_t points = 1;
    for (int i = 0; i < count; i++)
        if (__builtin_mul_overflow(points, ex_extent(variables[i]), &points)) return INT64_MAX;
    return points;
}
