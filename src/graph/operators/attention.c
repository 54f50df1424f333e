// The standard Attention, and the parts of it that other operators share.
#include "graph/operators/attention.h"

#include <inttypes.h>
#include <math.h>

#include "graph/operators/call.h"
#include "graph/operators/elementwise.h"

Status attention_heads_shape(const Value *input, int64_t heads, Ex *dims) {
    if (input->rank == HEADS_RANK) {
        for (int i = 0; i < HEADS_RANK; i++) dims[i] = input->dims[i];
        return STOKER_OK;
    }
    if (input->rank != 3)
        return FAIL(STOKER_INVALID, "input '%s' has rank %d; expected 3 or 4", input->name, input->rank);
    if (heads < 1 || heads > INT32_MAX)
        return FAIL(STOKER_INVALID, "input '%s' has rank 3, and the number of its heads is %" PRId64, input->name,
                    heads);
    dims[AT_BATCH] = input->dims[0];
    dims[AT_HEAD] = ex_integer(input->dims[0]->owner, heads);
    dims[AT_TOKEN] = input->dims[1];
    dims[AT_FEATURE] = ex_divide_by(input->dims[2], heads);
    return rule_same_dim(input->dims[2], ex_times(dims[AT_FEATURE], heads), "the features and those of whole heads",
                         nullptr);
}

Status attention_check_heads(const Ex *q, const Ex *k, const Ex *v) {
    TRY(rule_same_dim(q[AT_BATCH], k[AT_BATCH], "the batches of the queries and the keys", nullptr));
    TRY(rule_same_dim(q[AT_FEATURE], k[AT_FEATURE], "the head sizes of the queries and the keys", nullptr));
    for (int i = 0; i < AT_FEATURE; i++)
        TRY(rule_same_dim(k[i], v[i], "the dimensions of the keys and the values", nullptr));
    return rule_same_dim(q[AT_HEAD], ex_mul(ex_div(q[AT_HEAD], k[AT_HEAD]), k[AT_HEAD]),
                         "the heads of the queries and those that share the keys' evenly", nullptr);
}

Status attention_add_past(const Value *past, Ex *dims) {
    TRY(rule_shaped(past, HEADS_RANK, (Ex[]){dims[AT_BATCH], dims[AT_HEAD], nullptr, dims[AT_FEATURE]}));
    if (past) dims[AT_TOKEN] = ex_add(past->dims[AT_TOKEN], dims[AT_TOKEN]);
    return STOKER_OK;
}

Buffer *attention_split_heads(Lowering *lowering, Buffer *x, int64_t heads) {
    if (x->rank == HEADS_RANK) return x;
    const Domain in = lower_domain_like(lowering, x);
    const Ex size = ex_divide_by(in.extents[2], heads);
    const Domain out =
        lower_domain_over(HEADS_RANK, (Ex[]){in.extents[0], ex_integer(lowering->exprs, heads), in.extents[1], size});
    const Ex feature = ex_add(ex_mul(out.index[AT_HEAD], size), out.index[AT_FEATURE]);
    return lower_map(lowering, x->type, &out,
                     lower_read(lowering, x, (Ex[]){out.index[AT_BATCH], out.index[AT_TOKEN], feature}));
}

Buffer *attention_join_heads(Lowering *lowering, Buffer *x) {
    const Domain in = lower_domain_like(lowering, x);
    const Ex parts[] = {in.extents[AT_HEAD], in.extents[AT_FEATURE]};
    const Domain out =
        lower_domain_over(3, (Ex[]){in.extents[AT_BATCH], in.extents[AT_TOKEN], ex_mul(parts[0], parts[1])});
    Ex at[2];
    ex_index(out.index[2], 2, parts, at);
    return lower_map(lowering, x->type, &out,
                     lower_read(lowering, x, (Ex[]){out.index[0], at[0], out.index[1], at[1]}));
}

Status attention_append(Lowering *lowering, Buffer *past, Buffer **x) {
    return past ? rule_call(lowering, &(Call){"Concat", {past, *x}, {INTEGER_SETTING("axis", AT_TOKEN)}}, x)
                : STOKER_OK;
}

// Keys or values with a head for each of the queries'.
static Buffer *for_each_head(Lowering *lowering, Buffer *x, const Buffer *q, bool transposed) {
    const Domain in = lower_domain_like(lowering, x);
    const Ex heads = lower_extent(lowering, q, AT_HEAD);
    const int token = AT_TOKEN + transposed, feature = AT_FEATURE - transposed;
    const Domain out =
        lower_domain_over(HEADS_RANK, (Ex[]){in.extents[AT_BATCH], heads, in.extents[token], in.extents[feature]});
    const Ex sharers = heads == in.extents[AT_HEAD] ? ex_like(heads, 1) : ex_div(heads, in.extents[AT_HEAD]);
    const Ex index[] = {out.index[AT_BATCH], ex_div(out.index[AT_HEAD], sharers), out.index[token], out.index[feature]};
    return lower_map(lowering, q->type, &out, lower_read(lowering, x, index));
}

static Buffer *scores_until(Lowering *lowering, const Attention *a, Buffer *products, int stage) {
    const Domain all = lower_domain_like(lowering, products);
    Ex score = lower_read(lowering, products, all.index);
    const Ex root = ex_unary(EX_SQRT, ex_convert(lower_extent(lowering, a->q, AT_FEATURE), score->kind));
    score = ex_mul(score, a->scale != 0 ? ex_like(score, a->scale) : ex_power(root, -1));
    const Ex cap = ex_like(score, a->softcap);
    if (stage >= SCORES_CAPPED && a->softcap > 0) score = ex_mul(cap, ex_unary(EX_TANH, ex_div(score, cap)));
    if (stage >= SCORES_MASKED) score = a->mask(a->context, all.index, score);
    return lower_map(lowering, working_type(products->type), &all, score);
}

// Whether each query may see anything. It depends on the mask alone, so it is ready before the scores are.
static Buffer *open_rows(Lowering *lowering, const Attention *a, const Buffer *scores) {
    Domain rows = lower_domain_like(lowering, scores);
    const Ex key = rows.index[AT_FEATURE];
    const Ex bias = a->mask(a->context, rows.index, ex_constant(lowering->exprs, kind_of(scores->type), 0));
    const Ex open = ex_and(ex_live(lowering->exprs, 1, &key), ex_not(ex_equal(bias, ex_like(bias, -INFINITY))));
    for (int i = 0; i < HEADS_RANK; i++)
        if (i == AT_FEATURE || !ex_uses(open, rows.index[i])) domain_set_axis(&rows, i, ex_like(key, 1));
    Buffer *flags = lower_map(lowering, STOKER_BOOL, &rows, ex_reduce(REDUCE_MAX, open, 1, &key));
    flags->kept = true; // a loop would keep the select from joining the product before it
    return flags;
}

static Buffer *zero_unless(Lowering *lowering, Buffer *flags, Buffer *x) {
    const Domain all = lower_domain_like(lowering, x);
    const Ex value = lower_read(lowering, x, all.index);
    return lower_map(lowering, x->type, &all,
                     ex_select(lower_read(lowering, flags, all.index), value, ex_like(value, 0)));
}

Status attention_lower(Lowering *lowering, Attention *a) {
    Buffer *products = nullptr, **weights = &a->scores[SCORES_NORMALISED];
    TRY(rule_call(lowering, &(Call){"MatMul", {a->q, for_each_head(lowering, a->k, a->q, true)}}, &products));
    for (int stage = 0; stage <= SCORES_MASKED; stage++) a->scores[stage] = scores_until(lowering, a, products, stage);
    Buffer *open = a->empty_rows && products->length ? open_rows(lowering, a, a->scores[SCORES_MASKED]) : nullptr;
    TRY(rule_call(lowering, &(Call){"Softmax", {a->scores[SCORES_MASKED]}}, weights));
    Buffer *left = rule_converted(lowering, *weights, a->q->type);
    TRY(rule_call(lowering, &(Call){"MatMul", {left, for_each_head(lowering, a->v, a->q, false)}}, &a->result));
    if (!open) return STOKER_OK;
    *weights = zero_unless(lowering, open, *weights);
    a->result = zero_unless(lowering, open, a->result);
    return STOKER_OK;
}

// Attention

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
enum { PRESENT_KEY = 1, PRESENT_VALUE, SHOWN_SCORES };

static Status check_attention(const Node *node) {
    TRY(rule_flag(node, "is_causal"));
    TRY(rule_between(node, "qk_matmul_output_mode", 0, SCORE_STAGES - 1));
    TRY(rule_between(node, "left_window_size", -1, INT64_MAX));
    TRY(rule_between(node, "right_window_size", -1, INT64_MAX));
    if (!node_input(node, PAST_KEY) != !node_input(node, PAST_VALUE))
        return FAIL(STOKER_INVALID, "past_key and past_value must be given together");
    if (node_input(node, PAST_KEY) && node_input(node, KEY_COUNTS))
        return FAIL(STOKER_INVALID, "nonpad_kv_seqlen cannot be given with past_key");
    return STOKER_OK;
}

// Its last axis may be short of the keys.
static Status check_mask(const Value *mask, const Ex *scores) {
    if (!mask || !mask->rank) return STOKER_OK;
    const Ex length = mask->dims[mask->rank - 1];
    TRY(rule_broadcasts_to(mask, HEADS_RANK, (Ex[]){scores[0], scores[1], scores[2], length}));
    return rule_at_most(length, scores[AT_FEATURE], "the mask is longer than the keys");
}

static Status shape_attention(Graph *, Node *node) {
    Value *const *inputs = node->inputs.at;
    const Type type = inputs[QUERY]->type;
    Ex q[HEADS_RANK], k[HEADS_RANK], v[HEADS_RANK];
    TRY(rule_type(inputs[QUERY], REAL_TYPES));
    TRY(rule_type(inputs[VALUE], REAL_TYPES));
    TRY(rule_same_type(inputs[QUERY], inputs[KEY]));
    TRY(rule_same_type(inputs[KEY], node_input(node, PAST_KEY)));
    TRY(rule_same_type(inputs[VALUE], node_input(node, PAST_VALUE)));
    TRY(rule_type(node_input(node, KEY_COUNTS), INDEX_TYPES));
    TRY(attention_heads_shape(inputs[QUERY], node_integer(node, "q_num_heads", 0), q));
    TRY(attention_heads_shape(inputs[KEY], node_integer(node, "kv_num_heads", 0), k));
    TRY(attention_heads_shape(inputs[VALUE], node_integer(node, "kv_num_heads", 0), v));
    TRY(attention_add_past(node_input(node, PAST_KEY), k));
    TRY(attention_add_past(node_input(node, PAST_VALUE), v));
    TRY(attention_check_heads(q, k, v));
    TRY(rule_shaped(node_input(node, KEY_COUNTS), 1, q));
    rule_output(node_output(node, PRESENT_KEY), type, HEADS_RANK, k);
    rule_output(node_output(node, PRESENT_VALUE), inputs[VALUE]->type, HEADS_RANK, v);
    q[AT_FEATURE] = k[AT_TOKEN];
    TRY(check_mask(node_input(node, MASK), q));
    rule_output(node_output(node, SHOWN_SCORES), type, HEADS_RANK, q);
    q[AT_FEATURE] = v[AT_FEATURE];
    const Ex joined[] = {q[AT_BATCH], q[AT_TOKEN], ex_mul(q[AT_HEAD], q[AT_FEATURE])};
    rule_output(node->outputs.at[0], type, inputs[QUERY]->rank, inputs[QUERY]->rank == HEADS_RANK ? q : joined);
    return STOKER_OK;
}

typedef struct {
    Lowering *lowering;
    Ex queries, keys; // how many there are
} Masking;

// Whether a key is within the causal limit, the window and the count of its row.
static Ex is_in_reach(const Masking *m, const Ex *index) {
    const Node *node = m->lowering->node;
    Buffer *past = rule_input(m->lowering, PAST_KEY), *counts = rule_input(m->lowering, KEY_COUNTS);
    const Ex key = index[AT_FEATURE], count = counts ? lower_read(m->lowering, counts, index) : nullptr;
    Ex query = index[AT_TOKEN], reached = count ? ex_less(key, count) : ex_like(key, 1);
    if (past) query = ex_add(query, lower_extent(m->lowering, past, AT_TOKEN));
    if (count) query = ex_add(query, ex_sub(count, m->queries));
    const int64_t left = node_integer(node, "left_window_size", -1);
    const int64_t right = node_integer(node, "is_causal", 0) ? 0 : node_integer(node, "right_window_size", -1);
    if (left >= 0) reached = ex_and(reached, ex_less(ex_plus(query, -min64(left, MAX_ELEMENTS) - 1), key));
    return right < 0 ? reached : ex_and(reached, ex_less(key, ex_plus(query, min64(right, MAX_ELEMENTS) + 1)));
}

static Ex mask_score(void *context, const Ex *index, Ex score) {
    const Masking *m = context;
    Buffer *mask = rule_input(m->lowering, MASK);
    Ex seen = is_in_reach(m, index);
    if (mask) {
        const Ex given = lower_read_broadcast(m->lowering, mask, HEADS_RANK, index);
        const Ex length = mask->rank ? lower_extent(m->lowering, mask, mask->rank - 1) : m->keys;
        // Until opset 24 a mask could not be short, so a last axis of 1 broadcasts.
        if (length != m->keys && (m->lowering->node->opset >= 24 || !ex_is(length, 1)))
            seen = ex_and(seen, ex_less(index[AT_FEATURE], length));
        if (mask->type == STOKER_BOOL)
            seen = ex_and(seen, given);
        else
            score = ex_add(score, ex_convert(given, score->kind));
    }
    return ex_select(seen, score, ex_like(score, -INFINITY));
}

static Status lower_attention(Lowering *lowering, const Node *node) {
    const int64_t shared_heads = node_integer(node, "kv_num_heads", 0);
    Masking masking = {lowering};
    Attention a = {
        .q = attention_split_heads(lowering, rule_input(lowering, QUERY), node_integer(node, "q_num_heads", 0)),
        .k = attention_split_heads(lowering, rule_input(lowering, KEY), shared_heads),
        .v = attention_split_heads(lowering, rule_input(lowering, VALUE), shared_heads),
        .scale = node_real(node, "scale", 0),
        .softcap = node_real(node, "softcap", 0),
        .context = &masking,
        .mask = mask_score,
        .empty_rows =
            node_input(node, MASK) || node_input(node, KEY_COUNTS) || node_integer(node, "left_window_size", -1) >= 0,
    };
    TRY(attention_append(lowering, rule_input(lowering, PAST_KEY), &a.k));
    TRY(attention_append(lowering, rule_input(lowering, PAST_VALUE), &a.v));
    masking.queries = lower_extent(lowering, a.q, AT_TOKEN);
    masking.keys = lower_extent(lowering, a.k, AT_TOKEN);
    TRY(attention_lower(lowering, &a));
    rule_deliver(lowering, 0,
                 node->outputs.at[0]->rank == HEADS_RANK ? a.result : attention_join_heads(lowering, a.result));
    rule_deliver(lowering, PRESENT_KEY, a.k);
    rule_deliver(lowering, PRESENT_VALUE, a.v);
    rule_deliver(lowering, SHOWN_SCORES, a.scores[node_integer(node, "qk_matmul_output_mode", 0)]);
    return STOKER_OK;
}

const Operator attention_operators[] = {
    // Softmax is always computed in float32 or better, whatever softmax_precision allows.
    {"Attention", 3, 7, 4,
     "is_causal:i kv_num_heads:i q_num_heads:i qk_matmul_output_mode:i scale:f softcap:f softmax_precision:i "
     "left_window_size:i right_window_size:i",
     shape_attention, lower_attention, check_attention},
    {},
};
