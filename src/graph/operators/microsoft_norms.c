// com.microsoft's norms, each of which is some standard operators in a row.
#include "graph/operators/call.h"
#include "graph/operators/fold.h"

enum { LAYER, RMS };

static Status normalise_last_axis(Lowering *lowering, Buffer *x, Buffer *scale, Buffer *shift) {
    const Node *node = lowering->node;
    return rule_delegate(lowering, &(Call){node->op->variant == RMS ? "RMSNormalization" : "LayerNormalization",
                                           {x, scale, shift},
                                           {REAL_SETTING("epsilon", node_real(node, "epsilon", 1e-12F))}});
}

static Status add_to(Lowering *lowering, Buffer **sum, Buffer *term) {
    return term ? rule_call(lowering, &(Call){"Add", {*sum, term}}, sum) : STOKER_OK;
}

// SkipLayerNormalization and SkipSimplifiedLayerNormalization. The second has no shift before its bias.

enum { SKIP = 1, SKIP_SCALE, SKIP_SHIFT };
enum { SKIP_SUM = 3 };

static Status check_skip(const Node *node) {
    if (!node_output(node, 1) && !node_output(node, 2)) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "the outputs for training, mean and inv_std_var, are not supported");
}

static Status shape_skip(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    TRY(rule_type(x, REAL_TYPES));
    TRY(rule_least_rank(x, 1));
    FOR_EACH (input, node->inputs) TRY(rule_same_type(x, *input));
    TRY(rule_broadcasts_to(node->inputs.at[SKIP], x->rank, x->dims));
    for (size_t i = SKIP_SCALE; i < node->inputs.count; i++)
        TRY(rule_shaped(node->inputs.at[i], 1, &x->dims[x->rank - 1]));
    rule_output(node->outputs.at[0], x->type, x->rank, x->dims);
    rule_output(node_output(node, SKIP_SUM), x->type, x->rank, x->dims);
    return STOKER_OK;
}

static Status lower_skip(Lowering *lowering, const Node *node) {
    const bool shifted = node->op->variant == LAYER;
    Buffer *sum = rule_input(lowering, 0);
    TRY(add_to(lowering, &sum, rule_input(lowering, SKIP_SHIFT + (size_t)shifted)));
    TRY(add_to(lowering, &sum, rule_input(lowering, SKIP)));
    rule_deliver(lowering, SKIP_SUM, sum);
    return normalise_last_axis(lowering, sum, rule_input(lowering, SKIP_SCALE),
                               shifted ? rule_input(lowering, SKIP_SHIFT) : nullptr);
}

// EmbedLayerNormalization

enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, EMBED_SCALE, EMBED_SHIFT, EMBED_MASK, POSITION_IDS };
enum { MASK_COUNTS = 1, EMBEDDED };

static Status check_embed(const Node *node) {
    static const size_t required[] = {WORDS, POSITIONS, EMBED_SCALE, EMBED_SHIFT};
    for (size_t i = 0; i < COUNT_OF(required); i++)
        if (!node_input(node, required[i])) return FAIL(STOKER_INVALID, "input %zu is missing", required[i]);
    if (!node_input(node, SEGMENT_IDS) == !node_input(node, SEGMENTS)) return STOKER_OK;
    return FAIL(STOKER_INVALID, "segment_ids and segment_embedding must be given together");
}

static Status shape_embed(Graph *, Node *node) {
    static const size_t by_token[] = {SEGMENT_IDS, EMBED_MASK, POSITION_IDS};
    const Value *ids = node->inputs.at[WORD_IDS], *words = node->inputs.at[WORDS];
    TRY(rule_tensor(ids, INDEX_TYPES, 2));
    TRY(rule_tensor(words, REAL_TYPES, 2));
    for (size_t i = 0; i < COUNT_OF(by_token); i++) {
        const Value *input = node_input(node, by_token[i]);
        TRY(rule_type(input, INDEX_TYPES));
        TRY(by_token[i] == POSITION_IDS ? rule_broadcasts_to(input, 2, ids->dims) : rule_shaped(input, 2, ids->dims));
    }
    for (size_t i = POSITIONS; i <= EMBED_SHIFT; i++) {
        TRY(rule_same_type(words, node_input(node, i)));
        TRY(i < EMBED_SCALE ? rule_shaped(node_input(node, i), 2, (Ex[]){nullptr, words->dims[1]})
                            : rule_shaped(node_input(node, i), 1, &words->dims[1]));
    }
    const Ex dims[] = {ids->dims[0], ids->dims[1], words->dims[1]};
    rule_output(node->outputs.at[0], words->type, 3, dims);
    rule_output(node_output(node, MASK_COUNTS), STOKER_INT32, 1, dims);
    rule_output(node_output(node, EMBEDDED), words->type, 3, dims);
    if (node_input(node, POSITION_IDS)) return STOKER_OK;
    return rule_at_most(dims[1], node->inputs.at[POSITIONS]->dims[0], "there are more tokens than position embeddings");
}

static Status look_up(Lowering *lowering, size_t table, size_t ids, Buffer **rows) {
    *rows = nullptr;
    if (!node_input(lowering->node, ids)) return STOKER_OK;
    return rule_call(lowering, &(Call){"Gather", {rule_input(lowering, table), rule_input(lowering, ids)}}, rows);
}

static void define_mask_counts(Lowering *lowering, const Value *output) {
    Buffer *mask = rule_input(lowering, EMBED_MASK);
    const Domain rows = lower_domain_of(lowering, output);
    Ex count = ex_integer(lowering->exprs, 0);
    if (mask) {
        const Fold row = fold_begin(lowering, mask, axes_from(1, 2));
        Buffer *counts =
            fold_keep(&row, STOKER_INT32, fold_reduce(&row, REDUCE_SUM, ex_equal(row.element, ex_like(count, 1))));
        count = rule_read_at(lowering, counts, rows.index, 1, count);
    }
    lower_define(lowering, output, &rows, count);
}

static Status lower_embed(Lowering *lowering, const Node *node) {
    Buffer *sum = nullptr, *positions = nullptr, *segments = nullptr;
    TRY(rule_call(lowering, &(Call){"Gather", {rule_input(lowering, WORDS), rule_input(lowering, WORD_IDS)}}, &sum));
    TRY(look_up(lowering, POSITIONS, POSITION_IDS, &positions));
    TRY(look_up(lowering, SEGMENTS, SEGMENT_IDS, &segments));
    if (!positions) {
        const Domain first = lower_domain_over(2, lower_domain_like(lowering, sum).extents + 1);
        positions =
            lower_map(lowering, sum->type, &first, lower_read(lowering, rule_input(lowering, POSITIONS), first.index));
    }
    TRY(add_to(lowering, &sum, positions));
    TRY(add_to(lowering, &sum, segments));
    rule_deliver(lowering, EMBEDDED, sum);
    if (node_output(node, MASK_COUNTS)) define_mask_counts(lowering, node->outputs.at[MASK_COUNTS]);
    return normalise_last_axis(lowering, sum, rule_input(lowering, EMBED_SCALE), rule_input(lowering, EMBED_SHIFT));
}

const Operator microsoft_norm_operators[] = {
    {"SkipLayerNormalization", 3, 5, 4, "epsilon:f", shape_skip, lower_skip, check_skip, .domain = MICROSOFT_DOMAIN},
    {"SkipSimplifiedLayerNormalization", 3, 4, 4, "epsilon:f", shape_skip, lower_skip, check_skip, .variant = RMS,
     .domain = MICROSOFT_DOMAIN},
    {"EmbedLayerNormalization", 1, 9, 3, "epsilon:f mask_index_type:i", shape_embed, lower_embed, check_embed,
     .domain = MICROSOFT_DOMAIN},
    {},
};
