// Operators that reorder or repeat elements: each output element is one input element, found by index arithmetic.
#include <inttypes.h>

#include "graph/operators/rules.h"

static Status define_as_read(Lowering *lowering, const Domain *out, const Ex *index) {
    lower_define(lowering, lowering->node->outputs.at[0], out, lower_read(lowering, rule_input(lowering, 0), index));
    return STOKER_OK;
}

// order[i] is the input's axis that becomes axis i.
static Status read_permutation(const Node *node, int *order) {
    const int rank = node->inputs.at[0]->rank;
    const Integers given = rule_attribute_list(node, "perm");
    if (given.count && given.count != (size_t)rank)
        return FAIL(STOKER_INVALID, "perm has %zu values; expected %d", given.count, rank);
    for (int i = 0; i < rank; i++) order[i] = rank - 1 - i;
    return rule_axes(given, rank, order, nullptr);
}

static Status shape_transpose(Graph *, Node *node) {
    const Value *x = node->inputs.at[0];
    int order[MAX_RANK] = {};
    TRY(read_permutation(node, order));
    Ex dims[MAX_RANK];
    for (int i = 0; i < x->rank; i++) dims[i] = x->dims[order[i]];
    rule_output(node->outputs.at[0], x->type, x->rank, dims);
    return STOKER_OK;
}

static Status lower_transpose(Lowering *lowering, const Node *node) {
    int order[MAX_RANK] = {};
    TRY(read_permutation(node, order));
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Ex index[MAX_RANK];
    for (int i = 0; i < out.rank; i++) index[order[i]] = out.index[i];
    return define_as_read(lowering, &out, index);
}

static Status shape_expand(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    int rank = 0;
    Ex dims[MAX_RANK];
    TRY(rule_shape_input(graph, node->inputs.at[1], &rank, dims));
    if (rank >= 0) TRY(rule_broadcast(&rank, dims, x->rank, x->dims));
    rule_output(node->outputs.at[0], x->type, rank, dims);
    return STOKER_OK;
}

static Status lower_expand(Lowering *lowering, const Node *node) {
    // The shape can be known without this input, which must then still be checked against it.
    if (!rule_list(lowering->exprs, node->inputs.at[1], &(ExList){})) return rule_not_constant(node->inputs.at[1]);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    lower_define(lowering, node->outputs.at[0], &out,
                 lower_read_broadcast(lowering, rule_input(lowering, 0), out.rank, out.index));
    return STOKER_OK;
}

static Status multiply_dim(Ex *dim, Ex factor) {
    if (ex_known(*dim, nullptr) && ex_known(factor, nullptr) &&
        element_count(2, (int64_t[]){(*dim)->integer, factor->integer}) < 0)
        return FAIL(STOKER_UNSUPPORTED, "the output would have more than %" PRId64 " elements", MAX_ELEMENTS);
    *dim = ex_mul(*dim, factor);
    return STOKER_OK;
}

static Status shape_tile(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    int rank = 0;
    Ex dims[MAX_RANK];
    TRY(rule_shape_input(graph, node->inputs.at[1], &rank, dims));
    if (rank >= 0 && rank != x->rank) return FAIL(STOKER_INVALID, "repeats has %d values; expected %d", rank, x->rank);
    for (int i = 0; i < rank; i++) TRY(multiply_dim(&dims[i], x->dims[i]));
    rule_output(node->outputs.at[0], x->type, rank, dims);
    return STOKER_OK;
}

static Status lower_tile(Lowering *lowering, const Node *node) {
    const Buffer *x = rule_input(lowering, 0);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Ex index[MAX_RANK];
    for (int i = 0; i < out.rank; i++)
        index[i] =
            out.extents[i] == x->extents[i] ? out.index[i] : ex_wrapped(out.index[i], lower_extent(lowering, x, i));
    return define_as_read(lowering, &out, index);
}

// DepthToSpace and SpaceToDepth. A deep channel stands for a shallow channel and a cell of the block: the cell varies
// slowest in mode DCR and fastest in mode CRD.

enum { MAX_BLOCK = 1 << 20 };
enum { MODE_DCR, MODE_CRD };

static Status read_mode(const Node *node, int *mode) { return rule_choice(node, "mode", "DCR CRD", mode); }

static Status check_block(const Node *node) {
    const int64_t block = node_integer(node, "blocksize", 0);
    if (block < 1 || block > MAX_BLOCK)
        return FAIL(STOKER_INVALID, "blocksize is %" PRId64 "; expected 1 to %d", block, MAX_BLOCK);
    return read_mode(node, &(int){});
}

static Status divide_dim(Ex *dim, int64_t divisor) {
    if (ex_known(*dim, nullptr) && (*dim)->integer % divisor)
        return FAIL(STOKER_INVALID, "a dimension of %" PRId64 " is not a multiple of %" PRId64, (*dim)->integer,
                    divisor);
    ex_assume(ex_not(ex_modulo_by(*dim, divisor)));
    *dim = ex_divide_by(*dim, divisor);
    return STOKER_OK;
}

static Status shape_blocks(Graph *graph, Node *node) {
    const Value *x = node->inputs.at[0];
    if (x->rank != 4) return FAIL(STOKER_INVALID, "the input has rank %d; expected 4", x->rank);
    const bool to_depth = node->op->variant != 0;
    const int64_t block = node_integer(node, "blocksize", 0);
    Ex dims[] = {x->dims[0], x->dims[1], x->dims[2], x->dims[3]};
    for (int i = 1; i < 4; i++) {
        const int64_t factor = i == 1 ? block * block : block;
        TRY((i == 1) == to_depth ? multiply_dim(&dims[i], ex_integer(graph->exprs, factor))
                                 : divide_dim(&dims[i], factor));
    }
    rule_output(node->outputs.at[0], x->type, 4, dims);
    return STOKER_OK;
}

static Status lower_depth_to_space(Lowering *lowering, const Node *node) {
    int mode = MODE_DCR;
    TRY(read_mode(node, &mode));
    TRY(rule_fixed(rule_input(lowering, 0), axes_from(1, 2)));
    const int64_t block = node_integer(node, "blocksize", 0);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    Ex row = ex_times(ex_modulo_by(out.index[2], block), block);
    Ex cell = ex_add(row, ex_modulo_by(out.index[3], block));
    Ex channel = mode == MODE_DCR ? ex_add(ex_times(cell, out.dims[1]), out.index[1])
                                  : ex_add(ex_times(out.index[1], block * block), cell);
    Ex index[] = {out.index[0], channel, ex_divide_by(out.index[2], block), ex_divide_by(out.index[3], block)};
    return define_as_read(lowering, &out, index);
}

static Status lower_space_to_depth(Lowering *lowering, const Node *node) {
    int mode = MODE_DCR;
    TRY(read_mode(node, &mode));
    TRY(rule_fixed(rule_input(lowering, 0), axes_from(1, 2)));
    const int64_t block = node_integer(node, "blocksize", 0);
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    const int64_t inner = mode == MODE_DCR ? out.dims[1] / (block * block) : block * block;
    Ex slow = ex_divide_by(out.index[1], inner);
    Ex fast = ex_modulo_by(out.index[1], inner);
    Ex cell = mode == MODE_DCR ? slow : fast;
    Ex y = ex_add(ex_times(out.index[2], block), ex_divide_by(cell, block));
    Ex x = ex_add(ex_times(out.index[3], block), ex_modulo_by(cell, block));
    return define_as_read(lowering, &out, (Ex[]){out.index[0], mode == MODE_DCR ? fast : slow, y, x});
}

const Operator rearranging_operators[] = {
    {"Transpose", 1, 1, 1, "perm:I", shape_transpose, lower_transpose},
    {"Expand", 2, 2, 1, "", shape_expand, lower_expand},
    {"Tile", 2, 2, 1, "", shape_tile, lower_tile},
    {"DepthToSpace", 1, 1, 1, "blocksize:i! mode:s", shape_blocks, lower_depth_to_space, check_block},
    {"SpaceToDepth", 1, 1, 1, "blocksize:i! mode:s", shape_blocks, lower_space_to_depth, check_block, .variant = 1},
    {},
};
