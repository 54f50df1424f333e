// Pack and Unpack. A row of codes is cut into groups, each group is a number in some radix, and the numbers' bits
// follow each other through the row's words, lowest first.
#include "graph/operators/rules.h"

typedef struct {
    int axis;
    int64_t radix, group;
    int64_t width, word; // the bits of a group's number, and of a word
} Packing;

static Status read_packing(const Node *node, Type storage, Packing *p) {
    const bool by_bits = node_attribute(node, "bits");
    if (by_bits == (node_attribute(node, "radix") != nullptr) ||
        by_bits == (node_attribute(node, "group_size") != nullptr))
        return FAIL(STOKER_INVALID, "expected either bits, or both radix and group_size");
    TRY(rule_between(node, "bits", 1, 8));
    TRY(rule_between(node, "radix", 2, 256));
    TRY(rule_between(node, "group_size", 1, 62));
    if (storage != STOKER_UINT8 && storage != STOKER_UINT32)
        return FAIL(STOKER_INVALID, "the words must be uint8 or uint32");
    *p = (Packing){.radix = by_bits ? INT64_C(1) << node_integer(node, "bits", 1) : node_integer(node, "radix", 2),
                   .group = node_integer(node, "group_size", 1),
                   .word = 8 * (int64_t)stoker_type_size(storage)};
    int64_t values = 1;
    for (int64_t i = 0; i < p->group; i++)
        if (__builtin_mul_overflow(values, p->radix, &values))
            return FAIL(STOKER_INVALID, "a group does not fit 63 bits");
    p->width = 64 - __builtin_clzll((uint64_t)values - 1);
    return rule_axis(node_integer(node, "axis", -1), node->inputs.at[0]->rank, &p->axis);
}

static Ex words_for(const Packing *p, Ex codes) {
    return ex_divide_up(ex_times(ex_divide_up(codes, p->group), p->width), p->word);
}

static Status check_pack(const Node *node) { return rule_type_attribute(node, "output_type"); }

static Status shape_pack(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    Value *y = node->outputs.at[0];
    Packing p;
    TRY(rule_type(x, 1U << STOKER_UINT8));
    rule_output(y, (Type)node_integer(node, "output_type", STOKER_UINT8), x->rank, x->dims);
    TRY(read_packing(node, y->type, &p));
    y->dims[p.axis] = words_for(&p, x->dims[p.axis]);
    return STOKER_OK;
}

static Status shape_unpack(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    Value *y = node->outputs.at[0];
    Packing p;
    TRY(read_packing(node, x->type, &p));
    rule_output(y, STOKER_UINT8, x->rank, x->dims);
    TRY(rule_size_input(graph, node->inputs.at[1], &y->dims[p.axis]));
    return rule_same_dim(x->dims[p.axis], words_for(&p, y->dims[p.axis]), "the words given and needed", nullptr);
}

// Number `place` of `to` bits, from the row's numbers of `from` bits. Bits past the row's end are 0.
static Ex regrouped(Lowering *lowering, Buffer *x, const Ex *index, int axis, int64_t from, int64_t to) {
    const Ex bit = ex_variable(lowering->exprs, to), position = ex_add(ex_times(index[axis], to), bit);
    const Ex source = ex_divide_by(position, from);
    const Ex shifted =
        ex_apply(EX_SHIFT_RIGHT, rule_read_at(lowering, x, index, axis, source), ex_modulo_by(position, from));
    const Ex term = ex_apply(EX_SHIFT_LEFT, ex_and(shifted, ex_like(bit, 1)), bit);
    return ex_reduce(REDUCE_SUM, ex_select(ex_less(source, lower_extent(lowering, x, axis)), term, ex_like(term, 0)), 1,
                     &bit);
}

static Ex place_value(const Packing *p, Ex digit) {
    return ex_apply(EX_POWER, ex_integer(digit->owner, p->radix), digit);
}

static Status lower_pack(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    Packing p;
    TRY(read_packing(node, node->outputs.at[0]->type, &p));
    Domain groups = lower_domain_like(lowering, x);
    const Ex codes = groups.extents[p.axis], digit = ex_variable(lowering->exprs, p.group);
    domain_set_axis(&groups, p.axis, ex_divide_up(codes, p.group));
    const Ex place = ex_add(ex_times(groups.index[p.axis], p.group), digit);
    const Ex term = ex_mul(rule_read_at(lowering, x, groups.index, p.axis, place), place_value(&p, digit));
    Buffer *numbers =
        lower_map(lowering, STOKER_INT64, &groups,
                  ex_reduce(REDUCE_SUM, ex_select(ex_less(place, codes), term, ex_like(term, 0)), 1, &digit));
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    lower_define(lowering, node->outputs.at[0], &out, regrouped(lowering, numbers, out.index, p.axis, p.width, p.word));
    return STOKER_OK;
}

static Status lower_unpack(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0);
    Packing p;
    TRY(read_packing(node, x->type, &p));
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Domain groups = lower_domain_of(lowering, node->outputs.at[0]);
    domain_set_axis(&groups, p.axis, ex_divide_up(out.extents[p.axis], p.group));
    Buffer *numbers =
        lower_map(lowering, STOKER_INT64, &groups, regrouped(lowering, x, groups.index, p.axis, p.word, p.width));
    const Ex number = rule_read_at(lowering, numbers, out.index, p.axis, ex_divide_by(out.index[p.axis], p.group));
    lower_define(lowering, node->outputs.at[0], &out,
                 ex_modulo_by(ex_div(number, place_value(&p, ex_modulo_by(out.index[p.axis], p.group))), p.radix));
    return STOKER_OK;
}

const Operator packing_operators[] = {
    {"Pack", 1, 1, 1, "axis:i bits:i group_size:i radix:i output_type:i", shape_pack, lower_pack, check_pack},
    {"Unpack", 2, 2, 1, "axis:i bits:i group_size:i radix:i", shape_unpack, lower_unpack},
    {},
};
