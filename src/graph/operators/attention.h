// What every attention operator lowers to: the steps of a MatMul, a map that scales and masks, a Softmax over the last
// axis and another MatMul. That is how an export spells it out, so the planner has one form to recognise.
#pragma once

#include "graph/operators/rules.h"

// The axes of queries, keys and values. Scores have the keys along the last.
enum { AT_BATCH, AT_HEAD, AT_TOKEN, AT_FEATURE, HEADS_RANK };

// In the order of the standard's qk_matmul_output_mode.
enum { SCORES_SCALED, SCORES_CAPPED, SCORES_MASKED, SCORES_NORMALISED, SCORE_STAGES };

typedef struct {
    Buffer *q, *k, *v; // several heads of the queries may share one of the keys and values
    float scale;       // 0 for the usual one
    float softcap;     // 0 for none
    void *context;
    Ex (*mask)(void *context, const Ex *index, Ex score); // what becomes of the score at `index`
    bool empty_rows; // the mask may leave a query nothing but minus infinity, and the result is then 0

    Buffer *scores[SCORE_STAGES], *result;
} Attention;

Status attention_lower(Lowering *lowering, Attention *attention);

// The dimensions of an input as heads. It has them already, or else `heads` of them side by side on its third axis.
Status attention_heads_shape(const Value *input, int64_t heads, Ex *dims);
// Checks that three such shapes suit each other.
Status attention_check_heads(const Ex *q, const Ex *k, const Ex *v);
// Checks the optional cache of keys or values with these dimensions, and adds its tokens to them.
Status attention_add_past(const Value *past, Ex *dims);

// The same for buffers.
Buffer *attention_split_heads(Lowering *lowering, Buffer *x, int64_t heads);
Buffer *attention_join_heads(Lowering *lowering, Buffer *x);
Status attention_append(Lowering *lowering, Buffer *past, Buffer **x);

typedef struct {
    Buffer *cosines, *sines; // [batch, token, pair]
    int64_t pairs;           // those features that are left over stay as they are
    bool interleaved;        // a pair is two neighbours, rather than one from each half
} Rotation;

// Turns each pair of features of some heads by its token's angle.
Buffer *attention_rotate(Lowering *lowering, Buffer *x, const Rotation *rotation);
