// NegativeLogLikelihoodLoss, and SoftmaxCrossEntropyLoss, which is the same after a LogSoftmax.
#include "graph/operators/call.h"
#include "graph/operators/fold.h"

enum { MEAN, SUM, NONE };
enum { SCORES, LABELS, WEIGHTS };
enum { IGNORED = -1 };

static Status read_reduction(const Node *node, int *reduction) {
    return rule_choice(node, "reduction", "mean sum none", reduction);
}

static Status check_loss(const Node *node) { return read_reduction(node, &(int){}); }

static Status shape_loss(Graph *, Node *node) {
    const Value *x = node->inputs.at[SCORES];
    int reduction = 0;
    TRY(read_reduction(node, &reduction));
    TRY(rule_type(x, REAL_TYPES));
    TRY(rule_least_rank(x, 2));
    TRY(rule_type(node->inputs.at[LABELS], INDEX_TYPES));
    TRY(rule_same_type(x, node_input(node, WEIGHTS)));
    TRY(rule_shaped(node_input(node, WEIGHTS), 1, &x->dims[1]));
    Ex dims[MAX_RANK];
    for (int i = 0; i + 1 < x->rank; i++) dims[i] = x->dims[i + (i > 0)];
    rule_output(node->outputs.at[0], x->type, reduction == NONE ? x->rank - 1 : 0, dims);
    rule_output(node_output(node, 1), x->type, x->rank, x->dims);
    return rule_shaped(node->inputs.at[LABELS], x->rank - 1, dims);
}

// Each is a class, or IGNORED.
static Buffer *checked_labels(Lowering *lowering, Ex classes) {
    Buffer *given = rule_input(lowering, LABELS);
    const Domain all = lower_domain_like(lowering, given);
    const Attribute *ignore = node_attribute(lowering->node, "ignore_index");
    Ex label = lower_read(lowering, given, all.index);
    const Ex ignored = ignore ? ex_equal(label, ex_integer(lowering->exprs, ignore->integers[0])) : ex_like(label, 0);
    label = ex_select(ignored, ex_like(label, IGNORED), ex_select(ex_negative(label), classes, label));
    return rule_checked(lowering, lower_map(lowering, STOKER_INT64, &all, label), ex_like(label, IGNORED),
                        ex_plus(classes, -1), "a label is out of range");
}

// The weight of the current label, times its loss if there are `scores`.
static Ex weighted(const Fold *labels, Buffer *scores, Kind kind) {
    Lowering *lowering = labels->lowering;
    Buffer *weights = rule_input(lowering, WEIGHTS);
    const Ex label = ex_clamp(labels->element, 0, max64(rule_input(lowering, SCORES)->dims[1] - 1, 0));
    Ex term = weights ? lower_read(lowering, weights, &label) : ex_constant(lowering->exprs, kind, 1);
    if (scores) {
        Ex index[MAX_RANK];
        for (int i = 0; i < scores->rank; i++) index[i] = i == 1 ? label : labels->whole.index[i - (i > 1)];
        term = ex_mul(term, ex_negate(lower_read(lowering, scores, index)));
    }
    return ex_select(ex_negative(labels->element), ex_like(term, 0), term);
}

static Ex total(Lowering *lowering, Buffer *labels, Buffer *scores, Type type) {
    const Fold all = fold_begin(lowering, labels, axes_from(0, labels->rank));
    return rule_read_single(
        lowering, fold_keep(&all, type, fold_reduce(&all, REDUCE_SUM, weighted(&all, scores, kind_of(type)))));
}

static Status lower_loss(Lowering *lowering, const Node *node) {
    const Value *y = node->outputs.at[0];
    Buffer *scores = rule_converted(lowering, rule_input(lowering, SCORES), working_type(y->type));
    if (node->op->variant)
        TRY(rule_call(lowering, &(Call){"LogSoftmax", {scores}, {INTEGER_SETTING("axis", 1)}}, &scores));
    rule_deliver(lowering, 1, scores);
    Buffer *labels = checked_labels(lowering, lower_extent(lowering, scores, 1));
    int reduction = 0;
    TRY(read_reduction(node, &reduction));
    if (reduction == NONE) {
        const Fold each = fold_begin(lowering, labels, 0);
        rule_deliver(lowering, 0, lower_map(lowering, y->type, &each.whole, weighted(&each, scores, kind_of(y->type))));
        return STOKER_OK;
    }
    const Ex sum = total(lowering, labels, scores, y->type);
    lower_define(lowering, y, &(Domain){},
                 reduction == SUM ? sum : ex_div(sum, total(lowering, labels, nullptr, y->type)));
    return STOKER_OK;
}

const Operator loss_operators[] = {
    {"NegativeLogLikelihoodLoss", 2, 3, 1, "ignore_index:i reduction:s", shape_loss, lower_loss, check_loss},
    {"SoftmaxCrossEntropyLoss", 2, 3, 2, "ignore_index:i reduction:s", shape_loss, lower_loss, check_loss,
     .variant = 1},
    {},
};
