// Loop and Scan, unrolled. While it is known that a trip happens, it is a plain copy of the body. From the first trip
// that the data or a varying size decides, each is computed in every run under a guard, and the state takes its results
// only if it does happen.
#include <inttypes.h>
#include <string.h>

#include "graph/control/rewriter.h"
#include "graph/wants.h"

typedef struct {
    Rewriter *rewriter;
    Instance body;
    Values state;
    Values *rows; // for each scan output, what each trip gave
    size_t scan_count;
    int64_t trips; // that have been copied
    Value *made;   // null while every trip is certain; else how many this run makes, as an int64 of rank 0
    // A trip that is known to be wrong, or past the limit, fails the run that comes to it.
    Value *failing;
    const char *fault;
} Unrolling;

static Status too_many_trips(int64_t trips) {
    return FAIL(STOKER_UNSUPPORTED, "it makes up to %" PRId64 " trips; the limit is %d", trips, MAX_TRIPS);
}

static Status unrolling_open(Unrolling *loop, Values state, size_t inputs, size_t other_outputs) {
    Rewriter *rewriter = loop->rewriter;
    const Node *node = rewriter->node;
    const size_t results = node_attribute(node, "body")->body->outputs.count;
    const size_t outputs = (size_t)max64((int64_t)node->outputs.count, (int64_t)results - (int64_t)other_outputs);
    if (outputs < state.count)
        return FAIL(STOKER_INVALID, "it carries %zu values, but has %zu outputs", state.count, outputs);
    FOR_EACH (value, state) {
        if (!*value) return FAIL(STOKER_INVALID, "a value that it carries is missing");
        PUSH(rewriter->scratch, loop->state, *value);
    }
    loop->scan_count = outputs - state.count;
    loop->rows = NEW_ARRAY(rewriter->scratch, Values, loop->scan_count);
    return instance_open(rewriter, "body", inputs, other_outputs + outputs, &loop->body);
}

// Copies the body for one trip, which happens if `active` is null or true. `*results` are all of the body's outputs;
// the state and the rows are the last of them. False if the loop cannot go on.
static bool make_trip(Unrolling *loop, Value *active, Values inputs, Values *results) {
    Rewriter *rewriter = loop->rewriter;
    if (active)
        loop->fault = instance_try(rewriter, &loop->body, active, inputs, results);
    else
        *results = instance_copy(rewriter, &loop->body, inputs);
    if (loop->fault) loop->failing = active;
    if (loop->fault || !rewrite_knows(rewriter, *results)) return false;

    Value **rows = results->at + results->count - loop->scan_count, **state = rows - loop->state.count;
    for (size_t i = 0; i < loop->state.count; i++) {
        Value *next = active ? rewrite_choice(rewriter, active, state[i], loop->state.at[i]) : state[i];
        // So that every trip has the same kernels, and no expression grows with their number.
        loop->state.at[i] = next == loop->state.at[i] ? next : rewrite_stored(rewriter, next);
    }
    for (size_t i = 0; i < loop->scan_count; i++) PUSH(rewriter->scratch, loop->rows[i], rows[i]);
    if (active) {
        Value *before = loop->made ? loop->made : rewrite_integer(rewriter, STOKER_INT64, loop->trips);
        loop->made =
            rewrite_stored(rewriter, APPLY(rewriter, "Add", before,
                                           rewrite_apply(rewriter, "Cast", VALUES(active), "to", STOKER_INT64)));
    }
    loop->trips++;
    return rewrite_knows(rewriter, loop->state);
}

// With no trip, the rows' types and shapes come from one that is copied only for that.
static bool sample_rows(Unrolling *loop, Values inputs) {
    Rewriter *rewriter = loop->rewriter;
    if (loop->trips || !loop->scan_count) return true;
    const size_t before = rewriter->graph->nodes.count;
    const Values results = instance_copy(rewriter, &loop->body, inputs);
    if (!rewrite_knows(rewriter, results)) return false;
    rewriter->graph->nodes.count = before;
    for (size_t i = 0; i < loop->scan_count; i++) {
        const Value *row = results.at[results.count - loop->scan_count + i];
        int64_t dims[MAX_RANK];
        if (!value_known_shape(row, dims)) {
            rewriter->status = rewrite_lacks(rewriter, row, "it makes no trip, and the shape of a scan output varies");
            return false;
        }
        Node *zeros =
            rewrite_node(rewriter, operator_find("", "ConstantOfShape"),
                         VALUES(graph_constant(rewriter->graph, STOKER_INT64, 1, &(int64_t){row->rank}, dims)));
        PUSH(rewriter->scratch, loop->rows[i],
             rewrite_apply(rewriter, "Cast", VALUES(rewrite_add(rewriter, zeros)), "to", row->type));
    }
    loop->made = rewrite_integer(rewriter, STOKER_INT64, 0);
    return true;
}

static Value *reversed(Rewriter *rewriter, Value *value, int64_t axis) {
    return APPLY(rewriter, "Slice", value, rewrite_list(rewriter, -1), rewrite_list(rewriter, INT64_MIN),
                 rewrite_list(rewriter, axis), rewrite_list(rewriter, -1));
}

static int64_t listed(const Node *node, const char *name, size_t i) {
    const Integers list = rule_attribute_list(node, name);
    return i < list.count ? list.at[i] : 0;
}

static Value *gather_rows(const Unrolling *loop, size_t i) {
    Rewriter *rewriter = loop->rewriter;
    const int64_t axis = listed(rewriter->node, "scan_output_axes", i);
    Value *all = rewrite_join(rewriter, loop->rows[i], axis, true);
    if (loop->made) {
        Value *zero = rewrite_list(rewriter, 0);
        all = APPLY(rewriter, "Slice", all, zero, APPLY(rewriter, "Unsqueeze", loop->made, zero),
                    rewrite_list(rewriter, axis));
    }
    return listed(rewriter->node, "scan_output_directions", i) ? reversed(rewriter, all, axis) : all;
}

static Status unrolling_close(Unrolling *loop) {
    Rewriter *rewriter = loop->rewriter;
    Values results = loop->state;
    for (size_t i = 0; i < loop->scan_count; i++) {
        const bool used = node_output(rewriter->node, loop->state.count + i) != nullptr;
        PUSH(rewriter->scratch, results, used ? gather_rows(loop, i) : nullptr);
    }
    FOR_EACH (result, results)
        if (*result && loop->failing) *result = rewrite_unless(rewriter, loop->failing, loop->fault, *result);
    if (!rewrite_knows(rewriter, results)) return rewriter->status;
    for (size_t i = 0; i < results.count; i++) TRY(rewrite_output(rewriter, i, results.at[i]));
    return STOKER_OK;
}

// Loop

enum { LOOP_COUNT, LOOP_CONDITION, LOOP_STATE };

// Within a trip the condition is true, whatever it follows from.
static Values loop_inputs(const Unrolling *loop, const Value *condition) {
    static const int64_t ones[MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    Rewriter *rewriter = loop->rewriter;
    Values inputs = {};
    PUSH(rewriter->scratch, inputs, rewrite_integer(rewriter, STOKER_INT64, loop->trips));
    PUSH(rewriter->scratch, inputs, graph_constant(rewriter->graph, STOKER_BOOL, condition->rank, ones, &(bool){true}));
    FOR_EACH (value, loop->state) PUSH(rewriter->scratch, inputs, *value);
    return inputs;
}

typedef struct {
    Value *count;     // of rank 0, or null
    Value *condition; // the latest, in the shape that the file gives it
    Value *going;     // whether every condition so far was true, of rank 0
    Value *undecided; // whether the first trip that is not certain happens
    int64_t end;      // the trip at which copying stops
} Progression;

// Called at the first trip that is not certain. Inputs that would lift the limit on open trips are worth a build for
// each of their values.
static Status plan_uncertain_trips(const Unrolling *loop, Progression *p, Value *active) {
    Rewriter *rewriter = loop->rewriter;
    if (!rewriter->graph->final) return rewrite_lacks(rewriter, active, "");
    const Ex formula = p->count ? value_formula(rewriter->graph->exprs, p->count) : nullptr;
    const bool bounded = formula && formula->high <= MAX_TRIPS;
    if (value_want(p->count, WANT_NEEDED) ||
        (value_can_be_had(active, WANT_WISHED) && value_want(active, bounded ? WANT_WISHED : WANT_NEEDED)))
        return FAIL(STOKER_UNSUPPORTED, "the number of its trips is not known");
    p->end = bounded ? formula->high : min64(loop->trips + MAX_OPEN_TRIPS, MAX_TRIPS);
    p->undecided = active;
    return STOKER_OK;
}

// Clears `*more` if the loop has ended or cannot go on.
static Status advance(Unrolling *loop, Progression *p, bool *more) {
    Rewriter *rewriter = loop->rewriter;
    Value *active = rewrite_and(rewriter, p->going, rewrite_below(rewriter, loop->trips, p->count));
    int64_t known = 0;
    const bool certain = value_known_integer(active, &known);
    *more = false;
    if (!rewrite_knows(rewriter, VALUES(active)) || (certain && !known)) return rewriter->status;
    if (!certain && !p->undecided) TRY(plan_uncertain_trips(loop, p, active));
    if (rewriter->postponed) return STOKER_OK;
    if (loop->trips == p->end) {
        if (certain) return FAIL(STOKER_UNSUPPORTED, "it makes more than %d trips, which is the limit", MAX_TRIPS);
        loop->failing = active;
        loop->fault = pool_format(
            rewriter->graph->pool,
            "it has not ended after %" PRId64 " trips, the limit without a trip count of up to %d", p->end, MAX_TRIPS);
        return STOKER_OK;
    }
    Values results;
    if (!make_trip(loop, certain ? nullptr : active, loop_inputs(loop, p->condition), &results))
        return rewriter->status;
    p->condition = results.at[0];
    TRY(rule_scalar(p->condition, BOOL_TYPE));
    p->going = rewrite_stored(rewriter, rewrite_and(rewriter, p->going, rewrite_scalar(rewriter, p->condition)));
    *more = true;
    return rewriter->status;
}

static Status unroll_loop(Unrolling *loop, Progression *p) {
    Rewriter *rewriter = loop->rewriter;
    for (bool more = true; more;) TRY(advance(loop, p, &more));
    if (rewriter->postponed) return STOKER_OK;
    if (loop->fault && !loop->trips) return FAIL(STOKER_INVALID, "%s", loop->fault);
    // Unlike a sum of guards, the count may follow from the sizes.
    int64_t known = 0;
    if (loop->made && value_known_integer(p->going, &known) && known)
        loop->made = APPLY(rewriter, "Max", p->count, rewrite_integer(rewriter, STOKER_INT64, 0));
    return sample_rows(loop, loop_inputs(loop, p->condition)) ? unrolling_close(loop) : rewriter->status;
}

static Status rewrite_loop(Rewriter *rewriter, const Node *node) {
    const Values operands = node_operands(node);
    Value *count = operands.count > LOOP_COUNT ? operands.at[LOOP_COUNT] : nullptr;
    Value *condition = operands.count > LOOP_CONDITION ? operands.at[LOOP_CONDITION] : nullptr;
    TRY(rule_scalar(count, 1U << STOKER_INT64));
    TRY(rule_scalar(condition, BOOL_TYPE));
    const Values state =
        operands.count > LOOP_STATE ? (Values){operands.at + LOOP_STATE, operands.count - LOOP_STATE} : (Values){};
    Unrolling loop = {rewriter};
    TRY(unrolling_open(&loop, state, LOOP_STATE + state.count, 1));
    // ONNX's text would then ignore the body's condition too, but its reference and ONNX Runtime do not.
    if (!condition) condition = rewrite_integer(rewriter, STOKER_BOOL, 1);
    Progression p = {count ? rewrite_scalar(rewriter, count) : nullptr, condition, rewrite_scalar(rewriter, condition),
                     .end = MAX_TRIPS};
    const Status status = unroll_loop(&loop, &p);
    if (status || rewriter->postponed) (void)value_want(p.undecided, WANT_NEEDED);
    return status;
}

// Scan

static Status check_scan(const Node *node) {
    if (node->opset < 9) return FAIL(STOKER_UNSUPPORTED, "the batched form of opset 8 is not supported");
    const int64_t scanned = node_integer(node, "num_scan_inputs", 0), inputs = (int64_t)node_operands(node).count;
    if (scanned < 1 || scanned > inputs)
        return FAIL(STOKER_INVALID, "num_scan_inputs is %" PRId64 "; expected 1 to %" PRId64, scanned, inputs);
    const int64_t rows = (int64_t)node_attribute(node, "body")->body->outputs.count - (inputs - scanned);
    FOR_EACH (list, node->attributes) {
        if (strncmp(list->name, "scan_", strlen("scan_")) != 0) continue;
        const int64_t expected = strstr(list->name, "input") ? scanned : rows;
        if ((int64_t)list->count != expected)
            return FAIL(STOKER_INVALID, "%s has %zu values; expected %" PRId64, list->name, list->count, expected);
        for (size_t i = 0; strstr(list->name, "directions") && i < list->count; i++)
            if (list->integers[i] != 0 && list->integers[i] != 1)
                return FAIL(STOKER_INVALID, "%s holds %" PRId64 "; expected 0 or 1", list->name, list->integers[i]);
    }
    return STOKER_OK;
}

static Value *length_of(Rewriter *rewriter, Value *value, int axis) {
    return APPLY(rewriter, "Gather", APPLY(rewriter, "Shape", value), rewrite_integer(rewriter, STOKER_INT64, axis));
}

// Gives each scanned input in the order in which it is read, with its axis.
static Status read_scanned(Rewriter *rewriter, Values scanned, Values *sources, int *axes, Ex *length) {
    for (size_t i = 0; i < scanned.count; i++) {
        Value *input = scanned.at[i];
        if (!input) return FAIL(STOKER_INVALID, "an input that it scans is missing");
        TRY(rule_axis(listed(rewriter->node, "scan_input_axes", i), input->rank, &axes[i]));
        const Ex own = input->dims[axes[i]];
        if (!i) *length = own;
        if (ex_known(own, nullptr) && ex_known(*length, nullptr)) {
            TRY(rule_same_dim(*length, own, "the scanned lengths", nullptr));
        } else if (!rewriter->graph->final) {
            return rewrite_lacks(rewriter, input, "");
        } else if (own != *length) {
            Value *same = APPLY(rewriter, "Equal", length_of(rewriter, scanned.at[0], axes[0]),
                                length_of(rewriter, input, axes[i]));
            input = rewrite_unless(rewriter, APPLY(rewriter, "Not", same), "the scanned lengths differ", input);
        }
        const bool backwards = listed(rewriter->node, "scan_input_directions", i) != 0;
        PUSH(rewriter->scratch, *sources, backwards ? reversed(rewriter, input, axes[i]) : input);
    }
    return STOKER_OK;
}

static Values scan_inputs(const Unrolling *loop, Values sources, const int *axes) {
    Rewriter *rewriter = loop->rewriter;
    Values inputs = {};
    FOR_EACH (value, loop->state) PUSH(rewriter->scratch, inputs, *value);
    for (size_t i = 0; i < sources.count; i++)
        PUSH(rewriter->scratch, inputs, rewrite_row(rewriter, sources.at[i], axes[i], loop->trips));
    return inputs;
}

static Status rewrite_scan(Rewriter *rewriter, const Node *node) {
    const Values operands = node_operands(node);
    const size_t scanned = (size_t)node_integer(node, "num_scan_inputs", 0), carried = operands.count - scanned;
    Unrolling loop = {rewriter};
    TRY(unrolling_open(&loop, (Values){operands.at, carried}, operands.count, 0));
    FOR_EACH (operand, operands) TRY(rule_plain(*operand));
    Values sources = {};
    int *axes = NEW_ARRAY(rewriter->scratch, int, scanned);
    Ex length = ex_integer(rewriter->graph->exprs, 0);
    TRY(read_scanned(rewriter, (Values){operands.at + carried, scanned}, &sources, axes, &length));
    if (!rewrite_knows(rewriter, sources)) return rewriter->status;
    if (length->high > MAX_TRIPS) return too_many_trips(length->high);

    Value *count = length_of(rewriter, operands.at[carried], axes[0]);
    if (!length->high && !sample_rows(&loop, scan_inputs(&loop, sources, axes))) return rewriter->status;
    while (loop.trips < length->high) {
        Value *active = rewrite_below(rewriter, loop.trips, count), *outer = rewriter->guard;
        rewriter->guard = rewrite_and(rewriter, outer, active);
        const Values inputs = scan_inputs(&loop, sources, axes);
        rewriter->guard = outer;
        if (!make_trip(&loop, active, inputs, &(Values){}))
            return loop.fault ? FAIL(STOKER_INVALID, "%s", loop.fault) : rewriter->status;
    }
    if (loop.made) loop.made = count; // which, unlike a sum of guards, follows from the sizes
    return unrolling_close(&loop);
}

// Below ANY_NUMBER, so that inputs may be omitted.
enum { MANY = ANY_NUMBER - 1 };

const Operator loop_operators[] = {
    {"Loop", 0, MANY, ANY_NUMBER, "body:g!", .rewrite = rewrite_loop, .any_outputs = true, .containers = true},
    {"Scan", 0, MANY, ANY_NUMBER,
     "body:g! num_scan_inputs:i! scan_input_axes:I scan_input_directions:I scan_output_axes:I "
     "scan_output_directions:I directions:I",
     .check = check_scan, .rewrite = rewrite_scan, .any_outputs = true, .containers = true},
    {},
};
