// The operators that join copies of bodies. Only rewrite rules make them, from values that they have checked.
#include "graph/control/rewriter.h"
#include "graph/join.h"

// A joint has the type of the node that it stands for, which is what messages should name.
static Node *new_joint(Rewriter *rewriter, const Operator *op, Values inputs) {
    Node *node = rewrite_node(rewriter, op, inputs);
    node->domain = "stoker";
    node->type = rewriter->node->type;
    return node;
}

static Value *add_joint(Rewriter *rewriter, const Operator *op, Values inputs) {
    return rewrite_add(rewriter, new_joint(rewriter, op, inputs));
}

// A joint whose result is like its last input.
static Status shape_passed(Graph *, Node *node) {
    const Value *x = node->inputs.at[node->inputs.count - 1];
    rule_output(node->outputs.at[0], x->type, x->rank, x->dims);
    return STOKER_OK;
}

// Choice

static Status shape_choice(Graph *graph, Node *node) {
    const Value *yes = node->inputs.at[1], *no = node->inputs.at[2];
    if (yes->type != no->type)
        return FAIL(STOKER_INVALID, "one way gives %s and the other %s", stoker_type_name(yes->type),
                    stoker_type_name(no->type));
    const Ex condition = value_formula(graph->exprs, node->inputs.at[0]);
    Ex dims[MAX_RANK];
    for (int i = 0; i < yes->rank; i++) {
        const Ex a = yes->dims[i], b = no->dims[i];
        // Formulas of formulas would grow with each trip of a loop.
        const bool short_enough = condition && condition->depth + a->depth + b->depth <= 12;
        dims[i] = a == b ? a : short_enough ? ex_select(condition, a, b) : rule_measured(ex_max(a, b));
    }
    rule_output(node->outputs.at[0], yes->type, yes->rank, dims);
    return STOKER_OK;
}

// Each way is read only within its own room, which may be smaller than the result's.
static Ex read_way(Lowering *lowering, Buffer *way, const Domain *out) {
    if (!way->length) return ex_constant(lowering->exprs, kind_of(way->type), 0);
    Ex index[MAX_RANK];
    for (int i = 0; i < out->rank; i++)
        index[i] = out->extents[i] == lower_extent(lowering, way, i)
                       ? out->index[i]
                       : ex_nearest_inside(out->index[i], lower_extent(lowering, way, i));
    return lower_read(lowering, way, index);
}

static Status lower_choice(Lowering *lowering, const Node *node) {
    const Ex condition = rule_read_single(lowering, rule_input(lowering, 0));
    Buffer *yes = rule_input(lowering, 1), *no = rule_input(lowering, 2);
    const Value *y = node->outputs.at[0];
    for (int i = 0; i < y->rank; i++)
        if (!ex_is_bounded(ex_import(lowering->exprs, y->dims[i])))
            lower_measure(lowering, y->dims[i],
                          ex_select(condition, lower_extent(lowering, yes, i), lower_extent(lowering, no, i)));
    const Domain out = lower_domain_of(lowering, y);
    lower_define(lowering, y, &out, ex_select(condition, read_way(lowering, yes, &out), read_way(lowering, no, &out)));
    return STOKER_OK;
}

static const Operator CHOICE = {"Choice", 3, 3, 1, "", shape_choice, lower_choice};

Value *rewrite_choice(Rewriter *rewriter, Value *condition, Value *yes, Value *no) {
    if (yes == no || !rewrite_knows(rewriter, VALUES(yes, no))) return yes;
    const Container *a = yes->container, *b = no->container;
    if (!a && !b && yes->rank != no->rank) {
        rewriter->status =
            FAIL(STOKER_UNSUPPORTED, "the data decides between results of rank %d and %d", yes->rank, no->rank);
        return yes;
    }
    if (!a && !b) return add_joint(rewriter, &CHOICE, VALUES(condition, yes, no));
    if (!a || !b || a->optional != b->optional || a->count != b->count) {
        rewriter->status = FAIL(STOKER_UNSUPPORTED, "the data decides what a sequence or an optional holds");
        return yes;
    }
    Values items = {};
    for (size_t i = 0; i < a->count; i++)
        PUSH(rewriter->scratch, items, rewrite_choice(rewriter, condition, a->items->at[i], b->items->at[i]));
    return rewrite_apply(rewriter, a->optional ? "Optional" : "SequenceConstruct", items, nullptr, 0);
}

// Unless

static Status lower_check(Lowering *lowering, const Node *node) {
    Buffer *fails = rule_input(lowering, 0);
    lower_require(lowering, ex_not(rule_read_single(lowering, fails)), node_text(node, "message", ""));
    lower_bind(lowering, node->outputs.at[0], fails);
    return STOKER_OK;
}

static Status lower_after(Lowering *lowering, const Node *node) {
    lower_bind(lowering, node->outputs.at[0], rule_input(lowering, 1));
    return STOKER_OK;
}

// The check is a node of its own, since one whose result is empty would not be lowered.
static const Operator CHECK = {"Check", 1, 1, 1, "message:s", shape_passed, lower_check};
static const Operator AFTER = {"After", 2, 2, 1, "", shape_passed, lower_after};

Value *rewrite_unless(Rewriter *rewriter, Value *fails, const char *message, Value *value) {
    if (value->container) {
        if (!rewriter->status) rewriter->status = FAIL(STOKER_UNSUPPORTED, "%s", message);
        return value;
    }
    Node *check = new_joint(rewriter, &CHECK, VALUES(fails));
    node_set_text(rewriter->graph, check, "message", message);
    return add_joint(rewriter, &AFTER, VALUES(rewrite_add(rewriter, check), value));
}

// Row

Ex lower_hidden(Lowering *lowering, int64_t number, int64_t bound) {
    Buffer *held =
        lower_constant(lowering, STOKER_INT64, 0, nullptr, pool_copy(lowering->pool, &number, 1, sizeof number));
    return ex_clamp(ex_load(lowering->exprs, held, 0, nullptr), 0, bound - 1);
}

static Status shape_row(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    const int axis = (int)node_integer(node, "axis", 0);
    Ex dims[MAX_RANK];
    for (int i = 0; i + 1 < x->rank; i++) dims[i] = x->dims[i + (i >= axis)];
    rule_output(node->outputs.at[0], x->type, x->rank - 1, dims);
    return STOKER_OK;
}

static Status lower_row(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    const int axis = (int)node_integer(node, "axis", 0);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Ex index[MAX_RANK];
    for (int i = 0; i < out.rank; i++) index[i + (i >= axis)] = out.index[i];
    const int64_t number = node_integer(node, "index", 0);
    const Ex hidden = lower_hidden(lowering, number, x->dims[axis]), extent = lower_extent(lowering, x, axis);
    if (x->length && number >= extent->low)
        lower_require(lowering, ex_less(hidden, extent), "an index is out of range");
    index[axis] = ex_nearest_inside(hidden, extent);
    lower_define(lowering, node->outputs.at[0], &out, lower_read(lowering, x, index));
    return STOKER_OK;
}

static const Operator ROW = {"Row", 1, 1, 1, "axis:i index:i", shape_row, lower_row};

Value *rewrite_row(Rewriter *rewriter, Value *value, int axis, int64_t index) {
    Node *node = new_joint(rewriter, &ROW, VALUES(value));
    node_set_integers(rewriter->graph, node, "axis", 1, &(int64_t){axis});
    node_set_integers(rewriter->graph, node, "index", 1, &index);
    return rewrite_add(rewriter, node);
}

// Below

static Status shape_below(Graph *, Node *node) {
    rule_output(node->outputs.at[0], STOKER_BOOL, 0, nullptr);
    return STOKER_OK;
}

static Status lower_below(Lowering *lowering, const Node *node) {
    const Ex number = lower_hidden(lowering, node_integer(node, "number", 0), MAX_TRIPS + 1);
    lower_define(lowering, node->outputs.at[0], &(Domain){},
                 ex_less(number, rule_read_single(lowering, rule_input(lowering, 0))));
    return STOKER_OK;
}

static const Operator BELOW = {"Below", 1, 1, 1, "number:i", shape_below, lower_below, .opaque = true};

Value *rewrite_below(Rewriter *rewriter, int64_t trip, Value *count) {
    const Ex formula = count ? value_formula(rewriter->graph->exprs, count) : nullptr;
    if (!count || (formula && trip < formula->low)) return nullptr;
    if (formula && trip >= formula->high) return rewrite_integer(rewriter, STOKER_BOOL, 0);
    Node *node = new_joint(rewriter, &BELOW, VALUES(count));
    node_set_integers(rewriter->graph, node, "number", 1, &trip);
    return rewrite_add(rewriter, node);
}

Ex guard_formula(Exprs *exprs, const Value *guard) {
    const Node *node = guard->producer;
    if (!node || node->op != &BELOW) return value_formula(exprs, guard);
    const Ex count = value_formula(exprs, node->inputs.at[0]);
    return count ? ex_less(ex_integer(exprs, node_integer(node, "number", 0)), count) : nullptr;
}

// Join

static Status shape_stored(Graph *graph, Node *node) {
    TRY(shape_passed(graph, node));
    node->outputs.at[0]->elements = node->inputs.at[0]->elements;
    return STOKER_OK;
}

static Status lower_stored(Lowering *lowering, const Node *node) {
    Buffer *stored = rule_copy(lowering, rule_input(lowering, 0));
    stored->kept = true;
    lower_bind(lowering, node->outputs.at[0], stored);
    return STOKER_OK;
}

// Fusion would put the parts of a join together again.
static const Operator STORED = {"Stored", 1, 1, 1, "", shape_stored, lower_stored};

Value *rewrite_stored(Rewriter *rewriter, Value *value) {
    if (value->data || value->elements || value->container) return value;
    return add_joint(rewriter, &STORED, VALUES(value));
}

Value *rewrite_join(Rewriter *rewriter, Values given, int64_t axis, bool stack) {
    Value *axes = stack ? rewrite_list(rewriter, axis) : nullptr;
    Value **parts = NEW_ARRAY(rewriter->scratch, Value *, given.count);
    for (size_t i = 0; i < given.count; i++)
        parts[i] = stack ? APPLY(rewriter, "Unsqueeze", given.at[i], axes) : given.at[i];
    for (Join join = {given.count, JOINED_AT_ONCE}; join_next(&join);) {
        Value *joined = rewrite_apply(rewriter, "Concat", (Values){parts + join.first, join.count}, "axis", axis);
        parts[join.to] = join.inner ? rewrite_stored(rewriter, joined) : joined;
    }
    return *parts;
}
