// Einsum. Operands are contracted two at a time, each pair as a MatMul of views that fusion turns into addressing.
#include <ctype.h>
#include <string.h>

#include "graph/operators/call.h"

// The labels are the axes of the ellipsis, from the last of MAX_RANK backwards, and then the letters in ASCII's order.
enum { LETTERS = 26, LABELS = MAX_RANK + (2 * LETTERS), MAX_OPERANDS = 32 };

typedef uint64_t Labels; // a set

static Labels only(int label) { return UINT64_C(1) << (unsigned)label; }

typedef struct {
    int rank;
    int labels[MAX_RANK];
} Term;

typedef struct {
    size_t count;
    Term inputs[MAX_OPERANDS], output;
    Ex extents[LABELS]; // null for a label that no input has
} Equation;

// Reads up to the next comma or arrow. An ellipsis takes the axes that the letters leave of `rank`, or if that is -1
// it has `*spread` of them. `*spread` becomes the most that any has had.
static Status read_term(const char **text, int rank, int *spread, Term *term) {
    const size_t length = strcspn(*text, ",-");
    const char *end = *text + length;
    int64_t letters = 0;
    bool dotted = false;
    for (const char *c = *text; c < end; c++) letters += isalpha((unsigned char)*c) != 0;
    const int hidden = rank < 0 ? *spread : (int)max64(rank - letters, 0);
    *term = (Term){};
    for (const char *c = *text; c < end; c++) {
        const bool dots = !dotted && strncmp(c, "...", 3) == 0;
        const bool upper = *c >= 'A' && *c <= 'Z', lower = *c >= 'a' && *c <= 'z';
        if (*c == ' ') continue;
        if (!dots && !upper && !lower) return FAIL(STOKER_INVALID, "the equation is malformed at '%.8s'", c);
        TRY(rule_rank((size_t)term->rank + (size_t)(dots ? hidden : 1)));
        if (!dots) term->labels[term->rank++] = MAX_RANK + (upper ? *c - 'A' : LETTERS + *c - 'a');
        for (int i = 0; dots && i < hidden; i++) term->labels[term->rank++] = MAX_RANK - hidden + i;
        if (dots) *spread = (int)max64(*spread, hidden);
        dotted |= dots;
        c += dots ? 2 : 0;
    }
    *text = end;
    if (rank >= 0 && term->rank != rank)
        return FAIL(STOKER_INVALID, "a term of the equation has %d axes, and its input has %d", term->rank, rank);
    return STOKER_OK;
}

// Between operands a dimension of 1 broadcasts; on a diagonal it does not.
static Status note_extents(Exprs *exprs, Equation *equation, const Term *term, const Value *input) {
    for (int i = 0; i < term->rank; i++) {
        const Ex dim = ex_import(exprs, input->dims[i]);
        Ex *extent = &equation->extents[term->labels[i]];
        for (int j = 0; j < i; j++)
            if (term->labels[j] == term->labels[i])
                TRY(rule_same_dim(dim, ex_import(exprs, input->dims[j]), "the axes of a diagonal", nullptr));
        TRY(rule_broadcast(&(int){*extent != nullptr}, extent, 1, &dim));
    }
    return STOKER_OK;
}

// With no arrow, the output has the ellipsis and then the letters that occur once.
static Status imply_output(Equation *equation) {
    int uses[LABELS] = {};
    for (size_t i = 0; i < equation->count; i++)
        for (int axis = 0; axis < equation->inputs[i].rank; axis++) uses[equation->inputs[i].labels[axis]]++;
    for (int label = 0; label < LABELS; label++) {
        if (label < MAX_RANK ? !uses[label] : uses[label] != 1) continue;
        TRY(rule_rank((size_t)equation->output.rank + 1));
        equation->output.labels[equation->output.rank++] = label;
    }
    return STOKER_OK;
}

static Status read_output(const char *text, int spread, Equation *equation) {
    if (!*text) return imply_output(equation);
    if (strncmp(text, "->", 2) != 0) return FAIL(STOKER_INVALID, "the equation is malformed at '%.8s'", text);
    text += 2;
    TRY(read_term(&text, -1, &spread, &equation->output));
    Labels seen = 0;
    for (int i = 0; i < equation->output.rank; i++) {
        const int label = equation->output.labels[i];
        if (!equation->extents[label] || seen & only(label))
            return FAIL(STOKER_INVALID, "the equation's output has a letter twice, or one that no input has");
        seen |= only(label);
    }
    return *text ? FAIL(STOKER_INVALID, "the equation is malformed at '%.8s'", text) : STOKER_OK;
}

static Status read_equation(Exprs *exprs, const Node *node, Equation *equation) {
    const char *text = node_text(node, "equation", "");
    int spread = 0;
    if (node->inputs.count > MAX_OPERANDS)
        return FAIL(STOKER_UNSUPPORTED, "there are %zu operands; the limit is %d", node->inputs.count, MAX_OPERANDS);
    *equation = (Equation){node->inputs.count};
    for (size_t i = 0; i < equation->count; i++) {
        if (i && *text++ != ',') return FAIL(STOKER_INVALID, "the equation has fewer terms than there are inputs");
        TRY(read_term(&text, node->inputs.at[i]->rank, &spread, &equation->inputs[i]));
        TRY(note_extents(exprs, equation, &equation->inputs[i], node->inputs.at[i]));
    }
    return read_output(text, spread, equation);
}

static Status shape_einsum(Graph *graph, Node *node) {
    Equation equation;
    TRY(rule_type(node->inputs.at[0], NUMBER_TYPES));
    FOR_EACH (input, node->inputs) TRY(rule_same_type(node->inputs.at[0], *input));
    TRY(read_equation(graph->exprs, node, &equation));
    Ex dims[MAX_RANK];
    for (int i = 0; i < equation.output.rank; i++) dims[i] = equation.extents[equation.output.labels[i]];
    rule_output(node->outputs.at[0], node->inputs.at[0]->type, equation.output.rank, dims);
    return STOKER_OK;
}

// Each axis stands for a set of labels, row-major in their order. One of size 1 stands for none.
typedef struct {
    Buffer *buffer;
    int rank;
    Labels axes[MAX_RANK];
} Operand;

typedef struct {
    Lowering *lowering;
    Equation equation;
    Operand operands[MAX_OPERANDS];
    size_t count;
    Labels wanted;    // by the output
    Ex index[LABELS]; // of the point that is being described
} Einsum;

static Labels labels_of(const Operand *operand) {
    Labels all = 0;
    for (int i = 0; i < operand->rank; i++) all |= operand->axes[i];
    return all;
}

// The entries of `all` for some labels, in order. Returns how many there are.
static int pick(Labels labels, const Ex *all, Ex *some) {
    int count = 0;
    for (int label = 0; label < LABELS; label++)
        if (labels & only(label)) some[count++] = all[label];
    return count;
}

// A domain with the operand's axes, whose point becomes the current one.
static Domain visit(Einsum *e, const Operand *shape) {
    Domain domain = {.rank = shape->rank};
    for (int i = 0; i < shape->rank; i++) {
        Ex extents[LABELS], index[LABELS];
        const int count = pick(shape->axes[i], e->equation.extents, extents);
        domain_set_axis(&domain, i, ex_product(e->lowering->exprs, count, extents));
        ex_index(domain.index[i], count, extents, index);
        for (int label = 0, next = 0; label < LABELS; label++)
            if (shape->axes[i] & only(label)) e->index[label] = index[next++];
    }
    return domain;
}

// The operand at the current point, summed over the labels that are not `kept`.
static Ex read_operand(Einsum *e, const Operand *operand, Labels kept) {
    Exprs *exprs = e->lowering->exprs;
    const Labels summed = labels_of(operand) & ~kept;
    for (int label = 0; label < LABELS; label++)
        if (summed & only(label)) e->index[label] = ex_variable_below(e->equation.extents[label]);
    Ex index[MAX_RANK], parts[LABELS], extents[LABELS];
    for (int i = 0; i < operand->rank; i++) {
        pick(operand->axes[i], e->equation.extents, extents);
        index[i] = ex_position(exprs, pick(operand->axes[i], e->index, parts), parts, extents);
    }
    const Ex element = lower_read(e->lowering, operand->buffer, index);
    const int count = pick(summed, e->index, parts);
    return ex_reduce(REDUCE_SUM, ex_select(ex_live(exprs, count, parts), element, ex_like(element, 0)), count, parts);
}

// The operand with the axes of `shape`, and these two after them.
static Buffer *as_matrices(Einsum *e, const Operand *operand, Operand shape, Labels rows, Labels columns) {
    shape.axes[shape.rank++] = rows;
    shape.axes[shape.rank++] = columns;
    const Domain domain = visit(e, &shape);
    return lower_map(e->lowering, operand->buffer->type, &domain, read_operand(e, operand, labels_of(&shape)));
}

// An axis for each label, as far as `room` goes.
static Operand spread_out(Labels labels, int room) {
    Operand shape = {};
    for (int label = 0; label < LABELS; label++) {
        if (!(labels & only(label))) continue;
        shape.rank += shape.rank < room;
        shape.axes[shape.rank - 1] |= only(label);
    }
    return shape;
}

// The labels of two operands that the output or a third one needs.
static Labels surviving(const Einsum *e, size_t first, size_t second) {
    Labels needed = e->wanted;
    for (size_t i = 0; i < e->count; i++)
        if (i != first && i != second) needed |= labels_of(&e->operands[i]);
    return needed & (labels_of(&e->operands[first]) | labels_of(&e->operands[second]));
}

static Status contract(Einsum *e, size_t first, size_t second) {
    const Operand *a = &e->operands[first], *b = &e->operands[second];
    const Labels kept = surviving(e, first, second), shared = labels_of(a) & labels_of(b);
    const Labels rows = kept & ~labels_of(b), columns = kept & ~labels_of(a), inner = shared & ~kept;
    TRY(rule_rank((size_t)__builtin_popcountll(kept)));
    Operand result = spread_out(inner ? shared & kept : kept, inner ? MAX_RANK - 2 : MAX_RANK);
    if (inner) {
        Buffer *left = as_matrices(e, a, result, rows, inner);
        TRY(rule_call(e->lowering, &(Call){"MatMul", {left, as_matrices(e, b, result, inner, columns)}},
                      &result.buffer));
        result.axes[result.rank++] = rows;
        result.axes[result.rank++] = columns;
    } else {
        const Domain domain = visit(e, &result);
        const Ex left = read_operand(e, a, kept);
        result.buffer = lower_map(e->lowering, a->buffer->type, &domain, ex_mul(left, read_operand(e, b, kept)));
    }
    e->operands[first] = result;
    e->operands[second] = e->operands[--e->count];
    return STOKER_OK;
}

// The pair with the smallest result goes first.
static Status contract_best(Einsum *e) {
    size_t best[2] = {0, 1};
    double least = -1;
    for (size_t first = 0; first < e->count; first++)
        for (size_t second = first + 1; second < e->count; second++) {
            Ex extents[LABELS];
            double size = 1;
            for (int i = pick(surviving(e, first, second), e->equation.extents, extents) - 1; i >= 0; i--)
                size *= (double)extents[i]->high;
            if (least >= 0 && size >= least) continue;
            least = size;
            best[0] = first;
            best[1] = second;
        }
    return contract(e, best[0], best[1]);
}

static Operand operand_of(const Term *term, Buffer *buffer) {
    Operand operand = {buffer, term->rank};
    for (int i = 0; i < term->rank; i++) operand.axes[i] = buffer && buffer->dims[i] == 1 ? 0 : only(term->labels[i]);
    return operand;
}

static Status lower_einsum(Lowering *lowering, const Node *node) {
    Einsum *e = NEW(lowering->pool, Einsum);
    e->lowering = lowering;
    TRY(read_equation(lowering->exprs, node, &e->equation));
    const Operand output = operand_of(&e->equation.output, nullptr);
    e->wanted = labels_of(&output);
    bool empty = false;
    for (; e->count < node->inputs.count; e->count++) {
        e->operands[e->count] = operand_of(&e->equation.inputs[e->count], rule_input(lowering, e->count));
        empty |= !e->operands[e->count].buffer->length;
    }
    while (!empty && e->count > 1) TRY(contract_best(e));
    const Domain out = visit(e, &output);
    const Ex value = empty ? ex_integer(lowering->exprs, 0) : read_operand(e, &e->operands[0], e->wanted);
    rule_deliver(lowering, 0, lower_map(lowering, node->outputs.at[0]->type, &out, value));
    return STOKER_OK;
}

const Operator einsum_operators[] = {
    {"Einsum", 1, ANY_NUMBER, 1, "equation:s!", shape_einsum, lower_einsum},
    {},
};
