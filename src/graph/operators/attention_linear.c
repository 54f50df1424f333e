// LinearAttention. Each token changes a matrix of state, so each has steps of its own.
#include <inttypes.h>

#include "graph/operators/attention.h"
#include "graph/operators/elementwise.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA };
enum { PRESENT_STATE = 1, ALL_STATES };
enum { KEY_FEATURE = 2, VALUE_FEATURE }; // a state's axes, after the batch and the head
enum { MAX_TOKENS = 512 };

static int64_t state_heads(const Node *node) {
    const int64_t given = node_integer(node, "v_num_heads", 0);
    return given ? given : node_integer(node, "kv_num_heads", 1);
}

static int64_t output_heads(const Node *node) { return max64(node_integer(node, "q_num_heads", 1), state_heads(node)); }

static Status check_linear(const Node *node) {
    int rule = 0;
    TRY(rule_positive(node, "q_num_heads"));
    TRY(rule_positive(node, "kv_num_heads"));
    TRY(rule_between(node, "v_num_heads", 0, INT32_MAX));
    TRY(rule_choice(node, "update_rule", "gated_delta gated delta linear", &rule));
    if ((rule < 2) != (node_input(node, DECAY) != nullptr) || (rule % 2 == 0) != (node_input(node, BETA) != nullptr))
        return FAIL(STOKER_INVALID,
                    "a gated update_rule alone takes a decay, and a delta one alone a beta; each needs it");
    const int64_t queries = node_integer(node, "q_num_heads", 1), keys = node_integer(node, "kv_num_heads", 1);
    if (queries % keys || state_heads(node) % keys || (node_integer(node, "v_num_heads", 0) && queries != keys))
        return FAIL(STOKER_INVALID, "the heads of the queries or those of the values must be a multiple of the keys'");
    return STOKER_OK;
}

// An input with one of two widths for each token.
static Status check_gate(const Value *gate, const Ex *q, Ex narrow, Ex wide) {
    if (!gate) return STOKER_OK;
    TRY(rule_tensor(gate, REAL_TYPES, 3));
    const Ex width = gate->dims[2] == narrow || !ex_known(gate->dims[2], nullptr) ? nullptr : wide;
    return rule_shaped(gate, 3, (Ex[]){q[AT_BATCH], q[AT_TOKEN], width});
}

static Status shape_linear(Graph *graph, Node *node) {
    const Value *past = node_input(node, PAST_STATE);
    const Type type = node->inputs.at[QUERY]->type;
    const int64_t heads[] = {node_integer(node, "q_num_heads", 1), node_integer(node, "kv_num_heads", 1),
                             state_heads(node)};
    Ex dims[3][HEADS_RANK];
    const Ex *q = dims[QUERY];
    for (size_t i = QUERY; i <= VALUE; i++) {
        TRY(rule_tensor(node->inputs.at[i], REAL_TYPES, 3));
        TRY(attention_heads_shape(node->inputs.at[i], heads[i], dims[i]));
        TRY(rule_shaped(node->inputs.at[i], 3, (Ex[]){q[AT_BATCH], q[AT_TOKEN], nullptr}));
    }
    TRY(rule_same_dim(q[AT_FEATURE], dims[KEY][AT_FEATURE], "the head sizes of the queries and the keys", nullptr));
    const Ex state[] = {q[AT_BATCH], dims[VALUE][AT_HEAD], q[AT_FEATURE], dims[VALUE][AT_FEATURE]};
    TRY(rule_type(past, REAL_TYPES));
    TRY(rule_shaped(past, HEADS_RANK, state));
    TRY(check_gate(node_input(node, DECAY), q, state[AT_HEAD], ex_mul(state[AT_HEAD], state[KEY_FEATURE])));
    TRY(check_gate(node_input(node, BETA), q, ex_integer(graph->exprs, 1), state[AT_HEAD]));
    rule_output(node->outputs.at[0], type, 3,
                (Ex[]){q[AT_BATCH], q[AT_TOKEN], ex_times(state[VALUE_FEATURE], output_heads(node))});
    rule_output(node_output(node, PRESENT_STATE), past ? past->type : type, HEADS_RANK, state);
    rule_output(node_output(node, ALL_STATES), past ? past->type : type, HEADS_RANK + 1,
                (Ex[]){state[0], q[AT_TOKEN], state[1], state[2], state[3]});
    return STOKER_OK;
}

typedef struct {
    Lowering *lowering;
    Buffer *heads[3]; // QUERY, KEY and VALUE
    Buffer *state;
    Ex token;
} Recurrence;

// The current token's feature, in the head that serves that of `at`.
static Ex read_feature(const Recurrence *r, int input, const Domain *at, int axis) {
    Buffer *x = r->heads[input];
    const Ex head = ex_divide_by(at->index[AT_HEAD], at->dims[AT_HEAD] / x->dims[AT_HEAD]);
    return ex_convert(lower_read(r->lowering, x, (Ex[]){at->index[AT_BATCH], head, r->token, at->index[axis]}), FLOAT);
}

static Ex read_gate(const Recurrence *r, size_t input, const Domain *at) {
    Buffer *gate = rule_input(r->lowering, input);
    Ex column = at->index[AT_HEAD];
    if (gate->dims[2] > at->dims[AT_HEAD])
        column = ex_add(ex_times(column, at->dims[KEY_FEATURE]), at->index[KEY_FEATURE]);
    return ex_convert(lower_read(r->lowering, gate, (Ex[]){at->index[AT_BATCH], r->token, column}), FLOAT);
}

static Ex decayed_state(const Recurrence *r, const Domain *at) {
    const Ex state = lower_read(r->lowering, r->state, at->index);
    return node_input(r->lowering->node, DECAY) ? ex_mul(state, ex_unary(EX_EXP, read_gate(r, DECAY, at))) : state;
}

// Keeps `value` for each point of `at` but its key features, which `value` sums over.
static Buffer *keep_row(const Recurrence *r, Domain at, Ex value) {
    domain_set_axis(&at, KEY_FEATURE, ex_integer(r->lowering->exprs, 1));
    return lower_map(r->lowering, STOKER_FLOAT32, &at, value);
}

static void update_state(Recurrence *r) {
    Domain at = lower_domain_like(r->lowering, r->state);
    Ex change = read_feature(r, VALUE, &at, VALUE_FEATURE);
    if (node_input(r->lowering->node, BETA)) {
        const Ex term = ex_mul(decayed_state(r, &at), read_feature(r, KEY, &at, KEY_FEATURE));
        change =
            ex_mul(read_gate(r, BETA, &at), ex_sub(change, ex_reduce(REDUCE_SUM, term, 1, &at.index[KEY_FEATURE])));
    }
    Buffer *changes = keep_row(r, at, change);
    at = lower_domain_like(r->lowering, r->state);
    const Ex added = ex_mul(read_feature(r, KEY, &at, KEY_FEATURE), lower_read(r->lowering, changes, at.index));
    r->state = lower_map(r->lowering, STOKER_FLOAT32, &at, ex_add(decayed_state(r, &at), added));
    r->state->kept = true;
}

static Buffer *answer_query(const Recurrence *r) {
    const Node *node = r->lowering->node;
    Domain at = lower_domain_like(r->lowering, r->state);
    domain_set_axis(&at, AT_HEAD, ex_integer(r->lowering->exprs, output_heads(node)));
    const Ex head = ex_divide_by(at.index[AT_HEAD], output_heads(node) / state_heads(node));
    const Ex term =
        ex_mul(read_feature(r, QUERY, &at, KEY_FEATURE), rule_read_at(r->lowering, r->state, at.index, AT_HEAD, head));
    const float given = node_real(node, "scale", 0);
    const Ex scale = given != 0 ? ex_like(term, given) : ex_power(ex_like(term, (double)at.dims[KEY_FEATURE]), -0.5);
    return keep_row(r, at, ex_mul(scale, ex_reduce(REDUCE_SUM, term, 1, &at.index[KEY_FEATURE])));
}

static Status lower_linear(Lowering *lowering, const Node *node) {
    Recurrence r = {lowering};
    const int64_t heads[] = {node_integer(node, "q_num_heads", 1), node_integer(node, "kv_num_heads", 1),
                             state_heads(node)};
    for (size_t i = 0; i < node->inputs.count; i++) TRY(rule_fixed(rule_input(lowering, i), axes_from(1, HEADS_RANK)));
    for (size_t i = QUERY; i <= VALUE; i++)
        r.heads[i] = attention_split_heads(lowering, rule_input(lowering, i), heads[i]);
    const int64_t tokens = r.heads[QUERY]->dims[AT_TOKEN];
    if (tokens > MAX_TOKENS)
        return FAIL(STOKER_UNSUPPORTED, "there are %" PRId64 " tokens; the limit is %d", tokens, MAX_TOKENS);

    Domain shape = lower_domain_like(lowering, r.heads[VALUE]);
    domain_set_axis(&shape, KEY_FEATURE, lower_extent(lowering, r.heads[KEY], AT_FEATURE));
    Buffer *past = rule_input(lowering, PAST_STATE);
    r.state = lower_map(lowering, STOKER_FLOAT32, &shape,
                        past ? lower_read(lowering, past, shape.index) : ex_integer(lowering->exprs, 0));
    const Ex snapshot[] = {shape.extents[0], ex_integer(lowering->exprs, 1), shape.extents[1], shape.extents[2],
                           shape.extents[3]};
    Buffer *answers[MAX_TOKENS], *states[MAX_TOKENS];
    for (int64_t token = 0; token < tokens; token++) {
        r.token = ex_integer(lowering->exprs, token);
        update_state(&r);
        answers[token] = answer_query(&r);
        states[token] = rule_reshape(lowering, r.state, lower_domain_over(COUNT_OF(snapshot), snapshot));
    }
    rule_deliver(lowering, PRESENT_STATE, r.state);
    if (tokens < 1) return STOKER_OK;
    rule_deliver(lowering, 0, attention_join_heads(lowering, rule_join(lowering, answers, (size_t)tokens, AT_TOKEN)));
    rule_deliver(lowering, ALL_STATES, rule_join(lowering, states, (size_t)tokens, 1));
    return STOKER_OK;
}

const Operator linear_attention_operators[] = {
    {"LinearAttention", 3, 6, 3, "chunk_size:i kv_num_heads:i! q_num_heads:i! scale:f update_rule:s v_num_heads:i",
     shape_linear, lower_linear, check_linear},
    {},
};
