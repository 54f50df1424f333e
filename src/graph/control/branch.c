// If. A condition that is known leaves one branch. Otherwise every run computes both, each with its checks under a
// guard, and then takes the results of one.
#include "graph/control/rewriter.h"
#include "graph/wants.h"

static const char *const BRANCHES[] = {"else_branch", "then_branch"};

static Status give_outputs(Rewriter *rewriter, Values results) {
    for (size_t i = 0; i < results.count; i++) TRY(rewrite_output(rewriter, i, results.at[i]));
    return STOKER_OK;
}

static Status take_both(Rewriter *rewriter, Instance *branches, Value *condition) {
    Value *guards[] = {APPLY(rewriter, "Not", condition), condition};
    Values results[2];
    const char *faults[2];
    for (size_t way = 0; way < 2; way++)
        faults[way] = instance_try(rewriter, &branches[way], guards[way], (Values){}, &results[way]);
    if (faults[0] && faults[1]) return FAIL(STOKER_INVALID, "%s", faults[1]);
    const size_t sound = faults[0] != nullptr, other = 1 - sound;
    for (size_t i = 0; i < results[sound].count; i++) {
        Value **result = &results[sound].at[i];
        *result = faults[other] ? rewrite_unless(rewriter, guards[other], faults[other], *result)
                                : rewrite_choice(rewriter, condition, results[1].at[i], *result);
    }
    return rewrite_knows(rewriter, results[sound]) ? give_outputs(rewriter, results[sound]) : rewriter->status;
}

static Ex at_usual_size(void *context, Ex e) {
    const Graph *graph = context;
    for (size_t i = 0; i < graph->sizes.count; i++)
        if (graph->sizes.at[i] == e) return ex_integer(e->owner, graph->usual_sizes.at[i]);
    return e;
}

// If the sizes of the inputs decide the condition, takes it to be what it is at the usual ones. Other sizes then get
// another build. PyTorch writes such a node, with branches of different rank, to squeeze an axis that varies.
static bool assume_usual(Graph *graph, const Value *condition, int64_t *known) {
    const Ex formula = value_formula(graph->exprs, condition);
    if (!formula || !ex_known(ex_rewrite(formula, at_usual_size, graph), known)) return false;
    PUSH(graph->pool, graph->conditions, *known ? formula : ex_not(formula));
    return true;
}

static Status take_one(Rewriter *rewriter, bool way) {
    Instance branch;
    TRY(instance_open(rewriter, BRANCHES[way], 0, rewriter->node->outputs.count, &branch));
    return give_outputs(rewriter, instance_copy(rewriter, &branch, (Values){}));
}

static Status rewrite_if(Rewriter *rewriter, const Node *node) {
    Value *condition = node->inputs.at[0];
    TRY(rule_scalar(condition, BOOL_TYPE));
    Instance branches[2];
    for (size_t way = 0; way < 2; way++)
        TRY(instance_open(rewriter, BRANCHES[way], 0, node->outputs.count, &branches[way]));
    int64_t known;
    if (value_known_integer(condition, &known)) return take_one(rewriter, known != 0);
    if (!rewriter->graph->final) return rewrite_lacks(rewriter, condition, "");
    if (value_want(condition, WANT_WISHED)) return FAIL(STOKER_UNSUPPORTED, "its condition is not known");

    const size_t before = rewriter->graph->nodes.count;
    const Status status = take_both(rewriter, branches, rewrite_scalar(rewriter, condition));
    if (status == STOKER_UNSUPPORTED && !rewriter->postponed && assume_usual(rewriter->graph, condition, &known)) {
        rewriter->graph->nodes.count = before;
        rewriter->status = STOKER_OK;
        return take_one(rewriter, known != 0);
    }
    if (status || rewriter->postponed) (void)value_want(condition, WANT_NEEDED);
    return status;
}

const Operator branch_operators[] = {
    {"If", 1, 1, ANY_NUMBER, "then_branch:g! else_branch:g!", .rewrite = rewrite_if, .any_outputs = true,
     .containers = true},
    {},
};
