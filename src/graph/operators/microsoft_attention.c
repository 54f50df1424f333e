// com.microsoft's Attention, which projects its input itself, and MultiHeadAttention. Their masks add a finite number,
// so a query that may see nothing still has a result.
#include <math.h>

#include "graph/operators/attention.h"
#include "graph/operators/call.h"

enum { QUERY, KEY, VALUE, PARTS };

// Where the two operators have the same inputs.
enum { SCORE_BIAS = 5 };
static size_t mask_input(const Node *node) { return node->op->variant ? 4 : 3; }

static int64_t heads_of(const Node *node) { return node_integer(node, "num_heads", 1); }

// `scores` is their shape. A list has the end of each row's keys, and then perhaps the starts.
static Status check_masks(const Node *node, const Ex *scores) {
    const Value *mask = node_input(node, mask_input(node));
    TRY(rule_type(mask, INDEX_TYPES | BOOL_TYPE));
    TRY(rule_same_type(node->inputs.at[0], node_input(node, SCORE_BIAS)));
    TRY(rule_broadcasts_to(node_input(node, SCORE_BIAS), HEADS_RANK, scores));
    if (!mask) return STOKER_OK;
    if (mask->rank == 2) return rule_broadcasts_to(mask, 2, (Ex[]){scores[AT_BATCH], scores[AT_FEATURE]});
    if (mask->rank == 3) return rule_shaped(mask, 3, (Ex[]){scores[AT_BATCH], scores[AT_TOKEN], scores[AT_FEATURE]});
    const Ex suits = mask->rank == 1 ? ex_or(ex_equal(mask->dims[0], scores[AT_BATCH]),
                                             ex_equal(mask->dims[0], ex_times(scores[AT_BATCH], 2)))
                                     : ex_like(scores[0], 0);
    if (ex_is(suits, 0))
        return FAIL(STOKER_UNSUPPORTED,
                    "the mask must have rank 2 or 3, or be a list of one or two numbers for each row");
    ex_assume(suits);
    return STOKER_OK;
}

// Sets the result's shape from those of the heads.
static Status shape_result(Node *node, Ex heads[PARTS][HEADS_RANK]) {
    const Ex *q = heads[QUERY], width = ex_mul(q[AT_HEAD], heads[VALUE][AT_FEATURE]);
    TRY(attention_check_heads(q, heads[KEY], heads[VALUE]));
    rule_output(node->outputs.at[0], node->inputs.at[0]->type, 3, (Ex[]){q[AT_BATCH], q[AT_TOKEN], width});
    return check_masks(node, (Ex[]){q[AT_BATCH], q[AT_HEAD], q[AT_TOKEN], heads[KEY][AT_TOKEN]});
}

typedef struct {
    Lowering *lowering;
    const Attention *attention;
    Ex past; // the tokens before the queries
} Masking;

static Ex is_unmasked(const Masking *m, Buffer *mask, const Ex *index) {
    const Ex row = index[AT_BATCH], key = index[AT_FEATURE], zero = ex_like(key, 0);
    if (mask->rank == 2) return ex_less(zero, lower_read(m->lowering, mask, (Ex[]){row, key}));
    if (mask->rank == 3) return ex_less(zero, lower_read(m->lowering, mask, (Ex[]){row, index[AT_TOKEN], key}));
    const Ex rows = lower_extent(m->lowering, m->attention->q, AT_BATCH);
    const Ex start = ex_select(ex_equal(lower_extent(m->lowering, mask, 0), rows), zero,
                               lower_read(m->lowering, mask, (Ex[]){ex_add(rows, row)}));
    return ex_and(ex_less(key, lower_read(m->lowering, mask, &row)), ex_not(ex_less(key, start)));
}

static Ex mask_score(void *context, const Ex *index, Ex score) {
    const Masking *m = context;
    const Node *node = m->lowering->node;
    Buffer *mask = rule_input(m->lowering, mask_input(node)), *bias = rule_input(m->lowering, SCORE_BIAS);
    if (bias) score = ex_add(score, lower_read_broadcast(m->lowering, bias, HEADS_RANK, index));
    const Ex filter = ex_like(score, node_real(node, "mask_filter_value", -10000));
    if (mask) score = ex_add(score, ex_select(is_unmasked(m, mask, index), ex_like(score, 0), filter));
    if (!node_integer(node, "unidirectional", 0)) return score;
    // A single query sees every key, with or without a past.
    const Ex several = ex_less(ex_like(m->past, 1), lower_extent(m->lowering, m->attention->q, AT_TOKEN));
    const Ex later = ex_less(ex_add(index[AT_TOKEN], m->past), index[AT_FEATURE]);
    return ex_select(ex_and(several, later), ex_like(score, -INFINITY), score);
}

// Defines the result, and leaves the keys and values in `heads` with their past before them.
static Status attend(Lowering *lowering, Buffer **heads, Buffer *past_keys, Buffer *past_values) {
    TRY(attention_append(lowering, past_keys, &heads[KEY]));
    TRY(attention_append(lowering, past_values, &heads[VALUE]));
    Attention a = {heads[QUERY], heads[KEY], heads[VALUE], node_real(lowering->node, "scale", 0), .mask = mask_score};
    Masking masking = {lowering, &a,
                       past_keys ? lower_extent(lowering, past_keys, AT_TOKEN) : ex_integer(lowering->exprs, 0)};
    a.context = &masking;
    TRY(attention_lower(lowering, &a));
    rule_deliver(lowering, 0, attention_join_heads(lowering, a.result));
    return STOKER_OK;
}

// `width` places of the last axis, from `first`.
static Buffer *columns_of(Lowering *lowering, Buffer *x, Ex first, Ex width) {
    Domain part = lower_domain_like(lowering, x);
    domain_set_axis(&part, part.rank - 1, width);
    return lower_map(lowering, x->type, &part,
                     rule_read_at(lowering, x, part.index, part.rank - 1, ex_add(first, part.index[part.rank - 1])));
}

// Attention

enum { WEIGHTS = 1, BIAS = 2, PAST = 4 };

static Status check_projecting(const Node *node) {
    const Integers widths = rule_attribute_list(node, "qkv_hidden_sizes");
    for (size_t i = 0; i < widths.count; i++)
        if (widths.count != PARTS || widths.at[i] < 1 || widths.at[i] > INT32_MAX)
            return FAIL(STOKER_INVALID, "qkv_hidden_sizes must be three sizes");
    if (node_integer(node, "do_rotary", 0)) return FAIL(STOKER_UNSUPPORTED, "do_rotary is not supported");
    if (node_integer(node, "past_present_share_buffer", 0))
        return FAIL(STOKER_UNSUPPORTED, "past_present_share_buffer is not supported");
    return rule_positive(node, "num_heads");
}

static Ex width_of(Exprs *exprs, const Node *node, int part) {
    const Integers widths = rule_attribute_list(node, "qkv_hidden_sizes");
    return widths.count ? ex_integer(exprs, widths.at[part])
                        : ex_divide_by(ex_import(exprs, node->inputs.at[WEIGHTS]->dims[1]), PARTS);
}

static Status shape_projecting(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0], *past = node_input(node, PAST);
    TRY(rule_tensor(x, REAL_TYPES, 3));
    TRY(rule_tensor(node->inputs.at[WEIGHTS], 1U << x->type, 2));
    TRY(rule_same_type(x, node_input(node, BIAS)));
    TRY(rule_same_type(x, past));
    Ex heads[PARTS][HEADS_RANK], all = ex_integer(graph->exprs, 0);
    for (int part = 0; part < PARTS; part++) {
        Value projected = *x;
        projected.dims[2] = width_of(graph->exprs, node, part);
        TRY(attention_heads_shape(&projected, heads_of(node), heads[part]));
        all = ex_add(all, projected.dims[2]);
    }
    TRY(rule_shaped(node->inputs.at[WEIGHTS], 2, (Ex[]){x->dims[2], all}));
    TRY(rule_shaped(node_input(node, BIAS), 1, &all));
    Ex *k = heads[KEY], cache[] = {ex_like(all, 2), k[AT_BATCH], k[AT_HEAD], nullptr, k[AT_FEATURE]};
    TRY(rule_shaped(past, COUNT_OF(cache), cache));
    if (past || node_output(node, 1))
        TRY(rule_same_dim(k[AT_FEATURE], heads[VALUE][AT_FEATURE], "the head sizes of cached keys and values",
                          nullptr));
    if (past) heads[VALUE][AT_TOKEN] = k[AT_TOKEN] = ex_add(past->dims[1 + AT_TOKEN], k[AT_TOKEN]);
    cache[1 + AT_TOKEN] = k[AT_TOKEN];
    rule_output(node_output(node, 1), x->type, COUNT_OF(cache), cache);
    return shape_result(node, heads);
}

// The keys or the values of a cache that has both along its first axis.
static Buffer *half_of(Lowering *lowering, Buffer *cache, int half) {
    if (!cache) return nullptr;
    const Domain all = lower_domain_over(HEADS_RANK, lower_domain_like(lowering, cache).extents + 1);
    const Ex *at = all.index;
    return lower_map(lowering, cache->type, &all,
                     lower_read(lowering, cache, (Ex[]){ex_like(at[0], half), at[0], at[1], at[2], at[3]}));
}

static Status lower_projecting(Lowering *lowering, const Node *node) {
    Buffer *projected = nullptr, *heads[PARTS], *past = rule_input(lowering, PAST);
    TRY(rule_call(lowering, &(Call){"MatMul", {rule_input(lowering, 0), rule_input(lowering, WEIGHTS)}}, &projected));
    if (node_input(node, BIAS))
        TRY(rule_call(lowering, &(Call){"Add", {projected, rule_input(lowering, BIAS)}}, &projected));
    Ex first = ex_integer(lowering->exprs, 0);
    for (int part = 0; part < PARTS; part++) {
        const Ex width = width_of(lowering->exprs, node, part);
        heads[part] = attention_split_heads(lowering, columns_of(lowering, projected, first, width), heads_of(node));
        first = ex_add(first, width);
    }
    TRY(attend(lowering, heads, half_of(lowering, past, 0), half_of(lowering, past, 1)));
    const Value *present = node_output(node, 1);
    if (!present) return STOKER_OK;
    const Domain out = lower_domain_of(lowering, present);
    lower_define(lowering, present, &out,
                 ex_select(out.index[0], lower_read(lowering, heads[VALUE], out.index + 1),
                           lower_read(lowering, heads[KEY], out.index + 1)));
    return STOKER_OK;
}

// MultiHeadAttention

enum { JOINED_BIAS = 3, PAST_KEY = 6, PAST_VALUE = 7, SHARED_CACHE = 8 };
enum { PACKED_RANK = 5, PACKED_PART = 3 }; // [batch, token, head, part, feature]

static Status check_multi_head(const Node *node) {
    if (node_input(node, SHARED_CACHE) || node_input(node, SHARED_CACHE + 1))
        return FAIL(STOKER_UNSUPPORTED, "past_sequence_length and cache_indirection are not supported");
    if (node_output(node, PARTS)) return FAIL(STOKER_UNSUPPORTED, "the output qk is not supported");
    if (!node_input(node, PAST_KEY) != !node_input(node, PAST_VALUE))
        return FAIL(STOKER_INVALID, "past_key and past_value must be given together");
    if (node_input(node, VALUE) && !node_input(node, KEY)) return FAIL(STOKER_INVALID, "there are values but no keys");
    return rule_positive(node, "num_heads");
}

// An omitted input is packed into the last one before it.
static int source_of(const Node *node, int part) {
    while (part && !node_input(node, (size_t)part)) part--;
    return part;
}

static bool is_packed(const Node *node, int source) { return source < VALUE && !node_input(node, (size_t)source + 1); }

static Status shape_of_part(const Node *node, int part, Ex *dims) {
    const int source = source_of(node, part);
    const Value *x = node->inputs.at[source];
    TRY(rule_same_type(node->inputs.at[QUERY], x));
    if (!is_packed(node, source)) return attention_heads_shape(x, heads_of(node), dims);
    if (node_input(node, JOINED_BIAS)) return FAIL(STOKER_UNSUPPORTED, "packed inputs cannot have a bias");
    TRY(rule_tensor(x, REAL_TYPES, PACKED_RANK));
    const int axes[] = {[AT_BATCH] = 0, [AT_HEAD] = 2, [AT_TOKEN] = 1, [AT_FEATURE] = 4};
    for (int i = 0; i < HEADS_RANK; i++) dims[i] = x->dims[axes[i]];
    return rule_shaped(x, PACKED_RANK, (Ex[PACKED_RANK]){[PACKED_PART] = ex_like(dims[0], PARTS - source)});
}

static Status shape_multi_head(Graph *graph, Node *node) {
    const Value *query = node->inputs.at[QUERY];
    Ex heads[PARTS][HEADS_RANK], all = ex_integer(graph->exprs, 0);
    TRY(rule_type(query, REAL_TYPES));
    for (int part = 0; part < PARTS; part++) {
        TRY(shape_of_part(node, part, heads[part]));
        all = ex_add(all, ex_mul(heads[part][AT_HEAD], heads[part][AT_FEATURE]));
        if (part == QUERY) continue;
        const Value *past = node_input(node, PAST_KEY - KEY + (size_t)part);
        TRY(rule_same_type(query, past));
        TRY(attention_add_past(past, heads[part]));
        rule_output(node_output(node, (size_t)part), query->type, HEADS_RANK, heads[part]);
    }
    TRY(rule_same_type(query, node_input(node, JOINED_BIAS)));
    TRY(rule_shaped(node_input(node, JOINED_BIAS), 1, &all));
    return shape_result(node, heads);
}

static Buffer *unpacked(Lowering *lowering, Buffer *x, int place) {
    const Domain in = lower_domain_like(lowering, x);
    const Domain out =
        lower_domain_over(HEADS_RANK, (Ex[]){in.extents[0], in.extents[2], in.extents[1], in.extents[4]});
    const Ex *at = out.index;
    return lower_map(
        lowering, x->type, &out,
        lower_read(lowering, x,
                   (Ex[]){at[AT_BATCH], at[AT_TOKEN], at[AT_HEAD], ex_like(at[0], place), at[AT_FEATURE]}));
}

// Keys and values that come as heads are a cache, and have had their bias.
static Status lower_multi_head(Lowering *lowering, const Node *node) {
    Buffer *heads[PARTS], *bias = rule_input(lowering, JOINED_BIAS);
    Ex first = ex_integer(lowering->exprs, 0);
    for (int part = 0; part < PARTS; part++) {
        const int source = source_of(node, part);
        Buffer *x = rule_input(lowering, (size_t)source);
        if (bias && x->rank == 3)
            TRY(rule_call(lowering,
                          &(Call){"Add", {x, columns_of(lowering, bias, first, lower_extent(lowering, x, 2))}}, &x));
        heads[part] = is_packed(node, source) ? unpacked(lowering, x, part - source)
                                              : attention_split_heads(lowering, x, heads_of(node));
        first = ex_add(first, ex_times(lower_extent(lowering, heads[part], AT_FEATURE), heads_of(node)));
    }
    TRY(attend(lowering, heads, rule_input(lowering, PAST_KEY), rule_input(lowering, PAST_VALUE)));
    rule_deliver(lowering, KEY, heads[KEY]);
    rule_deliver(lowering, VALUE, heads[VALUE]);
    return STOKER_OK;
}

#define COMMON "mask_filter_value:f num_heads:i! scale:f unidirectional:i"

const Operator microsoft_attention_operators[] = {
    {"Attention", 2, 7, 2, COMMON " do_rotary:i past_present_share_buffer:i qkv_hidden_sizes:I rotary_embedding_dim:i",
     shape_projecting, lower_projecting, check_projecting, .domain = MICROSOFT_DOMAIN},
    {"MultiHeadAttention", 1, 10, 4, COMMON, shape_multi_head, lower_multi_head, check_multi_head, .variant = 1,
     .domain = MICROSOFT_DOMAIN},
    {},
};
