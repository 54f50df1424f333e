// RotaryEmbedding, the standard's and com.microsoft's. They differ in the order of their inputs, and the second takes a
// single position as the first of a run.
#include "graph/operators/attention.h"
#include "graph/operators/call.h"

enum { STANDARD, MICROSOFT };

Buffer *attention_rotate(Lowering *lowering, Buffer *x, const Rotation *rotation) {
    if (!rotation->pairs) return x;
    const Domain all = lower_domain_like(lowering, x);
    const Ex feature = all.index[AT_FEATURE];
    const int64_t pairs = rotation->pairs, apart = rotation->interleaved ? 1 : pairs;
    const Ex second = ex_modulo_by(ex_divide_by(feature, apart), 2);
    const Ex pair = ex_modulo_by(ex_divide_by(feature, rotation->interleaved ? 2 : 1), pairs);
    const Ex angle[] = {all.index[AT_BATCH], all.index[AT_TOKEN], pair};
    const Ex own = lower_read(lowering, x, all.index);
    const Ex partner = ex_add(ex_plus(feature, apart), ex_times(second, -2 * apart));
    const Ex along = ex_mul(own, lower_read(lowering, rotation->cosines, angle));
    const Ex across =
        ex_mul(rule_read_at(lowering, x, all.index, AT_FEATURE, partner), lower_read(lowering, rotation->sines, angle));
    const Ex turned = ex_select(second, ex_add(along, across), ex_sub(along, across));
    return lower_map(lowering, x->type, &all, ex_select(ex_within(feature, 2 * pairs), turned, own));
}

static size_t cosines_input(const Node *node) { return node->op->variant == MICROSOFT ? 2 : 1; }
static size_t positions_input(const Node *node) { return node->op->variant == MICROSOFT ? 1 : 3; }

static Status check_rotary(const Node *node) {
    TRY(rule_between(node, "rotary_embedding_dim", 0, INT32_MAX));
    TRY(rule_between(node, "num_heads", 0, INT32_MAX));
    if (node_integer(node, "is_packed_batching", 0))
        return FAIL(STOKER_UNSUPPORTED, "is_packed_batching is not supported");
    if (node_real(node, "scale", 1) != 1) return FAIL(STOKER_UNSUPPORTED, "a scale other than 1 is not supported");
    return rule_flag(node, "interleaved");
}

// com.microsoft's operator may leave the heads to follow from the width of the angles. -1 while that is not known.
static int64_t count_heads(const Node *node) {
    const Value *x = node->inputs.at[0], *cosines = node->inputs.at[cosines_input(node)];
    int64_t heads = node_integer(node, "num_heads", 0), features = 0, pairs = 0;
    if (heads || x->rank != 3 || node->op->variant != MICROSOFT) return heads;
    if (!ex_known(x->dims[2], &features) || !ex_known(cosines->dims[1], &pairs)) return -1;
    return features / max64(2 * pairs, 1);
}

static bool is_first_position(const Node *node) {
    return node->op->variant == MICROSOFT && node->inputs.at[positions_input(node)]->rank < 2;
}

static Status shape_rotary(Graph *, Node *node) {
    const Value *x = node->inputs.at[0], *positions = node_input(node, positions_input(node));
    const Value *cosines = node->inputs.at[cosines_input(node)], *sines = node->inputs.at[cosines_input(node) + 1];
    TRY(rule_type(x, REAL_TYPES));
    TRY(rule_tensor(cosines, 1U << x->type, positions ? 2 : 3));
    TRY(rule_same_type(x, sines));
    TRY(rule_shaped(sines, cosines->rank, cosines->dims));
    TRY(rule_type(positions, INDEX_TYPES));
    rule_output(node->outputs.at[0], x->type, x->rank, x->dims);
    if (count_heads(node) < 0) return STOKER_OK;
    Ex dims[HEADS_RANK];
    TRY(attention_heads_shape(x, count_heads(node), dims));
    const Ex width = cosines->dims[cosines->rank - 1], tokens[] = {dims[AT_BATCH], dims[AT_TOKEN], width};
    if (!positions) TRY(rule_broadcasts_to(cosines, 3, tokens));
    if (positions && !is_first_position(node)) TRY(rule_tensor(positions, INDEX_TYPES, 2));
    if (positions) TRY(is_first_position(node) ? rule_single(positions) : rule_broadcasts_to(positions, 2, tokens));
    const int64_t given = node_integer(node, "rotary_embedding_dim", 0);
    const Ex turned = given ? ex_integer(width->owner, given) : dims[AT_FEATURE];
    TRY(rule_at_most(turned, dims[AT_FEATURE], "rotary_embedding_dim is above the size of a head"));
    if (node->op->variant == MICROSOFT) return rule_at_most(ex_divide_by(turned, 2), width, "there are too few angles");
    return rule_same_dim(turned, ex_times(width, 2), "the features to turn and twice the angles", nullptr);
}

static Status lower_rotary(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, 0), *positions = rule_input(lowering, positions_input(node));
    Rotation rotation = {rule_input(lowering, cosines_input(node)), rule_input(lowering, cosines_input(node) + 1),
                         .interleaved = node_integer(node, "interleaved", 0)};
    TRY(rule_fixed(x, axes_from(x->rank - 1, x->rank)));
    TRY(rule_fixed(rotation.cosines, axes_from(rotation.cosines->rank - 1, rotation.cosines->rank)));
    Buffer *heads = attention_split_heads(lowering, x, count_heads(node));
    const int64_t given = node_integer(node, "rotary_embedding_dim", 0);
    rotation.pairs = (given ? given : heads->dims[AT_FEATURE]) / 2;
    if (positions && is_first_position(node)) {
        const Domain run =
            lower_domain_over(2, (Ex[]){ex_integer(lowering->exprs, 1), lower_extent(lowering, heads, AT_TOKEN)});
        positions =
            lower_map(lowering, STOKER_INT64, &run, ex_add(rule_read_single(lowering, positions), run.index[1]));
    }
    if (positions) {
        TRY(rule_call(lowering, &(Call){"Gather", {rotation.cosines, positions}}, &rotation.cosines));
        TRY(rule_call(lowering, &(Call){"Gather", {rotation.sines, positions}}, &rotation.sines));
    }
    heads = attention_rotate(lowering, heads, &rotation);
    rule_deliver(lowering, 0, x->rank == HEADS_RANK ? heads : attention_join_heads(lowering, heads));
    return STOKER_OK;
}

#define ROTARY "interleaved:i num_heads:i rotary_embedding_dim:i"

const Operator rotary_operators[] = {
    {"RotaryEmbedding", 3, 4, 1, ROTARY, shape_rotary, lower_rotary, check_rotary, .variant = STANDARD},
    {"RotaryEmbedding", 4, 4, 1, ROTARY " is_packed_batching:i scale:f", shape_rotary, lower_rotary, check_rotary,
     .variant = MICROSOFT, .domain = MICROSOFT_DOMAIN},
    {},
};
