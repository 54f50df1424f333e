// Divides the sum of a deep product with few results into parts, which become its groups. Each block then reads a
// fraction of both operands. That pays where the parts are added for nothing: by the norm that follows.
#include "plan/stages.h"

enum {
    PART_CHANNELS = 384, // at least
    MAX_PARTS = 4,
    MAX_RESULTS = 1 << 18, // with more, wide tiles fill the card by themselves
    MAX_BOUND = 1 << 20,   // where the rows vary, and most runs have fewer
    MAX_READERS = 2,
    WIDEST_STEP = 64, // channels
};

// One part's share of a value that is linear in the sum: what is added goes to the `first` alone. Null for any other.
static Ex share_of(Pool *pool, Ex e, Ex first) {
    if (e->op == EX_ACCUMULATOR) return e;
    if (e->op != EX_ADD && e->op != EX_MUL) return nullptr;
    const int side = has_op(pool, e->args[1], EX_ACCUMULATOR);
    const Ex other = e->args[1 - side],
             share = has_op(pool, other, EX_ACCUMULATOR) ? nullptr : share_of(pool, e->args[side], first);
    if (!share) return nullptr;
    return e->op == EX_MUL ? ex_mul(share, other) : ex_add(share, ex_select(first, other, ex_like(other, 0)));
}

static bool is_read_by_norm(Table *traffic, const Buffer *buffer) {
    const Traffic *uses = traffic_of(traffic, buffer);
    if (uses->opaque || uses->readers.count > MAX_READERS) return false;
    bool norm = false;
    FOR_EACH (reader, uses->readers) {
        norm |= row_variable(traffic->pool, *reader) >= 0;
        Ex *bodies[MAX_BODIES];
        for (int body = step_bodies(*reader, bodies) - 1; body > BODY_VALUE; body--) {
            const ExList loads = loads_of(traffic->pool, *bodies[body]);
            FOR_EACH (load, loads)
                if ((*load)->buffer == buffer) return false;
        }
    }
    return norm;
}

static int64_t count_parts(const Step *step) {
    const Ex *b = step->product.b_variables;
    const int64_t channels = ex_extent(b[B_CHANNEL]), columns = ex_extent(b[B_COLUMN]);
    const Ex row = step->variables[OUT_X];
    if (points_of(2, b + B_TAP_Y) > 1 || ex_extent(b[B_GROUP]) > 1 || b[B_CHANNEL]->limit) return 1;
    if (ex_extent(row) * columns > (row->limit ? MAX_BOUND : MAX_RESULTS)) return 1;
    int64_t parts = min64(min64(channels / columns, channels / PART_CHANNELS), MAX_PARTS);
    while (parts > 1 && channels % (parts * WIDEST_STEP)) parts--;
    return parts;
}

// `variables` are an operand's, whose first is the group and whose last the channel.
static Ex in_parts(Ex operand, Ex *variables, int64_t parts) {
    const Ex whole = variables[PRODUCT_RANK - 1];
    const int64_t length = ex_extent(whole) / parts;
    variables[0] = ex_variable(whole->owner, parts);
    variables[PRODUCT_RANK - 1] = ex_variable(whole->owner, length);
    return ex_substitute(operand, 1, &whole,
                         (Ex[]){ex_add(ex_times(variables[0], length), variables[PRODUCT_RANK - 1])});
}

typedef struct {
    const Buffer *whole;
    Buffer *parts;
} Division;

static Ex add_parts(void *context, Ex e) {
    const Division *division = context;
    if (e->op != EX_LOAD || e->buffer != division->whole) return e;
    Ex index[MAX_RANK], sum = nullptr;
    for (int i = 0; i < e->count; i++) index[i + 1] = e->args[i];
    for (int64_t part = 0; part < division->parts->dims[0]; part++) {
        index[0] = ex_integer(e->owner, part);
        const Ex term = ex_load(e->owner, division->parts, e->count + 1, index);
        sum = sum ? ex_add(sum, term) : term;
    }
    return sum;
}

static void divide(Plan *plan, Table *traffic, Step *step) {
    if (step->kind != STEP_PRODUCT) return;
    const Buffer *whole = step->writes.at[0];
    const int64_t parts = count_parts(step);
    if (parts < 2 || whole->role != BUFFER_ARENA || whole->rank == MAX_RANK || !is_read_by_norm(traffic, whole)) return;
    const Ex part = ex_variable(plan->exprs, parts), value = share_of(traffic->pool, step->value, ex_within(part, 1));
    if (!value) return;

    step->value = value;
    step->product.a = in_parts(step->product.a, step->product.a_variables, parts);
    step->product.b = in_parts(step->product.b, step->product.b_variables, parts);
    int64_t dims[MAX_RANK] = {parts};
    for (int i = whole->rank; i > 0; i--) {
        dims[i] = whole->dims[i - 1];
        step->index[i] = step->index[i - 1];
    }
    step->index[0] = step->variables[OUT_GROUP] = part;
    Division division = {whole, step->writes.at[0] = buffer_create(plan->pool, STOKER_FLOAT32, whole->rank + 1, dims)};
    for (int i = 0; i < whole->rank; i++) division.parts->extents[i + 1] = whole->extents[i];
    FOR_EACH (reader, traffic_of(traffic, whole)->readers) {
        rewrite_step(*reader, add_parts, &division);
        step_list_reads(plan->pool, *reader);
    }
}

void plan_split_products(Plan *plan) {
    Table traffic = plan_traffic(pool_child(plan->pool), plan);
    FOR_EACH (step, plan->steps) divide(plan, &traffic, *step);
    pool_destroy(traffic.pool);
}
