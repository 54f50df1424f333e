// From nodes to steps. Inside a plan, tensors are laid out for their bounds; a caller's are dense at their true shape.
// Where the two differ, an input or output is a flat list with a reshape beside it.
#include "graph/control/guard.h"
#include "graph/operators/rules.h"
#include "plan/stages.h"

// Whether the plan has every size in the value's shape.
static bool is_settled(Lowering *lowering, const Value *value) {
    for (int i = 0; i < value->rank; i++)
        if (!ex_is_bounded(ex_import(lowering->exprs, value->dims[i]))) return false;
    return value->rank >= 0;
}

static Status check_shape(Lowering *lowering, const Value *value) {
    const Domain shape = lower_domain_of(lowering, value);
    if (!is_settled(lowering, value))
        return FAIL(STOKER_UNSUPPORTED, "the shape of '%s', %s, is known only when the model runs", value->name,
                    value_text(lowering->pool, value));
    if (element_count(shape.rank, shape.dims) < 0)
        return FAIL(STOKER_UNSUPPORTED, "'%s' is %s; the limit is 2^40 elements", value->name,
                    value_text(lowering->pool, value));
    return STOKER_OK;
}

static bool is_empty(const Value *value) {
    for (int i = 0; i < value->rank; i++)
        if (ex_is(value->dims[i], 0)) return true;
    return false;
}

// A tensor that is made of dimensions.
static bool lower_elements(Lowering *lowering, const Node *node) {
    FOR_EACH (output, node->outputs) {
        if (!*output || !(*output)->elements || is_empty(*output)) return false;
        for (int64_t i = 0; i < value_count(*output); i++)
            if (!ex_is_bounded(ex_import(lowering->exprs, (*output)->elements[i]))) return false;
    }
    FOR_EACH (output, node->outputs) {
        const Domain out = lower_domain_of(lowering, *output);
        const Ex position = ex_flatten(lowering->exprs, out.rank, out.index, out.dims);
        lower_define(lowering, *output, &out, rule_choose(position, (int)value_count(*output), (*output)->elements));
    }
    return true;
}

// What the sizes of the inputs decide is checked before a run, and the rest during it.
static Status keep_assumptions(Plan *plan, Lowering *lowering, const Node *node) {
    if (node->assumed) ex_assume(ex_import(plan->exprs, node->assumed));
    const Ex assumed = ex_take_assumptions(plan->exprs);
    if (ex_is(assumed, 1)) return STOKER_OK;
    if (!ex_is_bounded(assumed)) return FAIL(STOKER_UNSUPPORTED, "a shape is known only when the model runs");
    if (plan->size_count && ex_evaluate(assumed, nullptr, &(int64_t){}))
        PUSH(plan->pool, plan->conditions, ex_or(assumed, ex_not(lower_may_run(lowering))));
    else
        lower_require(lowering, assumed, "the shapes that the data gave its inputs do not suit it");
    return STOKER_OK;
}

static Status lower_node(Plan *plan, Lowering *lowering, const Node *node) {
    bool empty = true;
    lowering->node = lowering->owner = node;
    for (size_t i = 0; i < node->abbreviations.count; i += 2) {
        const Ex symbol = node->abbreviations.at[i], formula = ex_import(plan->exprs, node->abbreviations.at[i + 1]);
        if (ex_is_bounded(formula)) lower_measure(lowering, symbol, ex_clamp(formula, 0, symbol->high));
    }
    FOR_EACH (output, node->outputs) {
        if (!*output) continue;
        const bool measures = value_is_bounded(*output) && !is_settled(lowering, *output);
        if (!measures) TRY(check_shape(lowering, *output));
        empty &= is_empty(*output) && !measures;
    }
    const size_t first = lowering->steps.count;
    if (!empty && !lower_elements(lowering, node)) {
        if (!node->op->lower) return rule_not_constant(node->inputs.at[0]);
        TRY(lower_by_rule(lowering));
    }
    FOR_EACH (output, node->outputs)
        if (*output) TRY(check_shape(lowering, *output));
    for (size_t i = first; i < lowering->steps.count; i++)
        FOR_EACH (buffer, lowering->steps.at[i]->writes)
            if ((*buffer)->length > MAX_ELEMENTS)
                return FAIL(STOKER_UNSUPPORTED, "it needs a tensor of more than 2^40 elements");
    TRY(keep_assumptions(plan, lowering, node));
    lower_mask_checks(lowering, first);
    return STOKER_OK;
}

// Whether a dense tensor's strides are those of its bounds.
static bool is_regular(const Domain *shape) {
    bool longer = false;
    for (int i = 0; i < shape->rank; i++) {
        if (longer && shape->index[i]->limit) return false;
        longer |= shape->dims[i] != 1;
    }
    return true;
}

static Ex count_of(Lowering *lowering, const Domain *shape) {
    return ex_product(lowering->exprs, shape->rank, shape->extents);
}

static Buffer *add_port(Plan *plan, Buffers *ports, Buffer *buffer, Ex count) {
    buffer->role = ports == &plan->inputs ? BUFFER_INPUT : BUFFER_OUTPUT;
    buffer->port = ports->count;
    if (count && !ex_known(count, nullptr)) buffer->limit = count;
    PUSH(plan->pool, *ports, buffer);
    return buffer;
}

// The input is the span from its lowest address to its highest.
static Buffer *lower_strided(Plan *plan, Lowering *lowering, const Value *input, const Domain *shape) {
    Ex address = ex_integer(plan->exprs, 0);
    for (int i = 0; i < shape->rank; i++) address = ex_add(address, ex_times(shape->index[i], input->strides[i]));
    address = ex_plus(address, -address->low);
    Buffer *span = buffer_create(plan->pool, input->type, 1, (int64_t[]){address->high + 1});
    add_port(plan, &plan->inputs, span, nullptr);
    return lower_map(lowering, input->type, shape, lower_read(lowering, span, &address));
}

static Buffer *lower_input(Plan *plan, Lowering *lowering, const Value *input) {
    const Domain shape = lower_domain_of(lowering, input);
    if (input->strides) return lower_strided(plan, lowering, input, &shape);
    const Ex count = count_of(lowering, &shape);
    const bool flat = !is_regular(&shape) && !is_empty(input);
    const Domain stored = flat ? lower_domain_over(1, &count) : shape;
    Buffer *buffer =
        add_port(plan, &plan->inputs, buffer_create(plan->pool, input->type, stored.rank, stored.dims), count);
    buffer->bounded = input->bounded;
    for (int i = 0; i < stored.rank; i++) buffer->extents[i] = stored.index[i]->limit;
    return flat ? rule_reshape(lowering, buffer, shape) : buffer;
}

static Status lower_inputs(Plan *plan, Lowering *lowering, const Graph *graph) {
    plan->size_count = graph->sizes.count;
    plan->sizes = graph->sizes.at;
    plan->opt_sizes = graph->opt_sizes.count == plan->size_count ? graph->opt_sizes.at : nullptr;
    plan->usual_sizes = graph->usual_sizes.at;
    Buffer *sizes = buffer_create(plan->pool, STOKER_INT64, 1, (int64_t[]){(int64_t)plan->size_count});
    for (size_t i = 0; i < plan->size_count; i++) {
        const Ex symbol = graph->sizes.at[i];
        ex_define(symbol->name, ex_size(plan->exprs, sizes, (int64_t)i, symbol->low, symbol->high));
    }
    FOR_EACH (condition, graph->conditions) PUSH(plan->pool, plan->conditions, ex_import(plan->exprs, *condition));
    FOR_EACH (input, graph->inputs) {
        TRY(check_shape(lowering, *input));
        table_set(&lowering->buffers, *input, lower_input(plan, lowering, *input));
    }
    if (plan->size_count) add_port(plan, &plan->inputs, sizes, nullptr);
    return STOKER_OK;
}

// Every output is a copy, which fusion removes where it can. So an output may be an input, a constant or another
// output.
static Status lower_output(Plan *plan, Lowering *lowering, const Value *output, const Ex **dims) {
    TRY(check_shape(lowering, output));
    const Domain shape = lower_domain_of(lowering, output);
    *dims = (const Ex *)pool_copy(plan->pool, (const void *)shape.extents, MAX_RANK, sizeof(Ex));
    const Ex count = count_of(lowering, &shape);
    Buffer *buffer = lower_buffer(lowering, output);
    lowering->node = &(Node){.name = output->name};
    if (is_regular(&shape) || is_empty(output))
        buffer = lower_map(lowering, output->type, &shape, lower_read(lowering, buffer, shape.index));
    else
        buffer = rule_reshape(lowering, buffer, lower_domain_over(1, &count));
    lowering->node = nullptr;
    add_port(plan, &plan->outputs, buffer, count);
    return STOKER_OK;
}

static Status lower_outputs(Plan *plan, Lowering *lowering, const Graph *graph) {
    plan->output_dims = NEW_ARRAY(plan->pool, const Ex *, graph->outputs.count);
    for (size_t i = 0; i < graph->outputs.count; i++)
        TRY(lower_output(plan, lowering, graph->outputs.at[i], &plan->output_dims[i]));
    for (size_t i = 0; i < graph->outputs.count; i++)
        for (int axis = 0; axis < graph->outputs.at[i]->rank; axis++) {
            const Ex dim = plan->output_dims[i][axis];
            if (ex_evaluate(dim, nullptr, &(int64_t){})) continue;
            add_port(plan, &plan->outputs, lower_map(lowering, STOKER_INT64, &(Domain){}, dim), nullptr);
        }
    return STOKER_OK;
}

Status plan_lower(Plan *plan, const Graph *graph) {
    Lowering lowering = {plan->pool, plan->exprs, .skips = plan->options.gpu, .buffers = {plan->pool}};
    TRY(lower_inputs(plan, &lowering, graph));
    FOR_EACH (node, graph->nodes) {
        const Status status = lower_node(plan, &lowering, *node);
        if (status != STOKER_OK) return node_failed(*node, status);
    }
    lowering.owner = nullptr;
    TRY(lower_outputs(plan, &lowering, graph));
    plan->steps = lowering.steps;
    plan->faults = lowering.faults;
    plan->buffers = lowering.buffers;
    return STOKER_OK;
}
