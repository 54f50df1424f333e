// A recurrent layer as steps: one product for the inputs of all times, and then for each time a product with the state
// and a map for the gates. The two directions are two groups of the same steps. Only a loaded number tells one time
// from another, so all of them share their kernels.
#include <inttypes.h>

#include "graph/control/recurrent.h"
#include "graph/control/rewriter.h"
#include "graph/operators/product.h"

// The axes of a state. Its parts are h and, for an LSTM, c.
enum { PART, WAY, ROW, UNIT, STATE_RANK };

typedef struct {
    Lowering *lowering;
    const Node *node;
    Layer layer;
    Type type; // of all that lies between the inputs and the outputs
    Ex time, batch;
    int64_t hidden;
    Buffer *lengths;   // null, or checked
    Buffer *projected; // the inputs' share of the gates: [way, time, row, gate and unit]
} Recurrence;

static Ex number(const Recurrence *r, int64_t value) { return ex_integer(r->lowering->exprs, value); }

// An omitted input is all zeros.
static Ex read_operand(const Recurrence *r, size_t input, const Ex *index) {
    Buffer *buffer = rule_input(r->lowering, input);
    return buffer ? lower_read(r->lowering, buffer, index) : ex_constant(r->lowering->exprs, kind_of(r->type), 0);
}

static Domain state_domain(const Recurrence *r, int64_t parts) {
    return lower_domain_over(STATE_RANK,
                             (Ex[]){number(r, parts), number(r, r->layer.directions), r->batch, number(r, r->hidden)});
}

static Ex length_of(const Recurrence *r, Ex row) {
    return r->lengths ? lower_read(r->lowering, r->lengths, &row) : r->time;
}

// The time that a direction is at in a step, and also the step in which it is at a time.
static Ex in_order(const Recurrence *r, Ex way, Ex row, Ex position) {
    const Ex backwards = r->layer.direction == BIDIRECTIONAL ? way : number(r, r->layer.direction == REVERSE);
    const Ex mirrored = ex_sub(ex_plus(length_of(r, row), -1), position);
    return ex_clamp(ex_nearest_inside(ex_select(backwards, mirrored, position), r->time), 0, r->time->high - 1);
}

// Products

typedef struct {
    const Recurrence *r;
    Buffer *state; // null for the product with the inputs
    int64_t first_gate;
} Multiplication;

static Ex multiplied(void *context, const ProductPoint *point) {
    const Multiplication *m = context;
    const Recurrence *r = m->r;
    const Ex time = point->image, row = point->at[0];
    if (m->state) return lower_read(r->lowering, m->state, (Ex[]){number(r, 0), point->group, row, point->channel});
    return read_operand(r, LAYER_X,
                        (Ex[]){r->layer.batch_first ? row : time, r->layer.batch_first ? time : row, point->channel});
}

static Ex multiplier(void *context, const ProductPoint *point) {
    const Multiplication *m = context;
    const Ex column = ex_plus(point->column, m->first_gate * m->r->hidden);
    return read_operand(m->r, m->state ? LAYER_R : LAYER_W, (Ex[]){point->group, column, point->channel});
}

static Ex with_bias(void *context, const ProductPoint *point, Ex sum, Ex *index) {
    const Multiplication *m = context;
    index[0] = point->group;
    index[1] = point->image;
    index[2] = point->at[0];
    index[3] = point->column;
    const int64_t gate = m->state ? m->r->layer.gates + m->first_gate : 0;
    if (!node_input(m->r->node, LAYER_BIAS)) return sum;
    return ex_add(sum,
                  read_operand(m->r, LAYER_BIAS, (Ex[]){point->group, ex_plus(point->column, gate * m->r->hidden)}));
}

// As product_domain() does, this keeps an extent only where the executor skips what lies beyond it.
static Ex product_extent(const Recurrence *r, Ex extent) {
    return r->lowering->skips ? extent : number(r, ex_bound(extent));
}

// The result is [way, time, row, gate and unit], with one time for a state.
static Status multiply(Multiplication m, int64_t gates, Buffer **result) {
    const Recurrence *r = m.r;
    const ProductShape shape = {
        .rank = 1,
        .images = m.state ? number(r, 1) : product_extent(r, r->time),
        .groups = number(r, r->layer.directions),
        .channels = lower_extent(r->lowering, rule_input(r->lowering, m.state ? LAYER_R : LAYER_W), 2),
        .columns = number(r, gates * r->hidden),
        .output = {product_extent(r, r->batch)},
        .taps = {1},
        .stride = {1},
        .dilation = {1},
    };
    const Domain out = lower_domain_over(4, (Ex[]){shape.groups, shape.images, shape.output[0], shape.columns});
    return product_lower(r->lowering, &(ProductRule){shape, &m, multiplied, multiplier, with_bias}, r->type, &out,
                         result);
}

// Cells

// One element of a step.
typedef struct {
    const Recurrence *r;
    Domain out;
    Ex step;
    Buffer *state, *gates;
} Cell;

static Ex column_of(const Cell *cell, int64_t gate) { return ex_plus(cell->out.index[UNIT], gate * cell->r->hidden); }

static Ex share_of(const Cell *cell, Buffer *product, Ex time, int64_t gate) {
    const Ex *at = cell->out.index;
    return lower_read(cell->r->lowering, product, (Ex[]){at[WAY], time, at[ROW], column_of(cell, gate)});
}

static Ex from_input(const Cell *cell, int64_t gate) {
    const Ex *at = cell->out.index;
    return share_of(cell, cell->r->projected, in_order(cell->r, at[WAY], at[ROW], cell->step), gate);
}

static Ex from_state(const Cell *cell, int64_t gate) { return share_of(cell, cell->gates, number(cell->r, 0), gate); }
static Ex from_both(const Cell *cell, int64_t gate) { return ex_add(from_input(cell, gate), from_state(cell, gate)); }

static Ex previous(const Cell *cell, Ex part) {
    const Ex *at = cell->out.index;
    return lower_read(cell->r->lowering, cell->state, (Ex[]){part, at[WAY], at[ROW], at[UNIT]});
}

static Ex activate(const Cell *cell, int function, Ex x) {
    const Layer *layer = &cell->r->layer;
    return ex_select(cell->out.index[WAY], activation_apply(layer->activations[layer->directions - 1][function], x),
                     activation_apply(layer->activations[0][function], x));
}

static Ex gate_of(const Cell *cell, int function, Ex x) {
    const float clip = node_real(cell->r->node, "clip", 0);
    return activate(cell, function, clip > 0 ? ex_min(ex_max(x, ex_like(x, -clip)), ex_like(x, clip)) : x);
}

// The input, output and forget gates are numbers 0 to 2, and may look at the cell.
static Ex lstm_gate(const Cell *cell, int64_t gate, Ex c) {
    Ex sum = from_both(cell, gate);
    if (node_input(cell->r->node, LAYER_PEEPHOLES))
        sum = ex_add(sum, ex_mul(c, read_operand(cell->r, LAYER_PEEPHOLES,
                                                 (Ex[]){cell->out.index[WAY], column_of(cell, gate)})));
    return gate_of(cell, 0, sum);
}

static Ex lstm_state(const Cell *cell) {
    const Ex old = previous(cell, number(cell->r, 1)), input = lstm_gate(cell, 0, old);
    const Ex forget =
        node_integer(cell->r->node, "input_forget", 0) ? ex_sub(ex_like(input, 1), input) : lstm_gate(cell, 2, old);
    const Ex c = ex_add(ex_mul(forget, old), ex_mul(input, gate_of(cell, 1, from_both(cell, 3))));
    return ex_select(cell->out.index[PART], c, ex_mul(lstm_gate(cell, 1, c), activate(cell, 2, c)));
}

// The update, reset and hidden gates are numbers 0 to 2. A reset before the last one's product needs a second product.
static Status gru_state(Cell *cell, bool resets_first, Ex *state) {
    const Recurrence *r = cell->r;
    Ex carried = nullptr;
    if (resets_first) {
        Cell early = *cell;
        early.out = state_domain(r, 1);
        Buffer *reset = lower_map(r->lowering, r->type, &early.out,
                                  ex_mul(gate_of(&early, 0, from_both(&early, 1)), previous(&early, number(r, 0))));
        Buffer *product = nullptr;
        TRY(multiply((Multiplication){r, reset, 2}, 1, &product));
        carried = share_of(cell, product, number(r, 0), 0);
    } else {
        carried = ex_mul(gate_of(cell, 0, from_both(cell, 1)), from_state(cell, 2));
    }
    const Ex update = gate_of(cell, 0, from_both(cell, 0));
    const Ex candidate = gate_of(cell, 1, ex_add(from_input(cell, 2), carried));
    *state =
        ex_add(ex_mul(ex_sub(ex_like(update, 1), update), candidate), ex_mul(update, previous(cell, number(r, 0))));
    return STOKER_OK;
}

static Status take_step(const Recurrence *r, int64_t step, Buffer **state) {
    const int kind = r->layer.cell;
    const bool resets_first = kind == CELL_GRU && !node_integer(r->node, "linear_before_reset", 0);
    Cell cell = {r, state_domain(r, (*state)->dims[PART]), lower_hidden(r->lowering, step, r->time->high), *state};
    TRY(multiply((Multiplication){r, *state}, r->layer.gates - resets_first, &cell.gates));
    Ex next = nullptr;
    if (kind == CELL_GRU)
        TRY(gru_state(&cell, resets_first, &next));
    else
        next = kind == CELL_LSTM ? lstm_state(&cell) : gate_of(&cell, 0, from_both(&cell, 0));
    const Ex going = ex_less(cell.step, length_of(r, cell.out.index[ROW]));
    *state = lower_map(r->lowering, r->type, &cell.out, ex_select(going, next, previous(&cell, cell.out.index[PART])));
    (*state)->kept = r->time->high > 1; // or fusion would put each step into the next
    return STOKER_OK;
}

// Inputs and outputs

// The h of all the states, which is their first part.
static Buffer *join_steps(const Recurrence *r, Buffers states) {
    FOR_EACH (state, states) {
        const Domain h = state_domain(r, 1);
        *state = lower_map(r->lowering, r->type, &h, lower_read(r->lowering, *state, h.index));
    }
    return rule_join(r->lowering, states.at, states.count, PART);
}

// What lies past a row's length is zero, as are its last states if it has none.
static void define_output(const Recurrence *r, size_t output, Buffer *source) {
    const Value *y = node_output(r->node, output);
    if (!y) return;
    const Domain out = lower_domain_of(r->lowering, y);
    const bool first = r->layer.batch_first, all = output == 0;
    const Ex row = out.index[first ? 0 : 1 + all], way = out.index[first + all];
    const Ex time = all ? out.index[first] : number(r, 0);
    Ex value = ex_constant(r->lowering->exprs, kind_of(r->type), 0);
    if (source) {
        const Ex part = all ? in_order(r, way, row, time) : number(r, (int64_t)output - 1);
        value = ex_select(ex_less(time, length_of(r, row)),
                          lower_read(r->lowering, source, (Ex[]){part, way, row, out.index[out.rank - 1]}), value);
    }
    lower_define(r->lowering, y, &out, value);
}

static Buffer *first_state(const Recurrence *r) {
    const Domain out = state_domain(r, r->layer.cell == CELL_LSTM ? 2 : 1);
    const Ex *at = out.index;
    const Ex index[] = {at[r->layer.batch_first ? ROW : WAY], at[r->layer.batch_first ? WAY : ROW], at[UNIT]};
    return lower_map(r->lowering, r->type, &out,
                     ex_select(at[PART], read_operand(r, LAYER_C, index), read_operand(r, LAYER_H, index)));
}

static Buffer *checked_lengths(const Recurrence *r) {
    if (!node_input(r->node, LAYER_LENGTHS)) return nullptr;
    const Domain rows = lower_domain_over(1, &r->batch);
    const Ex length = read_operand(r, LAYER_LENGTHS, rows.index), valid = ex_inside(length, ex_plus(r->time, 1));
    const int fault = lower_fault(r->lowering, "a sequence length is negative or above the input's");
    return lower_map(r->lowering, STOKER_INT32, &rows,
                     ex_check(ex_or(valid, ex_not(ex_live(r->lowering->exprs, 1, rows.index))),
                              ex_select(valid, length, number(r, 0)), fault));
}

Status layer_lower(Lowering *lowering, const Node *node) {
    Buffer *x = rule_input(lowering, LAYER_X), *weights = rule_input(lowering, LAYER_R);
    Recurrence r = {lowering, node, .type = working_type(x->type), .hidden = weights->dims[2]};
    TRY(layer_read(node, &r.layer));
    TRY(rule_fixed(weights, axes_from(0, weights->rank)));
    r.time = lower_extent(lowering, x, r.layer.batch_first);
    r.batch = lower_extent(lowering, x, !r.layer.batch_first);
    const int64_t steps = r.time->high;
    if (steps > MAX_TIME_STEPS)
        return FAIL(STOKER_UNSUPPORTED, "it has up to %" PRId64 " time steps; the limit is %d", steps, MAX_TIME_STEPS);
    r.lengths = checked_lengths(&r);

    Buffer *state = nullptr;
    Buffers states = {};
    if (steps) {
        TRY(multiply((Multiplication){&r}, r.layer.gates, &r.projected));
        state = first_state(&r);
    }
    for (int64_t step = 0; step < steps; step++) {
        TRY(take_step(&r, step, &state));
        PUSH(lowering->pool, states, state);
    }
    define_output(&r, 0, steps && node_output(node, 0) ? join_steps(&r, states) : nullptr);
    for (size_t output = 1; output < node->outputs.count; output++) define_output(&r, output, state);
    return STOKER_OK;
}
