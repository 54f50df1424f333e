// Products as steps, and the matrix operators.
#include "graph/operators/product.h"

#include <assert.h>

static Ex input_position(const ProductShape *shape, int axis, Ex position, Ex tap) {
    return ex_add(ex_times(position, shape->stride[axis]), ex_times(tap, shape->dilation[axis]));
}

// Up to two spatial axes map straight onto a step's.
static void describe_plane(const ProductRule *rule, Step *step, Exprs *exprs, ProductPoint *out) {
    const ProductShape *shape = &rule->shape;
    Product *product = &step->product;
    Ex *a = product->a_variables;
    Ex *b = product->b_variables;
    out->image = step->variables[OUT_IMAGE] = ex_variable_below(shape->images);
    ProductPoint input = {.image = a[A_IMAGE] = ex_variable_below(shape->images), .group = a[A_GROUP]};
    ProductPoint weight = {.group = b[B_GROUP], .column = b[B_COLUMN]};
    input.channel = a[A_CHANNEL] = ex_variable_below(shape->channels);
    weight.channel = b[B_CHANNEL] = ex_variable_below(shape->channels);
    for (int axis = 0; axis < shape->rank; axis++) {
        const int i = axis + 2 - shape->rank;
        product->stride[i] = shape->stride[axis];
        product->dilation[i] = shape->dilation[axis];
        out->at[axis] = step->variables[OUT_Y + i] = ex_variable_below(shape->output[axis]);
        weight.at[axis] = b[B_TAP_Y + i] = ex_variable(exprs, shape->taps[axis]);
        const Ex last = input_position(shape, axis, out->at[axis], weight.at[axis]);
        input.at[axis] = a[A_Y + i] = ex_variable(exprs, last->high + 1);
    }
    product->a = rule->input(rule->context, &input);
    product->b = rule->weight(rule->context, &weight);
}

// Anything else is a matrix product, with the positions along x and the taps among the channels.
static void describe_matrix(const ProductRule *rule, Step *step, Exprs *exprs, ProductPoint *out) {
    const ProductShape *shape = &rule->shape;
    Product *product = &step->product;
    Ex *a = product->a_variables;
    Ex *b = product->b_variables;
    const int rank = shape->rank + 1;
    Ex rows[MAX_RANK] = {shape->images};
    Ex depth[MAX_RANK] = {};
    for (int axis = 0; axis < shape->rank; axis++) {
        rows[axis + 1] = shape->output[axis];
        depth[axis] = ex_integer(exprs, shape->taps[axis]);
    }
    depth[shape->rank] = shape->channels;

    Ex out_row[MAX_RANK];
    Ex a_row[MAX_RANK];
    Ex a_depth[MAX_RANK];
    Ex b_depth[MAX_RANK];
    ex_index(step->variables[OUT_X] = ex_variable_below(ex_product(exprs, rank, rows)), rank, rows, out_row);
    ex_index(a[A_X] = ex_variable_below(ex_product(exprs, rank, rows)), rank, rows, a_row);
    ex_index(a[A_CHANNEL] = ex_variable_below(ex_product(exprs, rank, depth)), rank, depth, a_depth);
    ex_index(b[B_CHANNEL] = ex_variable_below(ex_product(exprs, rank, depth)), rank, depth, b_depth);

    out->image = out_row[0];
    ProductPoint input = {.image = a_row[0], .group = a[A_GROUP], .channel = a_depth[shape->rank]};
    ProductPoint weight = {.group = b[B_GROUP], .column = b[B_COLUMN], .channel = b_depth[shape->rank]};
    for (int axis = 0; axis < shape->rank; axis++) {
        out->at[axis] = out_row[axis + 1];
        input.at[axis] = input_position(shape, axis, a_row[axis + 1], a_depth[axis]);
        weight.at[axis] = b_depth[axis];
    }
    product->a = rule->input(rule->context, &input);
    product->b = rule->weight(rule->context, &weight);
}

Domain product_domain(Lowering *lowering) {
    const Domain out = lower_domain_of(lowering, lowering->node->outputs.at[0]);
    return lowering->skips ? out : lower_domain(lowering, out.rank, out.dims);
}

static Ex zero_unless_live(Ex operand, const Ex *variables) {
    return ex_select(ex_live(operand->owner, PRODUCT_RANK, variables), operand, ex_like(operand, 0));
}

Status product_lower(Lowering *lowering, const ProductRule *rule, Type type, const Domain *domain, Buffer **result) {
    const ProductShape *shape = &rule->shape;
    Exprs *exprs = lowering->exprs;
    const int64_t taps = element_count(shape->rank, shape->taps);
    if (element_count(domain->rank, domain->dims) < 0 || element_count(2, (int64_t[]){taps, shape->channels->high}) < 0)
        return FAIL(STOKER_UNSUPPORTED, "the product needs a tensor of more than 2^40 elements");

    Step *step = lower_step(lowering, STEP_PRODUCT);
    Product *product = &step->product;
    // TF32 holds every bfloat16.
    *product = (Product){.stride = {1, 1}, .dilation = {1, 1}, .type = type == STOKER_BFLOAT16 ? STOKER_FLOAT32 : type};
    step->rank = PRODUCT_RANK;
    for (int i = 0; i < PRODUCT_RANK; i++)
        step->variables[i] = product->a_variables[i] = product->b_variables[i] = ex_integer(exprs, 0);
    ProductPoint out = {.group = step->variables[OUT_GROUP] = ex_variable_below(shape->groups)};
    out.column = step->variables[OUT_COLUMN] = ex_variable_below(shape->columns);
    product->a_variables[A_GROUP] = ex_variable_below(shape->groups);
    product->b_variables[B_GROUP] = ex_variable_below(shape->groups);
    product->b_variables[B_COLUMN] = ex_variable_below(shape->columns);
    (taps > 1 && shape->rank <= 2 ? describe_plane : describe_matrix)(rule, step, exprs, &out);
    product->a = zero_unless_live(product->a, product->a_variables);
    product->b = zero_unless_live(product->b, product->b_variables);

    // Products of integers and doubles, and those with nothing to sum, are plain maps.
    Ex sum = ex_accumulator(exprs);
    if (kind_of(type) != FLOAT || !shape->channels->high) {
        sum = shape->channels->high ? product_as_reduction(step) : ex_constant(exprs, kind_of(type), 0);
        step->kind = STEP_MAP;
    }
    step->value = rule->result(rule->context, &out, sum, step->index);
    if (!type_is_real(type)) step->value = ex_cast(step->value, type);
    *result = buffer_create(lowering->pool, type, domain->rank, domain->dims);
    PUSH(lowering->pool, step->writes, *result);
    return STOKER_OK;
}

// Gemm and MatMul

enum { GEMM, MATMUL };

typedef struct {
    Lowering *lowering;
    const Node *node;
    Buffer *a, *b, *c;
    bool transposed[2];
    Domain batch;
    bool shared; // all of the batch has the same b, so the batch is more rows rather than groups
} Matrices;

static bool is_transposed(const Node *node, int operand) {
    return node->inputs.at[operand]->rank > 1 && node_integer(node, operand ? "transB" : "transA", 0) != 0;
}

static Status matrix_shape(Graph *graph, Node *node) {
    const Value *a = node->inputs.at[0];
    const Value *b = node->inputs.at[1];
    const Value *c = node_input(node, 2);
    TRY(rule_type(a, NUMBER_TYPES));
    TRY(rule_same_type(a, b));
    TRY(rule_same_type(a, c));
    if (a->rank < 1 || b->rank < 1 || (node->op->variant == GEMM && b->rank != 2))
        return FAIL(STOKER_INVALID, "%s and %s are not matrices", value_text(graph->pool, a),
                    value_text(graph->pool, b));
    const int ta = is_transposed(node, 0);
    const int tb = is_transposed(node, 1);
    TRY(rule_same_dim(a->dims[a->rank - 1 - ta], b->dims[b->rank > 1 ? b->rank - 2 + tb : 0],
                      "the inner dimensions of the two operands", nullptr));
    int rank = 0;
    Ex dims[MAX_RANK];
    TRY(rule_broadcast(&rank, dims, (int)max64(a->rank - 2, 0), a->dims));
    TRY(rule_broadcast(&rank, dims, (int)max64(b->rank - 2, 0), b->dims));
    if (a->rank > 1) dims[rank++] = a->dims[a->rank - 2 + ta];
    if (b->rank > 1) dims[rank++] = b->dims[b->rank - 1 - tb];
    if (c && c->rank > rank) return FAIL(STOKER_INVALID, "C has rank %d; expected at most %d", c->rank, rank);
    for (int i = 0; c && i < c->rank; i++)
        if (!ex_is(c->dims[i], 1))
            TRY(rule_same_dim(c->dims[i], dims[rank - c->rank + i], "the dimensions of C and the product", nullptr));
    rule_output(node->outputs.at[0], a->type, rank, dims);
    return STOKER_OK;
}

static void batch_index(const Matrices *m, const ProductPoint *point, Ex *index) {
    const Ex position = m->shared && point->image ? point->image : point->group;
    ex_index(position, m->batch.rank, m->batch.extents, index);
}

static Ex read_matrix(const Matrices *m, int operand, const ProductPoint *point, Ex row, Ex column) {
    Buffer *buffer = operand ? m->b : m->a;
    if (buffer->rank == 1) return lower_read(m->lowering, buffer, &point->channel);
    Ex index[MAX_RANK];
    batch_index(m, point, index);
    index[m->batch.rank] = m->transposed[operand] ? column : row;
    index[m->batch.rank + 1] = m->transposed[operand] ? row : column;
    return lower_read_broadcast(m->lowering, buffer, m->batch.rank + 2, index);
}

static Ex matrix_input(void *context, const ProductPoint *point) {
    return read_matrix(context, 0, point, point->at[0], point->channel);
}

static Ex matrix_weight(void *context, const ProductPoint *point) {
    return read_matrix(context, 1, point, point->channel, point->column);
}

static Ex scaled(Ex value, float factor) {
    if (factor == 1) return value;
    if (value->kind == INTEGER) value = ex_convert(value, DOUBLE);
    return ex_mul(value, ex_like(value, factor));
}

static Ex matrix_result(void *context, const ProductPoint *point, Ex sum, Ex *index) {
    const Matrices *m = context;
    int rank = m->batch.rank;
    batch_index(m, point, index);
    if (m->a->rank > 1) index[rank++] = point->at[0];
    if (m->b->rank > 1) index[rank++] = point->column;
    sum = scaled(sum, node_real(m->node, "alpha", 1));
    const float beta = node_real(m->node, "beta", 1);
    if (!m->c || beta == 0) return sum;
    const Ex addend = scaled(lower_read_broadcast(m->lowering, m->c, rank, index), beta);
    const Kind kind = sum->kind == addend->kind ? sum->kind : DOUBLE;
    return ex_add(ex_convert(sum, kind), ex_convert(addend, kind));
}

static Status matrix_lower(Lowering *lowering, const Node *node) {
    Matrices m = {lowering, node, .transposed = {is_transposed(node, 0), is_transposed(node, 1)}};
    m.a = lower_buffer(lowering, node->inputs.at[0]);
    m.b = lower_buffer(lowering, node->inputs.at[1]);
    m.c = lower_buffer(lowering, node_input(node, 2));
    const Domain out = product_domain(lowering);
    const int inner = m.a->rank - 1 - m.transposed[0];
    assert(inner >= 0 && inner < MAX_RANK);
    m.batch = out;
    m.batch.rank -= (m.a->rank > 1) + (m.b->rank > 1);
    m.shared = element_count((int)max64(m.b->rank - 2, 0), m.b->dims) == 1;
    const Ex batch = ex_product(lowering->exprs, m.batch.rank, out.extents), one = ex_like(batch, 1);
    Ex channels = nullptr;
    TRY(rule_same_dim(lower_extent(lowering, m.a, inner),
                      lower_extent(lowering, m.b, m.b->rank > 1 ? m.b->rank - 2 + m.transposed[1] : 0),
                      "the inner dimensions", &channels));
    const ProductShape shape = {
        .rank = 1,
        .images = m.shared ? batch : one,
        .groups = m.shared ? one : batch,
        .channels = channels,
        .columns = m.b->rank > 1 ? out.extents[out.rank - 1] : one,
        .output = {m.a->rank > 1 ? out.extents[m.batch.rank] : one},
        .taps = {1},
        .stride = {1},
        .dilation = {1},
    };
    Buffer *result = nullptr;
    TRY(product_lower(lowering, &(ProductRule){shape, &m, matrix_input, matrix_weight, matrix_result}, m.a->type, &out,
                      &result));
    lower_bind(lowering, node->outputs.at[0], result);
    return STOKER_OK;
}

const Operator product_operators[] = {
    {"Conv", 2, 3, 1, CONVOLUTION_ATTRIBUTES, convolution_shape, convolution_lower, .types = REAL_TYPES},
    {"ConvTranspose", 2, 3, 1, CONVOLUTION_ATTRIBUTES " output_padding:I output_shape:I", transposed_convolution_shape,
     transposed_convolution_lower, .types = REAL_TYPES},
    {"Gemm", 2, 3, 1, "alpha:f beta:f transA:i transB:i", matrix_shape, matrix_lower, .variant = GEMM},
    {"MatMul", 2, 2, 1, "", matrix_shape, matrix_lower, .variant = MATMUL},
    {},
};
