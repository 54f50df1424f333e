#include "graph/control/guard.h"

#include "graph/control/rewriter.h"

static void define_as_zeros(Lowering *lowering, const Value *output) {
    for (int i = 0; i < output->rank; i++)
        if (!ex_is_bounded(ex_import(lowering->exprs, output->dims[i])))
            lower_measure(lowering, output->dims[i], ex_integer(lowering->exprs, 0));
    const Domain out = lower_domain_of(lowering, output);
    lower_define(lowering, output, &out, ex_constant(lowering->exprs, kind_of(output->type), 0));
}

Status lower_by_rule(Lowering *lowering) {
    const Node *node = lowering->node;
    const Status status = node->op->lower(lowering, node);
    if (status != STOKER_INVALID || !node->guard) return status;
    lower_require(lowering, ex_integer(lowering->exprs, 0), stoker_last_error());
    FOR_EACH (output, node->outputs)
        if (*output) define_as_zeros(lowering, *output);
    return STOKER_OK;
}

static Ex mask(void *untaken, Ex e) {
    return e->op == EX_CHECK ? ex_check(ex_or(e->args[0], untaken), e->args[1], (int)e->integer) : e;
}

void lower_mask_checks(Lowering *lowering, size_t first) {
    const Value *guard = lowering->node->guard;
    if (!guard) return;
    const Ex untaken = ex_not(rule_read_single(lowering, lower_buffer(lowering, guard)));
    for (size_t i = first; i < lowering->steps.count; i++) rewrite_step(lowering->steps.at[i], mask, (void *)untaken);
}

// What is not looked at may be true.
static Ex may_be_true(Exprs *exprs, const Value *guard, int depth) {
    const Ex always = ex_integer(exprs, 1);
    const Node *producer = guard ? guard->producer : nullptr;
    if (!producer || !depth) return always;
    const Ex formula = guard_formula(exprs, guard);
    if (formula && ex_evaluate(formula, nullptr, &(int64_t){})) return formula;
    if (!node_is(producer, "And")) return always;
    return ex_and(may_be_true(exprs, producer->inputs.at[0], depth - 1),
                  may_be_true(exprs, producer->inputs.at[1], depth - 1));
}

Ex lower_may_run(Lowering *lowering) {
    enum { DEPTH = 8 };
    return may_be_true(lowering->exprs, lowering->node->guard, DEPTH);
}
